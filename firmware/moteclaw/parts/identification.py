"""Names the part at an I2C address. A name that ends in "?" is a guess from the address.

It only selects registers and reads them. An address that a port expander can have gets no write,
which would set that expander's pins.
"""

import time

from moteclaw.parts.bme280 import BME280_ID, BMP280_ID, CHIP_ID_REGISTER
from moteclaw.parts.crc import compute_crc
from moteclaw.parts.ina219 import TRIGGERED_CONFIG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.parts.i2c_device import I2CBus

_SHT4X_READ_SERIAL = 0x89
_SENSIRION_COMMAND_MS = 2
_INA219_DEFAULT_CONFIG = 0x399F


def identify_part(bus: "I2CBus", address: int) -> str:
    """Return the part's kind, or "". `bus` must be synchronous."""
    if address in (0x76, 0x77):
        chip_id = _query_word(bus, address, (CHIP_ID_REGISTER,)) >> 8
        names = {BME280_ID: "bme280", BMP280_ID: "a BMP280: use bme280, without humidity"}
        return names.get(chip_id, "a BME680, which is unsupported" * (chip_id == 0x61))
    if 0x44 <= address <= 0x46 and _query_word(bus, address, (_SHT4X_READ_SERIAL,), True) >= 0:
        return "sht4x"
    if 0x44 <= address <= 0x45 and _query_word(bus, address, (0xF3, 0x2D), True) >= 0:  # its status
        return "sht3x"
    if 0x40 <= address <= 0x4F:
        thresholds = [_query_word(bus, address, (it,)) for it in (2, 3) if 0x48 <= address <= 0x4B]
        if thresholds == [0x8000, 0x7FFF]:
            return "ads1115"
        return "ina219" * (
            _query_word(bus, address, (0,)) in (_INA219_DEFAULT_CONFIG, TRIGGERED_CONFIG)
        )
    guesses = "23:bh1750? 5c:bh1750? 38:aht20? 3c:ssd1306? 3d:ssd1306? 62:scd4x? 68:ds3231?"
    return dict([guess.split(":") for guess in guesses.split()]).get("%02x" % address, "")


def _query_word(
    bus: "I2CBus", address: int, command_bytes: "tuple[int, ...]", has_crc: bool = False
) -> int:
    """Return the 16-bit response to `command`, or -1 if there is no valid one."""
    try:
        bus.writeto(address, bytes(command_bytes))
        time.sleep(_SENSIRION_COMMAND_MS * has_crc / 1000)
        data = bus.readfrom(address, 2 + has_crc)
    except OSError:
        return -1
    return -1 if has_crc and compute_crc(data) else data[0] << 8 | data[1]
