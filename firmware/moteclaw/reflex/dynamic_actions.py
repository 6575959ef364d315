"""Runs the actions whose value is not a constant. `dynamic_values` parses them."""

from moteclaw.reflex.arbitration import (
    COMMAND_PRIORITIES,
    PRIORITY_LATCHED,
    WAVEFORM_VALUE,
    OutputRequest,
    add_request,
    cancel_requests,
)
from moteclaw.reflex.dynamic_values import BLINK, RAMP, parse_dynamic_value
from moteclaw.reflex.waveforms import Follower, Ramp, Waveform

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output


def run_dynamic_action(
    engine: "Engine", output: "Output", text: str, priority: int, expires_at: int, source: str
) -> None:
    """A toggle lasts beyond its rule and replaces earlier commands, as a wall switch would."""
    if text != "toggle":
        waveform = create_waveform(engine, output, text, source)
        add_request(output, OutputRequest(priority, WAVEFORM_VALUE, expires_at, source, waveform))
        return
    is_requested = output.requests and max(output.requests).value != output.safe
    is_active = is_requested or output.value != output.safe  # a dead time or rest may delay it
    value = output.safe if is_active else get_opposite_value(output, output.safe)
    inhibit = output.inhibit_guard
    if not is_active and (engine.is_safe_held or (inhibit and inhibit.is_true)):
        engine.log_event(output.name, "was not toggled, as it is held safe", source)
        return
    is_guarded = output.limits or output.requires_approval or output.safe or output.guard_fields
    for request in output.requests:
        # A command to the safe state stays if it is for a guarded output or has a duration.
        is_kept = is_guarded or request.expires_at not in (0, output.override_ends_at)
        if request.priority & COMMAND_PRIORITIES and not (is_kept and request.value == output.safe):
            cancel_requests(output, request.priority, request.source)
    add_request(output, OutputRequest(PRIORITY_LATCHED, value, 0, source, None))


def get_opposite_value(output: "Output", value: float) -> float:
    """Return the safe value for an active `value`, and otherwise fully on or off."""
    if value != output.safe:
        return output.safe
    return 0 if output.safe == output.highest else output.highest


def create_waveform(engine: "Engine", output: "Output", text: str, source: str) -> Waveform:
    """Return the waveform for `text`, and log it once. Its individual steps are not logged."""
    kind, value, duration_ms = parse_dynamic_value(output.name, text, engine.devices)
    waveform: Waveform
    if kind == RAMP:
        waveform = Ramp(engine, output.value, duration_ms)
        waveform.final_value = value
    elif kind == BLINK:
        value = get_opposite_value(output, output.safe) if value is None else value
        waveform = Waveform(engine, value, duration_ms)
    else:
        waveform = Follower(engine, value, 0)
    engine.log_event(output.name, text, source)
    return waveform
