"""Parses times of the sun, such as `sunset+20m`, and periods between them."""

from moteclaw.errors import Fault
from moteclaw.reflex.durations import parse_duration_ms
from moteclaw.reflex.lexer import parse_minute_of_day

TYPE_CHECKING = False
if TYPE_CHECKING:
    SunTime = tuple[int, int]  # an event, and the minutes after it

SUNRISE, MIDNIGHT, SUNSET = -1, 0, 1  # the events; a clock time counts from midnight

_MAX_OFFSET_MINUTES = 360
_NOON = 720


def parse_sun_time(text: str) -> "SunTime":
    """Parse `sunrise`, `sunset - 20m` or `06:30`. Raises ValueError or Fault if it is invalid."""
    text = text.replace(" ", "")
    for name, event in (("sunrise", SUNRISE), ("sunset", SUNSET)):
        if text == name:
            return event, 0
        if text.startswith(name + "+") or text.startswith(name + "-"):
            offset_ms = parse_duration_ms(text[len(name) + 1 :])
            if offset_ms % 60_000 or offset_ms > _MAX_OFFSET_MINUTES * 60_000:
                raise Fault(f"The offset from {name} is in whole minutes, up to 6h, as in +20m.")
            return event, (-offset_ms if "-" in text else offset_ms) // 60_000
    return MIDNIGHT, parse_minute_of_day(text)


def parse_sun_period(text: str) -> "tuple[SunTime, SunTime]":
    """Return the start and end of a comparison such as `time in sunset+20m to sunrise`.

    An end that is on the next day has 1440 minutes added.
    """
    try:
        _, comparison, operand = text.split(None, 2)
        if text.startswith("time in"):
            return _parse_range(operand)
        at = event, minutes = parse_sun_time(operand)
        after, day_start, day_end = (event, minutes + 1), (MIDNIGHT, 0), (MIDNIGHT, 1440)
        if text.startswith("time") and comparison in ("==", "=", "is"):
            return at, after
        periods = {
            "time <": (day_start, at),
            "time <=": (day_start, after),
            "time >=": (at, day_end),
            "time >": (after, day_end),
        }
        return periods[text[:5] + comparison]
    except (ValueError, KeyError):
        raise Fault(
            "Write time in sunset+20m to sunrise, time in 06:00 to sunset or time > sunset."
        )


def _parse_range(text: str) -> "tuple[SunTime, SunTime]":
    """A range spans midnight by its form, so `sunset to 22:00` is empty if the sun sets later."""
    if " to " not in text:  # a dash separates the two, unless it starts an offset
        parts = text.split("-")
        index = 1 + (len(parts) > 2 and not (":" in parts[1] or "sun" in parts[1]))
        text = "-".join(parts[:index]) + " to " + "-".join(parts[index:])
    start, end = map(parse_sun_time, text.split(" to "))
    if start == end:
        raise ValueError
    is_start_late, is_end_late = [
        minutes >= _NOON if event == MIDNIGHT else event == SUNSET
        for event, minutes in (start, end)
    ]
    spans_midnight = start > end if start[0] == end[0] else is_start_late > is_end_late
    return start, (end[0], end[1] + 1440 * spans_midnight)
