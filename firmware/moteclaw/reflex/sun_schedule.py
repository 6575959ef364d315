"""The schedule of a job that runs at sunrise or sunset, such as `sunset+20m mon-fri`."""

from moteclaw import timezone
from moteclaw.errors import Fault
from moteclaw.reflex.cron import parse_cron
from moteclaw.reflex.sun import compute_local_minute, get_location
from moteclaw.reflex.sun_parser import parse_sun_time
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.timezone import TimeZone


def get_next_sun_run(
    schedule: str, zone: "TimeZone", after: int, settings: "dict[str, Any]"
) -> int:
    """Return the first Unix time later than `after` in `schedule`. Raises Fault if invalid."""
    try:
        time_text, weekday_text = (schedule.lower() + " *" * (" " not in schedule)).split()
        sun_time = parse_sun_time(time_text)
    except ValueError:
        raise Fault("Write cron as sunrise, sunset+20m or sunrise-1h mon-fri.")
    weekday_mask, location = parse_cron("0 0 * * " + weekday_text)[4], get_location(settings)
    # The offset only selects the day, so a run in a daylight saving transition is not doubled.
    utc_offset_s = zone.get_utc_offset(after)
    day, timestamp = (after + utc_offset_s) // 86_400 - 2, after
    while timestamp <= after or not weekday_mask >> (day + 4) % 7 & 1:
        day += 1
        minute = compute_local_minute(sun_time, day, utc_offset_s, location)
        timestamp = day * 86_400 + minute * 60 - utc_offset_s
    return timestamp


def format_sun_times(settings: "dict[str, Any]") -> str:
    """Describe the next sunrise and sunset, by which an owner can check the location."""
    zone, now = timezone.get_time_zone(settings), system.get_unix_time()
    sunrise, sunset = [
        zone.format_short(get_next_sun_run(event, zone, now, settings))
        for event in ("sunrise", "sunset")
    ]
    return f"The next sunrise is at {sunrise}, and the next sunset at {sunset}. "
