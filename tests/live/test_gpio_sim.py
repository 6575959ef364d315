"""GPIO through a real kernel: gpiod on the node, and sysfs on the `linux` board.

Requires root and the gpio-sim module: modprobe gpio-sim; pytest tests/live/test_gpio_sim.py
"""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from moteclaw_host.bundle import linux
from moteclaw_host.common import conda
from moteclaw_host.node.hardware import Hands
from moteclaw_host.sim.mote import build_isolated_settings
from support.leader import run_as_leader, wait_for_notice
from support.polling import async_wait_until, wait_until
from support.sysfs import write_hardware_file

GPIO_SIM_DIRECTORY = Path("/sys/kernel/config/gpio-sim")
RULES = [{"name": "open", "when": "door", "then": ["pump on", "air off"]}]

pytestmark = pytest.mark.skipif(not os.access(GPIO_SIM_DIRECTORY, os.W_OK), reason="needs gpio-sim")


class SimulatedGpioChip:
    """Line 0 is an active-low pump, 1 is safe when on, and 2 is an active-low button."""

    def __init__(self, directory):
        name = (directory / "bank/chip_name").read_text().strip()
        self.path = f"/dev/{name}"
        self.device = Path("/sys/devices/platform", (directory / "dev_name").read_text().strip())
        self._lines = self.device / name

    def build_devices(self, get_line_options):
        return [
            {"name": "pump", "kind": "switch", "active_low": True, **get_line_options(0)},
            {"name": "air", "kind": "switch", "safe": "on", **get_line_options(1)},
            {"name": "door", "kind": "button", "active_low": True, **get_line_options(2)},
        ]

    def read_levels(self):
        return [int((self._lines / f"sim_gpio{line}/value").read_text()) for line in (0, 1)]

    def set_pull(self, line, direction):
        (self._lines / f"sim_gpio{line}/pull").write_text(f"pull-{direction}")


@pytest.fixture
def chip():
    directory = GPIO_SIM_DIRECTORY / f"moteclaw-{os.getpid()}"
    (directory / "bank").mkdir(parents=True)
    (directory / "bank/num_lines").write_text("4")
    (directory / "live").write_text("1")
    yield SimulatedGpioChip(directory)
    (directory / "live").write_text("0")
    (directory / "bank").rmdir()
    directory.rmdir()


async def test_node_drives_and_releases_gpiod_lines(create_node, home_directory, chip):
    import gpiod

    devices = chip.build_devices(lambda line: {"chip": chip.path, "line": line})
    devices += [{"name": "busy", "kind": "switch", "chip": chip.path, "line": 3}]
    devices += [{"name": "none", "kind": "switch", "chip": chip.path, "line": 9}]
    write_hardware_file(home_directory, devices=devices, rules=RULES)
    other_request = gpiod.request_lines(chip.path, {3: gpiod.LineSettings()})
    async with run_as_leader(create_node()) as assistant:
        await asyncio.sleep(0.5)
        assert chip.read_levels() == [1, 1]
        readings = {reading.name: reading for reading in await assistant.part(Hands).readings()}
        assert readings["door"].value == 0  # by the pull-up that it asked for
        assert "something else is using it" in readings["busy"].problem
        assert "has no line 9" in readings["none"].problem
        await wait_for_notice(assistant, "Output busy")
        other_request.release()
        await wait_for_notice(assistant, "busy works again")
        chip.set_pull(2, "down")
        await async_wait_until(lambda: chip.read_levels() == [0, 0])
        assert "air: on" in await assistant.say("/set air on")
        assert chip.read_levels() == [0, 1]
    with gpiod.Chip(chip.path) as gpio_chip:
        assert not any(gpio_chip.get_line_info(line).used for line in range(4))


def test_linux_board_drives_sysfs_lines_and_exits_safe(chip, tmp_path):
    base = int(next(chip.device.glob("**/base")).read_text())
    directory = tmp_path / "board"
    linux.write_directory(directory, build_isolated_settings({"timezone": "UTC"}), {})
    (directory / "micropython").symlink_to(conda.find_micropython()[0])
    devices = chip.build_devices(lambda line: {"path": f"/sys/class/gpio/gpio{base + line}"})
    write_hardware_file(directory, devices=devices, rules=RULES)
    chip.set_pull(2, "up")
    with subprocess.Popen([directory / "run", "serve"]) as process:
        try:
            wait_until(lambda: chip.read_levels() == [1, 1])
            chip.set_pull(2, "down")
            wait_until(lambda: chip.read_levels() == [0, 0])
        finally:
            process.terminate()
    assert chip.read_levels() == [1, 1]
    for line in range(3):
        Path("/sys/class/gpio/unexport").write_text(str(base + line))
