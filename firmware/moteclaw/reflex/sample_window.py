"""Remembers how a value has moved, in a fixed amount of memory."""

from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.sensor import Sensor

_INTERVAL_COUNT = 12  # per window


class SampleWindow:
    """Keeps a sample for each twelfth of `duration_ms`. Times are ticks, which need no rebasing."""

    def __init__(self, duration_ms: int) -> None:
        self.window_ms = duration_ms
        self.sample_ticks: list[Any] = []  # oldest first
        self.sample_values: list[float] = []

    def clear_samples(self) -> None:
        self.sample_ticks, self.sample_values = [], []

    def add_sample(self, ticks: "Any", value: float) -> "tuple[float, int]":
        """Return how far `value` is above the value a window ago, and that span in milliseconds.

        The span is shorter until the window has filled.
        """
        times, values = self.sample_ticks, self.sample_values
        if not times or system.ticks_diff(ticks, times[-1]) >= self.window_ms // _INTERVAL_COUNT:
            times, values = times + [ticks], values + [value]  # a MemoryError changes neither
            self.sample_ticks, self.sample_values = times, values
        while len(times) > 1 and system.ticks_diff(ticks, times[1]) >= self.window_ms:
            del times[0], values[0]
        span_ms, start_value = system.ticks_diff(ticks, times[0]), values[0]
        if span_ms > self.window_ms:  # the window starts between the first two samples
            interval_ms = system.ticks_diff(times[1], times[0])
            start_value += (values[1] - start_value) * (span_ms - self.window_ms) / interval_ms
        return value - start_value, min(span_ms, self.window_ms)


class ChangeTracker(SampleWindow):
    """The operand `change(sensor, duration)`. Its users read it in every step."""

    def __init__(self, engine: "Engine", sensor: "Sensor", duration_ms: int) -> None:
        super().__init__(duration_ms)
        self._engine, self._sensor = engine, sensor

    def read(self) -> "float | None":
        """Return None while the sensor has no value. Its samples outlast such a dropout."""
        ticks, value = self._engine.last_ticks, self._sensor.read()
        if self.sample_ticks and self.is_outdated(ticks):
            self.clear_samples()
        return None if value is None else self.add_sample(ticks, value)[0]

    def is_outdated(self, ticks: "Any") -> bool:
        """Return whether the last sample is older than the window and the longest idle step."""
        return not 0 <= system.ticks_diff(ticks, self.sample_ticks[-1]) <= self.window_ms + 60_000
