"""Maintenance mode and the watchdog, on a board that has the firmware and no WiFi settings."""

import contextlib

import pytest

from emulated.pico import PROFILE, REPL_PROMPT, EmulatedPico
from moteclaw.channels.console import GREETING
from moteclaw_host.bundle import boot_script, builder

MAINTENANCE_MESSAGE = b"moteclaw is waiting for a deploy."
READY_MESSAGE = GREETING.encode()


@contextlib.asynccontextmanager
async def start_pico(image):
    files = {"config.json": b"{}", "boot.py": boot_script.add_hook_call(b"")}
    async with EmulatedPico(image, builder.build_firmware(PROFILE) | files) as pico:
        try:
            await pico.read_until(READY_MESSAGE)
            assert pico.is_watchdog_armed()
            yield pico
        except BaseException:
            print(f"Resets at {pico.reset_times_s}, and the board printed:", bytes(pico.transcript))
            raise


async def test_second_deploy_enters_maintenance_and_sends_no_files(image):
    async with start_pico(image) as pico:
        assert await pico.deploy_firmware({}) == []
        assert len(pico.reset_times_s) == 2
        await pico.read_until(READY_MESSAGE, timeout_s=4)
        assert (await pico.request("status"))["reset_cause"] == "it was in maintenance"
        assert pico.is_watchdog_armed()


async def test_idle_maintenance_mode_times_out_and_restarts(image):
    async with start_pico(image) as pico:
        await pico.request("maintenance", patience_s=1)
        await pico.read_until(MAINTENANCE_MESSAGE, timeout_s=5)
        start_s = pico.last_output_s
        assert not pico.is_watchdog_armed()
        await pico.read_until(READY_MESSAGE, timeout_s=5)
        assert pico.reset_times_s[1] - start_s == pytest.approx(1, abs=0.05)


async def test_ctrl_c_disarms_the_watchdog(image):
    async with start_pico(image) as pico:
        pico.write(b"\x03")
        await pico.read_until(REPL_PROMPT)
        assert not pico.is_watchdog_armed()
