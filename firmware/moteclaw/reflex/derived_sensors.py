"""Validates and connects the sensors that have no hardware: setpoints and formulas."""

from moteclaw.errors import Fault
from moteclaw.reflex.expression_parser import (
    format_expression,
    get_expression_unit,
    parse_expression,
)
from moteclaw.reflex.lexer import tokenize_expression
from moteclaw.reflex.operands import create_expression
from moteclaw.reflex.unit_checks import validate_comparison

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.lexer import Devices


def validate_formulas(
    expressions: "dict[str, str]", devices: "Devices", current_name: "list[str]"
) -> None:
    """`expressions` are by formula name. `current_name[0]` is set to the one being validated."""
    for name, text in expressions.items():
        current_name[0] = "device " + name
        unit = get_expression_unit(parse_expression(text, devices), devices)
        validate_comparison(name, devices[name].unit, text, unit)
    if unordered_names := sorted(set(expressions) - set(order_formulas(expressions))):
        current_name[0] = "device " + unordered_names[0]
        raise Fault(f"A formula cannot depend on itself. Check {', '.join(unordered_names)}.")


def order_formulas(expressions: "dict[str, str]") -> "list[str]":
    """Return the formulas' names, each after those that it reads. A cycle is left out."""
    ordered_names: list[str] = []
    for _ in expressions:
        for name in sorted(set(expressions) - set(ordered_names)):
            words = tokenize_expression(expressions[name])
            if all([word in ordered_names for word in words if word in expressions]):
                ordered_names.append(name)
    return ordered_names


def link_formulas(engine: "Engine", expressions: "dict[str, str]") -> None:
    """Bind each formula to the running devices, and have it read after its inputs in a step."""
    formulas: list[Any] = [engine.devices[name] for name in order_formulas(expressions)]
    for formula in formulas:
        expression = create_expression(engine, format_expression(expressions[formula.name]))
        formula.driver.bound_expression, formula.inputs = expression, expression.inputs
        if not formula.read_task:  # the edit may have changed a setpoint that it reads
            formula.next_read_at = 0
    engine.sensors = tuple([it for it in engine.sensors if it not in formulas] + formulas)
