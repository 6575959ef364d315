"""Driver for the DHT11 and DHT22. Temperature and humidity are two devices on one pin.

It times the pulses itself, because `machine.dht_readinto` blocks for 0.27 s.
"""

import time

import machine

from moteclaw.reflex.kind import Kind
from moteclaw.runtime import micro

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.context import BoardContext

_MIN_INTERVAL_MS = 2000  # between measurements, and after power-on
_DHT11_START_MS, _DHT22_START_MS = 20, 2
_MAX_PULSE_COUNT = 42  # the idle level, a preamble and 40 bits
_PULSE_TIMEOUT_US = 220
_MAX_ZERO_US = 48  # a 0 is high for 26 us, and a 1 for 70
_MAX_CORRUPT_FRAMES = 2  # in a row; the interpreter may be too slow, so the next read is in C
# By pin: [ticks_ms, the frame or None on failure, the count of corrupt frames in a row].
_measurements: "dict[int, list[Any]]" = {}


class Driver(Kind):
    uses, unit, every_s, misses = "write", "°C", 10, 2
    measures = (("temperature", "°C"), ("humidity", "%"))
    retry_s = 3  # over `_MIN_INTERVAL_MS`, or a retry could count the same measurement again

    def __init__(self, board: "BoardContext", spec: "dict[str, Any]") -> None:
        self._is_humidity = spec.get("measure") == "humidity"
        self._is_dht11 = spec["kind"] == "dht11"
        self._is_esp32 = board.pins.chip["output_enable_register"]
        self._pin = machine.Pin(spec["pin"], machine.Pin.OPEN_DRAIN, machine.Pin.PULL_UP, value=1)
        self._measurement = _measurements.setdefault(spec["pin"], [None, None, 0])

    def read(self) -> "float | None":
        measurement, now = self._measurement, micro.ticks_ms()
        measured_at, frame, corrupt_count = measurement
        if measured_at is None or not 0 <= micro.ticks_diff(now, measured_at) < _MIN_INTERVAL_MS:
            measurement[:], frame = [now, None, 0], bytearray(5)
            if corrupt_count == _MAX_CORRUPT_FRAMES:
                machine.dht_readinto(self._pin, frame)
            elif not self._receive_frame(frame):
                return None
            if sum(frame[:4]) & 255 != frame[4] or not any(frame):
                measurement[2] = corrupt_count + 1 if corrupt_count < _MAX_CORRUPT_FRAMES else 0
                return None
            measurement[1] = frame
        if not frame:
            return None
        humidity, celsius = frame[0], frame[2]
        if not self._is_dht11:
            tenths = celsius << 8 | frame[3]
            if tenths >= 0x8000:  # sign and magnitude, or on some parts two's complement
                tenths = max(0x8000 - tenths, tenths - 0x10000)
            humidity, celsius = (humidity << 8 | frame[1]) / 10, tenths / 10
        if not (0 < humidity <= 100 and -40 <= celsius <= 80):
            return None
        return humidity if self._is_humidity else celsius

    def _receive_frame(self, frame: bytearray) -> bool:
        """Return whether the sensor responded. `frame` stays zero unless 40 bits arrive."""
        pin, time_pulse_us = self._pin, machine.time_pulse_us
        widths, count = bytearray(_MAX_PULSE_COUNT), 0
        pin(0)
        time.sleep_ms(_DHT11_START_MS if self._is_dht11 else _DHT22_START_MS)
        # On an ESP32, a loop yields to other threads, which a critical section forbids.
        irq_state = 0 if self._is_esp32 else machine.disable_irq()
        try:
            pin(1)
            while count < _MAX_PULSE_COUNT and (
                (width := time_pulse_us(pin, 1, _PULSE_TIMEOUT_US)) >= 0
            ):
                widths[count] = width
                count += 1
        finally:
            if not self._is_esp32:
                machine.enable_irq(irq_state)
        for index in range(40 * (count >= 40)):  # the first pulses may have been missed
            frame[index >> 3] |= (widths[count - 40 + index] > _MAX_ZERO_US) << 7 - index % 8
        return count > 0
