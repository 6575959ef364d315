"""Driver for the DS18B20, DS18S20 and DS1822, alone on a bus or selected by address."""

import asyncio

from ds18x20 import DS18X20
from machine import Pin
from onewire import OneWire

from moteclaw.errors import Fault
from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.context import BoardContext

_DS18S20_FAMILY = 0x10  # the first byte of its address


class Driver(Kind):
    uses, options, unit, every_s, misses, can_share_pins = "write", ("address",), "°C", 5, 2, True
    _rom: "Any" = None

    def __init__(self, board: "BoardContext", spec: "dict[str, Any]") -> None:
        self._bus = DS18X20(OneWire(Pin(spec["pin"])))
        self._address = bytes.fromhex(spec.get("address", ""))

    @classmethod
    def validate_spec(cls, hardware: "Any", spec: "dict[str, Any]") -> None:
        address = spec.get("address", "0" * 16)
        if len(address) != 16 or address.strip("0123456789abcdef"):
            raise Fault("address is 16 hex digits. Add it without one, and read it to see them.")

    async def read(self) -> "float | None":
        """Return °C. The bus is scanned only at first and after a failure: 15 ms per probe."""
        rom, self._rom = self._rom or self._address or _find_rom(self._bus), None
        if not rom:
            return None
        self._bus.convert_temp()
        await asyncio.sleep(0.76)
        scratchpad = self._bus.read_scratch(rom)  # which checks the CRC
        if scratchpad[4] & 31 != 31:  # a shorted bus passes the CRC, but has wrong fixed bits
            return None
        register = (scratchpad[1] << 8 | scratchpad[0]) - (scratchpad[1] >> 7 << 16)
        celsius = register / 16
        if rom[0] == _DS18S20_FAMILY:  # half degrees, refined by COUNT_REMAIN / COUNT_PER_C
            celsius = (register >> 1) + 0.75 - scratchpad[6] / scratchpad[7]
        if celsius == 85 or not -55 <= celsius <= 125:  # 85 °C is the power-on value
            return None
        self._rom = rom
        return celsius


def _find_rom(bus: "Any") -> "Any":
    """Return the address of the only probe on `bus`, or None if none responds."""
    # A line that is shorted, or rises too slowly, reads as zeros. Its search would take 3.8 s.
    if not (bus.ow.reset() and bus.ow.readbyte() == 255):
        return None
    roms = bus.scan()
    if len(roms) > 1:
        raise Fault("needs an address: " + " or ".join([bytes(rom).hex() for rom in roms]))
    return roms[0] if roms else None
