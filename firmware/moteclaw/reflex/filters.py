"""The filters `median` and `average_s`, which smooth a sensor's valid readings in that order."""

from moteclaw.reflex.sample_window import SampleWindow
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.sensor import Sensor

_MIN_POLL_MS = 30


class ReadingFilter:
    """A `median_count` of 1 and an `average_ms` of 0 turn those filters off."""

    _previous_ticks: "Any" = 0
    _held_value: float = 0

    def __init__(self, median_count: int, average_ms: int) -> None:
        self.median_count, self.average_ms = median_count, average_ms
        self._recent_values: list[float] = []
        # Its samples are the integral of the readings over time, relative to the latest reading's.
        self._integral_window = SampleWindow(average_ms) if average_ms else None

    def filter_value(self, engine: "Engine", sensor: "Sensor", reading: float) -> float:
        """Return the sensor's new value. After a failure, earlier readings no longer count."""
        is_first = sensor.value is None or not self._recent_values
        recent_values = [] if is_first else self._recent_values
        self._recent_values = (recent_values + [reading])[-self.median_count :]
        ordered = sorted(self._recent_values)
        value = ordered[len(ordered) // 2]
        if window := self._integral_window:
            if is_first:
                window.clear_samples()
            # A polled input held its previous value until now. Any other was sampled at intervals.
            held_value = value if sensor.every_ms or is_first else self._held_value
            area = held_value * system.ticks_diff(engine.last_ticks, self._previous_ticks)
            window.sample_values = [integral - area for integral in window.sample_values]
            self._previous_ticks, self._held_value = engine.last_ticks, value
            integral, span_ms = window.add_sample(engine.last_ticks, 0)
            value = round(integral / span_ms, 4) if span_ms else value
        if not (sensor.every_ms or value == reading == ordered[0] == ordered[-1]):
            # A polled input is otherwise read again only when it changes.
            engine.check_deadline(engine.now_ms + max(self.average_ms >> 4, _MIN_POLL_MS))
        return value
