"""Runs the actions of a rule or job, which the `actions` module compiles."""

__lazy_modules__ = ["moteclaw.reflex.dynamic_actions"]

from moteclaw.reflex.actions import ACTION_SIZE
from moteclaw.reflex.activity import save_before_timed_run
from moteclaw.reflex.arbitration import (
    COMMAND_PRIORITIES,
    PRIORITY_INTERLOCK,
    PRIORITY_LATCHED,
    PRIORITY_MODEL,
    PRIORITY_RULE,
    OutputRequest,
    add_hold,
    add_request,
    cancel_requests,
    end_commands,
)
from moteclaw.reflex.dynamic_actions import run_dynamic_action
from moteclaw.reflex.events import run_message_action

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output

    Code = tuple[Any, ...]

RETRY_MS = 1000  # after a MemoryError


class Automation:
    """Base class of rules and jobs.

    A mask is a set of actions. Bit 0 is the first action of `then`, and `after` follows `then`.
    """

    is_rule: bool
    when: "Code" = ()
    until: "Code" = ()
    then: "Code" = ()
    after: "Code" = ()
    is_one_shot = False  # a job that is a user's deferred command
    outputs: "tuple[Output, ...]" = ()
    inputs: "tuple[Any, ...]" = ()  # the devices, clock and computed operands that it requires
    interlock_mask = 0  # in `then`, the safe value of an output that `then` never activates
    release_mask = 0  # in `then`, the safe value of an output that an earlier action activated
    timed_mask = 0  # a rule's timed runs: `on for 5s`, or the `on` of `on`, `wait`, `off`

    pending_mask = 0  # the actions that have yet to run
    resume_at = 0  # the end of the current wait

    def __init__(self, name: str, digest: int) -> None:
        self.name = name  # such as "rule water"
        self.digest = digest  # of its record

    def start_actions(self, mask: int) -> None:
        self.pending_mask = mask
        if self.resume_at:  # each instance attribute uses memory
            self.resume_at = 0

    def run_pending_actions(self, engine: "Engine") -> None:
        """Run the pending actions up to the next wait."""
        start = 0
        while self.pending_mask and engine.check_deadline(self.resume_at):
            bit = 1 << start // ACTION_SIZE
            if self.pending_mask & bit:
                try:
                    self._run_action(engine, start, bit)
                except MemoryError:  # no action may be lost, or run before it is recorded
                    self.resume_at = engine.now_ms + RETRY_MS
                    continue
                self.pending_mask &= ~bit
            start += ACTION_SIZE

    def _run_action(self, engine: "Engine", start: int, bit: int) -> None:
        output, value, duration_ms = (self.then + self.after)[start : start + ACTION_SIZE]
        if not output:
            if duration_ms:
                self.resume_at = engine.now_ms + duration_ms
            else:
                engine.call_soon(run_message_action, self, value)
        elif bit & self.release_mask or (
            bit & self.timed_mask and not save_before_timed_run(engine, self, start // ACTION_SIZE)
        ):
            cancel_requests(output, PRIORITY_RULE | PRIORITY_INTERLOCK, self.name)
        else:
            if self.is_one_shot:
                end_commands(engine, output)
            priority = PRIORITY_LATCHED
            if duration_ms or (self.is_rule and start < len(self.then)):
                priority = PRIORITY_INTERLOCK if value == output.safe else PRIORITY_RULE
            expires_at = duration_ms and engine.now_ms + duration_ms
            request = OutputRequest(priority, value, expires_at, self.name, None)
            if isinstance(value, str):
                run_dynamic_action(engine, output, value, priority, expires_at, self.name)
            elif priority == PRIORITY_INTERLOCK:  # the owner's command outranks a job
                ends = COMMAND_PRIORITIES if self.is_rule else PRIORITY_MODEL
                add_hold(engine, output, request, PRIORITY_LATCHED | ends)
            else:
                add_request(output, request)
