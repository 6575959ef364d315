"""Decides the value of each output. No other module changes an output's requests.

An output is safe if `/safe`, a command to the safe state, or one of its guards or limits
says so. Otherwise
it takes the value of its highest request, and is safe if it has none. Comments name the output
invariants in docs/safety.md by number.
"""

from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output
    from moteclaw.reflex.waveforms import Waveform

    class OutputRequest(NamedTuple):
        """A request for a value. Field order matters, because `max` selects the one to apply."""

        priority: int
        value: float
        expires_at: int  # 0 for never
        source: str
        waveform: "Waveform | None"  # which supplies the value, in place of WAVEFORM_VALUE

else:
    OutputRequest = namedtuple("OutputRequest", "priority value expires_at source waveform")

# Priorities, lowest first. Within one, the highest value wins. Each is a bit, to form sets.
PRIORITY_LATCHED = 1  # left by a job or by a rule's `after`
PRIORITY_SENSOR_FAULT = 2  # held safe by a rule that would activate it, and has no reading
PRIORITY_RULE = 4  # activated by a rule, or by a job for a duration
PRIORITY_MODEL = 8
PRIORITY_INTERLOCK = 16  # held safe by a rule, or by a job for a duration
PRIORITY_INTERLOCK_FAULT = 32  # held safe by an interlock rule that cannot test its condition
PRIORITY_OWNER = 64
COMMAND_PRIORITIES = PRIORITY_MODEL | PRIORITY_OWNER
FAULT_PRIORITIES = PRIORITY_SENSOR_FAULT | PRIORITY_INTERLOCK_FAULT
HOLD_PRIORITIES = PRIORITY_INTERLOCK | FAULT_PRIORITIES
ALL_PRIORITIES = 127
OWNER = "the owner"
MINIMUM_RUN = "its minimum run"  # the source of a request that `min_on_s` makes
WAVEFORM_VALUE = -1  # never a safe value, so a waveform counts as an activation in every phase
# The linker moves a function's phrases to flash, and reading one would need heap.
_INHIBIT = "its inhibit"
_SET_PREFIX = "/set "
_DURATION_PREFIX = " for "


def remove_expired_requests(engine: "Engine", output: "Output") -> "OutputRequest | None":
    """Remove the requests that have expired. Return one that was a command and still applied."""
    expired_command = None
    for request in output.requests:
        if request.expires_at and engine.check_deadline(request.expires_at):
            if request.priority & COMMAND_PRIORITIES and request is max(output.requests):
                expired_command = request
            output.requests = tuple([other for other in output.requests if other is not request])
    return expired_command


def select_request(engine: "Engine", output: "Output") -> "OutputRequest | None":
    """Return the highest request, with the present value of its waveform."""
    selected = None
    for request in output.requests:
        if request.waveform:
            request = request.waveform.resolve_request(engine, output, request)
        if not selected or request > selected:
            selected = request
    return selected


def select_value(engine: "Engine", output: "Output") -> "tuple[float, str, object]":
    """Return the value that `output` must have now, its cause, and any waveform that it follows."""
    block_cause = ""  # invariant 2: guards and limits bind every source
    if output.inhibit_guard and not output.inhibit_guard.check_activation(engine, output):
        block_cause = _INHIBIT
    if output.interlock_group and not output.interlock_group.check_activation(engine, output):
        block_cause = block_cause or output.interlock_group.name
    if output.minimum_run:
        output.minimum_run.update_requests(engine, output)
    request = select_request(engine, output)
    _, value, output.ends_at, cause, waveform = request or (0, output.safe, 0, "", None)
    if block_cause and value != output.safe:
        value, cause = output.safe, block_cause
    if output.is_stop_requested:  # invariant 1
        value, cause = output.safe, OWNER
        engine.call_soon(complete_stop_request, output)
    if engine.is_safe_held:
        value, cause = output.safe, "/safe"
    if output.limits and not output.limits.check_activation(engine, output, value != output.safe):
        value, cause = output.safe, "its limit"
    return value, cause, waveform if request and cause is request.source else None


def force_safe_outputs(engine: "Engine", text: str) -> bool:
    """If `text` is `/safe` or sets an output to its safe state, act on it and return True.

    Invariant 1: this works with no free heap. It sets only attributes that already exist.
    """
    is_safe_command = text == "/safe"
    if is_safe_command:
        engine.is_safe_held = True
    for output in engine.outputs:
        if text == "/safe":
            output.force_safe(engine, text)
        elif text.startswith(_SET_PREFIX) and text.startswith(output.name, len(_SET_PREFIX)):
            start = len(_SET_PREFIX) + len(output.name)
            for word in output.safe_words:
                end = start + len(word)
                if text.startswith(word, start) and (
                    len(text) == end or text.startswith(_DURATION_PREFIX, end)
                ):
                    is_safe_command = output.is_stop_requested = True
                    output.force_safe(engine, OWNER)
    return is_safe_command


def add_request(output: "Output", request: OutputRequest) -> None:
    """Add `request`. It replaces its source's other requests, and an earlier latch if it is one."""
    replaced = request.priority & PRIORITY_LATCHED
    output.requests = tuple(
        [
            other
            for other in output.requests
            if other.source != request.source and not other.priority & replaced
        ]
        + [request]
    )


def add_hold(engine: "Engine", output: "Output", request: OutputRequest, ends: int) -> None:
    """Add `request` for the safe state, and end the activations with a priority in `ends`.

    Invariant 3: a hold that begins ends earlier commands. One that is renewed does not.
    """
    is_renewed = False
    for other in output.requests:
        is_renewed = is_renewed or (
            other.priority == request.priority and other.source == request.source
        )
    if not is_renewed:
        end_activations(engine, output, ends, request.source)
    add_request(output, request)


def add_fault_hold(
    engine: "Engine", output: "Output", source: str, is_interlock: bool, ends: int
) -> None:
    """Hold `output` safe for a rule that has no reading, and end the activations in `ends`.

    Invariant 7: unless the rule is an interlock for `output`, other rules can still activate it.
    """
    end_activations(engine, output, ends, source)
    priority = PRIORITY_INTERLOCK_FAULT if is_interlock else PRIORITY_SENSOR_FAULT
    output.requests += (OutputRequest(priority, output.safe, 0, source, None),)


def end_activations(engine: "Engine", output: "Output", priorities: int, cause: str = "") -> None:
    """Remove the activations at `priorities`. If `cause` is given, report an ended command."""
    for request in output.requests:
        # A latch with the safe value may be the placeholder for an activation to be restored.
        is_activation = request.value != output.safe or request.priority == PRIORITY_LATCHED
        if request.priority & priorities and is_activation:
            output.requests = tuple([other for other in output.requests if other is not request])
            if cause and request.priority == PRIORITY_OWNER:
                engine.queue_notification(f"{cause} has ended the command for {output.name}.")


def cancel_requests(
    output: "Output", priorities: int, source: str = "", keep_timed: bool = False
) -> None:
    """Remove the requests at `priorities` that `source` made, or by default anyone."""
    output.requests = tuple(
        [
            request
            for request in output.requests
            if not request.priority & priorities
            or source not in ("", request.source)
            or (keep_timed and request.expires_at)
        ]
    )


def get_hold_sources(output: "Output") -> "list[str]":
    """Return the rules and jobs that hold `output` safe. Only an owner may override them."""
    return sorted({r.source for r in output.requests if r.priority & HOLD_PRIORITIES})


def is_automated(engine: "Engine", output: "Output") -> bool:
    """Return whether a rule or a recurring job sets `output`, or another of its interlock group."""
    members = output.interlock_group.dead_time_ends if output.interlock_group else (output,)
    recurring = [item for item in engine.automations if not item.is_one_shot]
    return any([member in item.outputs for item in recurring for member in members])


def add_command(
    engine: "Engine",
    output: "Output",
    priority: int,
    value: float,
    duration_ms: int,
    source: str,
    waveform: "Waveform | None" = None,
) -> None:
    """Replace the manual command. One that overrides automations expires after `override_s`."""
    if not duration_ms and is_automated(engine, output):
        duration_ms = engine.context.settings["override_s"] * 1000
        duration_ms += waveform.get_fade_ms() if waveform else 0
        output.override_ends_at = engine.now_ms + duration_ms
    # The model's request for the safe state cannot shorten the owner's.
    kept = [
        request
        for request in output.requests
        if not request.priority & COMMAND_PRIORITIES
        or (request.priority > priority and request.value == value == output.safe)
    ]
    expires_at = duration_ms and engine.now_ms + duration_ms
    output.requests = tuple(kept + [OutputRequest(priority, value, expires_at, source, waveform)])
    if priority == PRIORITY_OWNER and value == output.safe and (agent := engine.context.agent):
        output.safe_command_count = agent.safe_command_count = agent.safe_command_count + 1


def complete_stop_request(engine: "Engine", output: "Output") -> None:
    """Turn the flag that `force_safe_outputs` has set into an ordinary command."""
    if output.is_stop_requested:
        add_command(engine, output, PRIORITY_OWNER, output.safe, 0, OWNER)
        output.is_stop_requested = False
        engine.activity_save_at = engine.now_ms
        engine.request_step()


def end_commands(engine: "Engine", output: "Output") -> None:
    """Remove manual commands, except the owner's timed request for the safe state."""
    end_activations(engine, output, PRIORITY_OWNER)
    cancel_requests(output, PRIORITY_MODEL)
    cancel_requests(output, PRIORITY_OWNER, keep_timed=True)


def end_timed_runs(output: "Output") -> None:
    """Remove every activation that has a duration."""
    output.requests = tuple(
        [r for r in output.requests if r.value == output.safe or not r.expires_at]
    )


def limit_command_duration(engine: "Engine", output: "Output") -> None:
    """Make a command from before `output` had automations expire, or they would never run."""
    for priority, value, expires_at, source, waveform in output.requests:
        if priority & COMMAND_PRIORITIES and not expires_at and is_automated(engine, output):
            cancel_requests(output, priority, source)
            if value != output.safe:  # otherwise it only ended an earlier command
                add_command(engine, output, priority, value, 0, source, waveform)


def copy_safe_requests(old: "Output", new: "Output") -> None:
    """Invariant 4: an output whose safe value or range is edited stays held in its safe state."""
    new.requests = tuple(
        [
            OutputRequest(priority, new.safe, expires_at, source, None)
            for priority, value, expires_at, source, _ in old.requests
            if value == old.safe and (expires_at or priority & COMMAND_PRIORITIES)
        ]
    )


def restore_request(output: "Output", request: OutputRequest) -> None:
    """Add a stored request for the safe state, without ending any other."""
    output.requests += (request,)


def replace_request(output: "Output", old: OutputRequest, new: OutputRequest) -> None:
    output.requests = tuple([new if request is old else request for request in output.requests])
