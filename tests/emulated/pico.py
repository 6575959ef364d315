"""A Pico W under rp2040py, running the real MicroPython firmware."""

import asyncio
import itertools
import json
import posixpath
import re
import tempfile
from pathlib import Path

from littlefs import LittleFS
from rp2040py.boards import BOARDS, resolve_firmware
from rp2040py.device import MicroPythonDevice

from emulated.serial_bridge import UsbSerialBridge
from moteclaw.channels import frames
from moteclaw.dispatcher import PROTOCOL_VERSION
from moteclaw_host.common import boards
from moteclaw_host.usb import deploy
from moteclaw_host.usb.maintenance import MaintenanceSession

PROFILE = boards.load_profile("pico-w")
REPL_PROMPT = b"\n>>> "
_BLOCK_SIZE = 4096
_WATCHDOG_CONTROL = 0x40058000
# Output is lost until the host opens the port.
_BOOT_DELAY_SCRIPT = b"import time; time.sleep_ms(100)\n"


class EmulatedPico:
    """A board with `files` in its flash. It runs inside `async with`."""

    def __init__(self, image, files):
        self._device = _create_device(
            image, files | {"boot.py": _BOOT_DELAY_SCRIPT + files.get("boot.py", b"")}
        )
        self._device.cdc.on_serial_data = self._handle_output
        self._unread = bytearray()
        self._ids = itertools.count()
        self.chip = self._device.mcu
        self.last_output_s = 0.0  # in emulated time
        self.reset_times_s = []
        self.transcript = bytearray()  # all output
        self._temp_directory = tempfile.TemporaryDirectory()
        self._serial_bridge = UsbSerialBridge(
            self._device.cdc, Path(self._temp_directory.name, "port")
        )
        self._restart = self.chip.watchdog.on_watchdog_trigger
        self.chip.watchdog.on_watchdog_trigger = self._handle_reset

    async def __aenter__(self):
        await self._device.astart()
        self._serial_bridge.connect()
        self._device.cdc.on_device_connected = self._serial_bridge.connect
        return self

    async def __aexit__(self, *details):
        self._device.stop()
        self._serial_bridge.disconnect()
        self._temp_directory.cleanup()

    def get_time_s(self):
        """Return the emulated time, which runs 15 to 20 times slower than real time."""
        return self._device.simulator.clock.nanos / 1e9

    def is_watchdog_armed(self):
        return bool(self.chip.read_uint32(_WATCHDOG_CONTROL) & 1 << 30)

    async def deploy_firmware(self, extra_files):
        """Deploy as `moteclaw deploy` does, wait for the reset, and return the changed paths."""

        def run_deploy():
            with MaintenanceSession(str(self._serial_bridge.port)) as board:
                assert not self.is_watchdog_armed()
                changed = deploy.deploy_firmware(board, extra_files, (), lambda question: False)
                return changed, len(self.reset_times_s)

        changed, resets = await asyncio.to_thread(run_deploy)
        await self.wait_for_reset(resets)
        return changed

    async def wait_for_reset(self, reset_count, timeout_s=5):
        deadline_s = self.get_time_s() + timeout_s
        while len(self.reset_times_s) == reset_count:
            assert self._device.simulator.executing and self.get_time_s() < deadline_s
            await asyncio.sleep(0.01)

    def write(self, data):
        for byte in data:
            self._device.cdc.send_serial_byte(byte)

    async def read_until(self, marker, timeout_s=60, failure_pattern=rb"Error: .*\n|STALL"):
        """Return the output before `marker`. `timeout_s` is emulated time, not real time."""
        deadline_s = self.get_time_s() + timeout_s
        while marker not in self._unread:
            is_alive = self._device.simulator.executing and REPL_PROMPT not in self._unread
            is_alive = is_alive and not re.search(failure_pattern, self._unread)
            assert is_alive and self.get_time_s() < deadline_s, self._unread.decode(
                errors="replace"
            )
            await asyncio.sleep(0.01)
        before, _, self._unread = self._unread.partition(marker)
        return bytes(before)

    async def request(self, op, **fields):
        """Send one request to the console's dispatcher and return its result."""
        for frame in frames.encode_frames(
            {"v": PROTOCOL_VERSION, "id": next(self._ids), "op": op, **fields}
        ):
            self.write(frame)
            await self.read_until(b"\x1e#!")
        assembler, message = frames.FrameAssembler(1 << 20), None
        while not message:
            await self.read_until(b"\x1e")
            _, message = assembler.feed(await self.read_until(b"\r\n"))
        reply = json.loads(message)
        assert reply["ok"], reply["error"]
        return reply["result"]

    async def call_tool(self, tool, **arguments):
        return await self.request("call", tool=tool, arguments=arguments)

    async def execute_code(self, code):
        """Stop the board's program permanently and run `code` in its global namespace."""
        output, error = await self._device.aexec(code, timeout=None)
        assert not error, error.decode()
        return output.decode()

    def _handle_output(self, data):
        self._unread += data
        self.transcript += data
        self.last_output_s = self.get_time_s()
        self._serial_bridge.send_to_host(data)

    def _handle_reset(self):
        """Handle a watchdog reset, which `machine.reset()` also triggers."""
        self.reset_times_s.append(self.get_time_s())
        self._unread.clear()
        self._serial_bridge.disconnect()
        self._restart()


def _create_device(image, files):
    flash = LittleFS(
        block_size=_BLOCK_SIZE,
        block_count=PROFILE["flash_kb"] * 1024 // _BLOCK_SIZE,
        prog_size=256,
        disk_version=0x00020000,
    )
    for name, data in files.items():
        flash.makedirs(posixpath.dirname("/" + name), exist_ok=True)
        with flash.open(name, "wb") as file:
            file.write(data)
    flash.unmount()
    board = resolve_firmware(BOARDS["pico_w"], "micropython", image)
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "flash.img")
        path.write_bytes(flash.context.buffer)
        return MicroPythonDevice(board=board, filesystem=path)
