"""Selection and validation of the modules in a `--tools` directory."""

import pytest

from moteclaw import Fault
from moteclaw_host.bundle import linux
from moteclaw_host.bundle.user_modules import compile_user_modules
from moteclaw_host.sim.mote import build_isolated_settings
from support.user_files import write_tree


def test_test_files_and_hidden_files_are_excluded(tmp_path):
    for name in ("test_fan.py", "fan_test.py", "conftest.py", "__init__.py", "._fan.py"):
        (tmp_path / name).write_bytes(b"import pytest # \xff")
    assert compile_user_modules(tmp_path) == {}
    (tmp_path / "fan.py").write_text("import helper\nTOOLS = []")
    (tmp_path / "helper.py").write_text("PIN = 13")
    assert list(compile_user_modules(tmp_path)) == ["user/fan.mpy", "user/helper.mpy"]


@pytest.mark.parametrize(
    "name, text, expected_error",
    [
        ("main.py", "TOOLS = []", "has a module main already"),
        ("dht.py", "TOOLS = []", "has a module dht already"),
        ("fan.v2.py", "TOOLS = []", "a dot in it"),
        ("fan.py", "tools = []", "has a list TOOLS"),
    ],
)
def test_unloadable_module_raises_fault(tmp_path, name, text, expected_error):
    (tmp_path / name).write_text(text)
    with pytest.raises(Fault, match=expected_error):
        compile_user_modules(tmp_path)


def test_working_directory_deploys_only_what_the_board_needs(tmp_path, capsys):
    clutter = """.env .git/config __pycache__/fan.cpython-315.pyc env/pyvenv.cfg env/lib/six.py
        tests/helper.py fan.py~ fan.py.bak README.md pump/.env pump/__pycache__/a.pyc pump/a.py.orig
        pump/test_a.py pump/datasheet.pdf lib/chip/examples/demo.py lib/chip/a.mpy
        backup.zip scripts/plot.py data/log.csv"""
    files = dict.fromkeys(clutter.split(), b"\xff") | {
        "fan.py": "import os, shared.util\nTOOLS = []\nopen('user/curve.csv'), {}['data']",
        "curve.csv": b"\xef\xbb\xbf1,2\r\n",
        "shared/util.py": "FONT = f'{ROOT}/fonts/{size}.bin'",
        "fonts/8.bin": b"\xef\xbb\xbf",
        "pump/__init__.py": "from .a import KINDS",
        "pump/a.py": b"\xef\xbb\xbfKINDS = {}\r\n",
        "vendor/__init__.py": "class Chip:\n    def setup(self): pass",
        "lib/chip/a.py": "",
    }
    deployed = compile_user_modules(write_tree(tmp_path, files))
    expected = """curve.csv fan.mpy fonts/8.bin lib/chip/a.mpy pump.py pump/__init__.mpy pump/a.mpy
        shared/util.mpy vendor/__init__.mpy"""
    assert list(deployed) == ["user/" + name for name in expected.split()]
    assert deployed["user/curve.csv"] == b"1,2\r\n"
    assert deployed["user/fonts/8.bin"] == b"\xef\xbb\xbf"
    assert "them: backup.zip, data/, home/, scripts/\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    "files, expected_error",
    [
        ({"moteclaw/__init__.py": ""}, "has a module moteclaw already"),
        ({"lib/json.py": ""}, "has a module json already"),
        ({"user.py": ""}, "has a module user already"),
        ({"fan/__init__.py": ""}, "hides"),
        ({"lib/fan.py": ""}, "both imported as fan"),
        ({"lib/chip.mpy": b"C\x06"}, "CircuitPython"),
        ({"lib/chip/a.py": "\ndef broken(:"}, 'File "lib/chip/a.py", line 2'),
        ({"pasted.py": "\nPIN\u00a0= 4"}, r"pasted.py, line 2: .* U\+00A0"),
        ({"lib/video.bin": bytes(2_000_001)}, "limited to 500 files and 2 MB"),
    ],
)
def test_unusable_tree_raises_fault(tmp_path, files, expected_error):
    with pytest.raises(Fault, match=expected_error):
        compile_user_modules(write_tree(tmp_path, files | {"fan.py": "TOOLS = []"}))


@pytest.mark.parametrize("target, expected_error", [(".", "above it"), ("absent", "no target")])
def test_unusable_link_raises_fault(tmp_path, target, expected_error):
    write_tree(tmp_path, {"pump/__init__.py": "TOOLS = []"})
    (tmp_path / "pump/link").symlink_to(target)
    with pytest.raises(Fault, match=expected_error):
        compile_user_modules(tmp_path)


def test_board_loads_packages_and_data_but_no_unused_library(mote, tmp_path):
    files = {
        "pump/__init__.py": "from .tools.flow import TOOLS, Tool\n"
        "def setup(board): board.agent.add(Tool('prime', 'Prime', print))",
        "pump/tools/flow.py": "import chip\nfrom moteclaw import Tool\n"
        "path = __file__.rsplit('/', 1)[0] + '/rate.txt'\n"
        "TOOLS = [Tool('flow', 'Flow', lambda: open(path).read() + chip.UNIT)]",
        "pump/tools/rate.txt": "12",
        "everything.py": "from pump import TOOLS, setup",
        "lib/chip.py": "UNIT = ' L/min'",
        "lib/unused.py": "1 // 0",
        "vendor/__init__.py": "1 // 0",
    }
    mote.load_tools(write_tree(tmp_path / "first", files))
    assert mote.call("flow") == "12 L/min" and "module_errors" not in mote.request("status")
    module = "from moteclaw import Tool\nTOOLS = [Tool('flow', 'Flow', lambda: 'none')]"
    mote.load_tools(write_tree(tmp_path / "second", {"pump.py": module}))
    assert mote.call("flow") == "none" and mote.board.flash.read("user/lib/chip.mpy") is None


def test_linux_bundle_replaces_the_modules_only_when_given_some(tmp_path):
    directory, settings = tmp_path / "board", build_isolated_settings({})
    linux.write_directory(directory, settings, {"user/pump/rate.txt": b"12"})
    linux.write_directory(directory, settings, None)
    assert (directory / "user/pump/rate.txt").exists()
    linux.write_directory(directory, settings, {"user/pump.mpy": b""})
    assert [path.name for path in (directory / "user").iterdir()] == ["pump.mpy"]
