"""A package installed outside the checkout contains everything that the simulator needs."""

import json
import shutil
import subprocess
import sys

import pytest


def run_command(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.slow(45)
@pytest.mark.timeout(400)
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.exhaustive(step=2)
def test_installed_package_runs_simulator(tmp_path, source):
    source_directory = tmp_path / "copy"
    for name in run_command(
        "git", "ls-files", "--cached", "--others", "--exclude-standard"
    ).splitlines():
        (source_directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, source_directory / name)
    if source == "wheel":
        # by way of the sdist
        run_command(sys.executable, "-m", "build", "--outdir", tmp_path, source_directory)
        target = next(tmp_path.glob("*.whl"))
    else:
        git_identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (
            ["init"],
            ["add", "."],
            [*git_identity, "commit", "--no-gpg-sign", "-m", "test"],
        ):
            run_command("git", *step, cwd=source_directory)
        target = f"git+{source_directory.as_uri()}"
    run_command(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip_command = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    run_command(*pip_command, "install", "--no-compile", target)
    shutil.rmtree(source_directory)
    command = tmp_path / "venv/bin/moteclaw"
    report = json.loads(run_command(command, "sim", "--json", "-m", "/pin 4 high", cwd=tmp_path))
    assert report["pins"] == {"4": 1}
    assert "[scripted] GPIO 4 is high." in run_command(command, "sim", cwd=tmp_path, input="")
    assert run_command(command, "skills", "install-builtin", cwd=tmp_path).count("Installed") == 7
