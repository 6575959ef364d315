"""`moteclaw install`, with the real pip and a directory of wheels as the index."""

import re
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from click.testing import CliRunner

from moteclaw_host.cli import main
from moteclaw_host.common import pypi
from moteclaw_host.node import channels

METADATA = """Metadata-Version: 2.4
Name: moteclaw
Version: 1
Requires-Dist: mote-base<2
Provides-Extra: chat
Requires-Dist: mote-sdk>=1; extra == 'chat'
Requires-Dist: moteclaw[other]; extra == 'chat'
Provides-Extra: other
Requires-Dist: mote-other; sys_platform == 'none' and extra == 'other'
Provides-Extra: gone
Requires-Dist: mote-gone; extra == 'gone'
Provides-Extra: dev
"""


def write_wheel(directory, name, version, *requirements):
    info = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in requirements]
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{info}/METADATA", "\n".join(lines))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")


@pytest.fixture
def site_packages(tmp_path, monkeypatch):
    """pip's target directory. The index includes an unrelated package named moteclaw."""
    (info := tmp_path / "site/moteclaw-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(METADATA)
    monkeypatch.syspath_prepend(info.parent)
    for wheel_spec in (
        ("mote_base", 1),
        ("mote_base", 2),
        ("mote_sdk", 1, "mote-base"),
        ("moteclaw", 9),
    ):
        write_wheel(tmp_path, *wheel_spec)
    for name, value in {"NO_INDEX": 1, "FIND_LINKS": tmp_path, "TARGET": info.parent}.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    return info.parent


def run_install(*names):
    metadata.MetadataPathFinder().invalidate_caches()
    return CliRunner().invoke(main, ["install", *names])


def test_install_fetches_only_dependencies_within_version_limits(site_packages):
    assert re.search(
        r"chat +not installed +mote-sdk\nother +not for this system", run_install().output
    )
    assert "Ready: chat." in run_install("Chat").output
    installed = sorted(path.stem for path in site_packages.iterdir())
    assert installed == ["mote_base-1", "mote_sdk-1", "moteclaw-1"]
    assert re.search(r"chat +installed", run_install().output)
    assert "Installing" not in run_install("chat").output


@pytest.mark.parametrize(
    "name, expected_error",
    [
        ("--index-url=x", "There are: chat, other, gone."),
        ("other", "not for this system"),
        ("gone", "were not installed"),
    ],
)
def test_unknown_or_unavailable_extra_fails(site_packages, name, expected_error):
    result = run_install("--", name)
    assert result.exit_code == 1 and expected_error in result.output


def test_missing_pip_falls_back_to_uv_or_suggests_ensurepip(site_packages, tmp_path, monkeypatch):
    monkeypatch.setattr(pypi.importlib.util, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "-m ensurepip" in run_install("chat").output
    (tmp_path / "uv").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    (tmp_path / "uv").chmod(0o755)
    assert run_install("chat").exit_code == 0
    assert re.fullmatch(r"pip install --python .* mote-sdk>=1\n", (tmp_path / "asked").read_text())


def test_install_hints_name_existing_extras():
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    referenced_extras = {name for name, service in channels.SERVICES.items() if service.sdk_package}
    for path in [Path("README.md"), *Path("docs").glob("*.md"), *Path("host").rglob("*.py")]:
        text = path.read_text()
        assert not re.search(r"pip install ['\"]?moteclaw", text), path
        referenced_extras |= set(
            re.findall(r'(?:moteclaw install |create_missing_extra_error\(")(\w+)', text)
        )
    assert referenced_extras == project["optional-dependencies"].keys() - {"dev"}
