"""The operand for a comparison of `time` with sunrise or sunset."""

from moteclaw.errors import Fault
from moteclaw.reflex.sun import compute_local_minute, get_location
from moteclaw.reflex.sun_parser import parse_sun_period

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.clock import Clock
    from moteclaw.reflex.engine import Engine


class SunPeriod:
    """Reads whether the comparison `name` is true, or None without a clock or a location."""

    value: "bool | None" = None
    _computed_for: "tuple[int, int] | None" = None  # a local day and a UTC offset
    _minute_ranges: "list[tuple[int, int]] | None" = None

    def __init__(self, engine: "Engine", name: str, clock: "Clock") -> None:
        self._engine, self.name, self._clock = engine, name, clock

    def read(self) -> "bool | None":
        clock = self._clock
        if (minute := clock.time.value) is None:
            return None
        try:
            day = (clock.unix_time + clock.utc_offset_s) // 86_400, clock.utc_offset_s
            if day != self._computed_for:
                self._minute_ranges = _compute_ranges(self._engine, self.name, *day)
                self._computed_for = day
            ranges = self._minute_ranges
            self.value = any([start <= minute < end for start, end in ranges]) if ranges else None
        except MemoryError:  # keep the last result for a second
            self._engine.check_deadline(self._engine.now_ms + 1000)
        return self.value


def _compute_ranges(
    engine: "Engine", text: str, today: int, utc_offset_s: int
) -> "list[tuple[int, int]] | None":
    """Return the periods that start yesterday, today and tomorrow, in minutes of today."""
    try:
        location = get_location(engine.context.settings)
    except Fault as fault:
        engine.queue_notification(f"Whatever tests `{text}` has stopped. {fault}")
        return None
    start, (end_event, end_minutes) = parse_sun_period(text)
    end_days = (end_minutes + 360) // 1440 if end_event else 0  # 1 for the next day's event
    end = end_event, end_minutes - 1440 * end_days

    def get_minute(sun_time: "tuple[int, int]", days: int) -> int:
        return 1440 * days + compute_local_minute(sun_time, today + days, utc_offset_s, location)

    return [(get_minute(start, days), get_minute(end, days + end_days)) for days in (-1, 0, 1)]
