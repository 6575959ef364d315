"""The simulated BME280 and BMP280. They invert the datasheets' integer compensation formulas."""

import math
import struct
from bisect import bisect_left
from typing import NamedTuple

from moteclaw_host.sim.parts.base import I2CPart

_CHIP_ID, _RESET, _CTRL_HUM, _STATUS, _CTRL_MEAS, _CONFIG, _DATA = (
    0xD0, 0xE0, 0xF2, 0xF3, 0xF4, 0xF5, 0xF7,
)  # fmt: skip
_SKIPPED_20_BITS, _SKIPPED_16_BITS = 0x80000, 0x8000


class RawSample(NamedTuple):
    temperature: int
    pressure: int
    humidity: int


class BMP280(I2CPart):
    """Holds its previous data until a measurement has had its time. `pressure` is in hPa."""

    CHIP_ID, _START_UP_MS = 0x58, 2
    CALIBRATION = struct.pack(
        "<HhhHhhhhhhhhxx",
        27504, 26435, -1000, 36477, -10685, 3024, 2855, 140, -7, 15500, -14600, 6000,
    )  # fmt: skip
    HUMIDITY_CALIBRATION = bytes(7)

    def __init__(
        self, temperature: float = 21.0, pressure: float = 1013.25, address: int = 0x76
    ) -> None:
        super().__init__(temperature)
        self.pressure, self.address = pressure, address
        self.raw_sample: RawSample | None = None  # if set, it replaces the measured one
        self.conversion_count = 0
        self._coefficients = struct.unpack("<HhhHhhhhhhhhxB", self.CALIBRATION)

    def set_power(self, on: bool) -> None:
        self._registers = registers = bytearray(256)
        registers[0x88:0xA2], registers[0xE1:0xE8] = self.CALIBRATION, self.HUMIDITY_CALIBRATION
        registers[_CHIP_ID] = self.CHIP_ID
        self._store_sample(RawSample(_SKIPPED_20_BITS, _SKIPPED_20_BITS, _SKIPPED_16_BITS))
        self._pointer, self._due_ms = 0, 0
        self._sample_counts = (0, 0, 0)  # for temperature, pressure and humidity

    def write(self, data: bytes) -> None:
        """`data` is pairs of a register and a value. A write does not advance the register."""
        self._update_registers()
        self._pointer = data[0]
        for register, value in zip(data[::2], data[1::2], strict=False):
            if register == _RESET and value == 0xB6:
                self.set_power(True)
            elif register in (_CTRL_MEAS, _CONFIG) or (
                register == _CTRL_HUM and self._has_humidity
            ):
                self._registers[register] = value
            if register == _CTRL_MEAS and value & 3:  # only this write applies `ctrl_hum`
                codes = value >> 5, value >> 2 & 7, self._registers[_CTRL_HUM] & 7
                temperature, pressure, humidity = (min(1 << code >> 1, 16) for code in codes)
                self._sample_counts = temperature, pressure, humidity
                duration_ms = 1.25 + 2.3 * (temperature + pressure + humidity)
                duration_ms += 0.575 * (bool(pressure) + bool(humidity))
                self._due_ms = self._clock.elapsed_ms + math.ceil(duration_ms)

    def read(self, size: int) -> bytes:
        self._update_registers()
        data = bytes(self._registers[self._pointer : self._pointer + size])
        self._pointer = min(self._pointer + size, 255)
        return self._apply_corruption(data)

    def compensate_sample(self, raw: RawSample) -> tuple[float, float, float]:
        """Return °C, hPa and percent."""
        t_fine = self._compute_t_fine(raw.temperature)
        pressure = self._compute_pascals(raw.pressure, t_fine) / 100
        return t_fine / 5120, pressure, self._compute_percent(raw.humidity, t_fine)

    @property
    def _has_humidity(self) -> bool:
        return any(self.HUMIDITY_CALIBRATION)

    def _update_registers(self) -> None:
        mode = self._registers[_CTRL_MEAS] & 3
        is_measuring = bool(mode) and self._clock.elapsed_ms < self._due_ms
        self._registers[_STATUS] = 0x08 * is_measuring
        if mode and not is_measuring:
            self._store_sample(self.raw_sample or self._measure_sample())
            self.conversion_count += 1
            if mode != 3:  # forced mode returns to sleep
                self._registers[_CTRL_MEAS] &= ~3

    def _measure_sample(self) -> RawSample:
        codes = range(2**20 - 1)
        temperature = bisect_left(codes, self.temperature * 5120, key=self._compute_t_fine)
        t_fine = self._compute_t_fine(temperature)
        pressure = bisect_left(
            codes, -100 * self.pressure, key=lambda raw: -self._compute_pascals(raw, t_fine)
        )
        humidity = bisect_left(
            range(2**16 - 1), self.humidity, key=lambda raw: self._compute_percent(raw, t_fine)
        )
        has_temperature, has_pressure, has_humidity = self._sample_counts
        return RawSample(
            temperature if has_temperature else _SKIPPED_20_BITS,
            pressure if has_pressure else _SKIPPED_20_BITS,
            humidity if has_humidity else _SKIPPED_16_BITS,
        )

    def _store_sample(self, raw: RawSample) -> None:
        data = (raw.pressure << 4).to_bytes(3) + (raw.temperature << 4).to_bytes(3)
        self._registers[_DATA : _DATA + 8] = data + (raw.humidity * self._has_humidity).to_bytes(2)

    def _compute_t_fine(self, raw: int) -> int:
        t1, t2, t3 = self._coefficients[:3]
        return (((raw >> 3) - (t1 << 1)) * t2 >> 11) + ((((raw >> 4) - t1) ** 2 >> 12) * t3 >> 14)

    def _compute_pascals(self, raw: int, t_fine: int) -> float:
        p1, p2, p3, p4, p5, p6, p7, p8, p9 = self._coefficients[3:12]
        delta = t_fine - 128_000
        offset = delta * delta * p6 + (delta * p5 << 17) + (p4 << 35)
        divisor = ((1 << 47) + (delta * delta * p3 >> 8) + (delta * p2 << 12)) * p1 >> 33
        value = ((1_048_576 - raw << 31) - offset) * 3125 // divisor
        value += (p9 * (value >> 13) ** 2 >> 25) + (p8 * value >> 19)
        return ((value >> 8) + (p7 << 4)) / 256

    def _compute_percent(self, raw: int, t_fine: int) -> float:
        h2, h3, h4_high, low_bits, h5_high, h6 = struct.unpack("<hBbBbb", self.HUMIDITY_CALIBRATION)
        h4, h5, delta = h4_high << 4 | low_bits & 15, h5_high << 4 | low_bits >> 4, t_fine - 76_800
        gain = (((delta * h6 >> 10) * ((delta * h3 >> 11) + 32_768) >> 10) + 2_097_152) * h2
        value = ((raw << 14) - (h4 << 20) - h5 * delta + 16_384 >> 15) * (gain + 8192 >> 14)
        value -= ((value >> 15) ** 2 >> 7) * self._coefficients[12] >> 4
        return (min(max(value, 0), 419_430_400) >> 12) / 1024


class BME280(BMP280):
    CHIP_ID = 0x60
    CALIBRATION = bytes.fromhex("106e6c6632005d95b8d5d00b771e9dfff9ffac260ad8bd10004b")
    HUMIDITY_CALIBRATION = bytes.fromhex("6e01001305001e")

    def __init__(
        self,
        temperature: float = 21.0,
        humidity: float = 50.0,
        pressure: float = 1013.25,
        address: int = 0x76,
    ) -> None:
        super().__init__(temperature, pressure, address)
        self.humidity = humidity
