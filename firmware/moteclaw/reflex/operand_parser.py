"""Finds the computed operands of a condition: its arithmetic, and its times of the sun.

Each becomes one token, so that the parser and the satisfiability check treat it as a device.
"""

from moteclaw.errors import Fault
from moteclaw.reflex.expression_parser import (
    format_expression,
    get_expression_unit,
    parse_expression,
)
from moteclaw.reflex.kind import Kind
from moteclaw.reflex.lexer import parse_number, tokenize_expression
from moteclaw.reflex.sun_parser import parse_sun_period
from moteclaw.reflex.unit_checks import validate_comparison

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.lexer import Devices

_DELIMITERS = ("and", "or", ")")


class _OperandInfo:
    """A `DeviceDescription` of a computed operand."""

    highest, driver = 0, Kind

    def __init__(self, unit: str) -> None:
        self.unit = unit


def group_operands(tokens: "list[str]", devices: "Devices") -> "tuple[list[str], Devices]":
    """Return `tokens` with each computed operand joined, and `devices` with those operands."""
    grouped_tokens: list[str] = []
    operands: dict[str, Any] = dict(devices)
    start = 0
    while start < len(tokens):
        end = start + 1
        if tokens[start] in _DELIMITERS or tokens[start] == "not" or _is_group(tokens, start):
            grouped_tokens.append(tokens[start])
        else:
            end = _find_end(tokens, start, _DELIMITERS)
            group_clause = _group_time if tokens[start] in ("time", "day") else _group_comparison
            grouped_tokens += group_clause(tokens[start:end], operands)
        start = end
    return grouped_tokens, operands


def _find_end(tokens: "list[str]", index: int, delimiters: "tuple[str, ...]") -> int:
    """Return the index of the first of `delimiters` outside brackets, from `index` on."""
    depth = 0
    while index < len(tokens) and (depth or tokens[index] not in delimiters):
        depth += (tokens[index] == "(") - (tokens[index] == ")")
        index += 1
    return index


def _is_group(tokens: "list[str]", index: int) -> bool:
    """Return whether a bracket at `index` encloses a condition, as opposed to arithmetic."""
    if tokens[index] != "(":
        return False
    end = _find_end(tokens, index + 1, (")",))
    return end + 1 >= len(tokens) or tokens[end + 1] in _DELIMITERS


def _group_time(clause: "list[str]", operands: "dict[str, Any]") -> "list[str]":
    text = " ".join(clause)
    if clause[0] == "day" or ("sunrise" not in text and "sunset" not in text):
        return ["-" if token == "to" else token for token in clause]
    parse_sun_period(text)
    operands[text] = _OperandInfo("")
    return [text]


def _group_comparison(clause: "list[str]", operands: "dict[str, Any]") -> "list[str]":
    index = _find_end(clause, 0, ("<", "<=", "==", "=", "is", "!=", ">=", ">"))
    left, right = clause[:index], clause[index + 1 :]
    if left and not right and _has_operator(left):
        raise Fault(f"Compare {format_expression(' '.join(left))} with a number or a device.")
    if is_computed := _has_operator(left):
        left = [_add_expression(" ".join(left), operands)]
    if len(left) != 1 or left[0] not in operands:
        return clause  # the parser reports it
    text, unit = " ".join(right), operands[left[0]].unit
    if is_computed and not unit and (number_unit := text.lstrip("-0123456789. ")) != text:  # noqa: SIM102
        if not _has_operator([number_unit]):  # such as a factor, which gives it any unit
            operands[left[0]].unit = number_unit
    if _has_operator(right) and parse_number(text, unit.lower()) is None:
        right, is_computed = [_add_expression(_remove_unit(text, unit.lower()), operands)], True
    if is_computed and right[0] in operands:
        validate_comparison(left[0], unit, right[0], operands[right[0]].unit)
    return left + clause[index : index + 1] + right


def _has_operator(tokens: "list[str]") -> bool:
    return any([token in "(+-*/" for token in tokenize_expression(" ".join(tokens))])


def _remove_unit(text: str, unit: str) -> str:
    """Return `tank + 6` for `tank + 6 °c`."""
    number_text = text[: -len(unit)].rstrip() if unit and text.endswith(unit) else ""
    return number_text if number_text[-1:].isdigit() else text


def _add_expression(text: str, operands: "dict[str, Any]") -> str:
    text = format_expression(text)
    operands[text] = _OperandInfo(get_expression_unit(parse_expression(text, operands), operands))
    return text
