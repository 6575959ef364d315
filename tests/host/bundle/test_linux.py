"""The `linux` board's deployment directory, on real MicroPython, with a fake sysfs."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from moteclaw_host.bundle import builder, linux
from moteclaw_host.common import boards, conda
from moteclaw_host.sim.mote import build_isolated_settings
from support.node import call_tool_or_echo
from support.polling import wait_until
from support.sysfs import (
    ACTIVE_OUTPUTS,
    EXPECTED_READINGS,
    SAFE_OUTPUTS,
    FakeSysfs,
    write_hardware_file,
)


@pytest.fixture
def sysfs(tmp_path):
    return FakeSysfs(tmp_path / "sys")


@pytest.fixture
def board_directory(tmp_path, sysfs, model, bot):
    model.script, directory = call_tool_or_echo, tmp_path / "board"
    linux.write_directory(
        directory,
        build_isolated_settings(model.get_settings() | bot.get_settings(1) | {"timezone": "UTC"}),
        {},
    )
    (directory / "micropython").symlink_to(conda.find_micropython()[0])
    write_hardware_file(directory, sysfs.create_document())
    return directory


@pytest.fixture
def start_board(board_directory):
    """Start the board with an empty PATH, which proves that it needs no other program."""
    with contextlib.ExitStack() as stack:

        def start_service(*arguments, **variables):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
            command, environment = [board_directory / "run", *arguments], {"PATH": "", **variables}
            process = subprocess.Popen(
                command, env=environment, stderr=subprocess.STDOUT, start_new_session=True, **pipes
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_service


def send_telegram_message(bot, text):
    bot.write(1, text)
    return bot.heard()


def test_serve_with_telegram_and_tls_uses_at_most_5_mib(start_board, sysfs, model, bot):
    assert model.get_settings()["base_url"].startswith("https")
    process = start_board("serve")
    assert bot.heard() == "I have restarted: power came on."
    wait_until(lambda: send_telegram_message(bot, "/read") == EXPECTED_READINGS)
    rule = {"action": "add", "name": "warm", "when": "cpu > 40", "then": ["fan 25"]}
    bot.write(1, f"!rule {json.dumps(rule)}")
    assert all("Stored rule warm" in bot.heard() for _ in range(2))
    assert sysfs.outputs[2] == "10000"
    assert "device" not in model.exchanges[-1].tools
    assert "Only the owner" in send_telegram_message(bot, "/rules remove open")
    sysfs.open_door()
    assert bot.heard().startswith("Open") and sysfs.outputs == ACTIVE_OUTPUTS
    status = Path(f"/proc/{process.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) <= 5 * 1024


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_outputs_are_safe_after_any_termination_signal(
    start_board, board_directory, sysfs, bot, number
):
    sysfs.open_door()
    process = start_board("serve")
    wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)
    if number == signal.SIGKILL:
        assert "already running in this directory" in start_board("safe").communicate()[0]
        assert sysfs.outputs == ACTIVE_OUTPUTS
        (board_directory / "hardware.json").write_text("{")
    os.killpg(process.pid, number)
    if process.wait(10) == -signal.SIGKILL:
        wait_until(lambda: sysfs.outputs == SAFE_OUTPUTS)
        sysfs["gpio/gpio17/direction"] = "low"
        assert start_board("safe").wait(10) == 0
    assert sysfs.outputs == SAFE_OUTPUTS
    start_board("serve")
    cause = "it was killed" if number == signal.SIGKILL else "it was stopped"
    wait_until(lambda: any(f"I have restarted: {cause}" in sent["text"] for sent in bot.sent))


def test_build_without_ffi_keeps_outputs_safe_and_says_why(
    start_board, board_directory, sysfs, bot
):
    (board_directory / "lib/without_ffi.py").write_text(
        "import sys\nclass Missing:\n def open(_): raise ImportError\nsys.modules['ffi'] = Missing"
    )
    launcher = board_directory / "run"
    launcher.write_text(launcher.read_text().replace("-c '", "-c 'import without_ffi; "))
    sysfs.open_door()
    start_board("serve")
    for fragment in ("MICROPY_PY_FFI=1", "which the output watchdog needs"):
        wait_until(lambda: any(fragment in sent["text"] for sent in bot.sent))  # noqa: B023
    assert sysfs.outputs == SAFE_OUTPUTS


def test_restart_right_after_kill_keeps_outputs_active(start_board, sysfs):
    sysfs.open_door()
    process = start_board("serve")
    wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)
    process.kill()
    sysfs["gpio/gpio4/value"] = "1\n"
    restarted = start_board()
    restarted.stdin.write("/set fan 60\n")
    restarted.stdin.flush()
    assert any("fan: 60 %" in line for line in restarted.stdout)
    process.stdout.read()  # the watchdog holds the pipe until it exits
    assert sysfs.outputs == (*SAFE_OUTPUTS[:2], ACTIVE_OUTPUTS[2])


def test_max_on_s_holds_without_free_descriptors(start_board, board_directory, sysfs):
    pump = sysfs.create_device_record("pump", "switch", "gpio/gpio17", max_on_s=1)
    write_hardware_file(board_directory, devices=[pump])
    process = start_board()
    process.stdin.write("/set pump on\n")
    process.stdin.flush()
    assert any("pump: on" in line for line in process.stdout)
    open_descriptors = set(map(int, os.listdir(f"/proc/{process.pid}/fd")))
    first_free_descriptor = min(set(range(1024)) - open_descriptors)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (first_free_descriptor,) * 2)
    wait_until(lambda: sysfs.outputs[0] == "low", timeout_s=10)


def test_invalid_hardware_file_is_reported_and_stored_rules_still_run(
    start_board, board_directory, sysfs
):
    assert "fan: 60 %" in start_board().communicate("/set fan 60\n")[0]
    assert sysfs.outputs == SAFE_OUTPUTS
    write_hardware_file(
        board_directory, devices=[{"name": "x", "kind": "command", "command": "true"}]
    )
    process = start_board("serve")
    output = "".join(process.stdout.readline() for _ in range(3))
    assert "hardware.json: device x: kind must be one of" in output and "restart put fan" in output
    sysfs.open_door()
    wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)


def test_inversed_pwm_channel_is_off_in_safe_state(start_board, sysfs):
    sysfs["pwmchip0/pwm0/polarity"] = "inversed\n"
    start_board().communicate()
    assert sysfs.outputs[2] == "40000"  # the whole period


def test_invalid_settings_keep_outputs_in_safe_state(start_board, board_directory, sysfs):
    start_board().communicate()
    sysfs.open_door()
    sysfs["gpio/gpio17/direction"] = "low"
    (board_directory / "config.json").write_text("{")
    assert "Safe mode" in start_board().communicate("/set pump on\n")[0]
    assert sysfs.outputs == SAFE_OUTPUTS


def test_blocking_sensor_file_does_not_block_rules_or_safe_command(
    start_board, board_directory, sysfs
):
    os.mkfifo(sysfs.root / "hung")
    document = sysfs.create_document()
    document["devices"] += [sysfs.create_device_record("hung", "file", "hung")]
    write_hardware_file(board_directory, document)
    process = start_board("serve")
    assert "ready" in process.stdout.readline()
    with open(sysfs.root / "hung", "wb"):  # which returns once it is being read
        sysfs.open_door()
        wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)
        process.kill()
        process.wait()
        assert start_board("safe").wait(10) == 0 and sysfs.outputs == SAFE_OUTPUTS


def test_serve_feeds_systemd_watchdog(start_board, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")  # an abstract name of its own
        manager.settimeout(10)
        start_board("serve", NOTIFY_SOCKET="@" + manager.getsockname()[1:].decode())
        assert manager.recv(100) == b"READY=1\nWATCHDOG=1"


def test_bundle_command_preserves_user_files_and_settings(run_cli, home_directory, tmp_path):
    output_directory, token = tmp_path / "board", "1:abc"
    host_settings = {"api_key": "sk-ours", "gateway": {"port": 1}, "telegram": {"token": "2:node"}}
    (home_directory / "config.json").write_text(json.dumps(host_settings))
    assert run_cli("bundle", str(output_directory), "--model", "gpt-5.4-mini").returncode == 0
    assert (
        json.loads((output_directory / "config.json").read_text())
        .keys()
        .isdisjoint({"telegram", "gateway"})
    )
    write_hardware_file(output_directory, devices=[{"name": "mine"}])
    (output_directory / "lib/moteclaw/old.mpy").touch()
    assert run_cli("bundle", str(output_directory), "--telegram-token", token).returncode == 0
    written = json.loads((output_directory / "config.json").read_text())
    assert (written["api_key"], written["telegram"]) == ("sk-ours", {"token": token})
    assert "mine" in (output_directory / "hardware.json").read_text()
    assert (
        not (output_directory / "lib/moteclaw/old.mpy").exists()
        and output_directory.stat().st_mode & 0o077 == 0
    )
    assert "neither empty nor a moteclaw bundle" in run_cli("bundle", str(tmp_path)).stderr


def test_microcontroller_bundle_excludes_linux_modules():
    for name, has_linux_code in (("pico", False), ("linux", True)):
        assert (
            any(
                b"signalfd" in data
                for data in builder.build_firmware(boards.load_profile(name)).values()
            )
            == has_linux_code
        )
