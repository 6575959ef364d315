"""Date and local time arithmetic in integers, independent of the board's epoch.

A time zone is a POSIX rule such as `CET-1CEST,M3.5.0,M10.5.0/3`, as boards have no zone data.
"""

import re

from moteclaw import timezone
from moteclaw.errors import Fault
from moteclaw.runtime import MICROPYTHON, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    class ClockSource(Protocol):
        """A network, which sets the clock in `wait_until_ready(True)`."""

        async def wait_until_ready(self, __with_clock: bool) -> None: ...  # MicroPython lacks `/`


_ZONE_NAME_PATTERN = "<[-+0-9A-Za-z][-+0-9A-Za-z][-+0-9A-Za-z]+>|[A-Za-z][A-Za-z][A-Za-z]+"
_TIME_PATTERN = "[-+]?[0-9][0-9]?(:[0-5][0-9])?(:[0-5][0-9])?"
_TRANSITION_PATTERN = "M(0?[1-9]|1[0-2])[.][1-5][.][0-6](/" + _TIME_PATTERN + ")?,"


async def get_iso_time(settings: "dict[str, Any]", network: "ClockSource") -> str:
    """Return the local time in ISO 8601, synchronizing the clock first if it is not set."""
    time_zone = get_time_zone(settings)
    if not system.is_clock_set():
        await network.wait_until_ready(True)
    return time_zone.format_iso(system.get_unix_time())


def format_current_time(settings: "dict[str, Any]") -> str:
    return (
        get_time_zone(settings).format_short(system.get_unix_time())
        if system.is_clock_set()
        else "unknown"
    )


def get_time_zone(settings: "dict[str, Any]") -> "TimeZone":
    """Return the time zone that `settings` select. Raise Fault for an invalid one."""
    if not MICROPYTHON and not settings["timezone_rule"]:
        from moteclaw.timezone_cpython import get_iana_time_zone

        return get_iana_time_zone(settings["timezone"])
    if settings["timezone"] and not settings["timezone_rule"]:
        raise Fault(f"A board cannot look up time zone {settings['timezone']}. Set timezone_rule.")
    rule = settings["timezone_rule"] or "UTC0"
    try:
        return TimeZone(rule)
    except ValueError:
        raise Fault(f"timezone_rule {rule} is not a POSIX rule, such as ICT-7 for 7 hours east.")


def date_to_days(year: int, month: int, day: int) -> int:
    """Return the days since 1970-01-01. Month 13 is the next January."""
    if month < 3:  # count years from March, which puts leap days last
        year, month = year - 1, month + 12
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * (month - 3) + 2) // 5 + day - 719_469


def days_to_date(day: int) -> "tuple[int, int, int]":
    """Return `(year, month, day)` for a count of days since 1970-01-01."""
    year = 1970 + day // 366
    while date_to_days(year + 1, 1, 1) <= day:
        year += 1
    month = 12
    while date_to_days(year, month, 1) > day:
        month -= 1
    return year, month, day - date_to_days(year, month, 1) + 1


class TimeZone:
    """A POSIX time zone. Raises ValueError for an invalid rule, and for UTC+7 (west in POSIX)."""

    def __init__(self, rule: str) -> None:
        remaining, *transitions = rule.split(",")
        offsets: list[int] = []
        while len(rule) < 64 and (name_match := re.match(_ZONE_NAME_PATTERN, remaining)):
            remaining = remaining[len(name_match.group(0)) :]
            if time_match := re.match(_TIME_PATTERN, remaining):
                remaining = remaining[len(time_match.group(0)) :]
                offsets.append(-_parse_time_seconds(time_match.group(0)))
            elif offsets:
                offsets.append(offsets[0] + 3600)
            else:
                raise ValueError(rule)
        if remaining or (len(offsets), len(transitions)) not in ((1, 0), (2, 2)):
            raise ValueError(rule)
        if max(map(abs, offsets)) >= 86400 or (offsets[0] and rule[:3].upper() in ("UTC", "GMT")):
            raise ValueError(rule)
        self.offsets = offsets  # standard, then daylight saving
        self._transitions = [_parse_transition(transition) for transition in transitions]

    def get_utc_offset(self, timestamp: int) -> int:
        """Return the seconds east of UTC at the Unix time `timestamp`."""
        if not self._transitions:
            return self.offsets[0]
        year = days_to_date((timestamp + self.offsets[0]) // 86400)[0]
        start, end = [
            _get_transition_time(year, *transition) - self.offsets[index]
            for index, transition in enumerate(self._transitions)
        ]
        is_daylight_saving = (
            start <= timestamp < end if start < end else not end <= timestamp < start
        )
        return self.offsets[is_daylight_saving]

    def to_timestamp(self, local_seconds: int) -> int:
        """Return the first Unix time at which the wall clock has reached `local_seconds`."""
        timestamp = local_seconds - max(self.offsets)
        while timestamp + self.get_utc_offset(timestamp) < local_seconds:
            candidates = [
                local_seconds - offset
                for offset in self.offsets
                if local_seconds - offset > timestamp
            ]
            timestamp = min(candidates + [timestamp // 900 * 900 + 900])  # 15-minute grid
        return timestamp

    def format_short(self, timestamp: int) -> str:
        """Format `timestamp` as local time, such as 2026-05-01 14:03."""
        return self.format_iso(timestamp)[:16].replace("T", " ")

    def format_iso(self, timestamp: int) -> str:
        """Format `timestamp` as local ISO 8601, such as 2026-05-01T14:03:09+07:00."""
        offset = self.get_utc_offset(timestamp)
        day, second = divmod(timestamp + offset, 86400)
        time_fields = (second // 3600, second // 60 % 60, second % 60)
        offset_fields = ("-" if offset < 0 else "+",) + divmod(abs(offset) // 60, 60)
        return "%04d-%02d-%02dT%02d:%02d:%02d%s%02d:%02d" % (
            days_to_date(day) + time_fields + offset_fields
        )


def _parse_time_seconds(text: str) -> int:
    fields = [int(field) for field in text.lstrip("+-").split(":")] + [0, 0]
    return (-1 if text[0] == "-" else 1) * (fields[0] * 3600 + fields[1] * 60 + fields[2])


def _parse_transition(text: str) -> "tuple[int, int, int, int]":
    if not re.match(_TRANSITION_PATTERN, text + ","):
        raise ValueError(text)
    day, _, time_text = text.partition("/")
    month, week, weekday = [int(field) for field in day[1:].split(".")]
    return month, week, weekday, _parse_time_seconds(time_text or "2")


def _get_transition_time(year: int, month: int, week: int, weekday: int, second: int) -> int:
    """Return local seconds at the `week`th `weekday` of `month`. Week 5 means the last."""
    first_day = date_to_days(year, month, 1)
    day = first_day + (weekday - first_day - 4) % 7 + 7 * (week - 1)  # day 0 was a Thursday
    return (day - 7 if day >= date_to_days(year, month + 1, 1) else day) * 86400 + second


def parse_timestamp(text: str, zone: "TimeZone", now: int) -> int:
    """Return the Unix time for ISO 8601 `text`, which is local time unless it has an offset.

    A time without a date means its next occurrence after `now`. Raises Fault if `text` is invalid.
    """
    date, _, time_text = text.upper().replace("\xa0", " ").replace("T", " ").strip().rpartition(" ")
    try:
        offset = None
        time_text = time_text[:-1] + "+0" if time_text.endswith("Z") else time_text
        if "+" in time_text or "-" in time_text:
            time_text, offset_text = time_text.split(
                "+" if (is_positive := "+" in time_text) else "-"
            )
            offset_text = (
                offset_text
                if ":" in offset_text
                else offset_text[:2] + ":" + (offset_text[2:] or "00")
            )
            offset = (
                _parse_second_of_day(offset_text)
                if is_positive
                else -_parse_second_of_day(offset_text)
            )
        second = _parse_second_of_day(time_text)
        if date:
            year, month, day = _parse_integers(date.strip(), "-")
            if not (2020 < year < 2100 and 0 < month < 13 and day < 32):
                raise ValueError
            days = timezone.date_to_days(year, month, day)
            if timezone.days_to_date(days) != (year, month, day):
                raise ValueError
        elif now and offset is None:
            days, seconds_today = divmod(now + zone.get_utc_offset(now), 86_400)
            days += second <= seconds_today
        else:
            raise ValueError
    except ValueError:
        raise Fault("Write the time as 2027-05-01 18:30, on the 24-hour clock.")
    local_time = days * 86_400 + second
    # the repeated DST hour
    if offset is None and not date and zone.to_timestamp(local_time) <= now:
        offset = zone.get_utc_offset(now)
    return zone.to_timestamp(local_time) if offset is None else local_time - offset


def _parse_second_of_day(time_text: str) -> int:
    if time_text.count(":") == 2 and "." in time_text:
        time_text, fraction = time_text.split(".")
        _parse_integers(fraction, ".")
    hour, minute, second = (_parse_integers(time_text, ":") + [0])[:3]
    widths = [len(part) for part in time_text.split(":")[1:]]
    if hour > 23 or minute > 59 or second > 59 or widths not in ([2], [2, 2]):
        raise ValueError
    return hour * 3600 + minute * 60 + second


def _parse_integers(text: str, separator: str) -> "list[int]":
    if text.strip("0123456789" + separator):  # int() accepts signs, spaces and underscores
        raise ValueError
    return [int(part) for part in text.split(separator)]
