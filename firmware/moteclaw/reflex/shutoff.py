"""Keeps work that blocks the event loop from delaying an output's return to its safe state."""

from moteclaw.reflex.actions import unpack_actions
from moteclaw.reflex.arbitration import cancel_requests, select_request
from moteclaw.runtime import system
from moteclaw.runtime.pin_timers import MARGIN_MS, get_pin_timer_delays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output

_MAX_EDIT_MS = 5000  # for which an edit or a listing blocks the event loop
_NEVER_MS = 1 << 29


async def wait_for_imminent_shutoffs(engine: "Engine | None") -> None:
    """Wait for the outputs and raw pins that are due to become safe within `_MAX_EDIT_MS`."""
    if delays_ms := get_shutoff_delays(engine, _MAX_EDIT_MS):
        await system.sleep_ms(max(delays_ms) + MARGIN_MS)


def get_shutoff_delays(engine: "Engine | None", blocking_ms: int) -> "list[int]":
    """Return the time until each output or raw pin ends, if that is under `blocking_ms`."""
    delays_ms = list(get_pin_timer_delays().values()) if system.pin_timers else []
    if engine:
        engine.update_time()
        delays_ms += [_get_delay_ms(engine, output) for output in engine.outputs]
    return [max(delay_ms, 0) for delay_ms in delays_ms if delay_ms < blocking_ms]


def force_shutoffs(engine: "Engine", blocking_ms: int) -> "list[str]":
    """End each activation that is due to end within `blocking_ms`, and return the outputs' names.

    An active period that would have reached its limit counts as a trip, which has its own notice.
    """
    engine.update_time()
    names = set()
    for output in engine.outputs:
        while output.requests and (delay_ms := _get_delay_ms(engine, output)) < blocking_ms:
            request: Any = select_request(engine, output)
            limits, ends_at = output.limits, engine.now_ms + delay_ms
            if output.minimum_run:  # or it would renew its request
                output.minimum_run.ends_at = 0
            if not limits or ends_at != output.ends_at or ends_at == request.expires_at:
                cancel_requests(output, request.priority, request.source)
                names.add(output.name)
            elif ends_at - limits.max_active_ms == limits.activated_at:
                limits.has_tripped = True
            else:  # the rest of its daily total can be used afterwards
                output.force_safe(engine, "its limit")
                limits.rest_ends_at = max(limits.rest_ends_at, engine.now_ms + blocking_ms)
            output.update_state(engine)
            if output.write_failed:
                break
    engine.request_step()
    return sorted(names)


def _get_delay_ms(engine: "Engine", output: "Output") -> int:
    """Return the time until a limit, a duration or a pending action makes `output` safe."""
    if output.value == output.safe:
        return _NEVER_MS
    delay_ms = output.ends_at - engine.now_ms if output.ends_at else _NEVER_MS
    for automation in engine.automations:
        if automation.pending_mask and automation.name == output.cause:
            wait_ms = max(automation.resume_at - engine.now_ms, 0)
            actions = unpack_actions(automation.then + automation.after)
            for index, (target, value, duration_ms) in enumerate(actions):
                if automation.pending_mask >> index & 1:
                    if target is output and value == output.safe:
                        delay_ms = min(delay_ms, wait_ms)
                    wait_ms += 0 if target else duration_ms
    return delay_ms
