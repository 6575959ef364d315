"""Driver for the DS3231 battery-backed clock, which stores UTC and reads as a thermometer."""

import time

from moteclaw.net.micro import rtc
from moteclaw.reflex.kind import Kind
from moteclaw.runtime import micro

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.context import BoardContext

_ADDRESS = 0x68
_STATUS_REGISTER = 15
_OSCILLATOR_STOPPED = 0x80  # the stored time is invalid


class Driver(Kind):
    addresses = (_ADDRESS,)
    unit, every_s, misses, can_share_pins = "°C", 10, 2, True
    _synced_adjustment_count = 0

    def __init__(self, board: "BoardContext", spec: "dict[str, Any]") -> None:
        self._bus = spec["i2c"]
        self._network = board.agent.client.network

    def read(self) -> "float | None":
        """Return °C. Copy a newly adjusted time to the chip; otherwise set the board's from it."""
        data = self._bus.readfrom_mem(_ADDRESS, 0, 19)
        if not any(data):  # SDA is held low
            return None
        if self._synced_adjustment_count != self._network.clock_adjustment_count:
            _write_time(self._bus, data[_STATUS_REGISTER])
            self._synced_adjustment_count = self._network.clock_adjustment_count
        elif not data[_STATUS_REGISTER] & _OSCILLATOR_STOPPED:
            second, minute, hour, _, day, month, year = [n - (n >> 4) * 6 for n in data[:7]]
            if year >= 26 and 0 < month <= 12 and 0 < day <= 31 and hour < 24:
                timestamp = time.mktime((2000 + year, month, day, hour, minute, second, 0, 0))
                if abs(timestamp - time.time()) > 2:
                    rtc.write_rtc(timestamp + micro.EPOCH)
        return data[17] - (data[17] >> 7 << 8) + (data[18] >> 6) / 4


def _write_time(bus: "Any", status: int) -> None:
    year, month, day, hour, minute, second, weekday = time.gmtime()[:7]
    fields = (second, minute, hour, weekday + 1, day, month, year - 2000)
    bus.writeto_mem(_ADDRESS, 0, bytes([n + n // 10 * 6 for n in fields]))
    bus.writeto_mem(_ADDRESS, _STATUS_REGISTER, bytes([status & ~_OSCILLATOR_STOPPED]))
