"""Simulated parts, which implement the wire protocols of the physical ones.

A measured quantity, such as `temperature`, can be set at any time. If `garbled` is true, a bit is
flipped in what the part sends.
"""

from moteclaw_host.sim.parts.base import I2CPart, Part
from moteclaw_host.sim.parts.bh1750 import BH1750
from moteclaw_host.sim.parts.bosch import BME280, BMP280
from moteclaw_host.sim.parts.converters import ADS1115, INA219
from moteclaw_host.sim.parts.ds3231 import DS3231
from moteclaw_host.sim.parts.hygrometers import AHT20, SCD4x, SHT3x, SHT4x
from moteclaw_host.sim.parts.pulses import HCSR04, PulseTrain
from moteclaw_host.sim.parts.ssd1306 import SSD1306
from moteclaw_host.sim.parts.thermometers import DHT11, DHT22, DS18B20, DS18S20, NTC

__all__ = [
    "ADS1115",
    "AHT20",
    "BH1750",
    "BME280",
    "BMP280",
    "DHT11",
    "DHT22",
    "DS18B20",
    "DS18S20",
    "DS3231",
    "HCSR04",
    "INA219",
    "NTC",
    "SSD1306",
    "I2CPart",
    "Part",
    "PulseTrain",
    "SCD4x",
    "SHT3x",
    "SHT4x",
]
