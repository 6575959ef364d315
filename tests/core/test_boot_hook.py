"""After the soft reset of mpremote, outputs are safe and the rules resume."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from moteclaw_host.bundle import boot_script
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.mote import build_isolated_settings
from moteclaw_host.usb import rules
from moteclaw_host.usb.link import Link
from support.device_records import build_device
from support.polling import wait_until

# Shortens the timer to 1 s from the moment that an input on pin 27 is high.
FAST_TIMER_SCRIPT = b"""
import machine
if machine.Pin(27, machine.Pin.IN)():
    init = machine.Timer.init
    machine.Timer.init = lambda self, period, **more: init(self, period=period // 600, **more)
"""
DOCUMENT = {
    "devices": [
        build_device("level", "analog", 34),
        build_device("pump", "switch", 26, active_low=True),
        build_device("fan", "pwm", 13, safe="25"),
    ],
    "rules": [{"name": "fill", "when": "level < 100", "then": ["pump on", "fan 100"]}],
}
ACTIVE_LEVELS = {"26": 0, "13": 1}


@pytest.fixture
def board():
    files = {"boot.py": FAST_TIMER_SCRIPT + boot_script.add_hook_call(b"")}
    with VirtualBoard("esp32", build_isolated_settings({}), files=files) as board:
        board.radio.loopback_only = True
        board.gpio.set_input(27, 0)
        board.gpio.set_input(34, 50)  # below the threshold, and off the rail
        with Link(board.port) as link:
            board.start()
            rules.push_rules(link, DOCUMENT)
        wait_until(lambda: board.gpio.get_output_levels() == ACTIVE_LEVELS)
        yield board


def run_mpremote(board, *arguments):
    command = [Path(sys.executable).with_name("mpremote"), "connect", board.port, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def test_rules_resume_after_mpremote_ls(board):
    board.gpio.set_input(27, 1)
    assert "main.py" in run_mpremote(board, "ls")
    board.gpio.set_input(27, 0)
    wait_until(lambda: board.gpio.get_output_levels() == ACTIVE_LEVELS)
    with Link(board.port) as link:
        assert "serial port" in link.request("status")["reset_cause"]


def test_soft_reset_restores_safe_states(board):
    run_mpremote(board, "exec", "import machine; machine.Pin(26, machine.Pin.OUT, value=0)")
    run_mpremote(board, "ls")
    assert board.gpio.get_output_levels() == {"26": 1, "13": pytest.approx(0.25, abs=0.001)}


def test_timer_can_be_cancelled(board):
    board.gpio.set_input(27, 1)
    script = "import time; time.sleep(1.3); print('stayed')"
    assert "stayed" in run_mpremote(board, "exec", "restart_timer.deinit()", "+", "exec", script)


@pytest.mark.parametrize("file_name", ["main.py", "moteclaw_program.py", "unused.py"])
def test_timer_does_not_restart_running_program(make_mote, file_name):
    files = {"boot.py": FAST_TIMER_SCRIPT.replace(b"600", b"1000") + boot_script.add_hook_call(b"")}
    mote = make_mote(files=files | {file_name: b"import time\ntime.sleep(9999)"})
    mote.set_input(27, 1)
    mote.advance(1)
    time.sleep(0.8)  # the simulated timer counts real time
    mote.advance(1)
    assert mote.board.boot_count == 1


def test_firmware_starts_without_hook_call(mote):
    mote.load_rules(DOCUMENT)
    mote.cut_power()
    mote.board.flash.write("boot.py", b"")
    mote.restore_power()
    mote.advance(5)
    assert mote.board.gpio.get_output_levels() == ACTIVE_LEVELS
