"""What follows when an output reaches a limit: retries, the lock-out, and the test of progress."""

from moteclaw.reflex.arbitration import (
    COMMAND_PRIORITIES,
    PRIORITY_LATCHED,
    PRIORITY_RULE,
    end_activations,
    end_timed_runs,
)
from moteclaw.reflex.conditions import OP_AND, OP_GREATER, OP_IN, OP_LESS, OP_NOT
from moteclaw.reflex.descriptions import format_duration, format_value
from moteclaw.reflex.notification_queue import LEVEL_CRITICAL, LEVEL_TRANSIENT, enqueue_notification
from moteclaw.reflex.sensor import Sensor
from moteclaw.reflex.snapshot import save_snapshot
from moteclaw.reflex.state import MAX_TRIPS, STATE_ACTIVE, is_locked_out

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.limits import Limits
    from moteclaw.reflex.output import Output
    from moteclaw.reflex.rule import Rule

_NOISE_FACTOR = 2  # progress must exceed this multiple of the largest step between two readings


def handle_trip(engine: "Engine", output: "Output") -> None:
    """End the activations of `output`, count the trip and report it. Only active rules retry."""
    limits = output.limits
    if not (limits and limits.has_tripped):
        return
    end_activations(engine, output, PRIORITY_LATCHED | COMMAND_PRIORITIES)
    end_timed_runs(output)
    is_daily = limits.get_daily_remaining_ms(output) <= 0
    will_retry = any(
        [request.priority == PRIORITY_RULE for request in output.requests]
        + [rule.state == STATE_ACTIVE and rule.repeat_ms > 0 for rule in limits.rules]
    )
    is_counted = will_retry and not is_daily
    has_progress = is_counted and _check_progress(limits)
    limits.has_tripped = False  # before the count, so that a retry cannot count twice
    if is_counted:
        limits.trip_count = 1 if has_progress else limits.trip_count + 1
    if not has_progress:  # first, so that no stored lock-out lacks its alert
        engine.call_soon(report_limit_reached, output, is_daily, will_retry)
    engine.call_soon(save_snapshot)
    engine.request_step()


def record_run_end(engine: "Engine", limits: "Limits", cause: str, elapsed_ms: int) -> None:
    """Record an active period that ended before its limit. `cause` is what had activated it."""
    if limits.trip_count:
        limits.uncounted_ms += elapsed_ms
    for rule in limits.rules:
        if rule.name == cause and rule.done_count and rule.state != STATE_ACTIVE:
            limits.interrupted_ms = elapsed_ms  # the rule resets it, unless this proves to be noise


def record_retry(engine: "Engine", output: "Output") -> None:
    """Record the readings at the start of a retry, and count earlier ones that ended early.

    Invariant 5: a rule that resumes after noise or a dropout continues its active period, and a
    retry that something else ends does not add another. Only a trip can lock out.
    """
    if not (limits := output.limits):
        return
    for rule in limits.rules:
        if rule.name == output.cause and limits.interrupted_ms:
            if rule.done_count and limits.activated_at is not None:
                limits.activated_at -= limits.interrupted_ms
                limits.uncounted_ms -= limits.interrupted_ms if limits.trip_count else 0
                engine.request_step()
            limits.interrupted_ms = 0
    if limits.trip_count:
        _update_baseline(limits)
        if limits.uncounted_ms * 2 >= limits.max_active_ms and limits.trip_count < MAX_TRIPS - 1:
            limits.uncounted_ms -= limits.max_active_ms
            limits.trip_count += 1
            engine.call_soon(save_snapshot)


def clear_trips(engine: "Engine", output: "Output", cause: str = "") -> None:
    """Reset the trip count. `cause` is empty if the conditions of the output's rules cleared."""
    if limits := output.limits:
        if limits.trip_count >= MAX_TRIPS:
            engine.log_event(output.name, cause or "was unlocked")
            if not cause:
                engine.queue_notification(
                    f"{output.name} is no longer locked out: its condition has cleared."
                )
        limits.trip_count, limits.uncounted_ms, limits.baseline = 0, 0, None
        engine.call_soon(save_snapshot)
        engine.request_step()


def _check_progress(limits: "Limits") -> bool:
    """Return whether, for one rule, every reading has moved toward the rule's end by over noise."""
    baseline, has_progress = limits.baseline or {}, False
    for rule in limits.rules:
        results = [
            sensor.name in baseline
            and (sensor.read() - baseline[sensor.name]) * direction
            > _NOISE_FACTOR * sensor.largest_step
            for sensor, direction in _find_targets(rule)
        ]
        has_progress = has_progress or (bool(results) and all(results))
    if has_progress:
        limits.baseline = None
    _update_baseline(limits)
    for rule in limits.rules:
        for sensor, _ in _find_targets(rule):
            sensor.largest_step = 0
    return has_progress


def _update_baseline(limits: "Limits") -> None:
    baseline = limits.baseline = limits.baseline or {}
    for rule in limits.rules:
        for sensor, direction in _find_targets(rule):
            reading = sensor.read()
            if (reading - baseline.get(sensor.name, reading)) * direction <= 0:
                baseline[sensor.name] = reading


def _find_targets(rule: "Rule") -> "list[tuple[Sensor, int]]":
    """Return `(sensor, direction)` for each reading that ends `rule` by rising (1) or falling."""
    if rule.state != STATE_ACTIVE:
        return []
    return _find_directions(rule.until, 1) or _find_directions(rule.when, -1)


def _find_directions(code: "tuple[Any, ...]", sign: int) -> "list[tuple[Sensor, int]]":
    """Return the direction in which each sensor makes `code` true, multiplied by `sign`."""
    stack: list[list[tuple[Sensor, int]]] = [[]]
    index = 0
    while index < len(code):
        operator = code[index]
        if operator == OP_NOT:
            stack[-1] = [(sensor, -direction) for sensor, direction in stack[-1]]
        elif operator >= OP_AND:
            stack[-2:] = [stack[-2] + stack[-1]]
        else:
            sensor, direction = code[index + 1], bool(operator & OP_GREATER) - (operator & OP_LESS)
            if isinstance(sensor, Sensor) and sensor.driver.is_setpoint:  # as in `target > temp`
                sensor, direction = code[index + 2], -direction
            has_reading = isinstance(sensor, Sensor) and sensor.read() is not None
            is_threshold = operator < OP_IN and direction and has_reading
            stack.append([(sensor, direction * sign)] if is_threshold else [])
            index += 2
        index += 1
    return stack[-1]


def report_limit_reached(
    engine: "Engine", output: "Output", is_daily: bool, will_retry: bool
) -> None:
    limits = output.limits
    assert limits
    limit = format_duration(limits.max_daily_ms if is_daily else limits.max_active_ms)
    text = f"{output.name} reached its {'daily total' if is_daily else 'limit'} of {limit}"
    text += f" and is now {format_value(output, output.safe)}."
    if is_locked_out(output):
        text += (
            f" That is {limits.trip_count} times in a row, so it is locked out. Check what it "
            f"depends on, such as a tank, then /reset {output.name}."
        )
    elif will_retry and not is_daily:
        text += f" It will try again in {format_duration(limits.rest_ms)}."
    enqueue_notification(engine, text, LEVEL_CRITICAL if is_locked_out(output) else LEVEL_TRANSIENT)
