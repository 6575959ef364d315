"""Creates the running objects for computed operands, from their text."""

from moteclaw.reflex.clock import get_clock
from moteclaw.reflex.expression import Expression
from moteclaw.reflex.expression_parser import parse_expression
from moteclaw.reflex.sample_window import ChangeTracker
from moteclaw.reflex.sun_period import SunPeriod

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine


def create_operand(engine: "Engine", text: str) -> "Expression | SunPeriod":
    """`text` is a computed operand of a condition, as `operand_parser` has joined it."""
    if text.startswith("time "):
        return SunPeriod(engine, text, get_clock(engine))
    return create_expression(engine, text)


def create_expression(engine: "Engine", text: str) -> Expression:
    code, inputs = parse_expression(text, engine.devices), []
    for index, item in enumerate(code):
        if isinstance(item, (str, tuple)):
            device = engine.devices[item if isinstance(item, str) else item[0]]
            code[index] = device if isinstance(item, str) else _get_tracker(engine, device, item[1])
            inputs += [device] * (device not in inputs)
    return Expression(engine, text, tuple(code), tuple(inputs))


def _get_tracker(engine: "Engine", sensor: "Any", duration_ms: int) -> ChangeTracker:
    """Invariant 4: the sensor keeps its trackers, so that an edit of a rule loses no samples."""
    for tracker in sensor.change_trackers:
        if tracker.window_ms == duration_ms:
            return tracker  # type: ignore[no-any-return]
    tracker = ChangeTracker(engine, sensor, duration_ms)
    sensor.change_trackers += (tracker,)
    return tracker


def remove_unused_trackers(engine: "Engine") -> None:
    operands: list[Any] = [it.inhibit_guard.inputs for it in engine.outputs if it.inhibit_guard]
    operands += [it.when + it.until + it.inputs for it in engine.automations]
    operands += [(getattr(sensor.driver, "bound_expression", None),) for sensor in engine.sensors]
    items = [item for group in operands for it in group for item in getattr(it, "postfix_code", ())]
    for sensor in engine.sensors:
        if sensor.change_trackers:
            sensor.change_trackers = tuple([it for it in sensor.change_trackers if it in items])
