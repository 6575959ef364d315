"""Enters a board's raw REPL and identifies its MicroPython."""

import ast
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from mpremote.transport import TransportError  # type: ignore[import-untyped]
from mpremote.transport_serial import SerialTransport  # type: ignore[import-untyped]

from moteclaw_host.common import boards
from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.common.timing import iterate_attempts
from moteclaw_host.usb import images, ports

RESPONSE_TIMEOUT_S = 5.0  # opening the port may reboot the board
VIRTUAL_PLATFORMS = ("linux", "darwin")  # values of `sys.platform` on a virtual board
_MIN_VERSION = (1, 28)
_RAW_REPL_BANNER = b"raw REPL; CTRL-B to exit\r\n>"
_IDENTIFY_SCRIPT = """
def _():
 import sys, os, json
 i = sys.implementation
 try:
  with open('/lib/moteclaw/board.json') as f:
   name = json.load(f)['name']
 except Exception:
  name = ''
 machine = getattr(i, '_machine', '') or os.uname().machine
 psram = 0
 if sys.platform == 'esp32':
  import esp32
  psram = sum(region[0] for region in esp32.idf_heap_info(1 << 10)) # MALLOC_CAP_SPIRAM
 print(repr((i.name, i.version[:3], sys.platform, getattr(i, '_build', ''), machine, name, psram)))
_()
del _
"""


class RuntimeInfo(NamedTuple):
    """The version and platform that a board's MicroPython reports."""

    version: tuple[int, ...]
    platform: str
    build: str
    machine: str
    deployed_as: str
    psram_bytes: int = 0  # what the running build found, which is 0 if it lacks the driver

    def __str__(self) -> str:
        return "MicroPython " + ".".join(map(str, self.version))

    @property
    def is_supported(self) -> bool:
        return self.version >= _MIN_VERSION

    @property
    def is_virtual(self) -> bool:
        return self.platform in VIRTUAL_PLATFORMS

    @property
    def psram(self) -> str | None:
        """The interface of the PSRAM in use, as a profile's "psram" names it."""
        if not self.psram_bytes:
            return None
        return "octal" if "SPIRAM_OCT" in self.build or "Octal" in self.machine else "quad"

    def find_profile(self, board: str | None = None) -> BoardProfile | None:
        """Return the board's profile, or None. `board` is as in `identify_board`."""
        if self.is_virtual:
            return boards.load_profile(self.deployed_as or board or "esp32")
        profile = self._match_build()
        return profile and boards.find_variant(profile, self.psram)

    def _match_build(self) -> BoardProfile | None:
        profiles = [boards.load_profile(name) for name in boards.list_board_names()]
        for profile in profiles:
            if self.build.partition("-")[0] == images.get_build_name(profile):
                return profile
        title, _, chip = self.machine.rpartition(" with ")
        for profile in profiles:
            # An ESP32 profile applies to any board with that chip. A Pico profile does not.
            is_compatible = profile["port"] == "esp32" or profile["title"] == title
            if is_compatible and profile["chip"].replace("-", "") == chip.replace("-", ""):
                return profile
        return None


def identify_board(transport: SerialTransport, board: str | None = None) -> BoardProfile | None:
    """Return the profile of a board in the raw REPL, or None if it is unknown or unsupported.

    `board` names the profile of a virtual board that has no deployed bundle.
    """
    runtime_info = _query_runtime(transport)
    return runtime_info.find_profile(board) if runtime_info and runtime_info.is_supported else None


def probe_runtime(port: str) -> RuntimeInfo | None:
    """Identify the board's MicroPython, and then restart its program."""
    runtime_info = None
    with open_connection(port) as transport:
        if interrupt_program(transport):
            runtime_info = _query_runtime(transport)
            transport.exit_raw_repl()
            transport.serial.read_until(b">>> ")
            transport.serial.write(b"\x04")
            transport.serial.read_until(b"soft reboot")
    return runtime_info


@contextlib.contextmanager
def open_connection(port: str) -> Iterator[SerialTransport]:
    """Open a transport, suppressing the errors of a port that disappears or stops responding."""
    transport = ports.open_transport(port)
    # other firmware on native USB may never read
    transport.serial.write_timeout = RESPONSE_TIMEOUT_S
    try:
        with contextlib.suppress(OSError, TransportError):
            yield transport
    finally:
        ports.close_port(transport.serial)


def interrupt_program(transport: SerialTransport) -> bool:
    """Enter the raw REPL, with retries. mpremote tries once, and prints unexpected output."""
    serial_port = transport.serial
    original_timeout, serial_port.timeout = serial_port.timeout, 0.3
    for _ in iterate_attempts(RESPONSE_TIMEOUT_S):
        serial_port.write(b"\r\x03")
        serial_port.read_until(b">>> ")
        serial_port.write(b"\r\x01")
        if serial_port.read_until(_RAW_REPL_BANNER).endswith(_RAW_REPL_BANNER):
            serial_port.read(4096)  # discard late responses to earlier attempts
            serial_port.timeout = original_timeout
            transport.enter_raw_repl(soft_reset=False)
            return True
    return False


def _query_runtime(transport: SerialTransport) -> RuntimeInfo | None:
    try:
        name, *fields = ast.literal_eval(transport.exec(_IDENTIFY_SCRIPT).decode().splitlines()[-1])
    except TransportError, SyntaxError, ValueError, IndexError:
        return None
    return RuntimeInfo(*fields) if name == "micropython" else None
