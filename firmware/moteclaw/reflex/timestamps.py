"""Shifts the engine's timestamps: after a late write to a pin, and to keep them small integers."""

from moteclaw.reflex.actions import ACTION_SIZE
from moteclaw.reflex.arbitration import COMMAND_PRIORITIES, OutputRequest, add_request
from moteclaw.reflex.state import LONG_AGO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output

# On 32 bits, an integer from 2^30 is a heap object. `now_ms` stays from this to twice this.
_BASE_MS = 1 << 27


def delay_deadlines(
    engine: "Engine", output: "Output", old_value: float, source: str, delay_ms: int
) -> None:
    """Time the value that `source` requested from its write, `delay_ms` after `engine.now_ms`."""
    was_active = old_value != output.safe
    now, is_active = engine.now_ms, output.value != output.safe
    output.active_ms += delay_ms * (was_active - is_active)
    if (limits := output.limits) and is_active != was_active:
        if is_active:
            limits.activated_at = now + delay_ms
            limits.reserved_until += delay_ms
        else:
            limits.rest_ends_at += delay_ms
    if output.ends_at:
        output.ends_at += delay_ms
    output.requests = tuple(
        [
            OutputRequest(it.priority, it.value, it.expires_at + delay_ms, source, it.waveform)
            if it.source == source and it.expires_at not in (0, output.override_ends_at)
            else it
            for it in output.requests
        ]
    )
    for automation in engine.automations:
        if output in automation.outputs and automation.pending_mask:
            end = 0  # of the action before the first that is pending
            while not automation.pending_mask >> end // ACTION_SIZE & 1:
                end += ACTION_SIZE
            action = (automation.then + automation.after)[:end][-ACTION_SIZE:]
            # A wait that began in this step, which another output may already have delayed.
            if action and not action[0] and automation.resume_at >= now + action[2]:
                automation.resume_at = now + delay_ms + action[2]


def postpone_run(engine: "Engine", output: "Output", delay_ms: int) -> None:
    """Let a timed run that must wait `delay_ms` last as long, and its sequence wait for it.

    It keeps its end if its source is running another output, such as the valve for this pump.
    """
    if output.requests:
        priority, value, expires_at, source, waveform = max(output.requests)
        for other in engine.outputs:
            is_sibling = other.interlock_group is not output.interlock_group
            if is_sibling and other.value != other.safe and not priority & COMMAND_PRIORITIES:  # noqa: SIM102
                if any([it.source == source and it.expires_at for it in other.requests]):
                    return
        if expires_at not in (0, output.override_ends_at):
            postponed = OutputRequest(priority, value, expires_at + delay_ms, source, waveform)
            add_request(output, postponed)
        for automation in engine.automations:
            if automation.name == source and automation.resume_at > engine.now_ms:
                automation.resume_at += delay_ms


def rebase_time(engine: "Engine") -> None:
    """Once `now_ms` reaches twice `_BASE_MS`, move the origin of every timestamp forward.

    All new values are allocated before the first is stored, so a MemoryError changes nothing.
    """
    if engine.now_ms < 2 * _BASE_MS:
        return
    shift_ms, new_values = engine.now_ms - _BASE_MS, []

    def collect_value(value: "Any", max_age_ms: int) -> "Any":
        new_values.append(_shift_value(value, shift_ms, max_age_ms))
        return value

    origin_ms = engine.time_origin_ms + shift_ms
    engine.time_origin_ms += 0  # creates the instance attribute
    _map_timestamps(engine, collect_value)
    iterator = iter(new_values)
    _map_timestamps(engine, lambda value, max_age_ms: next(iterator))
    engine.time_origin_ms = origin_ms


def _shift_value(value: "Any", shift_ms: int, max_age_ms: int) -> "Any":
    """Shift a timestamp, a list of them or a tuple of requests. The result is never 0."""
    if isinstance(value, int):
        return max(value - shift_ms, -max_age_ms) or -1
    if isinstance(value, list):
        return [_shift_value(timestamp, shift_ms, 0) for timestamp in value]
    return tuple(
        [
            OutputRequest(priority, level, end and _shift_value(end, shift_ms, 0), source, waveform)
            for priority, level, end, source, waveform in value
        ]
    )


def _map_timestamps(engine: "Engine", convert_timestamp: "Callable[[Any, int], Any]") -> None:
    """Replace each timestamp that is set with `convert_timestamp(it, the greatest age in use)`."""
    engine.now_ms = convert_timestamp(engine.now_ms, 0)
    engine.next_step_at = convert_timestamp(engine.next_step_at, 0)
    engine.next_hour_at = convert_timestamp(engine.next_hour_at, 0)
    if engine.log_flush_at:
        engine.log_flush_at = convert_timestamp(engine.log_flush_at, 0)
    if engine.next_delivery_at:
        engine.next_delivery_at = convert_timestamp(engine.next_delivery_at, 0)
    if engine.activity_save_at:
        engine.activity_save_at = convert_timestamp(engine.activity_save_at, 0)
    if engine.write_budget_at:
        engine.write_budget_at = convert_timestamp(engine.write_budget_at, 0)
    for notification in engine.notifications:
        notification[-1] = convert_timestamp(notification[-1], 0)  # when it is due
    for sensor in engine.sensors:
        sensor.next_read_at = convert_timestamp(sensor.next_read_at, 0)
        if sensor.raw_value is not None:
            sensor.changed_at = convert_timestamp(sensor.changed_at, sensor.stuck_ms)
        if sensor.next_report_at:
            sensor.next_report_at = convert_timestamp(sensor.next_report_at, 0)
    for output in engine.outputs:
        if output.requests:
            output.requests = convert_timestamp(output.requests, 0)
        if output.ends_at:
            output.ends_at = convert_timestamp(output.ends_at, 0)
        if output.override_ends_at:
            output.override_ends_at = convert_timestamp(output.override_ends_at, 0)
        if output.guard_fields:
            _map_guard_timestamps(output, convert_timestamp)
        if limits := output.limits:
            if limits.activated_at is not None:
                limits.activated_at = convert_timestamp(limits.activated_at, limits.max_active_ms)
            if limits.rest_ends_at:
                limits.rest_ends_at = convert_timestamp(limits.rest_ends_at, 0)
            if limits.reserved_until:
                limits.reserved_until = convert_timestamp(limits.reserved_until, 0)
            if limits.hourly_expiries:
                limits.hourly_expiries = convert_timestamp(limits.hourly_expiries, 0)
    for item in engine.automations:
        if item.resume_at:
            item.resume_at = convert_timestamp(item.resume_at, 0)
        if not item.is_rule:
            if item.every_ms:
                item.due_at = convert_timestamp(item.due_at, 0)
            continue
        if item.hold_ms or item.true_since:
            item.true_since = convert_timestamp(item.true_since, item.hold_ms)
        if item.false_since is not None and item.false_since != LONG_AGO:
            item.false_since = convert_timestamp(item.false_since, item.noise_ms)
        if item.cooldown_ends_at:
            item.cooldown_ends_at = convert_timestamp(item.cooldown_ends_at, 0)
        if item.repeat_at:
            item.repeat_at = convert_timestamp(item.repeat_at, 0)
        if item.chatter_until:
            item.chatter_until = convert_timestamp(item.chatter_until, 0)
        if item.settles_at:
            item.settles_at = convert_timestamp(item.settles_at, 0)


def _map_guard_timestamps(output: "Output", convert_timestamp: "Callable[[Any, int], Any]") -> None:
    if inhibit := output.inhibit_guard:
        if inhibit.release_at:
            inhibit.release_at = convert_timestamp(inhibit.release_at, 0)
        if inhibit.chatter_until:
            inhibit.chatter_until = convert_timestamp(inhibit.chatter_until, 0)
    if (minimum_run := output.minimum_run) and minimum_run.ends_at:
        minimum_run.ends_at = convert_timestamp(minimum_run.ends_at, 0)
    if (group := output.interlock_group) and group.dead_time_ends[output]:
        group.dead_time_ends[output] = convert_timestamp(group.dead_time_ends[output], 0)
