"""The state machine of a rule."""

from moteclaw.reflex.actions import ACTION_SIZE
from moteclaw.reflex.arbitration import (
    ALL_PRIORITIES,
    COMMAND_PRIORITIES,
    FAULT_PRIORITIES,
    PRIORITY_INTERLOCK,
    PRIORITY_LATCHED,
    PRIORITY_RULE,
    add_fault_hold,
    cancel_requests,
)
from moteclaw.reflex.automation import RETRY_MS, Automation
from moteclaw.reflex.conditions import evaluate_condition
from moteclaw.reflex.resumption import get_resume_mask
from moteclaw.reflex.rule_start import record_rule_start
from moteclaw.reflex.sensor import Sensor
from moteclaw.reflex.snapshot import save_snapshot
from moteclaw.reflex.state import (
    FAULT_CLOCK,
    FAULT_SENSOR,
    FAULT_UNREAD,
    LONG_AGO,
    MIN_PERSISTED_MS,
    SAVED_NOTHING,
    STATE_ACTIVE,
    STATE_IDLE,
    STATE_STANDBY,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from moteclaw.reflex.engine import Engine

_CLEAR_MS = 60_000  # without `until`, a condition that is false for this long has cleared
_DAMPING_MS = 300_000  # damping ends when the condition is constant for this long


class Rule(Automation):
    """An automation that starts when `when` has been true for `hold_ms`."""

    is_rule: "Literal[True]" = True
    hold_ms = cooldown_ms = repeat_ms = 0
    noise_ms = 2500  # a condition that is false for less than this was disturbed by noise

    state = STATE_IDLE
    fault = 0
    true_since = 0  # the start of `hold_ms`
    false_since: "int | None" = LONG_AGO  # None while the condition is true
    done_count = 0  # how many actions had run when it was interrupted
    saved_count = SAVED_NOTHING  # the `done_count` that a restart would restore
    cooldown_ends_at = repeat_at = 0
    chatter_until = 0  # rises with each start; see `record_rule_start`
    settle_ms = settles_at = 0  # while damped, how long and until when it must see no change

    def has_cleared(self, engine: "Engine") -> bool:
        """Return whether the condition has been false for longer than noise or a restart."""
        clear_ms = self.noise_ms if self.until else _CLEAR_MS
        return (
            not (self.state or self.fault)
            and self.false_since is not None
            and engine.check_deadline(max(self.false_since, 0) + clear_ms)
        )

    def get_done_count(self) -> int:
        """Return how many leading actions of `then` have run since the rule began."""
        count = 0
        if self.state == STATE_ACTIVE:
            while count * ACTION_SIZE < len(self.then) and not self.pending_mask >> count & 1:
                count += 1
        return max(count, self.done_count)

    def update_state(self, engine: "Engine") -> None:
        fault = 0
        for operand in self.inputs:
            if operand.read() is None:
                if isinstance(operand, Sensor):
                    fault = max(fault, FAULT_SENSOR if operand.problem else FAULT_UNREAD)
                fault = fault or FAULT_CLOCK
        if fault != self.fault:
            apply_fault(engine, self, fault)
        if not fault:
            self.run_pending_actions(engine)
            self._run_transition(engine)
            self.run_pending_actions(engine)

    def enter_standby(self) -> None:
        """Enter standby: drop the rule's activations, and keep or apply its interlocks."""
        self.done_count, self.state = self.get_done_count(), STATE_STANDBY
        self.start_actions(self.interlock_mask)
        for output in self.outputs:
            cancel_requests(output, PRIORITY_RULE, self.name)

    def _run_transition(self, engine: "Engine") -> None:
        is_true = evaluate_condition(self.when)
        has_ended = evaluate_condition(self.until) if self.until else not is_true
        # Invariant 5: an interlock returns if only noise satisfied its `until`.
        is_resuming = self.state == STATE_ACTIVE or (
            self.interlock_mask
            and self.done_count
            and engine.now_ms < (self.false_since or 0) + self.noise_ms
            and not self.state
        )
        is_true = not has_ended and bool(is_true or is_resuming)
        if is_true != (self.false_since is None):
            self._record_change(engine)
        is_settled = engine.check_deadline(self.settles_at)
        if self.state and has_ended:
            if self.state == STATE_ACTIVE and self.pending_mask and not (self.until or self.after):
                return  # its actions finish first
            if is_settled or not self.interlock_mask:
                self._enter_idle_state(engine)
            elif self.state == STATE_ACTIVE:
                self.enter_standby()
        elif self.state == STATE_ACTIVE:
            if self.repeat_ms and not self.pending_mask and engine.check_deadline(self.repeat_at):
                self.done_count = 0
                self._enter_active_state(engine)
        elif is_true and engine.check_deadline(self.true_since + self.hold_ms):
            if is_settled and engine.check_deadline(self.cooldown_ends_at):
                self._enter_active_state(engine)
            elif self.interlock_mask and not self.state:
                self.enter_standby()
                engine.schedule_activity_save()

    def _record_change(self, engine: "Engine") -> None:
        """Invariant 5: noise restarts no interlock's delay, and makes no completed action due."""
        now = engine.now_ms
        if self.settles_at and now < self.settles_at + _DAMPING_MS:
            self.settles_at = now + self.settle_ms
        if self.done_count or (self.hold_ms and self.interlock_mask):
            engine.schedule_activity_save()
        if self.false_since is None:
            self.false_since = now
            return
        gap_ms, self.false_since = now - self.false_since, None
        is_noise = gap_ms < self.noise_ms
        if self.hold_ms:
            keeps_delay = is_noise and (self.interlock_mask or not self.outputs)
            self.true_since = self.true_since + gap_ms if keeps_delay else now
        if self.done_count and not (is_noise or self.state):
            self.done_count = 0
            for output in self.outputs:
                if output.limits:
                    output.limits.interrupted_ms = 0

    def _enter_active_state(self, engine: "Engine") -> None:
        now, mask = engine.now_ms, (1 << len(self.then) // ACTION_SIZE) - 1
        if self.done_count:
            try:
                mask = get_resume_mask(engine, self)
            except MemoryError:
                if not self.state:
                    self.enter_standby()
                engine.check_deadline(now + RETRY_MS)
                return
        if not self.state and self.pending_mask:  # `after` will not finish
            for output in self.outputs:
                cancel_requests(output, PRIORITY_RULE | PRIORITY_INTERLOCK, self.name, True)
        engine.call_soon(record_rule_start, self, self.state == STATE_IDLE)
        self.state = STATE_ACTIVE
        self.start_actions(mask)
        if self.repeat_ms and not (self.done_count and self.repeat_at):
            self.repeat_at = now + self.repeat_ms
        if self.cooldown_ms:
            self.cooldown_ends_at = now + self.cooldown_ms
        if self.cooldown_ms >= MIN_PERSISTED_MS:
            engine.call_soon(save_snapshot)

    def _enter_idle_state(self, engine: "Engine") -> None:
        """Release the outputs. One that `after` sets keeps its value until that action runs."""
        done_count = self.get_done_count()
        after = self.after if done_count else ()
        for output in self.outputs:
            if output not in after:
                keep_timed = not (self.until or self.after)
                cancel_requests(output, ALL_PRIORITIES ^ PRIORITY_LATCHED, self.name, keep_timed)
        if self.state == STATE_STANDBY:  # this reading may be noise, however long it has waited
            self.false_since = engine.now_ms
            self.true_since -= self.hold_ms  # so an interlock would return with no delay
        self.state = STATE_IDLE
        if self.noise_ms or self.done_count:
            self.done_count = done_count
        self.start_actions((1 << len(after) // ACTION_SIZE) - 1 << len(self.then) // ACTION_SIZE)
        engine.schedule_activity_save()
        if done_count:
            engine.log_event(self.name, "ended")


def apply_fault(engine: "Engine", rule: Rule, fault: int, is_new: bool = True) -> None:
    """Stop `rule` for `fault`, or resume it for 0. A new sensor failure ends commands."""
    if fault:
        if rule.state or (rule.done_count and rule.false_since is None):  # or is about to resume
            rule.enter_standby()
        elif rule.pending_mask:
            rule.pending_mask = 0
        if rule.outputs and not rule.interlock_mask:  # an interlock's delay continues
            rule.false_since = rule.false_since or engine.now_ms
    for output in rule.outputs:
        cancel_requests(output, FAULT_PRIORITIES | PRIORITY_RULE, rule.name)
        if not rule.state:  # a hold that was waiting for `after`
            cancel_requests(output, PRIORITY_INTERLOCK, rule.name, keep_timed=True)
        is_interlock = output in rule.then and bool(
            rule.interlock_mask >> rule.then.index(output) // ACTION_SIZE & 1
        )
        if fault > FAULT_CLOCK or (fault and is_interlock):
            ends = (PRIORITY_LATCHED | COMMAND_PRIORITIES) * (is_new and fault == FAULT_SENSOR)
            add_fault_hold(engine, output, rule.name, is_interlock, ends)
    rule.fault = fault
