"""The local time and weekday, as operands for rules and jobs."""

from moteclaw import timezone
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine

_QUARTER_HOUR_S = 900  # UTC offsets change only on a quarter hour
_MAX_SHIFT_S = 7200  # the largest daylight saving shift
_MAX_CORRECTION_S = 300  # after a step back of up to this, the time waits instead of repeating
_REPORT_DELAY_MS = 120_000  # until an unset clock is reported


class ClockOperand:
    """A condition operand with the `name` and `read()` of a sensor."""

    value: "int | None" = None
    # Just after a daylight saving transition: the minutes of the day that it skipped or repeats.
    shift_start = shift = 0  # `shift` is negative if they repeat

    def __init__(self, name: str) -> None:
        self.name = name

    def read(self) -> "int | None":
        return self.value

    def is_in_window(self, start: int, end: int) -> bool:
        """Return whether the time is from minute `start` to just before minute `end`.

        Invariant 8: a window inside a skipped hour opens that much later, and one inside a
        repeated hour does not open again.
        """
        minute = self.value or 0
        if self.shift_start <= start < end <= self.shift_start + abs(self.shift):
            return self.shift > 0 and start <= (minute - self.shift) % 1440 < end
        return start <= minute < end if start < end else not end <= minute < start


class Clock:
    """Tracks the Unix time, and the local time and weekday."""

    unix_time = 0  # 0 while the time is unknown
    is_reported = False
    quarter_hour = utc_offset_s = 0

    def __init__(self) -> None:
        self.time = ClockOperand("time")  # minutes since midnight
        self.day = ClockOperand("day")  # Sunday is 0

    def update_state(self, engine: "Engine") -> None:
        unix_time = system.get_unix_time() if system.is_clock_set() else 0
        if not self.unix_time - _MAX_CORRECTION_S <= unix_time < self.unix_time:
            self.unix_time = unix_time
        if not unix_time:
            self.time.value = self.day.value = None
            engine.check_deadline(engine.now_ms + 2000)
            if engine.now_ms > _REPORT_DELAY_MS and not self.is_reported:
                self.is_reported = True
                engine.call_soon(report_unset_clock)
            return
        if self.unix_time // _QUARTER_HOUR_S != self.quarter_hour:
            update_offset(engine, self)
        day, second = divmod(self.unix_time + self.utc_offset_s, 86_400)
        time = self.time
        time.value, self.day.value = second // 60, (day + 4) % 7
        if time.shift < 0:  # the time stays at the last minute of an hour that repeats
            time.value = time.shift_start - time.shift - 1
        engine.check_deadline(engine.now_ms + (60 - unix_time % 60) * 1000)


def get_clock(engine: "Engine") -> Clock:
    """Return the engine's clock, creating it on first use."""
    engine.clock = engine.clock or Clock()
    return engine.clock


def update_offset(engine: "Engine", clock: Clock) -> None:
    """Look up the UTC offset for this quarter hour, and any transition that has just occurred."""
    zone, quarter_hour = (
        timezone.get_time_zone(engine.context.settings),
        clock.unix_time // _QUARTER_HOUR_S,
    )
    transition = now = quarter_hour * _QUARTER_HOUR_S
    offset_s = zone.get_utc_offset(now)
    shift_s = offset_s - zone.get_utc_offset(now - _MAX_SHIFT_S)
    while shift_s and zone.get_utc_offset(transition - 1) == offset_s:
        transition -= _QUARTER_HOUR_S
    if now - transition >= abs(shift_s):
        shift_s = 0
    if shift_s or clock.time.shift:  # each instance attribute uses memory
        clock.time.shift_start = (transition + offset_s - max(shift_s, 0)) % 86_400 // 60
        clock.time.shift = shift_s // 60
    clock.utc_offset_s, clock.quarter_hour = offset_s, quarter_hour


def report_unset_clock(engine: "Engine") -> None:
    """Invariant 7: tell the owners which rules and jobs are waiting for the time."""
    names = [
        item.name
        for item in engine.automations
        if (
            any([isinstance(operand, ClockOperand) for operand in item.inputs])
            if item.is_rule
            else not item.every_ms
        )
    ]
    if names:
        engine.queue_notification(
            f"The time is unknown, so these have stopped: {', '.join(names)}. "
            "Restore the network, or set the clock with /time."
        )
