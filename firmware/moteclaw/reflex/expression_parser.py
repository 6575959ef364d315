"""Compiles arithmetic such as `(temp - 25) * 10` to the postfix code that `expression` evaluates.

Nothing here recurses, because an edit uses nearly all of a Pico's stack.
"""

from moteclaw.codec.text import truncate_text
from moteclaw.errors import Fault
from moteclaw.reflex.durations import parse_duration_ms
from moteclaw.reflex.expression import (
    OP_ABS,
    OP_ADD,
    OP_DEW_POINT,
    OP_DIVIDE,
    OP_MAX,
    OP_MIN,
    OP_MULTIPLY,
    OP_SUBTRACT,
)
from moteclaw.reflex.lexer import get_device, parse_number, tokenize_expression
from moteclaw.reflex.units import parse_temperature_unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.lexer import Devices

_MAX_LENGTH = 160
_MIN_CHANGE_MS, _MAX_CHANGE_MS = 1000, 3 * 86_400_000  # ticks cannot span much more


def parse_expression(text: str, devices: "Devices") -> "list[Any]":
    """Return the postfix code for `text`, or raise Fault.

    An item is an operator (int), a constant (float), a device's name, or for `change`, a tuple of
    a sensor's name and a duration in milliseconds.
    """
    if len(text) > _MAX_LENGTH:
        raise Fault(f"An expression has at most {_MAX_LENGTH} characters. Move part to a formula.")
    tokens = tokenize_expression(text) + [")"]
    code: list[Any] = []
    # Pending operators, and for each open bracket: [its function, where its code starts, commas].
    stack: list[Any] = [["", 0, 0]]
    has_operand = False
    while tokens and stack:
        token = tokens.pop(0)
        if has_operand:
            operator = _parse_operator(token, text)
            while isinstance(stack[-1], int) and stack[-1] >> 1 >= operator >> 1:
                code.append(stack.pop())
            if operator:
                stack.append(operator)
            elif token == ",":
                _end_argument(stack[-1], code, devices)
            else:
                _end_call(stack.pop(), code)
            has_operand = token == ")"
        elif token == "-":
            code.append(-1.0)
            stack.append(OP_MULTIPLY)
        elif token == "change" and tokens[0] == "(":
            code.append(_pop_change(tokens, devices))
            has_operand = True
        elif token == "(" or tokens[:1] == ["("]:
            function_name = "" if token == "(" else tokens.pop(0) and token
            stack.append([function_name, len(code), 0])
        else:
            code.append(_parse_operand(token, text, devices))
            has_operand = True
    if tokens or stack:
        raise Fault(f"The brackets of {truncate_text(text, 40)} do not match.")
    return code


def get_expression_unit(code: "list[Any]", devices: "Devices") -> str:
    """Return the unit of the first device in `code`, or "" if a factor may have changed it.

    Raises Fault if `code` adds temperatures that are in different units.
    """
    if any([isinstance(item, int) and item >> 1 == OP_MULTIPLY >> 1 for item in code]):
        return ""
    units = _list_units(code, devices)
    temperature_units = sorted(set(map(parse_temperature_unit, units)) - {""})
    if len(temperature_units) > 1:
        raise Fault(f"That mixes {' and '.join(temperature_units)}. Give the sensors one unit.")
    return (units + [""])[0]


def format_expression(text: str) -> str:
    """Return `text` with standard spacing, so that equal expressions are equal strings."""
    result, previous, is_after_sign = "", "(", False
    for token in tokenize_expression(text):
        is_call = token == "(" and previous[:1].isalpha()
        has_space = not (previous == "(" or token in (")", ",") or is_call or is_after_sign)
        result += " " * has_space + token
        previous, is_after_sign = token, token == "-" and previous[-1:] in "(,+-*/<>="
    return result


def _list_units(code: "list[Any]", devices: "Devices") -> "list[str]":
    names = [item[0] if isinstance(item, tuple) else item for item in code]
    return [devices[name].unit for name in names if isinstance(name, str)]


def _parse_operator(token: str, text: str) -> int:
    """Return the binary operator `token`, or 0 for a comma or a closing bracket."""
    operators = {"+": OP_ADD, "-": OP_SUBTRACT, "*": OP_MULTIPLY, "/": OP_DIVIDE, ",": 0, ")": 0}
    if token not in operators:
        raise _create_syntax_fault(f"Expected + - * or / before {truncate_text(token, 30)}", text)
    return operators[token]


def _parse_operand(token: str, text: str, devices: "Devices") -> "str | float":
    if (number := parse_number(token, "")) is not None:
        return float(number)
    if not token[:1].isalpha():
        raise _create_syntax_fault("A plain number or a device is missing", text)
    get_device(token, devices)
    return token


def _pop_change(tokens: "list[str]", devices: "Devices") -> "tuple[str, int]":
    end = tokens.index(")")
    if end < 4 or tokens[2] != "," or end == len(tokens) - 1:
        raise Fault("Write change(SENSOR, DURATION), as in change(temp, 10m).")
    name, duration_ms = tokens[1], parse_duration_ms(" ".join(tokens[3:end]))
    if get_device(name, devices).highest:
        raise Fault(f"change takes a sensor, and {name} is an output.")
    if not _MIN_CHANGE_MS <= duration_ms <= _MAX_CHANGE_MS:
        raise Fault("change takes a duration from 1s to 3d.")
    del tokens[: end + 1]
    return name, duration_ms


def _end_argument(call: "list[Any]", code: "list[Any]", devices: "Devices") -> None:
    if not call[0]:
        raise Fault("A comma separates only a function's arguments. Write a fraction as 0.5.")
    if call[0] == "dew_point" and not call[2]:  # the formula takes and returns °C
        factor, zero = _get_celsius_scale(code[call[1] :], devices)
        call.append([factor, OP_MULTIPLY, zero, OP_ADD] if zero else [])
        code += [zero, OP_SUBTRACT, factor, OP_DIVIDE] if zero else []
    call[2] += 1


def _get_celsius_scale(code: "list[Any]", devices: "Devices") -> "tuple[float, float]":
    """Return one Celsius degree and 0 °C, in the unit of the first device in `code`."""
    unit = (_list_units(code, devices) + [""])[0]
    if unit == "%":
        raise Fault("Write dew_point(TEMPERATURE, HUMIDITY), in that order.")
    scales = {"°F": (1.8, 32.0), "K": (1.0, 273.15)}
    return scales.get(parse_temperature_unit(unit), (1.0, 0.0))


def _end_call(call: "list[Any]", code: "list[Any]") -> None:
    name, comma_count = call[0], call[2]
    if name in ("min", "max") and comma_count:
        code += [OP_MIN if name == "min" else OP_MAX] * comma_count
    elif name == "abs" and not comma_count:
        code += [0.0, OP_ABS]  # every operator takes two operands
    elif name == "dew_point" and comma_count == 1:
        code += [OP_DEW_POINT] + call[3]
    elif name:
        raise Fault(
            f"That use of {truncate_text(name, 30)} is unsupported. The functions are min(a, b), "
            "max(a, b), abs(a), dew_point(temperature, humidity) and change(sensor, 10m)."
        )


def _create_syntax_fault(cause: str, text: str) -> Fault:
    return Fault(f"{cause} in {truncate_text(text, 40)}. An example is (temp - 25) * 10.")
