"""Bounds on a rule's state. A `must_` attribute is a lower bound, and a `may_` one an upper bound.

The bounds differ only where docs/rules.md leaves a choice, or a power cut may have lost a write.
"""

from math import inf

from fuzz.output_model.records import READING_PERIODS_S, parse_action, parse_condition

_DAMPING_STEADY_S, _DAMPING_QUIET_S = 30, 300
MAX_EXTENSION_S = 3600  # that a restart adds to a timed request for the safe state


def create_rule(record):
    return (Interlock if parse_action(record).is_safe else ActivatingRule)(record)


class RuleReference:
    """Tracks what both kinds of rule share: the condition's history, noise and damping."""

    def __init__(self, record):
        self.load_record(record)
        self.fault = ""  # why the condition cannot be tested: "failed", "unread" or "clock"
        self.is_true = self.is_ended = False
        self.true_since = None  # of `when`; a fault or a restart clears it
        self.ended_since = None  # of the end condition; a fault or a restart clears it
        self.first_ended_at = None  # like `ended_since`, but only a true `when` clears it
        self.changed_at, self.start_times, self.may_be_damped = -inf, [], False
        self.chatter_count = 0  # consecutive starts under 20 s apart
        self.must_be_idle = True  # the next start is a new activation
        self.may_be_idle = True
        self.has_started = False  # an interlock has certainly run its current actions
        self.is_resuming = False  # it has ended, and may not have begun again
        self.may_notify, self.notified_at, self.message_due_at = True, -inf, None
        self.may_be_active = self.must_be_active = False
        self.latest_start_at = -inf  # of an earlier activation, for the cooldown
        self.must_run_until = self.may_run_until = -inf  # of a timed action
        self.may_wait_until = -inf  # a resumed rule repeats the wait that was interrupted

    def load_record(self, record):
        self.record, self.name, self.action = record, record["name"], parse_action(record)
        self.when, self.until = [parse_condition(record.get(it)) for it in ("when", "until")]
        self.inputs = {term[0] for term in self.when + self.until}
        self.for_s, self.cooldown_s = record.get("for_s", 0), record.get("cooldown_s", 0)
        periods = [READING_PERIODS_S[name] for name in self.inputs - {"time"}]
        self.period_s = max(periods) if periods and all(periods) else 0  # 0: it has no noise
        self.has_message = record["then"][0].startswith("notify")

    def update_state(self, now, values, faults):
        causes = [faults[name] for name in self.inputs if name in faults]
        self.fault = "failed" if "failed" in causes else causes[0] if causes else ""
        is_true = is_ended = False
        if not causes:
            is_true = all(compare(values[name], it) for name, compare, it in self.when)
            is_ended = not is_true
            if self.until:
                is_ended = all(compare(values[name], it) for name, compare, it in self.until)
        if (is_true, is_ended) != (self.is_true, self.is_ended):
            self._track_change(now, is_true, is_ended)
        elif now - self.changed_at > _DAMPING_STEADY_S + _DAMPING_QUIET_S:
            self.may_be_damped = False
        self.is_resuming |= is_ended
        if self.is_resuming and not (is_true or causes) and self.first_ended_at is None:
            self.first_ended_at = now
        if self.first_ended_at is not None:
            if not self.period_s or now - self.first_ended_at > 2 * self.period_s:
                self.may_be_idle = self.may_notify = True
            if is_true:
                self.first_ended_at = None
        if is_ended and now - self.ended_since >= self.get_settling_s():
            self.must_be_idle = now > max(self.may_run_until, self.may_wait_until)
        self.update_bounds(now)
        self.is_resuming &= not self.is_start_certain(now)

    def get_settling_s(self):
        """Return the time after which an end is certainly not noise, and not delayed by damping."""
        return 3 * self.period_s + _DAMPING_STEADY_S * self.may_be_damped

    def _track_change(self, now, is_true, is_ended):
        if now - self.changed_at >= _DAMPING_QUIET_S:
            self.chatter_count = 0
        if is_true and not self.is_true:
            is_rapid = self.start_times and now - self.start_times[-1] < 20
            self.chatter_count = self.chatter_count + 1 if is_rapid and self.is_ended else 0
            self.start_times = [*self.start_times[-2:], now]
            if self.period_s and len(self.start_times) == 3 and now - self.start_times[0] <= 90:
                self.may_be_damped = True
        if is_true != self.is_true:
            self.true_since = now if is_true else None
        if is_ended != self.is_ended:
            self.ended_since = now if is_ended else None
        self.is_true, self.is_ended, self.changed_at = is_true, is_ended, now

    def apply_edit(self, now, record):
        old_when, old_until, old_action = self.when, self.until, self.action
        self.load_record(record)
        if old_action != self.action:
            self.must_run_until, self.has_started = -inf, False
        if (old_when, old_until) != (self.when, self.until):
            self.chatter_count, self.must_run_until = 0, -inf
        if old_when != self.when:
            self.handle_new_condition(now)

    def handle_new_condition(self, now):
        self.must_be_idle &= not self.is_true

    def handle_cut(self, now, saved_at):
        """`saved_at` is the latest time at which the state is certain to be on flash."""
        if self.notified_at > saved_at:
            self.may_notify = True
        if self.first_ended_at is not None:
            self.may_be_idle = self.may_notify = True
        self.is_true = self.is_ended = self.must_be_idle = False
        self.true_since = self.ended_since = self.message_due_at = None
        self.chatter_count = 0

    def handle_boot(self, now):
        if self.cooldown_s >= 600 or self.action.duration_s:
            self.latest_start_at = now

    def is_start_certain(self, now):
        """Return whether neither damping nor a cooldown can delay a start any longer."""
        return (
            self.is_true
            and now - self.true_since >= self.for_s + _DAMPING_STEADY_S * self.may_be_damped
            and now >= self.latest_start_at + self.cooldown_s
        )


class ActivatingRule(RuleReference):
    """A rule that takes its output out of the safe state, while active or for a timed run."""

    def __init__(self, record):
        super().__init__(record)
        self.run_values = set()
        self.is_condition_new = False
        self.delay_restarted_at = -inf

    def load_record(self, record):
        super().load_record(record)
        self.after_s = int(record["after"][0][5:-1]) if "after" in record else 0
        self.repeat_s = record.get("repeat_s", 0)

    @property
    def must_be_damped(self):
        return (
            self.chatter_count >= 4
            and self.period_s
            and not (self.until or self.for_s or self.cooldown_s or self.action.duration_s)
        )

    def update_bounds(self, now):
        if self.fault or self.is_ended or (self.is_condition_new and not self.is_true):
            self._stop(now)
        elif self.is_true and not self.must_be_active:
            self._start(now)
        self.is_condition_new = False
        if self.may_be_active and self.action.duration_s:
            is_starting = not self.must_be_active or self.must_since == now
            if is_starting and any(it.startswith("wait") for it in self.record["then"]):
                self.may_wait_until = now + self.action.duration_s
            if self.repeat_s or self.may_be_idle:
                self.may_run_until = max(self.may_run_until, now + self.action.duration_s)
                self.run_values.add(self.action.value)
            if self.must_be_active and self.must_since < now:
                self.may_be_idle = False

    def _start(self, now):
        steady_s = max(self.for_s, _DAMPING_STEADY_S if self.must_be_damped else 0)
        was_idle = self.must_be_idle
        if not self.may_be_active and now - self.true_since >= steady_s:
            self.may_be_active, self.must_be_idle = True, False
            if self.after_s:
                self.must_run_until = -inf
        if self.is_start_certain(now) and now - self.delay_restarted_at >= self.for_s:
            self.must_be_active, self.must_since = True, now
            if was_idle:
                self.must_run_until = now + self.action.duration_s
                self.message_due_at = now if self.has_message else None

    def _stop(self, now):
        if self.may_be_active:
            self.latest_start_at = self.must_since if self.must_be_active else now
            if self.repeat_s:
                self.latest_start_at = now
            if self.after_s:
                self.may_run_until = now + self.after_s
                self.run_values.add(self.action.value)
                if self.must_be_active and not self.is_condition_new:
                    self.must_run_until = now + self.after_s
        if self.fault or (self.until and not self.after_s):
            self.end_timed_run(now)
        self.may_be_active = self.must_be_active = False

    def end_timed_run(self, now):
        self.must_run_until, self.may_run_until = -inf, min(self.may_run_until, now)
        self.run_values.clear()

    def confirm_timed_run(self, now):
        """Record that only this rule can have activated its output at `now`."""
        if self.action.duration_s and self.may_be_active:
            self.may_be_idle = False

    def handle_new_condition(self, now):
        super().handle_new_condition(now)
        self.is_condition_new, self.delay_restarted_at = True, now

    def handle_cut(self, now, saved_at):
        super().handle_cut(now, saved_at)
        self._stop(now)
        self.end_timed_run(now)

    def get_possible_values(self, now):
        values = set(self.run_values) if now < self.may_run_until else set()
        if self.may_be_active and not self.action.duration_s:
            values.add(self.action.value)
        return values

    def is_requesting(self, now):
        return now < self.must_run_until or (self.must_be_active and not self.action.duration_s)


class Interlock(RuleReference):
    """A rule that holds its output in the safe state, while active or for a time."""

    def __init__(self, record):
        super().__init__(record)
        self.delay_started_at = None  # the latest start of `for_s`, moved by the pauses of noise
        self.earliest_delay_start = None
        self.false_since, self.may_resume_hold, self.longest_duration_s = None, False, 0
        self.must_since = self.last_possible_at = -inf

    def update_bounds(self, now):
        self.longest_duration_s = max(self.longest_duration_s, self.action.duration_s)
        if self.may_be_active and not self.has_started:  # resuming repeats a timed hold
            self.may_run_until = max(self.may_run_until, now + 1 + self.longest_duration_s)
        if not self.fault:
            self._update_delay(now)
        if self.is_ended:
            if self.until:
                self.must_run_until = -inf
            if now - self.ended_since >= self.get_settling_s():
                self.may_be_active = False
        if self.must_be_active and self.may_be_idle and self.first_ended_at is not None:
            self.must_be_active = False
        was_idle = self.must_be_idle
        if self.is_true and now - self.earliest_delay_start >= self.for_s:
            self.may_be_active, self.must_be_idle = True, False
        if self.is_true and not self.must_be_active and now - self.delay_started_at >= self.for_s:
            self.must_be_active, self.must_since, self.may_be_idle = True, now, False
            if was_idle:
                self.must_run_until = now + self.action.duration_s
                if self.has_message and self.is_start_certain(now):
                    self.message_due_at = now
        if self.may_be_active:
            self.last_possible_at = now
            if not self.has_started:
                self.may_run_until = max(self.may_run_until, now + self.action.duration_s)
            self.latest_start_at = now
        self.has_started &= not (self.fault or self.is_ended)
        self.has_started |= self.is_start_certain(now)

    def _update_delay(self, now):
        if not self.is_true and self.false_since is None:
            self.false_since = now
        if self.false_since is not None:
            false_s = now - self.false_since
            if not self.period_s or false_s > 2 * self.period_s or self.delay_started_at == -inf:
                self.delay_started_at = None
            if not self.is_true and now - self.changed_at >= 3 * self.period_s:
                self.earliest_delay_start = None
        if self.is_true:
            if self.delay_started_at is None:
                self.delay_started_at = now
            elif self.false_since is not None:
                self.delay_started_at += now - self.false_since
            if self.earliest_delay_start is None:
                self.earliest_delay_start = now
            self.false_since = None

    def handle_cut(self, now, saved_at):
        is_delay_saved = self.is_true and self.true_since <= saved_at
        self.delay_started_at = -inf if is_delay_saved and self.for_s else None
        if self.earliest_delay_start is not None or self.changed_at > saved_at - 15:
            self.earliest_delay_start = -inf
        if self.must_since > saved_at or self.changed_at > saved_at:
            self.must_be_active, self.must_run_until = False, -inf
        self.may_be_active |= self.last_possible_at >= saved_at
        self.has_started = False
        self.may_resume_hold = self.may_be_active or now < self.may_run_until + MAX_EXTENSION_S
        super().handle_cut(now, saved_at)

    def handle_boot(self, now):
        super().handle_boot(now)
        if self.may_resume_hold:
            self.may_run_until = now + self.longest_duration_s

    def must_hold(self, now):
        if self.action.duration_s:
            return now < self.must_run_until
        return self.must_be_active and self.first_ended_at is None

    def may_hold(self, now):
        if self.action.duration_s:
            return now < self.may_run_until
        return self.may_be_active and (not self.is_ended or self.may_be_damped)
