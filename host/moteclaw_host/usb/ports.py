"""Finds and opens a board's serial port, and translates errors into instructions."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import serial
from mpremote.transport import TransportError  # type: ignore[import-untyped]
from mpremote.transport_serial import SerialTransport  # type: ignore[import-untyped]
from serial.tools import list_ports

from moteclaw import Fault

NATIVE_ESP_DESCRIPTION = "ESP32 on its own USB"
_VENDORS = {
    0x2E8A: "Raspberry Pi Pico",
    0x303A: NATIVE_ESP_DESCRIPTION,
    0x10C4: "CP210x USB adapter",
    0x1A86: "CH34x USB adapter",
    0x0403: "FTDI USB adapter",
}
_SERIAL_LINKS_DIRECTORY = Path("/dev/serial")
_READ_TIMEOUT_S = 5  # otherwise mpremote blocks forever on an unresponsive board


NO_BOARD_MESSAGE = (
    "No board was found. Use a USB cable that carries data, as many only charge. On Windows and "
    "macOS, an ESP32 may need the CP210x or CH340 driver. A new Pico has no port yet: hold "
    "BOOTSEL while you plug it in, then run `moteclaw flash`. For a virtual board, give --port "
    "the path that `moteclaw sim --serve` prints."
)


class PortInfo(NamedTuple):
    device: str
    description: str


def find_ports() -> list[PortInfo]:
    """Return the ports whose USB vendor ID belongs to a supported board or serial adapter."""
    return sorted(
        PortInfo(port.device, _VENDORS[port.vid])
        for port in list_ports.comports()
        if port.vid is not None and port.vid in _VENDORS
    )


def find_other_ports(known_ports: Iterable[str]) -> list[str]:
    """Return the boards' ports, except `known_ports`, which may be symbolic links."""
    known_devices = set(map(os.path.realpath, known_ports))
    return [it.device for it in find_ports() if os.path.realpath(it.device) not in known_devices]


def get_stable_path(port: str) -> str:
    """Return a path for `port` that persists across replugging, unlike /dev/ttyACM0.

    Adapters without a unique serial number would share a by-id link, so they use by-path.
    """
    device = os.path.realpath(port)
    for kind in ("by-id", "by-path") if "ttyACM" in device else ("by-path",):
        for alias in sorted(_SERIAL_LINKS_DIRECTORY.glob(f"{kind}/*")):
            if os.path.realpath(alias) == device and "," not in alias.name:
                return str(alias)
    return os.path.abspath(port)


def select_port(port: str | None) -> str:
    """Return `port` if it is given, or the only board's port. Otherwise raise `Fault`."""
    if port:
        return port
    if not (board_ports := find_ports()):
        raise Fault(NO_BOARD_MESSAGE)
    if len(board_ports) > 1:
        port_list = ", ".join(f"{device} ({description})" for device, description in board_ports)
        raise Fault(f"There are several boards: {port_list}. Choose one with --port.")
    return board_ports[0].device


def translate_open_error(port: str, error: Exception) -> Fault:
    """Return a user-facing `Fault` for the `error` raised by opening `port`."""
    # On Windows pyserial provides no errno, only the text of the system error.
    error_number, text = getattr(error, "errno", None), str(error)
    if error_number in (errno.ENOENT, errno.ENODEV, errno.ENXIO) or "FileNotFoundError" in text:
        return Fault(f"There is no port {port}. Plug the board in; `moteclaw ports` lists them.")
    if error_number in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in text:
        return Fault(
            f"{port} is busy. Close the program that has it open, such as Thonny, "
            "a serial monitor or another moteclaw. If it is attached to the node, "
            "`moteclaw detach NAME` frees it."
        )
    if error_number in (errno.EACCES, errno.EPERM):
        return Fault(f"You have no permission to use {port}. {_get_permission_hint(port)}")
    return Fault(f"Could not use {port} ({text}). Check the name, or plug the board in again.")


def _get_permission_hint(port: str) -> str:
    if sys.platform == "linux":
        try:
            group = Path(port).group()
        except OSError, KeyError:
            group = "dialout"
        if group != "root":
            return f"Run `sudo usermod -aG {group} $USER`, then log out and in again."
    return f"Run `sudo chown $USER {port}`, which lasts until the board is unplugged."


def open_port(port: str) -> serial.Serial:
    """Open `port` exclusively. Reads block until there is data."""
    serial_port: serial.Serial = open_transport(port).serial
    serial_port.timeout = None
    return serial_port


def close_port(serial_port: serial.Serial) -> None:
    """Close `serial_port` without resetting the board, even if the port has disappeared.

    RTS without DTR resets an ESP32, and Windows clears DTR first. mpremote's `close` uses this
    order too, but leaves the port open if it has disappeared.
    """
    with contextlib.suppress(OSError):  # also, a pseudo-terminal has no control lines
        serial_port.rts = False
        serial_port.dtr = False
    with contextlib.suppress(OSError):
        serial_port.close()


def retry_open[Opened](open_resource: Callable[[], Opened], timeout_s: float) -> Opened:
    """Retry `open_resource` for up to `timeout_s`, as a USB port disappears during a reset."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return open_resource()
        except Fault:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def reopen_transport(port: str, timeout_s: float) -> SerialTransport:
    return retry_open(lambda: open_transport(port), timeout_s)


def open_transport(port: str) -> SerialTransport:
    """Open mpremote's transport, which sequences DTR and RTS so that few boards reset."""
    try:
        try:
            return SerialTransport(port, 115200, timeout=_READ_TIMEOUT_S)
        except TransportError:  # which hides the cause
            time.sleep(0.25)  # the previous owner may still be closing the port
            close_port(serial.Serial(port, 115200, exclusive=True))
            return SerialTransport(port, 115200, timeout=_READ_TIMEOUT_S)
    except (OSError, ValueError, TransportError) as error:
        raise translate_open_error(port, error) from None
