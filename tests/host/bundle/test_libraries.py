"""`moteclaw mip install`, against an index that the test serves."""

import functools
import hashlib
import http.server
import json
import threading

import pytest
from click.testing import CliRunner
from mpremote import mip

from moteclaw_host.bundle.user_modules import compile_user_modules
from moteclaw_host.cli import main
from support.user_files import write_tree


def build_index_package(name, files, dependencies=(), version="latest"):
    """Return the files of one package, in the layout of micropython.org's index."""
    hashes = {path: hashlib.sha256(text.encode()).hexdigest()[:8] for path, text in files.items()}
    manifest = {"v": 1, "hashes": list(hashes.items()), "deps": dependencies}
    blobs = {f"file/{digest[:2]}/{digest}": files[path] for path, digest in hashes.items()}
    return blobs | {f"package/py/{name}/{version}.json": json.dumps(manifest)}


SERVED_FILES = {
    **build_index_package("chip", {"chip/__init__.py": "V = 2"}, [["crc", "latest"]]),
    **build_index_package("chip", {"chip/__init__.py": "V = 1"}, version="1.0"),
    **build_index_package("crc", {"crc.py": "", "os/path.py": "# built in"}),
    **build_index_package("partial", {"partial.py": ""}, [["absent", "latest"]]),
    **build_index_package("cycle", {"cycle.py": ""}, [["cycle", "latest"]]),
    **build_index_package("outside", {"../outside.py": ""}),
    **build_index_package("broken", {"broken.py": "def broken(:"}),
    **build_index_package("huge", {"huge.py": "#" * 2_000_001}),
    "ann/oled/v2/package.json": json.dumps({"urls": [["oled.py", "github:ann/oled/src/oled.py"]]}),
    "ann/oled/v2/src/oled.py": "",
    "lcd/package.json": json.dumps({"urls": [["lcd/font.bin", "font.bin"], ["lcd/a.py", "a.py"]]}),
    "lcd/font.bin": b"\xff",
    "lcd/a.py": "",
    "page/package.json": "<html>",
}


@pytest.fixture(scope="module")
def index_url(tmp_path_factory):
    root = write_tree(tmp_path_factory.mktemp("index"), SERVED_FILES)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def tools_directory(tmp_path):
    return write_tree(tmp_path / "tools", {"mine.py": "TOOLS = []"})


@pytest.fixture
def install(index_url, tools_directory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # mip builds a github: URL from the second prefix and this template.
    monkeypatch.setattr(mip, "_ALLOWED_MIP_URL_PREFIXES", ("http://", "http://", "github:"))
    template = index_url.removeprefix("http://") + "/{}/{}/{}/{p}"
    monkeypatch.setattr(mip, "_HOSTS", {"github:": template})
    command = ["mip", "install", "--tools", str(tools_directory), "--index", index_url]
    return lambda *words: CliRunner().invoke(
        main, command + [str(word).replace("INDEX", index_url) for word in words]
    )


def list_deployed_libraries(directory):
    return [path[9:] for path in compile_user_modules(directory) if path.startswith("user/lib/")]


@pytest.mark.parametrize(
    "source, expected",
    [
        ("chip", ["chip/__init__.mpy", "crc.mpy"]),
        ("github:ann/oled@v2", ["oled.mpy"]),
        ("INDEX/lcd", ["lcd/a.mpy", "lcd/font.bin"]),
        ("INDEX/lcd/a.py", ["a.mpy"]),
    ],
)
def test_installed_package_is_deployed(install, tools_directory, source, expected):
    assert install(source).exit_code == 0
    assert list_deployed_libraries(tools_directory) == expected


@pytest.mark.parametrize(
    "files, expected",
    [
        ({"__init__.py": "", "font.bin": "", ".git/HEAD": ""}, "oled/__init__.mpy oled/font.bin"),
        (
            {"a.py": "", "setup.py": "", "examples/b.py": "", "c/__init__.py": ""},
            "a.mpy c/__init__.mpy",
        ),
        ({"package.json": '{"urls": [["b.py", "src/a.py"]]}', "src/a.py": ""}, "b.mpy"),
    ],
)
def test_local_directory_is_deployed(install, tools_directory, tmp_path, files, expected):
    assert install(write_tree(tmp_path / "oled", files)).exit_code == 0
    assert list_deployed_libraries(tools_directory) == expected.split()


@pytest.mark.parametrize(
    "source, expected_error",
    [
        ("partial", "Package not found"),
        ("cycle", "form a cycle"),
        ("outside", "outside lib"),
        ("broken", "cannot compile broken.py"),
        ("huge", "limited to"),
        ("INDEX/page", "not a valid mip package"),
        ("ann/oled", "use github:OWNER/REPO"),
    ],
)
def test_failed_install_writes_nothing(install, tools_directory, source, expected_error):
    result = install("crc", source)
    assert result.exit_code == 1 and expected_error in result.stderr
    assert [path.name for path in tools_directory.iterdir()] == ["mine.py"]


def test_replacing_another_version_needs_confirmation(install, tools_directory):
    path = tools_directory / "lib/chip/__init__.py"
    assert install("chip@1.0").exit_code == install("chip@1.0").exit_code == 0
    assert "Add --yes" in install("chip").stderr and path.read_text() == "V = 1"
    assert "Skipped os" in install("chip", "--yes").stderr and path.read_text() == "V = 2"
