import re
from dataclasses import dataclass, field
from functools import cache
from math import inf

from fuzz.output_model.checkers.base import Checker
from fuzz.output_model.reference import get_local_time

_GRACE_S, _MIN_PERSISTED_S = 300, 600
_MAX_QUEUE_S = 6  # late jobs run in consecutive steps, and the driver rounds each up to a second


@dataclass
class _Schedule:
    key: tuple
    checked_until: int  # the Unix time up to which the due times are known; 0 if it is unknown
    earliest_run_at: float  # of an interval job
    latest_run_at: float
    due_times: list = field(default_factory=list)  # not yet run or reported as missed
    pending_s: int = 0
    is_optional: bool = False  # a power cut may have lost the message, or the clock is unreliable


@cache
def _is_cron_due(cron, unix_minute):
    minute_field, hour_field = cron.split()[:2]
    minute, shift = get_local_time(unix_minute)
    if hour_field == "*":
        return minute % int(minute_field[2:]) == 0
    due_minute = int(hour_field) * 60 + int(minute_field)
    if shift > 0 and 120 <= due_minute < 180:
        return minute == 180
    return minute == due_minute and shift >= 0


class ScheduleChecker(Checker):
    """Invariant 8: each due run of a job happens once, or is reported as missed."""

    def __init__(self, reference, scenario):
        super().__init__(reference, scenario)
        self.schedules = {}

    def _update_schedules(self):
        reference, now = self.reference, self.reference.now
        for name in self.schedules.keys() - reference.jobs.keys():
            del self.schedules[name]
        for name, job in reference.jobs.items():
            key = cron, at, every_s = [job.record.get(it) for it in ("cron", "at", "every_s")]
            if name not in self.schedules or self.schedules[name].key != key:
                next_run_at = now + (every_s or inf)
                start = 1 if at else reference.unix_time
                self.schedules[name] = _Schedule(key, start, next_run_at, next_run_at)
            schedule, unix_time = self.schedules[name], reference.unix_time
            if every_s or not unix_time:
                continue
            start = schedule.checked_until or unix_time
            if at:
                schedule.due_times += [at] * (start < at <= unix_time)
            else:
                minutes = range(start // 60 + 1, unix_time // 60 + 1)
                schedule.due_times += [it * 60 for it in minutes if _is_cron_due(cron, it)]
            schedule.checked_until = max(start, unix_time)

    def handle_step(self, index):
        self._update_schedules()

    def handle_cut(self, trigger):
        self._update_schedules()
        for schedule in self.schedules.values():
            schedule.is_optional = bool(schedule.due_times)

    def handle_boot(self, is_clock_set):
        for schedule in self.schedules.values():
            if every_s := schedule.key[2]:
                schedule.latest_run_at = self.reference.now + every_s
                is_persisted = every_s >= _MIN_PERSISTED_S
                schedule.earliest_run_at = -inf if is_persisted else schedule.latest_run_at

    def handle_notice(self, text):
        self._update_schedules()
        match = re.search(r"\[(j\d)\]|job (j\d)", text)
        name = match and f"job {match[1] or match[2]}"
        if not (schedule := self.schedules.get(name)) or text.startswith(("The time", "Sensor")):
            return
        now, is_run = self.reference.now, text.startswith("[")
        if not is_run:
            schedule.due_times = [
                it for it in schedule.due_times if self.reference.unix_time - it <= _GRACE_S
            ]
            schedule.is_optional |= "restarted" in text
        elif every_s := schedule.key[2]:
            assert now >= schedule.earliest_run_at, f"{name} runs early"
            is_late = schedule.earliest_run_at == -inf  # a late run keeps the job's phase
            schedule.earliest_run_at = now + (every_s / 2 if is_late else every_s)
            schedule.latest_run_at = now + every_s
        elif not (schedule.key[1] and now == self.reference.booted_at):  # it may be a stored notice
            assert schedule.due_times, f"{name} runs, but is not due"
            late_s = self.reference.unix_time - schedule.due_times[-1]
            assert late_s <= _GRACE_S, f"{name} runs {late_s} s late"
        if is_run:
            schedule.due_times = []

    def check_state(self):
        self._update_schedules()
        for name, schedule in self.schedules.items():
            assert self.reference.now < schedule.latest_run_at, f"{name} did not run"
            if self.reference.unix_time:
                schedule.pending_s = schedule.pending_s + 1 if schedule.due_times else 0
                if schedule.pending_s > _MAX_QUEUE_S or not schedule.due_times:
                    assert schedule.is_optional or not schedule.due_times, f"{name} was skipped"
                    schedule.due_times, schedule.is_optional = [], False
