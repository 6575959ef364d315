"""Builds the fields of a rule or job whose `when` or `until` has sunrise or sunset."""

from moteclaw import timezone
from moteclaw.control.schedules import format_time, parse_day, parse_time
from moteclaw.control.tokens import is_in, pop_duration
from moteclaw.errors import create_retry_fault
from moteclaw.reflex.sun_schedule import get_next_sun_run
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.control.conditions import Trigger
    from moteclaw.storage import Record


class _SunSchedule:
    days = ""  # such as "mon-fri"
    bound = ""  # "after" or "before", if that qualifies a time
    duration_s = 0.0  # that is no offset
    is_period = False  # whether a word such as "between" joins its times

    def __init__(self, tokens: "list[str]") -> None:
        self.times: list[str] = []  # such as "sunset+20m" and "06:00"
        text = " ".join([token for token in tokens if not self._add_days(token)])
        for old, new in (("dawn", "sunrise"), ("dusk", "sunset"), ("+", " + "), ("-", " - ")):
            text = text.replace(old, new)
        tokens, previous = text.split(), ""
        while tokens:
            if seconds := pop_duration(tokens, 0):
                self._add_duration(previous, seconds, tokens)
                continue
            token = tokens.pop(0)
            token += tokens.pop(0) if tokens[:1] in (["am"], ["pm"]) else ""
            if token in ("sunrise", "sunset") or (minutes := parse_time(token)) is not None:
                self.times.append(token if token.startswith("sun") else format_time(minutes))
            elif is_in(token, "after > >= before < <="):
                self.bound = "after" if is_in(token, "after > >=") else "before"
            elif not is_in(token, _get_filler_words()):
                raise _create_syntax_fault()
            self.is_period = self.is_period or is_in(token, "in between to until till -")
            previous = token

    def _add_days(self, token: str) -> bool:
        days = [parse_day(part) for part in token.split("-")]
        if all(days):
            self.days += "," * bool(self.days) + "-".join(days)
        return all(days)

    def _add_duration(self, previous: str, seconds: float, tokens: "list[str]") -> None:
        offset = f"{round(seconds / 60)}m"
        if previous in ("+", "-") and self.times[-1:] in (["sunrise"], ["sunset"]):
            self.times[-1] += previous + offset
        elif tokens[:1] in (["after"], ["before"]) and tokens[1:2] in (["sunrise"], ["sunset"]):
            sign = "+" if tokens.pop(0) == "after" else "-"
            self.times.append(tokens.pop(0) + sign + offset)
        else:
            self.duration_s = seconds


def build_sun_fields(start: "Trigger", end: "Trigger", settings: "Record") -> "Record":
    """Like `schedules.build_fields`. A moment gives a job, and a period gives a rule."""
    schedule, ending = _SunSchedule(start.tokens), _SunSchedule(end.tokens)
    times = schedule.times + ending.times * bool(schedule.times)
    if schedule.duration_s or len(times) > 2:
        raise _create_syntax_fault()
    if schedule.times[1:] and not schedule.is_period:
        raise create_retry_fault("Give one time in each call, or a period: sunset to sunrise.")
    if not times and not start.condition and (end.condition or schedule.days):
        raise create_retry_fault("With that until, when must be a condition or a time of day.")
    fields: Record = {"duration_s": ending.duration_s}
    if len(times) == 1 and schedule.bound:  # "after sunset" means until sunrise
        other = "sunset" if times[0].startswith("sunrise") else "sunrise"
        times = [times[0], other] if schedule.bound == "after" else [other, times[0]]
    if len(times) == 1 and not end.condition:
        fields["cron"] = f"{times[0]} {schedule.days}".strip()
        return dict(fields, when=start.condition) if start.condition else fields
    if not (times or start.condition):
        zone, now = timezone.get_time_zone(settings), system.get_unix_time()
        return {"duration_s": get_next_sun_run(ending.times[0], zone, now, settings) - now}
    tests = [f"time {'in' if times[1:] else '=='} {' to '.join(times)}"] * bool(times)
    tests += ["day in " + schedule.days] * bool(schedule.days)
    tests += [f"({it})" if " or " in it else it for it in [start.condition] if it]
    end_tests = [end.condition] * bool(end.condition)
    if not times:
        end_tests += ["time == " + time for time in ending.times]
    elif end_tests and times[1:]:
        end_tests.append("not " + tests[0])
    return dict(fields, when=" and ".join(tests), until=" or ".join(end_tests), for_s=start.for_s)


def _get_filler_words() -> str:
    return (
        "now when at in on the time is = == ( ) + - and every each day daily morning evening night "
        "from between to until till for"
    )


def _create_syntax_fault() -> Exception:
    return create_retry_fault("when and until can each be sunrise, sunset+20m or a time: 22:00.")
