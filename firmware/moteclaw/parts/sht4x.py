"""The SHT40, SHT41 and SHT45 temperature and humidity sensors."""

from moteclaw.parts.crc import decode_words
from moteclaw.parts.i2c_device import open_i2c_device
from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.parts.i2c_device import I2CDevice
    from moteclaw.storage import Record

_MEASURE_HIGH_PRECISION = 0xFD
_CONVERSION_MS = 10  # at most 8.3


class Declaration(Kind):
    addresses, measures = (0x44, 0x45, 0x46), (("temperature", "°C"), ("humidity", "%"))
    unit, every_s, misses = "°C", 5, 2

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        return Driver(open_i2c_device(spec))


class Driver(Kind):
    def __init__(self, device: "I2CDevice") -> None:
        self._device = device

    async def read_measures(self) -> "tuple[float, float]":
        data = await self._device.transfer_bytes((_MEASURE_HIGH_PRECISION,), 6, _CONVERSION_MS)
        temperature, humidity = decode_words(data)
        return temperature * 175 / 65535 - 45, min(max(humidity * 125 / 65535 - 6, 0), 100)
