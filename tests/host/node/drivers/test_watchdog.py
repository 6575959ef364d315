"""The output watchdog, with real processes that are killed or stopped."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

from moteclaw.linux import watchdog
from moteclaw_host.gateway import safe_states
from moteclaw_host.node.drivers.watchdog import NodeWatchdog
from support.leader import run_as_leader, wait_for_notice
from support.polling import async_wait_until, wait_until
from support.sysfs import ACTIVE_OUTPUTS, SAFE_OUTPUTS, FakeSysfs, write_hardware_file

CLI_WITH_SHORT_TIMEOUT = """
from moteclaw.linux import watchdog
from moteclaw_host.cli import main
watchdog.TIMEOUT_S, watchdog._HEARTBEAT_INTERVAL_MS = 2, 100
main()
"""


@pytest.fixture
def sysfs(tmp_path, home_directory):
    sysfs = FakeSysfs(tmp_path / "sys")
    write_hardware_file(home_directory, sysfs.create_document())
    return sysfs


@pytest.fixture
def start_cli(configure_node):
    """Return a function that starts `moteclaw` as the leader of a new process group."""
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            process = subprocess.Popen(
                [sys.executable, "-c", CLI_WITH_SHORT_TIMEOUT, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def find_watchdog(parent_pid=None):
    for child in psutil.Process(parent_pid).children():
        with contextlib.suppress(psutil.Error):
            if "output-watchdog" in child.cmdline():
                return child
    return None


def wait_for_exit(process):
    def has_exited():
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(has_exited)


@pytest.mark.parametrize(
    ("arguments", "signal_number"),
    [(("gateway", "-p", "0"), signal.SIGKILL), (("agent",), signal.SIGSTOP)],
)
def test_signal_to_process_group_makes_outputs_safe_and_notifies_owner(
    start_cli, sysfs, telegram, arguments, signal_number
):
    sysfs.open_door()
    process = start_cli(*arguments)
    wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)
    watchdog_process = find_watchdog(process.pid)
    assert "moteclaw" not in " ".join(watchdog_process.cmdline())
    assert not [name for name in watchdog_process.environ() if name.endswith(("_KEY", "_TOKEN"))]
    os.killpg(process.pid, signal_number)
    wait_for_exit(watchdog_process)
    assert sysfs.outputs == SAFE_OUTPUTS and process.wait() == -signal.SIGKILL
    assert "was killed or hung" in telegram.sent[-1]["text"]


def test_running_on_command_is_killed_before_recovery(start_cli, sysfs, home_directory):
    lamp, pid_path = sysfs.root / "lamp", sysfs.root / "pid"
    commands = {
        "command_on": f"echo on > {lamp}; sleep 0.2; echo $$ > {pid_path}; sleep 19",
        "command_off": f"echo off > {lamp}",
    }
    devices = [*sysfs.create_document()["devices"], {"name": "lamp", "kind": "switch", **commands}]
    rule = {"name": "light", "when": "cpu > 0", "then": ["lamp on"]}
    write_hardware_file(home_directory, devices=devices, rules=[rule])
    process = start_cli("gateway", "-p", "0")
    command_pid = int(wait_until(lambda: pid_path.exists() and pid_path.read_text()))
    command_process, watchdog_process = psutil.Process(command_pid), find_watchdog(process.pid)
    process.kill()
    wait_for_exit(watchdog_process)
    assert sysfs["lamp"] == "off\n"
    assert not command_process.is_running() or command_process.status() == psutil.STATUS_ZOMBIE


async def test_recovery_does_not_overwrite_outputs_of_new_leader(create_node, sysfs, monkeypatch):
    monkeypatch.setattr(safe_states, "_RECOVERY_LOCK_TIMEOUT_S", 0.1)
    sysfs.open_door()
    async with run_as_leader(create_node()) as assistant:
        await async_wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)
        await safe_states.recover_from_crash(assistant.profile)
        assert sysfs.outputs == ACTIVE_OUTPUTS


async def test_recovery_retries_failed_write(create_node, sysfs, telegram, monkeypatch):
    monkeypatch.setattr(safe_states, "_RETRY_DELAYS_S", (0.05,) * 600)
    async with run_as_leader(create_node()) as assistant:
        pass
    (sysfs.root / "gpio/gpio17/direction").unlink()
    recovery = asyncio.create_task(safe_states.recover_from_crash(assistant.profile))
    await async_wait_until(lambda: telegram.sent)
    sysfs["gpio/gpio17/direction"] = "low"
    await recovery
    failure, success = (message["text"] for message in telegram.sent)
    assert "pump: it could not be set" in failure and "now in their safe states" in success
    assert sysfs.outputs == SAFE_OUTPUTS


async def test_watchdog_runs_only_while_output_is_active(create_node, sysfs, monkeypatch):
    monkeypatch.setattr(watchdog, "_HEARTBEAT_INTERVAL_MS", 10)
    async with run_as_leader(create_node()) as assistant:
        assert not find_watchdog()
        await assistant.say("/set fan 60")
        (first_watchdog := await async_wait_until(find_watchdog)).kill()
        await async_wait_until(lambda: find_watchdog() not in (None, first_watchdog))
        await assistant.say("/set fan 0")
        await async_wait_until(lambda: not find_watchdog())
        await assistant.say("/set fan 60")
        await async_wait_until(find_watchdog)
    assert not find_watchdog()


async def test_output_is_not_activated_without_watchdog(create_node, sysfs, monkeypatch):
    def fail_to_start(self):
        raise BlockingIOError(11, "Resource temporarily unavailable")

    monkeypatch.setattr(NodeWatchdog, "start_process", fail_to_start)
    async with run_as_leader(create_node()) as assistant:
        await assistant.say("/set fan 60")
        await wait_for_notice(assistant, "fan")
        assert sysfs.outputs == SAFE_OUTPUTS
