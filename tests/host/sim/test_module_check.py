"""The check of a user's modules on a virtual board. One start of a board covers many modules."""

import re
import select
import socket

import pytest

from moteclaw import Fault
from moteclaw_host.bundle.user_modules import compile_user_modules
from moteclaw_host.cli import tools_check
from moteclaw_host.common import boards, conda
from moteclaw_host.sim import module_check
from support.user_files import KIND_IMPORT, write_tree

I2C = "from machine import Pin, SoftI2C\ni2c = SoftI2C(scl=Pin(22), sda=Pin(21))\n"
SENSOR = KIND_IMPORT + "class Probe(Kind):\n    def read(self): return 1\n"

# Each module's source, and a pattern of its part of the refusal.
DEFECTIVE_MODULES = {
    "absent_import": ("\nimport absent", r'"absent_import.py", line 2.*absent.*mip install'),
    "cpython_only": ("import argparse", "no module named 'argparse'"),
    "other_port": ("import rp2", "no module named 'rp2'"),
    "misspelled_name": ("from machine import Pin\nPin(4, Pin.OUT)\nprnt()", "line 3.*NameError"),
    "misspelled_export": ("from moteclaw import Tol", "ImportError.*Tol.*the manual"),
    "nested": ("import faulty.inner", r'"nested.py", line 1.*"lib/faulty/inner.py", line 2.*Zero'),
    "invalid_pin": ("from machine import Pin\nPin(99)", "line 2.*invalid pin"),
    "wrong_path": ("open('table.csv')", "no table.csv.*__file__"),
    "endless": ("import time\nwhile True:\n    time.sleep(1)", "line 3.*still running"),
    "bad_setup": ("def setup(board):\n    board.agnt", "line 2, in setup.*AttributeError"),
    "kinds_after_scan": (I2C + "i2c.scan()\nKINDS = 'probe'", "must be a dict"),
    "kinds_after_stub": ("import espnow\nespnow.ESPNow()\nKINDS = None", "must be a dict"),
    "kinds_list": (SENSOR + "KINDS = [Probe]", r'KINDS = \{"probe": Probe\}'),
    "kinds_instance": (SENSOR + "KINDS = {'a': Probe(0, {})}", "class Probe, without calling"),
    "kinds_class": ("KINDS = {'a': int}", "Derive its class from"),
    "kinds_name": (SENSOR + "KINDS = {'Soil Probe': Probe}", "invalid name.*lower-case"),
    "kinds_number": (SENSOR + "KINDS = {1: Probe}", "invalid name"),
    "kinds_no_read": (KIND_IMPORT + "class A(Kind): pass\nKINDS = {'a': A}", r"Define read\("),
    "kinds_no_write": (SENSOR + "Probe.highest = 1\nKINDS = {'a': Probe}", r"Define write\("),
    "kinds_async_write": (
        SENSOR + "    highest = 1\n    async def write(self, value): pass\nKINDS = {'a': Probe}",
        "async write",
    ),
    "kinds_uses": (SENSOR + "    uses = 'input'\nKINDS = {'a': Probe}", "invalid uses"),
    "kinds_options": (SENSOR + "    options = ('scl')\nKINDS = {'a': Probe}", r"\('scl',\)"),
    "kinds_built_in": (SENSOR + "KINDS = {'switch': Probe}", "built-in kind.*my_switch"),
    "kinds_taken": (SENSOR + "KINDS = {'probe': Probe}", "also a kind in a_valid. Rename"),
}
# These can work on a board, and fail on the virtual one.
UNCERTAIN_MODULES = {
    "no_answer": I2C + "i2c.readfrom(0x76, 1)",
    "empty_scan": I2C + "address = i2c.scan()[0]",
    "wrong_id": I2C + "if 0x76 not in i2c.scan():\n    raise RuntimeError('not found')",
    "unset_name": I2C + "try:\n    data = i2c.readfrom(1, 1)\nexcept OSError:\n    pass\ndata",
    "shared_a": "import bus\nbus.addresses[0]",
    "shared_b": "import bus\nbus.addresses[0]",
    "polling": "from machine import Pin\nready = Pin(4, Pin.IN)\nwhile not ready():\n    pass",
    "zero_reading": "from machine import ADC, Pin\n1 / ADC(Pin(34)).read_u16()",
    "uart_data": "from machine import UART\nUART(1, 9600).read(1)[0]",
    "pin_member": "from machine import Pin\nPin.DRIVE_3",
    "pin_parameter": "from machine import Pin\nPin(4, Pin.OUT, hold=True)",
    "port_function": "import esp32\nesp32.NVS('a')",
    "platform_name": "import sys\nassert sys.platform == 'esp32'",
    "star_import": "from machine import *\nTouchPad(Pin(4))",
    "board_file": "open('/calibration.json')",
    "board_settings": "def setup(board):\n    board.agent.settings['mqtt.url'].split('/')[2]",
}
VALID_MODULES = {
    "a_valid": SENSOR + "KINDS = {'probe': Probe, 'bme280': Probe, '4-20ma': Probe}",
    "reexport": "from a_valid import KINDS",
    "kind_pairs": SENSOR + "KINDS = [('paired', Probe)]",
    "slow_start": "import utime\nutime.sleep(30)\nprint('no newline', end='')",
    "port_module": "import bluetooth\nfrom umqtt.simple import MQTTClient\nbluetooth.BLE()",
    "installed": "import ssd1306\nssd1306.SSD1306_I2C(128, 64)",
    "native": "import micropython\n@micropython.viper\ndef add(a: int) -> int:\n    return a + 1",
}
SUPPORT_FILES = {
    "lib/bus.py": I2C + "addresses = i2c.scan()",
    "lib/faulty/inner.py": "\n1 // 0",
    "table.csv": "1",
}


def check_modules(directory, modules, board_name="esp32", other_files=None, board_paths=()):
    sources = {f"{name}.py": source for name, source in modules.items()}
    files = compile_user_modules(write_tree(directory, sources | (other_files or {})))
    return module_check.check_user_modules(files, boards.load_profile(board_name), board_paths)


def test_only_defective_modules_are_refused(tmp_path):
    modules = {name: source for name, (source, _) in DEFECTIVE_MODULES.items()}
    modules |= UNCERTAIN_MODULES | VALID_MODULES
    with pytest.raises(Fault) as error:
        check_modules(tmp_path, modules, "esp32", SUPPORT_FILES, ["lib/ssd1306.mpy"])
    _, *parts = re.split(r"The module (\w+) does not load\.", str(error.value))
    messages = dict(zip(parts[::2], parts[1::2], strict=True))
    assert messages.keys() == DEFECTIVE_MODULES.keys(), str(error.value)
    for name, (_, pattern) in DEFECTIVE_MODULES.items():
        assert re.search(pattern, messages[name], re.DOTALL), messages[name]
    assert "moteclaw-" not in str(error.value) and "sim_" not in str(error.value)


def test_modules_that_need_the_real_board_get_warnings(tmp_path):
    modules = UNCERTAIN_MODULES | VALID_MODULES
    warnings = check_modules(tmp_path, modules, "esp32", SUPPORT_FILES, ["lib/ssd1306.mpy"])
    assert [warning.split()[2] for warning in warnings] == sorted(UNCERTAIN_MODULES), warnings


def test_check_uses_the_profile_of_the_board(tmp_path):
    modules = {"pio": "import rp2\n@rp2.asm_pio()\ndef blink(): nop()\nTOOLS = []"}
    with pytest.raises(Fault, match=r"(?s)^The module wrong_chip.*no module named 'esp32'"):
        check_modules(tmp_path, modules | {"wrong_chip": "import esp32"}, "pico-w")


@pytest.mark.parametrize("board_name", ["pico", "linux"])
def test_modules_reach_no_server_and_run_no_command(tmp_path, board_name):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        modules = {
            "command": f"import os\nos.system('touch {tmp_path}/ran')\nTOOLS = []",
            "fetch": f"import requests\nrequests.get('http://127.0.0.1:{port}/')",
            "raw": "import usocket as s\n"
            f"s.socket().connect(s.getaddrinfo('127.0.0.1', {port})[0][-1])",
        }
        assert len(check_modules(tmp_path, modules, board_name)) == 3
        assert not select.select([server], [], [], 0)[0] and not (tmp_path / "ran").exists()


def test_busy_loop_is_refused_at_the_timeout(tmp_path, monkeypatch):
    read_lines = module_check._read_lines

    def expire_after_start(port):
        for line in read_lines(port):
            if '"start"' in line:
                monkeypatch.setattr(module_check, "MODULE_TIMEOUT_S", 0)
            yield line

    monkeypatch.setattr(module_check, "_read_lines", expire_after_start)
    with pytest.raises(Fault, match=r"module spin does not load\. It is still running"):
        check_modules(tmp_path, {"spin": "TOOLS = []\nwhile True: pass"})


def test_check_downloads_no_interpreter(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(conda.paths, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(conda, "install_package", pytest.fail)
    tools_check.check_tools({"user/a.py": b"import absent"}, boards.load_profile("esp32"))
    assert "Run `moteclaw sim` once" in capsys.readouterr().err
