"""The simulated DS3231 clock."""

import struct
from datetime import UTC, datetime

from moteclaw_host.sim.clock import Clock
from moteclaw_host.sim.parts.base import I2CPart, quantize_value


class DS3231(I2CPart):
    """Starts in the year 2000 with its oscillator-stop flag set, or at true UTC if `is_set`.

    It keeps time through a power cut if `battery` is true.
    """

    address = 0x68

    def __init__(self, is_set: bool = False, battery: bool = True) -> None:
        super().__init__()
        self.battery, self._is_set = battery, is_set

    def connect(self, clock: Clock, serial: int) -> None:
        super().connect(clock, serial)
        self._reset_registers()
        if self._is_set:
            self._offset_s, self._registers[0x0F] = 0.0, 0x08

    def set_power(self, on: bool) -> None:
        self._pointer = 0
        if not self.battery:
            self._reset_registers()

    def time(self) -> datetime:
        return datetime.fromtimestamp(int(self._clock.time() + self._offset_s + 1e-6), UTC)

    def write(self, data: bytes) -> None:
        self._latch_registers()
        self._pointer = data[0] % 0x13
        sets_time = False
        for byte in data[1:]:
            if self._pointer == 0x0F:  # its flags can only be cleared
                byte = byte & 0x08 | byte & self._registers[0x0F] & 0x83
            self._registers[self._pointer] = byte
            sets_time |= self._pointer < 7
            self._pointer = (self._pointer + 1) % 0x13
        if sets_time:
            self._load_time_from_registers()

    def read(self, size: int) -> bytes:
        self._latch_registers()
        data = bytes(self._registers[(self._pointer + offset) % 0x13] for offset in range(size))
        self._pointer = (self._pointer + size) % 0x13
        return self._apply_corruption(data)

    def _reset_registers(self) -> None:
        self._registers = bytearray(b"\0\0\0\1\1\1\0" + bytes(7) + b"\x1c\x88\0\0\0")
        self._load_time_from_registers()

    def _load_time_from_registers(self) -> None:
        second, minute, hour, weekday, day, month, year = self._registers[:7]
        fields = [_decode_bcd(field) for field in (year, month & 0x1F, day, hour, minute, second)]
        fields[0] += 2100 if month & 0x80 else 2000
        try:
            timestamp = datetime(*fields, tzinfo=UTC)  # type: ignore[misc,arg-type]
        except ValueError:
            raise NotImplementedError("the simulated DS3231 takes only a 24-hour date") from None
        self._offset_s = timestamp.timestamp() - self._clock.time()
        self._weekday_shift = weekday - 1 - timestamp.weekday()

    def _latch_registers(self) -> None:
        now = self.time()
        weekday = (now.weekday() + self._weekday_shift) % 7 + 1
        fields = now.second, now.minute, now.hour, weekday, now.day, now.month, now.year % 100
        self._registers[:7] = (field // 10 * 16 + field % 10 for field in fields)
        self._registers[5] |= 0x80 * (now.year >= 2100)
        self._registers[0x11:] = struct.pack(
            ">h", quantize_value(self.temperature * 4, -512, 511) << 6
        )


def _decode_bcd(byte: int) -> int:
    return byte // 16 * 10 + byte % 16
