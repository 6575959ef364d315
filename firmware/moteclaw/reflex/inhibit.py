"""An output's `inhibit`: a condition that keeps it safe, such as an end stop or an empty tank."""

from moteclaw.reflex.arbitration import (
    COMMAND_PRIORITIES,
    PRIORITY_LATCHED,
    end_activations,
)
from moteclaw.reflex.conditions import evaluate_condition
from moteclaw.reflex.descriptions import format_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output

_CHATTER_PERIOD_MS = 60_000  # a leaky bucket drains one stop in this time
_MAX_STOP_COUNT = 3
_DAMPED_DELAY_MS = 30_000


class Inhibit:
    """It blocks its output until the loader has set `condition_code`."""

    condition_code: "tuple[Any, ...]" = ()
    inputs: "tuple[Any, ...]" = ()
    noise_ms = 0  # the condition must be false for this long
    is_true = is_damped = is_reported = False
    is_blocking = True
    release_at = chatter_until = 0

    def check_activation(self, engine: "Engine", output: "Output") -> bool:
        """Update the state, and return False if `output` must stay in its safe state."""
        has_values, has_failed = bool(self.condition_code), False
        for operand in self.inputs:
            if operand.read() is None:
                has_values, has_failed = False, has_failed or getattr(operand, "problem", False)
        is_true = bool(has_failed) or (has_values and evaluate_condition(self.condition_code))
        if is_true and not self.is_true:
            # As with an interlock rule, no earlier command starts the output again later.
            request = (
                max(output.requests) if output.value != output.safe and output.requests else None
            )
            end_activations(engine, output, PRIORITY_LATCHED | COMMAND_PRIORITIES)
            if request:
                engine.call_soon(_record_stop, output, self, request.priority)
        elif self.is_true and not is_true:
            self.release_at = engine.now_ms + max(self.noise_ms, _DAMPED_DELAY_MS * self.is_damped)
        self.is_true = is_true
        self.is_blocking = is_true or not (has_values and engine.check_deadline(self.release_at))
        return not self.is_blocking


def _record_stop(engine: "Engine", output: "Output", inhibit: Inhibit, priority: int) -> None:
    """Report a command that `inhibit` has ended, or damp a rule's output that it keeps stopping."""
    cause = f"{output.name} is stopped by its inhibit, `{output.guard_fields.get('inhibit')}`"
    if priority & COMMAND_PRIORITIES:
        engine.queue_notification(cause + ", which has ended the command.")
        return
    backlog_ms = max(inhibit.chatter_until - engine.now_ms, 0)
    backlog_ms = min(backlog_ms, _MAX_STOP_COUNT * _CHATTER_PERIOD_MS) + _CHATTER_PERIOD_MS
    inhibit.chatter_until = engine.now_ms + backlog_ms
    inhibit.is_damped = backlog_ms > (_MAX_STOP_COUNT - 1) * _CHATTER_PERIOD_MS
    if inhibit.is_damped and not inhibit.is_reported:
        inhibit.is_reported = True
        engine.queue_notification(
            f"{cause}, again and again. It now waits until that has been false for "
            f"{format_duration(max(inhibit.noise_ms, _DAMPED_DELAY_MS))}."
        )
