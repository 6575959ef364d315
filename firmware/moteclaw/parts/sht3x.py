"""The SHT30, SHT31 and SHT35 temperature and humidity sensors."""

from moteclaw.parts.crc import decode_words
from moteclaw.parts.i2c_device import open_i2c_device
from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.parts.i2c_device import I2CDevice
    from moteclaw.storage import Record

_CONVERSION_MS = 20  # at most 15.5


class Declaration(Kind):
    addresses, measures = (0x44, 0x45), (("temperature", "°C"), ("humidity", "%"))
    unit, every_s, misses = "°C", 5, 2

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        return Driver(open_i2c_device(spec))


class Driver(Kind):
    def __init__(self, device: "I2CDevice") -> None:
        self._device = device

    async def read_measures(self) -> "tuple[float, float]":
        # One measurement at high repeatability, without clock stretching.
        data = await self._device.transfer_bytes((0x24, 0x00), 6, _CONVERSION_MS)
        temperature, humidity = decode_words(data)
        return temperature * 175 / 65535 - 45, humidity * 100 / 65535
