"""Replays a trace second by second, and passes each event and each second to the checkers."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from math import inf

from fuzz.output_model.output_reference import COMMAND, JOB_RUN, JOB_VALUE, OutputReference
from fuzz.output_model.records import (
    SAFE_VALUES,
    TIME_ZONE,
    Action,
    parse_action,
    parse_value,
)
from fuzz.output_model.rule_reference import create_rule

_SAVE_DELAY_S, _THROTTLED_SAVE_DELAY_S = 3, 600
_WRITE_BURST, _WRITE_PERIOD_S = 20, 60
_MAX_CLOCK_CORRECTION_S = 300


@dataclass
class Job:
    record: dict
    action: Action


@cache
def get_local_time(unix_minute):
    """Return the minute of the day, and 1 or -1 in the hour after the clocks go forward or back."""
    now, earlier = [datetime.fromtimestamp((unix_minute - it) * 60, TIME_ZONE) for it in (0, 60)]
    return now.hour * 60 + now.minute, (
        now.utcoffset() - earlier.utcoffset()
    ).total_seconds() / 3600


class Reference:
    """The expected state of the board. It has a `handle_<kind>` method for most kinds of event."""

    def __init__(self, scenario, checker_classes):
        self.steps, self.now, self.booted_at = scenario["steps"], 0, 0
        self.records, self.rules, self.jobs, self.outputs = {}, {}, {}, {}
        self.values, self.faults, self.miss_counts = {}, {}, {}
        self.clock_offset, self.unix_time = scenario["unix_time"], 0  # 0 while it is unknown
        self.is_powered = self.is_clock_set = self.may_be_held = self.must_be_held = False
        self.asked_steps, self.finished_jobs = set(), set()
        self.write_budget_at, self.throttled_at = 0, -inf
        self.checkers = [checker_class(self, scenario) for checker_class in checker_classes]
        self.event_index = 0
        self.find_handlers = cache(self._find_handlers)

    def _find_handlers(self, name):
        """A checker gets an event first, so it sees the state before that event."""
        return [getattr(it, name) for it in (*self.checkers, self) if hasattr(it, name)]

    def replay_trace(self, trace):
        for self.event_index, (time, kind, *arguments) in enumerate(trace):
            while self.now < time and self.is_powered:
                self.update_state()
                for check in self.find_handlers("check_state"):
                    check()
                self._remove_finished_jobs()
                self.now += 1
            self.now = time
            if kind in ("step", "pin", "notice", "result", "interrupted", "question", "cut"):
                self.update_state()
            for handle in self.find_handlers("handle_" + kind):
                handle(*arguments)

    def update_state(self):
        unix_time = self.now + self.clock_offset
        if not self.is_clock_set:
            self.unix_time, self.faults["time"] = 0, "clock"
        elif not self.unix_time - _MAX_CLOCK_CORRECTION_S <= unix_time <= self.unix_time:
            self.unix_time, self.values["time"] = unix_time, get_local_time(unix_time // 60)
            self.faults.pop("time", None)
        for rule in self.rules.values():
            rule.update_state(self.now, self.values, self.faults)
            if "after" in rule.record and self.now <= rule.may_run_until:
                self.outputs[rule.action.output].clear_requests(JOB_VALUE, is_certain=False)
        for output in self.outputs.values():
            output.update_holds(self.now)

    def handle_boot(self, is_clock_set):
        self.is_powered, self.booted_at, self.is_clock_set = True, self.now, is_clock_set
        self.faults = {name: "unread" for name in ("soil", "temp", "door")}
        self.miss_counts, self.unix_time, self.write_budget_at = {}, 0, 0
        for rule in self.rules.values():
            rule.handle_boot(self.now)
        for output in self.outputs.values():
            output.handle_boot(self.now)

    def handle_cut(self, trigger):
        is_throttled = self.now - self.throttled_at < _THROTTLED_SAVE_DELAY_S
        saved_at = self.now - (_THROTTLED_SAVE_DELAY_S if is_throttled else _SAVE_DELAY_S) - 1
        self.is_powered = False
        for item in (*self.rules.values(), *self.outputs.values()):
            item.handle_cut(self.now, saved_at)

    def handle_write(self, path):
        if path == "standing.jsonl":
            self.write_budget_at = max(self.write_budget_at, self.now) + _WRITE_PERIOD_S
            if self.write_budget_at - self.now >= (_WRITE_BURST - 2) * _WRITE_PERIOD_S:
                self.throttled_at = self.now

    def handle_error(self, message):
        raise AssertionError(f"the engine failed: {message}")

    def handle_read(self, name, raw):
        record, value = self.records["device " + name], raw
        if name == "soil":
            value = (3000 - raw) / 20 if 40 < raw < 4055 else None
        elif name == "temp" and raw is not None:
            value = raw * 9 / 5 + 32 if "unit" in record else raw
            value = value if record["valid"][0] <= value <= record["valid"][1] else None
        self.miss_counts[name] = self.miss_counts.get(name, 0) + 1 if value is None else 0
        if value is not None:
            self.values[name] = value
            self.faults.pop(name, None)
        elif self.miss_counts[name] >= (3 if name == "temp" else 1):
            self.faults[name] = "failed"

    def handle_pin(self, name, value):
        output = self.outputs[name]
        if value != output.safe and not output.is_active:
            sources = {id(source): source for source, _ in output.get_possible_sources(self.now)}
            if len(sources) == 1 and not output.jobs:
                for rule in output.activating_rules:
                    if id(rule) in sources:
                        rule.confirm_timed_run(self.now)
        output.set_pin(self.now, value)

    def handle_step(self, index):
        if (step := self.steps[index])["kind"] == "clock":
            self.clock_offset, self.is_clock_set = self.clock_offset + step["change_s"], True

    def handle_question(self, index, question):
        self.asked_steps.add(index)

    def handle_interrupted(self, index):
        self.handle_result(index, "", is_certain=False)

    def handle_result(self, index, error, is_certain=True):
        step = self.steps[index]
        if error or step["kind"] == "edit":
            return
        if step["kind"] == "set":
            self._apply_command(index, step, is_certain)
        elif step["kind"] == "reset":
            self.outputs[step["output"]].may_be_locked &= not is_certain
        else:
            is_held = step["kind"] == "safe"
            self.must_be_held, self.may_be_held = is_held and is_certain, is_held or not is_certain
            self._end_runs()

    def _apply_command(self, index, step, is_certain):
        output = self.outputs[step["output"]]
        if step["value"] == "auto":
            output.clear_requests(COMMAND, is_certain)
            return
        may_override = step["source"] == "owner" or index in self.asked_steps
        arguments = step["source"], parse_value(step["value"]), step["for_s"], is_certain
        output.add_request(self.now, COMMAND, *arguments, may_override=may_override)

    def _end_runs(self):
        for output in self.outputs.values():
            for request in output.get_activations():
                request.mark_uncertain()
                if request.kind != JOB_VALUE:
                    output.requests.remove(request)
            for rule in output.activating_rules:
                if rule.after_s:  # the wait in `after` is not a timed run
                    rule.must_run_until = -inf
                else:
                    rule.end_timed_run(self.now)

    def handle_notice(self, text):
        if match := re.match(r"ALERT: (\w+) .*is locked out", text):
            self.outputs[match[1]].may_be_locked = True
        match = re.search(r"(j\d)(\]| ran late)", text)
        if match and (job := self.jobs.get(f"job {match[1]}")):
            self._apply_job_run(job, is_missed=not text.startswith("["))

    def _apply_job_run(self, job, is_missed):
        action, output = job.action, self.outputs[job.action.output]
        # A one-off's message persists, so one that arrives at boot may be from before the cut.
        is_certain = not ("at" in job.record and self.now == self.booted_at)
        if is_missed and not action.is_safe:
            return
        if "at" in job.record:
            for request in output.get_requests(COMMAND):
                is_timed_hold = request.value == output.safe and request.duration_s < inf
                if not (is_timed_hold and request.may_override):
                    request.mark_uncertain()
                    request.may_last_until = self.now if is_certain else request.may_last_until
        if action.duration_s:
            output.clear_requests(JOB_VALUE, is_certain=False)
        elif action.is_safe:
            output.clear_requests(JOB_VALUE, is_certain)
            return
        kind = JOB_RUN if action.duration_s else JOB_VALUE
        is_certain = is_certain and not is_missed and not (self.may_be_held and not action.is_safe)
        name = job.record["name"]
        output.add_request(self.now, kind, name, action.value, action.duration_s, is_certain)

    def handle_stored(self, names):
        """A finished one-off may be removed before its message arrives, in the same second."""
        self.finished_jobs |= {
            it for it in self.jobs if it not in names and "at" in self.records[it]
        }

    def _remove_finished_jobs(self):
        if self.finished_jobs:
            records = self.records.items()
            self.handle_records([it for name, it in records if name not in self.finished_jobs])

    def handle_records(self, records):
        self.records, self.finished_jobs = {record["name"]: record for record in records}, set()
        running = {name: it for name, it in self.records.items() if "paused" not in it}
        old_rules, old_jobs, self.rules, self.jobs = self.rules, self.jobs, {}, {}
        for name, record in running.items():
            record_type, short_name = name.split()
            if record_type == "job":
                self.jobs[name] = Job(record, parse_action(record))
            elif record_type == "rule":
                self.rules[name] = old_rules.get(name) or create_rule(record)
                self.rules[name].apply_edit(self.now, record)
            elif short_name in SAFE_VALUES:
                self.outputs.setdefault(short_name, OutputReference(short_name))
                self.outputs[short_name].load_record(self.now, record)
        changed_jobs = [name for name, job in old_jobs.items() if self.jobs.get(name) != job]
        for name, output in self.outputs.items():
            output.rules = [it for it in self.rules.values() if it.action.output == name]
            output.jobs = [it for it in self.jobs.values() if it.action.output == name]
            output.limit_commands(self.now)
            for request in output.requests:
                if request.source in changed_jobs:
                    request.mark_uncertain()
