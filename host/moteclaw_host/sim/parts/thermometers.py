"""Simulated thermometers that need one pin."""

import math
import struct
from typing import NamedTuple

from moteclaw_host.sim.clock import Clock
from moteclaw_host.sim.parts.base import Part, quantize_value


class DHT22(Part):
    """Does not respond in its first second, or within 2 s of the previous read."""

    START_SIGNAL_MS = (1, 20)  # the shortest and longest low level that starts a measurement
    _INTERVAL_MS = 2000

    def set_power(self, on: bool) -> None:
        self._ready_ms = self._clock.elapsed_ms + 1000

    def read(self) -> bytes | None:
        if self._clock.elapsed_ms < self._ready_ms:
            return None
        self._ready_ms = self._clock.elapsed_ms + self._INTERVAL_MS
        data = self._encode_reading()
        return self._apply_corruption(data + bytes([sum(data) % 256]))

    def _encode_reading(self) -> bytes:
        tenths = quantize_value(self.temperature * 10, -400, 1250)
        signed = abs(tenths) | 0x8000 * (tenths < 0)
        return struct.pack(">HH", quantize_value(self.humidity * 10, 0, 999), signed)


class DHT11(DHT22):
    START_SIGNAL_MS = (18, 30)
    _INTERVAL_MS = 1000

    def _encode_reading(self) -> bytes:
        return bytes(
            [quantize_value(self.humidity, 5, 95), 0, quantize_value(self.temperature, 0, 60), 0]
        )


class _Conversion(NamedTuple):
    due_ms: int
    temperature: float


class DS18B20(Part):
    """Reads 85 °C until a conversion completes. `address` is its ROM code as 16 hex digits.

    If `shorted` is true, the data line is grounded: every byte reads as 0, which is a valid CRC.
    """

    _FAMILY_CODE = b"\x28"
    _POWER_ON_SCRATCHPAD = b"\x50\x05\x4b\x46\x7f\xff\x0c\x10"

    def __init__(self, temperature: float = 21.0, address: str = "") -> None:
        super().__init__(temperature)
        self.address = address
        self.shorted = False

    def connect(self, clock: Clock, serial: int) -> None:
        rom_prefix = self._FAMILY_CODE + serial.to_bytes(2, "little") + b"\x5e\x07\0\0"
        self.rom = bytes.fromhex(self.address) or rom_prefix + bytes(
            [_compute_onewire_crc(rom_prefix)]
        )
        self.address = self.rom.hex()
        super().connect(clock, serial)

    def set_power(self, on: bool) -> None:
        self._scratchpad = bytearray(self._POWER_ON_SCRATCHPAD)
        self._conversion: _Conversion | None = None
        self._received, self._unread = b"\0", b""

    def transfer_bytes(self, reset: bool, data: bytes, size: int) -> bytes:
        if self._conversion and self._clock.elapsed_ms >= self._conversion.due_ms:
            sixteenths = quantize_value(self._conversion.temperature * 16, -55 * 16, 125 * 16)
            self._store_temperature(sixteenths)
            self._conversion = None
        if reset:
            self._received, self._unread = b"", b""
        for byte in data:
            self._received += bytes([byte])
            self._execute_command()
        response, self._unread = self._unread[:size], self._unread[size:]
        busy = self._conversion and self._received.endswith(b"\x44")
        return bytes(size) if self.shorted or busy else response.ljust(size, b"\xff")

    def _execute_command(self) -> None:
        if self._received == b"\x33":
            self._unread = self.rom
        for selection in (b"\xcc", b"\x55" + self.rom):
            if self._received.startswith(selection):
                command = self._received[len(selection) :]
                if command == b"\x44":
                    due_ms = self._clock.elapsed_ms + (750 >> self._get_unused_bit_count())
                    self._conversion = _Conversion(due_ms, self.temperature)
                elif command == b"\xbe":
                    self._unread = self._apply_corruption(
                        bytes([*self._scratchpad, _compute_onewire_crc(self._scratchpad)])
                    )
                elif command.startswith(b"\x4e"):
                    self._write_scratchpad(command[1:])

    def _store_temperature(self, sixteenths: int) -> None:
        sixteenths &= -1 << self._get_unused_bit_count()
        self._scratchpad[:2] = struct.pack("<h", sixteenths)
        self._scratchpad[6] = 0x10 - (sixteenths & 15)

    def _write_scratchpad(self, data: bytes) -> None:
        if len(data) == 3:
            self._scratchpad[2:5] = data[0], data[1], data[2] & 0x60 | 0x1F

    def _get_unused_bit_count(self) -> int:
        return 3 - (self._scratchpad[4] >> 5)


class DS18S20(DS18B20):
    """Reports half degrees and COUNT_REMAIN. It has no configuration register."""

    _FAMILY_CODE = b"\x10"
    _POWER_ON_SCRATCHPAD = b"\xaa\x00\x4b\x46\xff\xff\x0c\x10"

    def _store_temperature(self, sixteenths: int) -> None:
        self._scratchpad[:2] = struct.pack("<h", (sixteenths + 4) >> 3)
        self._scratchpad[6] = 0x10 - ((sixteenths + 4) & 15)

    def _write_scratchpad(self, data: bytes) -> None:
        if len(data) == 2:
            self._scratchpad[2:4] = data

    def _get_unused_bit_count(self) -> int:
        return 0  # each conversion takes the full 750 ms


class NTC(Part):
    """A thermistor in a voltage divider. Unplugged, it leaves the pin at the resistor's rail."""

    def __init__(
        self,
        temperature: float = 21.0,
        *,
        ohms: float = 10_000,
        beta: float = 3950,
        series_ohms: float = 10_000,
        to_ground: bool = True,
    ) -> None:
        super().__init__(temperature)
        self.shorted = False
        self._ohms, self._beta = ohms, beta
        self._series_ohms, self._is_to_ground = series_ohms, to_ground

    def get_supply_fraction(self) -> float:
        """Return the pin's voltage as a fraction of the supply."""
        ohms = self._ohms * math.exp(self._beta * (1 / (self.temperature + 273.15) - 1 / 298.15))
        fraction = 0 if self.shorted else ohms / (ohms + self._series_ohms)
        fraction = fraction if self.is_connected else 1
        return fraction if self._is_to_ground else 1 - fraction


def _compute_onewire_crc(data: bytes | bytearray) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x8C if crc & 1 else 0)
    return crc
