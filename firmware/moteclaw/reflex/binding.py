"""Replaces the names in compiled code with running objects."""

__lazy_modules__ = ["moteclaw.reflex.operands"]

from moteclaw.reflex.clock import get_clock
from moteclaw.reflex.conditions import OP_GREATER, OP_IN, OP_LESS
from moteclaw.reflex.operands import create_operand
from moteclaw.reflex.sensor import Sensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from moteclaw.reflex.engine import Engine


def bind_code(
    engine: "Engine", code: "Sequence[Any]", computed_operands: "dict[str, Any]"
) -> "tuple[Any, ...]":
    """`computed_operands` collects the objects by their text, for later calls to share."""
    bound_code = list(code)
    for index, item in enumerate(code):
        if item in ("time", "day"):
            bound_code[index] = get_clock(engine).time if item == "time" else get_clock(engine).day
        elif item in engine.devices:
            bound_code[index] = engine.devices[item]
        elif isinstance(item, str):
            operand = computed_operands.get(item) or create_operand(engine, item)
            bound_code[index] = computed_operands[item] = operand
    return tuple(bound_code)


def get_noise_ms(code: "Sequence[Any]") -> int:
    """Return the time of two and a half readings of the slowest sensor that has a threshold.

    It is 0 if the condition `code` reads a contact, whose shortest pulse is a signal.
    """
    noise_ms = 0
    for operator, left, right in zip(code, code[1:], code[2:]):
        if isinstance(operator, int) and not isinstance(left, (int, float)):
            if isinstance(left, Sensor) and not left.every_ms:
                return 0
            if operator < OP_IN and bool(operator & OP_LESS) != bool(operator & OP_GREATER):
                interval_ms = _get_interval_ms(left) or _get_interval_ms(right)
                noise_ms = max(noise_ms, interval_ms * 5 // 2)
    return noise_ms


def _get_interval_ms(operand: "Any") -> int:
    """Return the longest reading interval among the sensors from which `operand` is computed."""
    operands, interval_ms = [operand], 0
    for item in operands:  # the list grows during iteration
        operands += [it for it in getattr(item, "inputs", ()) if it not in operands]
        if isinstance(item, Sensor) and not item.driver.is_setpoint:
            interval_ms = max(interval_ms, item.every_ms)
    return interval_ms
