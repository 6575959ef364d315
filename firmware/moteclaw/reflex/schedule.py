"""The `cron` field of a job: a cron expression, or a time of the sun."""

__lazy_modules__ = ["moteclaw.reflex.sun_schedule"]

from moteclaw import timezone
from moteclaw.reflex.cron import get_next_run
from moteclaw.reflex.sun_schedule import get_next_sun_run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def is_sun_schedule(schedule: str) -> bool:
    return schedule[:3].lower() == "sun"


def get_next_scheduled_run(schedule: str, settings: "dict[str, Any]", after: int) -> int:
    """Return the first Unix time later than `after` in `schedule`, or raise Fault."""
    zone = timezone.get_time_zone(settings)
    if is_sun_schedule(schedule):
        return get_next_sun_run(schedule, zone, after, settings)
    return get_next_run(schedule, zone, after)
