"""The BH1750 ambient light sensor."""

from moteclaw.errors import Fault
from moteclaw.parts.i2c_device import open_i2c_device
from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.parts.i2c_device import I2CDevice
    from moteclaw.storage import Record

_POWER_ON, _MEASURE_ONCE = 0x01, 0x20
_SET_TIME_HIGH_BITS, _SET_TIME_LOW_BITS = 0x40, 0x60
_DEFAULT_TIME, _SHORTEST_TIME = 69, 31  # of the measurement; full scale is 54,612 or 121,556 lx
_CONVERSION_MS = 185  # at most 180
_FULL_SCALE = 0xFFFF


class Declaration(Kind):
    addresses = (0x23, 0x5C)
    unit, every_s, misses = "lx", 5, 2

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        return Driver(open_i2c_device(spec))


class Driver(Kind):
    def __init__(self, device: "I2CDevice") -> None:
        self._device = device

    async def read(self) -> float:
        """Measure again at full scale, with less sensitivity, and at 0, the power-on value."""
        transfer_bytes, time = self._device.transfer_bytes, _DEFAULT_TIME
        for is_retry in (False, True):
            for command in (
                _POWER_ON,
                _SET_TIME_HIGH_BITS | time >> 5,
                _SET_TIME_LOW_BITS | time & 31,
            ):
                await transfer_bytes((command,))
            data = await transfer_bytes((_MEASURE_ONCE,), 2, _CONVERSION_MS)
            count = data[0] << 8 | data[1]
            if count == _FULL_SCALE:
                time = _SHORTEST_TIME
            elif count or (is_retry and time == _DEFAULT_TIME):
                return count * 5 * _DEFAULT_TIME / (6 * time)  # 1.2 counts are 1 lx
        raise Fault("has more light than it can measure")
