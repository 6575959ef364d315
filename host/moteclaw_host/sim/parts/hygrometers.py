"""Simulated Sensirion and Aosong sensors, whose data has a CRC-8."""

from typing import ClassVar

from moteclaw_host.sim.parts.base import (
    I2CPart,
    compute_sensirion_crc,
    create_nack_error,
    quantize_value,
)


class _SensirionPart(I2CPart):
    """Acknowledges nothing while it executes a command. A response can be read once."""

    _words: tuple[int, ...] = ()

    def __init__(
        self, temperature: float = 21.0, humidity: float = 50.0, address: int = 0x44
    ) -> None:
        super().__init__(temperature, humidity)
        self.address = address

    def set_power(self, on: bool) -> None:
        self._respond(0)

    def read(self, size: int) -> bytes | None:
        if not self._words:
            return None
        pairs, self._words = [word.to_bytes(2) for word in self._words], ()
        return self._apply_corruption(
            b"".join(pair + bytes([compute_sensirion_crc(pair)]) for pair in pairs)
        )

    def _respond(self, duration_ms: int, *words: int) -> None:
        self._words = words
        self._stay_busy(duration_ms)

    def _encode_temperature(self) -> int:
        return _encode_fraction((self.temperature + 45) / 175)


class SHT3x(_SensirionPart):
    """Single-shot mode."""

    _DURATIONS_MS: ClassVar = {0x2400: 15, 0x240B: 6, 0x2416: 4, 0x2C06: 0, 0x2C0D: 0, 0x2C10: 0}

    def write(self, data: bytes) -> None:
        command = int.from_bytes(data)
        if command in self._DURATIONS_MS:
            words = self._encode_temperature(), _encode_fraction(self.humidity / 100)
            self._respond(self._DURATIONS_MS[command], *words)
        elif command == 0xF32D:  # the status register
            self._respond(0, 0)
        else:
            self._respond(0)


class SHT4x(_SensirionPart):
    _DURATIONS_MS: ClassVar = {b"\xfd": 9, b"\xf6": 5, b"\xe0": 2}

    def write(self, data: bytes) -> None:
        if data in self._DURATIONS_MS:
            words = self._encode_temperature(), _encode_fraction((self.humidity + 6) / 125)
            self._respond(self._DURATIONS_MS[data], *words)
        elif data == b"\x89":  # the serial number
            self._respond(1, 0x0F3A, 0x51C7)
        elif data == b"\x94":  # a soft reset
            self._respond(1)
        else:
            raise create_nack_error()


class SCD4x(_SensirionPart):
    """Periodic mode, with a sample every 5 s. While it measures, it refuses other commands."""

    _START_UP_MS, _PERIOD_MS = 30, 5000

    def __init__(self, co2: float = 420, temperature: float = 21.0, humidity: float = 50.0) -> None:
        super().__init__(temperature, humidity, 0x62)
        self.co2 = co2

    def set_power(self, on: bool) -> None:
        self.altitude_m, self.self_calibration = 0, True
        self._next_sample_ms: int | None = None
        self._respond(0)

    def write(self, data: bytes) -> None:
        command, argument, now = int.from_bytes(data[:2]), data[2:], self._clock.elapsed_ms
        has_sample = self._next_sample_ms is not None and now >= self._next_sample_ms
        is_idle = self._next_sample_ms is None
        if argument and (len(argument) != 3 or compute_sensirion_crc(argument)):
            raise create_nack_error()
        match command, bool(argument):
            case 0x21B1, False if is_idle:
                self._next_sample_ms = now + self._PERIOD_MS
                self._respond(0)
            case 0x3F86, False:
                self._next_sample_ms = None
                self._respond(500)
            case 0xE4B8, False:
                self._respond(1, 0x8006 if has_sample else 0x8000)
            case 0xEC05, False if has_sample and self._next_sample_ms:
                phase_ms = (now - self._next_sample_ms) % self._PERIOD_MS
                self._next_sample_ms = now - phase_ms + self._PERIOD_MS
                co2, humidity = quantize_value(self.co2, 0, 40_000), self.humidity / 100
                self._respond(1, co2, self._encode_temperature(), _encode_fraction(humidity))
            case 0xEC05, False:
                self._respond(1)
            case 0x2427, True if is_idle:
                self.altitude_m = int.from_bytes(argument[:2])
                self._respond(1)
            case 0x2416, True if is_idle:
                self.self_calibration = any(argument[:2])
                self._respond(1)
            case 0x3682, False if is_idle:  # the serial number
                self._respond(1, 0xF896, 0x9F07, 0x3BBE)
            case _:
                raise create_nack_error()


class AHT20(I2CPart):
    """Starts uncalibrated. Its status is busy, with the previous data, for 80 ms."""

    address, _START_UP_MS = 0x38, 40

    def set_power(self, on: bool) -> None:
        self._is_calibrated, self._data = False, bytes(5)
        self._conversion: tuple[int, bytes] | None = None  # its end and its result

    def write(self, data: bytes) -> None:
        if data == b"\xbe\x08\x00":
            self._is_calibrated = True
            self._stay_busy(10)
        elif data == b"\xac\x33\x00":
            fractions = self.humidity / 100, (self.temperature + 50) / 200
            humidity, temperature = (quantize_value(it * 2**20, 0, 2**20 - 1) for it in fractions)
            result = (humidity << 20 | temperature).to_bytes(5)
            self._conversion = self._clock.elapsed_ms + 80, result
        elif data == b"\xba":
            self.set_power(True)
        elif data != b"\x71":  # which selects the status
            raise create_nack_error()

    def read(self, size: int) -> bytes:
        if self._conversion and self._clock.elapsed_ms >= self._conversion[0]:
            self._data, self._conversion = self._conversion[1], None
        status = 0x10 | 0x08 * self._is_calibrated | 0x80 * bool(self._conversion)
        frame = bytes([status]) + self._data
        return self._apply_corruption(frame + bytes([compute_sensirion_crc(frame)]))


def _encode_fraction(fraction: float) -> int:
    return quantize_value(fraction * 65535, 0, 65535)
