"""Combines a condition and the times in `when` and `until` into the fields of a rule or job."""

from moteclaw import timezone
from moteclaw.control.tokens import get_unit_seconds, is_in, pop_duration
from moteclaw.errors import Fault, create_retry_fault
from moteclaw.runtime import system
from moteclaw.timezone import parse_timestamp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.control.conditions import Trigger
    from moteclaw.storage import Record

_DAY_S = 86_400


class _Schedule:
    every_s = delay_s = 0.0
    date = ""  # ISO 8601, or "tomorrow"
    days = ""  # such as "mon-fri", or "*" for every day
    cron = ""
    is_range = False
    is_now = False
    unknown_token = ""

    def __init__(self, tokens: "list[str]") -> None:
        self.times: list[int] = []  # in minutes since midnight
        source = "".join([token if token == "," else " " + token for token in tokens])
        source = source.replace(" and ", ",").strip()
        if len(source.split()) == 5 and "*" in source:
            self.cron = source
            return
        tokens = [_convert_hour_range(token) for token in tokens]
        previous, tokens = "", " ".join(tokens).replace("now+", "").replace("+", " ").split()
        while tokens and not self.unknown_token:
            if seconds := pop_duration(tokens, 0):
                self._add_duration(previous, seconds)
            else:
                token = tokens.pop(0)
                if tokens and tokens[0][:2] in ("am", "pm"):
                    token += tokens.pop(0)
                self._add_token(previous, token)
                previous = token

    def _add_duration(self, previous: str, seconds: float) -> None:
        if previous not in ("every", "each"):
            self.delay_s = seconds
        elif seconds == _DAY_S:
            self.days = "*"
        else:
            self.every_s = seconds

    def _add_token(self, previous: str, token: str) -> None:
        parts = token.split("-")
        minutes, days = [parse_time(part) for part in parts], [parse_day(part) for part in parts]
        if len(parts) == 3 and len(parts[0]) == 4:
            self.date = token[:10]
            if token[11:]:
                self._add_token("", token[11:])
        elif None not in minutes and len(parts) < 3:
            if previous in ("before", "<", "<=") and not self.times:
                self.times.append(0)
            if previous in ("after", ">", ">=") and self.times[:1] == [0]:
                self.times[0] = minutes.pop()
            self.times += minutes
            self.is_range = self.is_range or len(parts) == 2
        elif all(days):
            separator = "-" if previous in ("to", "-", "through") else ","
            self.days = (self.days + separator) * (self.days not in ("", "*")) + "-".join(days)
        elif token == "hourly" or (token == "hour" and previous in ("every", "each")):
            self.cron = "0 * * * *"
        elif is_in(token, "daily everyday day days morning evening night nightly"):
            if "day" in token or "ly" in token or previous in ("every", "each"):
                self.days = self.days or "*"
        elif previous in ("every", "each") and get_unit_seconds(token):
            self.every_s = get_unit_seconds(token)
        elif is_in(token, "between from after before < <= > >="):
            self.is_range = True
        elif token in ("to", "-", "until"):
            self.is_range = self.is_range or bool(self.times)
        elif token == "tomorrow":
            self.date = token
        elif is_in(token, "now immediately none never null"):
            self.is_now = True
        elif not is_in(
            token,
            "when at in on the time is = == ( ) and every each for once today tonight through",
        ):
            self.unknown_token = token


def parse_time(token: str) -> "Any":
    """Return the minutes since midnight for `18:30`, `6:30pm` or `6pm`, or else None."""
    clock = {"noon": "12:00", "midnight": "0:00"}.get(token, token)
    suffix = clock[-2:] if clock[-2:] in ("am", "pm") else ""
    fields = clock[: len(clock) - len(suffix)].split(":")
    if not (all([field.isdigit() for field in fields]) and (suffix or 1 < len(fields) < 4)):
        return None
    hour, minute = int(fields[0]), int((fields + ["0"])[1])
    if hour * 60 + minute > 1440 or minute > 59:
        return None
    if suffix and hour <= 12:
        hour = hour % 12 + 12 * (suffix == "pm")
    return (hour * 60 + minute) % 1440


def _convert_hour_range(token: str) -> str:
    """Return `22:00-2am` for `22h-2am`. Outside a range, `22h` is a duration."""
    parts = token.split("-")
    is_hours = [part.endswith("h") and part[:-1].isdigit() for part in parts]
    if len(parts) != 2 or not any(is_hours):
        return token
    return "-".join(
        [item[:-1] + ":00" if is_hour else item for item, is_hour in zip(parts, is_hours)]
    )


def parse_day(token: str) -> str:
    token = token.rstrip("s")
    for day in "sunday monday tuesday wednesday thursday friday saturday".split():  # noqa: SIM905
        if len(token) >= 3 and day.startswith(token):
            return day[:3]
    return {"weekday": "mon-fri", "weekend": "sat,sun"}.get(token, "")


def format_time(minutes: int) -> str:
    return "%02d:%02d" % divmod(minutes, 60)


def build_fields(start: "Trigger", end: "Trigger", settings: "Record") -> "Record":
    """Return a rule's or job's trigger fields, or none of them for a command that runs now.

    `duration_s` is added if `until` limits how long the actions last. `unknown_token` is returned
    alone if a token is neither a time nor a device.
    """
    condition, end_condition = start.condition, end.condition
    schedule, ending = _Schedule(start.tokens), _Schedule(end.tokens)
    if unknown_token := schedule.unknown_token or ending.unknown_token:
        if unknown_token[:1] < "a" or schedule.days or schedule.times or schedule.cron:
            raise _create_syntax_fault()
        return {"unknown_token": unknown_token}
    times = schedule.times
    fields: Record = {}
    if duration_s := ending.delay_s - schedule.delay_s * (ending.delay_s > schedule.delay_s):
        fields["duration_s"] = duration_s
    is_recurring = bool(condition or schedule.days or schedule.every_s or end_condition)
    if len(times) == 1 and ending.times and ending.times[0] != times[0]:
        times.append(ending.times.pop(0))
        schedule.is_range = True
    elif schedule.is_range and len(times) == 1:
        times.append(0)
    elif schedule.is_range and times and not schedule.date:
        is_recurring = True
    if schedule.is_range and len(times) > 2:
        raise create_retry_fault("Give one period, such as 22:00-06:00.")
    if schedule.is_range and len(times) == 2 and not is_recurring:
        fields["duration_s"] = (times.pop() - times[0]) % 1440 * 60
    is_window = schedule.is_range and len(times) == 2
    is_recurring_moment = (schedule.days and times and not is_window) or schedule.cron
    if start.is_gate and is_recurring_moment and not (end_condition or start.for_s):
        fields.update(_build_job(schedule, settings), when=condition)
    elif condition or is_window or (end_condition and times):
        end_tests = [end_condition] * bool(end_condition)
        if ending.times and not times:
            end_tests.append("time == " + format_time(ending.times[0]))
        fields.update(_build_rule(condition, schedule, end_tests), for_s=start.for_s)
    elif end_condition:
        raise create_retry_fault(
            "With a condition in until, when must be the condition that starts the rule."
        )
    else:
        fields.update(_build_job(schedule, settings))
        if ending.times and not times:
            if len(fields) > ("duration_s" in fields):
                raise create_retry_fault("With a time in until, when must be now or a time.")
            fields["duration_s"] = _get_seconds_until(ending.times[0], settings)
    return fields


def _build_rule(condition: str, schedule: _Schedule, end_tests: "list[str]") -> "Record":
    times, tests = [format_time(minutes) for minutes in schedule.times], []
    has_days = schedule.days not in ("", "*")
    if schedule.cron or schedule.delay_s or schedule.date:
        raise create_retry_fault("A condition cannot be combined with a delay, a date or hourly.")
    if schedule.is_range and len(times) == 2:
        tests.append("time in " + "-".join(times))
        if has_days and times[0] > times[1] > "00:00":  # the night belongs to its first day
            tests[0] = "time >= " + times[0]
            end_tests += [f"time in {times[1]}-{times[0]}"] + [f"not ({condition})"] * bool(
                condition
            )
    elif times:
        tests.append(" or ".join(["time == " + time for time in times]))
    tests += ["day in " + schedule.days] * has_days + [condition] * bool(condition)
    if len(tests) > 1:
        tests = ["(" + test + ")" if " or " in test else test for test in tests]
    return {
        "when": " and ".join(tests),
        "until": " or ".join(end_tests),
        "repeat_s": schedule.every_s,
    }


def _build_job(schedule: _Schedule, settings: "Record") -> "Record":
    times = schedule.times
    if schedule.cron and not schedule.days and times in ([], [0]):
        return {"cron": schedule.cron}
    if schedule.days and times and not (schedule.every_s or schedule.cron):
        if len({minutes % 60 for minutes in times}) > 1:
            raise create_retry_fault("Make one call for each time of day.")
        hours = ",".join([str(minutes // 60) for minutes in times])
        return {"cron": f"{times[0] % 60} {hours} * * {schedule.days}"}
    if schedule.every_s and not (times or schedule.days):
        return {"every_s": schedule.every_s}
    if not (schedule.days or schedule.every_s or schedule.cron):
        if schedule.delay_s and not (times or schedule.date):
            return {"in_s": schedule.delay_s}
        if len(times) == 1 and not schedule.delay_s:
            date = schedule.date
            if date == "tomorrow":
                date = _get_local_time(settings, _DAY_S)[:10]
            return {"at": (date + " " + format_time(times[0])).strip()}
        if schedule.is_now and not (times or schedule.date):
            return {}
    raise _create_syntax_fault()


def _create_syntax_fault() -> Fault:
    return create_retry_fault(
        "when must be now, a condition, or one of: daily 18:30, mon-fri 06:00, tomorrow 09:00, "
        "hourly, every 3h, in 5m."
    )


def _get_local_time(settings: "Record", offset_s: int = 0) -> str:
    if not system.is_clock_set():
        raise Fault("The time is unknown. The owner can set it with /time.")
    return timezone.get_time_zone(settings).format_iso(system.get_unix_time() + offset_s)


def _get_seconds_until(minutes: int, settings: "Record") -> int:
    _get_local_time(settings)
    zone, now = timezone.get_time_zone(settings), system.get_unix_time()
    return parse_timestamp(format_time(minutes), zone, now) - now
