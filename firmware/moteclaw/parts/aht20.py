"""The AHT20, AHT21, AHT25 and DHT20 temperature and humidity sensors."""

from moteclaw.parts.crc import compute_crc
from moteclaw.parts.i2c_device import open_i2c_device
from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.parts.i2c_device import I2CDevice
    from moteclaw.storage import Record

_BUSY, _CALIBRATED = 0x80, 0x08  # in the status byte
_INITIALIZATION_MS = 12  # 10 in the datasheet
_CONVERSION_MS = 85  # typically 80
_POLL_MS, _MAX_POLL_COUNT = 20, 3
_FULL_SCALE = 1 << 20


class Declaration(Kind):
    addresses, measures = (0x38,), (("temperature", "°C"), ("humidity", "%"))
    unit, every_s, misses = "°C", 5, 2

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        return Driver(open_i2c_device(spec))


class Driver(Kind):
    def __init__(self, device: "I2CDevice") -> None:
        self._device = device

    async def read_measures(self) -> "tuple[float, float] | None":
        transfer_bytes = self._device.transfer_bytes
        if not (await transfer_bytes((), 1))[0] & _CALIBRATED:
            await transfer_bytes((0xBE, 0x08, 0x00), 0, _INITIALIZATION_MS)
        data = await transfer_bytes((0xAC, 0x33, 0x00), 7, _CONVERSION_MS)
        for _ in range(_MAX_POLL_COUNT):
            if data[0] & _BUSY:
                data = await transfer_bytes((), 7, _POLL_MS)
        humidity = data[1] << 12 | data[2] << 4 | data[3] >> 4
        celsius = ((data[3] & 15) << 16 | data[4] << 8 | data[5]) * 200 / _FULL_SCALE - 50
        is_complete = data[0] & (_BUSY | _CALIBRATED) == _CALIBRATED
        if not is_complete or compute_crc(data) or not -40 <= celsius <= 120:  # a reset gives -50
            return None
        return celsius, humidity * 100 / _FULL_SCALE
