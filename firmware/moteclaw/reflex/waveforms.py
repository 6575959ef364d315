"""Requests whose value changes with time: a blink, a ramp, or one that follows an expression."""

from moteclaw.reflex.arbitration import OutputRequest, replace_request
from moteclaw.reflex.kind import MAX_COLOR
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output

_RAMP_STEP_COUNT = 1000
_MIN_RAMP_STEP_MS = 50


class Waveform:
    """Blinks between `value` and the safe state, with a period of `duration_ms`."""

    final_value: "float | None" = None  # which a restart may restore

    def __init__(self, engine: "Engine", value: "Any", duration_ms: int) -> None:
        self._start_ticks, self.value, self._period_ms = engine.last_ticks, value, duration_ms

    def resolve_request(
        self, engine: "Engine", output: "Output", request: OutputRequest
    ) -> OutputRequest:
        """Return `request` with its present value, and schedule a step for the next one."""
        value = self.compute_value(engine, output, request)
        return OutputRequest(request.priority, value, request.expires_at, request.source, self)

    def get_fade_ms(self) -> int:
        return 0 if self.final_value is None else self._period_ms

    def compute_value(self, engine: "Engine", output: "Output", request: OutputRequest) -> float:
        phase_ms = system.ticks_diff(engine.last_ticks, self._start_ticks) % self._period_ms
        self._start_ticks = system.ticks_add(engine.last_ticks, -phase_ms)  # ticks wrap
        is_on = phase_ms < self._period_ms // 2
        engine.check_deadline(engine.now_ms + (self._period_ms >> is_on) - phase_ms)
        return self.value if is_on else output.safe  # type: ignore[no-any-return]


class Ramp(Waveform):
    """Moves from `value` to `final_value`, and then becomes a request for that."""

    final_value: float

    def resolve_request(
        self, engine: "Engine", output: "Output", request: OutputRequest
    ) -> OutputRequest:
        if system.ticks_diff(engine.last_ticks, self._start_ticks) < self._period_ms:
            return super().resolve_request(engine, output, request)
        priority, _, expires_at, source, _ = request
        final_request = OutputRequest(priority, self.final_value, expires_at, source, None)
        replace_request(output, request, final_request)
        return final_request

    def compute_value(self, engine: "Engine", output: "Output", request: OutputRequest) -> float:
        elapsed_ms = system.ticks_diff(engine.last_ticks, self._start_ticks)
        step_ms = max(self._period_ms // _RAMP_STEP_COUNT, _MIN_RAMP_STEP_MS)
        step_ms -= elapsed_ms % step_ms
        engine.check_deadline(engine.now_ms + min(step_ms, self._period_ms - elapsed_ms))
        start, end, fraction = self.value, self.final_value, elapsed_ms / self._period_ms
        if output.highest != MAX_COLOR:
            return round(start + (end - start) * fraction, 1)  # type: ignore[no-any-return]
        color = 0
        for shift in (0, 8, 16):
            first, last = start >> shift & 255, int(end) >> shift & 255
            color |= round(first + (last - first) * fraction) << shift
        return color


class Follower(Waveform):
    """Takes the value of the expression whose text is `value`, among the inputs of its rule.

    It looks that up each time, because an edit replaces a rule and its operands.
    """

    def compute_value(self, engine: "Engine", output: "Output", request: OutputRequest) -> float:
        for rule in engine.automations:
            for operand in rule.inputs if rule.name == request.source else ():
                if operand.name == self.value and (value := operand.read()) is not None:
                    return round(min(max(value, 0), output.highest), 1)
        return output.safe
