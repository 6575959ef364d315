"""The BME280 temperature, humidity and pressure sensor, and the BMP280, which lacks humidity."""

from struct import unpack

from moteclaw.errors import Fault
from moteclaw.parts.i2c_device import open_i2c_device
from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.parts.i2c_device import I2CDevice
    from moteclaw.storage import Record

CHIP_ID_REGISTER, BME280_ID, BMP280_ID = 0xD0, 0x60, 0x58
_CALIBRATION_REGISTER, _HUMIDITY_CALIBRATION_REGISTER = 0x88, 0xE1
_CTRL_HUM, _CTRL_MEAS, _CONFIG, _DATA_REGISTER = 0xF2, 0xF4, 0xF5, 0xF7
_SLEEP_MODE, _FORCED_MODE = 0x24, 0x25  # with no oversampling, which would heat the sensor
_CONVERSION_MS = 12  # at most 9.3


class Declaration(Kind):
    addresses = (0x76, 0x77)
    measures = (("temperature", "°C"), ("humidity", "%"), ("pressure", "hPa"))
    unit, every_s, misses = "°C", 5, 2

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        return Driver(open_i2c_device(spec))


class Driver(Kind):
    def __init__(self, device: "I2CDevice") -> None:
        self._device = device

    async def read_measures(self) -> "tuple[Any, ...] | None":
        """The calibration has no checksum, so it is read each time, and an error does not last."""
        transfer_bytes = self._device.transfer_bytes
        chip_id = (await transfer_bytes((CHIP_ID_REGISTER,), 1))[0]
        if chip_id not in (BME280_ID, BMP280_ID):
            raise Fault(f"has the chip id {chip_id:#x}, so it is no BME280 or BMP280")
        if chip_id == BME280_ID:
            await transfer_bytes((_CTRL_HUM, 1))
        await transfer_bytes((_CTRL_MEAS, _SLEEP_MODE, _CONFIG, 0))  # with no filter
        await transfer_bytes((_CTRL_MEAS, _FORCED_MODE), 0, _CONVERSION_MS)
        data = await transfer_bytes((_DATA_REGISTER,), 8)
        coefficients = await transfer_bytes((_CALIBRATION_REGISTER,), 26)
        if chip_id == BME280_ID:
            coefficients += await transfer_bytes((_HUMIDITY_CALIBRATION_REGISTER,), 7)
        # The data's power-on values are also valid readings, but a reset clears this register.
        if (await transfer_bytes((_CTRL_MEAS,), 1))[0] != _SLEEP_MODE:
            return None
        calibration = unpack("<HhhHhhhhhhhhBB", coefficients[:26])
        t_fine = compute_t_fine(data[3] << 12 | data[4] << 4 | data[5] >> 4, calibration)
        pascals = compute_pressure(data[0] << 12 | data[1] << 4 | data[2] >> 4, t_fine, calibration)
        if not (-40 <= t_fine / 5120 <= 85 and 30_000 <= pascals <= 110_000):
            return None
        if chip_id == BMP280_ID:
            humidity: Any = Fault("is a BMP280, which does not measure humidity")
        else:
            registers = unpack("<hBbBbb", coefficients[26:])
            humidity = compute_humidity(data[6] << 8 | data[7], t_fine, calibration[13], registers)
        return t_fine / 5120, humidity, pascals / 100


# These are the datasheet's floating-point formulas, with its names for the coefficients.


def compute_t_fine(raw: float, calibration: "tuple[Any, ...]") -> float:
    """Return the temperature in units of 1/5120 °C."""
    t1, t2, t3 = calibration[:3]
    delta = (raw - t1 * 16) / 16384
    return delta * (t2 + delta * t3 / 64)


def compute_pressure(raw: float, t_fine: float, calibration: "tuple[Any, ...]") -> float:
    """Return the pressure in Pa."""
    p1, p2, p3, p4, p5, p6, p7, p8, p9 = calibration[3:12]
    delta = t_fine / 2 - 64000
    offset = delta * (delta * p6 / 32768 + p5 * 2) / 16384 + p4 * 16
    divisor = (1 + delta * (delta * p3 / 524288 + p2) / 524288 / 32768) * p1
    pascals = (1048576 - raw - offset) / divisor * 6250
    return pascals + (pascals * (pascals * p9 / 65536 + p8) / 32768 + p7) / 16


def compute_humidity(raw: float, t_fine: float, h1: int, registers: "tuple[Any, ...]") -> float:
    """Return the relative humidity in percent. H4 and H5 share a byte of `registers`."""
    h2, h3, h4_high, low_bits, h5_high, h6 = registers
    delta = t_fine - 76800
    offset = (h4_high * 16 + low_bits % 16) * 64 + (h5_high * 16 + low_bits // 16) * delta / 16384
    delta /= 67108864
    percent = (raw - offset) * h2 / 65536 * (1 + h6 * delta * (1 + h3 * delta))
    return min(max(percent * (1 - h1 * percent / 524288), 0), 100)
