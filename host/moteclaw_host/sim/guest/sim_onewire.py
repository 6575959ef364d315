"""`onewire`, by the byte."""

import sim_time
from sim_host import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RESET_US, _BYTE_US, _SEARCH_US = 960, 560, 15_000
_MAX_SEARCHES = 255  # all of which a line that is held low takes


class OneWireError(Exception):
    pass


class OneWire:
    SEARCH_ROM, MATCH_ROM, SKIP_ROM = 0xF0, 0x55, 0xCC

    def __init__(self, pin: "Any") -> None:
        self.pin = pin
        pin.init(pin.OPEN_DRAIN, pin.PULL_UP)

    def send(self, reset: bool, data: "Any" = b"", size: int = 0) -> bytes:
        """A whole exchange in one call to the simulator."""
        answer = call("bus_onewire_send", self.pin._id, reset, tuple(data), size)
        sim_time.sleep_us(_RESET_US * reset + _BYTE_US * (len(data) + size))
        if answer is None:
            raise OneWireError
        return bytes(answer)

    def reset(self, required: bool = False) -> bool:
        try:
            self.send(True)
        except OneWireError:
            if required:
                raise
            return False
        return True

    def readbyte(self) -> int:
        return self.send(False, b"", 1)[0]

    def readinto(self, buf: bytearray) -> None:
        buf[:] = self.send(False, b"", len(buf))

    def writebyte(self, value: int) -> None:
        self.write((value,))

    def write(self, buf: "Any") -> None:
        self.send(False, buf)

    def select_rom(self, rom: bytes) -> None:
        self.reset()
        self.write(b"\x55" + rom)

    def scan(self) -> "list[bytearray]":
        roms = call("bus_onewire_scan", self.pin._id)
        sim_time.sleep_us(_SEARCH_US * (_MAX_SEARCHES if roms is None else len(roms)))
        return [bytearray(rom) for rom in roms or ()]

    def crc8(self, data: bytes) -> int:
        crc = 0
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x8C * (crc & 1)
        return crc
