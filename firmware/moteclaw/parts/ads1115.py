"""The ADS1115 four-channel ADC."""

from struct import unpack

from moteclaw.errors import Fault
from moteclaw.parts.i2c_device import open_i2c_device
from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.parts.i2c_device import I2CDevice
    from moteclaw.storage import Record

_CONVERSION_REGISTER, _CONFIG_REGISTER = 0, 1
_START_SINGLE_SHOT = 0x81  # in the high byte, whose top bit reads 1 again after the conversion
# The low byte: 128 samples a second, and no comparator. The comparator's polarity is set only so
# that no configuration equals the power-on one.
_RATE_128_NO_COMPARATOR = 0x8B
_CONVERSION_MS = 10  # at most 8.7
_FULL_SCALE = 32_768
_RANGES_MV = (6144, 4096, 2048, 1024, 512, 256)  # by the code of the gain


class Declaration(Kind):
    addresses = (0x48, 0x49, 0x4A, 0x4B)
    # In the order of the multiplexer's codes, from 4.
    measures = tuple([(name, "V") for name in "a0 a1 a2 a3 a0-a1 a0-a3 a1-a3 a2-a3".split()])  # noqa: SIM905
    unit, every_s, misses = "V", 1, 2
    options = {"range_mv": {"type": "integer", "enum": _RANGES_MV, "default": 4096}}  # noqa: RUF012

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        gain_code = _RANGES_MV.index(spec["range_mv"])
        return Driver(open_i2c_device(spec), spec["measures"], gain_code, spec["range_mv"])


class Driver(Kind):
    def __init__(
        self, device: "I2CDevice", measure_indexes: "list[int]", gain_code: int, full_scale_mv: int
    ) -> None:
        self._device, self._measure_indexes = device, measure_indexes
        self._gain_code, self._full_scale_mv = gain_code, full_scale_mv

    async def read_measures(self) -> "list[Any]":
        """Convert only the inputs that have a device."""
        transfer_bytes, values = self._device.transfer_bytes, [None] * 8
        for index in set(self._measure_indexes):
            config = _START_SINGLE_SHOT | (index ^ 4) << 4 | self._gain_code << 1
            command = _CONFIG_REGISTER, config, _RATE_128_NO_COMPARATOR
            await transfer_bytes(command, 0, _CONVERSION_MS)
            count = unpack(">h", await transfer_bytes((_CONVERSION_REGISTER,), 2))[0]
            # Otherwise the conversion has not ended, or a reset has cleared it.
            if await transfer_bytes((_CONFIG_REGISTER,), 2) == bytes(command[1:]):
                values[index] = self._convert_count(count)
        return values

    def _convert_count(self, count: int) -> "Any":
        if abs(count) >= _FULL_SCALE - 1:
            return Fault(f"is beyond its range_mv of {self._full_scale_mv}")
        return count / _FULL_SCALE * self._full_scale_mv / 1000
