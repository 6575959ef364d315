"""Cron expressions in local time, with Debian's treatment of daylight saving."""

from moteclaw import timezone
from moteclaw.errors import Fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.timezone import TimeZone

_FIELDS = (
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day", 1, 31, ""),
    ("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    ("weekday", 0, 7, "sun mon tue wed thu fri sat"),
)
_MAX_SEARCH_YEARS = 41  # the longest interval between 29 Februaries on a given weekday
_MAX_ATTEMPTS = 128  # enough for a time that DST skips in twelve consecutive years
_NO_MATCH_MESSAGE = "That cron expression names a date that never comes."


def get_next_run(expression: str, zone: "TimeZone", after: int) -> int:
    """Return the first Unix time later than `after` that matches `expression`.

    Across a DST transition, a job at a fixed time runs exactly once, and a job with `*` in its
    minute or hour follows the wall clock. Raises Fault if no date matches.
    """
    fields = parse_cron(expression)
    if fields[-1]:
        candidates = [
            (_find_next_local_time(fields, after + offset) - offset, offset)
            for offset in zone.offsets
        ]
        for _ in range(_MAX_ATTEMPTS):
            timestamp, offset = min(candidates)
            if zone.get_utc_offset(timestamp) == offset:
                return timestamp
            candidates.remove((timestamp, offset))
            timestamp += 899 - timestamp % 900  # UTC offsets change only on a quarter hour
            candidates.append((_find_next_local_time(fields, timestamp + offset) - offset, offset))
        raise Fault(_NO_MATCH_MESSAGE)
    timestamp, local = after, after + zone.get_utc_offset(after)
    while timestamp <= after:
        local = _find_next_local_time(fields, local)
        timestamp = zone.to_timestamp(local)
    return timestamp


def parse_cron(expression: str) -> "list[int]":
    """Return a bit mask of allowed values for each of the five fields, followed by two flags.

    The flags are whether day and weekday must both match, and whether it follows the wall clock.
    """
    field_texts = expression.lower().replace("\xa0", " ").split()
    if len(field_texts) != 5:
        raise Fault("cron has five fields: minute hour day month weekday, as in 30 8 * * mon-fri.")
    fields = [_parse_field(field_text, *field) for field_text, field in zip(field_texts, _FIELDS)]
    fields[4] |= fields[4] >> 7  # 7 also means Sunday
    minute, hour, day, _, weekday = [field_text.startswith("*") for field_text in field_texts]
    return fields + [day or weekday, minute or hour]


def _parse_field(text: str, name: str, low: int, high: int, names: str) -> int:
    mask = 0
    try:
        for part in text.split(","):
            span, slash, step = part.partition("/")
            bounds = [
                names.split().index(end) + low if end.isalpha() else _parse_unsigned_int(end)
                for end in ((str(low), str(high)) if span == "*" else span.split("-"))
            ]
            first, last = bounds if len(bounds) > 1 else (bounds[0], high if slash else bounds[0])
            last = 7 if high == 7 and first and not last else last  # as in sat-sun
            # reject */90, which would run hourly
            stride = _parse_unsigned_int(step) if slash else 1
            if not (low <= first <= last <= high and stride <= high + 1):
                raise ValueError
            for value in range(first, last + 1, stride):
                mask |= 1 << value
    except ValueError:
        raise Fault(f"cron's {name} must be *, or {low} to {high} as in 1,3-5 or */2; got {text}.")
    return mask


def _parse_unsigned_int(digits: str) -> int:
    if digits.strip("0123456789"):
        raise ValueError
    return int(digits)


def _find_next_local_time(fields: "list[int]", after: int) -> int:
    """Return the first match later than `after`. Both are local seconds since 1970."""
    minutes, hours, days, months, weekdays, must_match_both, _ = fields
    today, start = divmod(after // 60 + 1, 1440)
    year, month, _ = timezone.days_to_date(today)
    for month_index in range(month - 1, 12 * _MAX_SEARCH_YEARS):
        if not months >> month_index % 12 + 1 & 1:
            continue
        first, end = [
            timezone.date_to_days(year + month_index // 12, month_index % 12 + n, 1) for n in (1, 2)
        ]
        for day in range(max(first, today), end):
            if (days >> day - first + 1 & 1) + (weekdays >> (day + 4) % 7 & 1) <= must_match_both:
                continue
            minute = start if day == today else 0
            while minute < 1440:
                if not hours >> minute // 60 & 1:
                    minute += 60 - minute % 60
                elif minutes >> minute % 60 & 1:
                    return (day * 1440 + minute) * 60
                else:
                    minute += 1
    raise Fault(_NO_MATCH_MESSAGE)
