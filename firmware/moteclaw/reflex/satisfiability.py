"""Detects rule conditions that can never hold.

A condition is expanded to disjunctive normal form, and each term is solved as a set of order
constraints. A contradiction is reported only if it is proven, so a condition that exceeds the work
limit is accepted. Nothing here recurses, because an edit uses nearly all of a Pico's stack.
"""

from moteclaw.reflex.conditions import (
    OP_AND,
    OP_EQUAL,
    OP_FAILED,
    OP_GREATER,
    OP_IN,
    OP_LESS,
    OP_NOT,
    OP_WINDOW,
    WINDOW_SCALE,
    parse_condition,
)
from moteclaw.reflex.device_info import UNBOUNDED
from moteclaw.reflex.lexer import parse_number
from moteclaw.reflex.unit_checks import validate_comparison

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.device_info import DeviceTable
    from moteclaw.storage import Record

    Literal = tuple[int, str, Any, bool]  # a comparison's three items, and its required result
    Bound = tuple[float, int]  # a number plus a count of infinitesimals, for strict comparisons

_ANY_RELATION = OP_LESS + OP_EQUAL + OP_GREATER
_OP_NOT_EQUAL = OP_LESS + OP_GREATER
_INEQUALITIES = (OP_LESS, OP_LESS + OP_EQUAL, OP_GREATER, OP_GREATER + OP_EQUAL)
_MAX_TERM_PAIRS = 100  # of `when` and `until`; one condition has at most 36 terms
_MAX_PASSES = 30  # over the constraints of one term


def find_contradiction(record: "Record", devices: "DeviceTable", is_new: bool = False) -> str:
    """Return why the rule `record` can never begin or end, with a remedy, or "" if it can.

    If `is_new`, a comparison across temperature units raises Fault.
    """
    when = parse_condition(record["when"], devices)
    until = parse_condition(record["until"], devices) if "until" in record else []
    for left, right in zip(when + until, (when + until)[1:]):  # the operands of a comparison
        if is_new and left in devices and right in devices:
            validate_comparison(left, devices[left].unit, right, devices[right].unit)
    field, literals = find_conflict(when, until, devices)
    return describe_conflict(record, field, literals, devices) if literals else ""


def find_conflict(
    when: "list[Any]", until: "list[Any]", devices: "DeviceTable"
) -> "tuple[str, list[Literal]]":
    """Return the field that never holds, and a minimal set of its conflicting literals.

    The field is "" if `when` conflicts with the negation of `until`. The set is empty if there is
    no conflict.
    """
    when_literals, when_terms = _expand_terms(when, True)
    until_literals, until_terms = _expand_terms(until, True)
    negated_literals, negated_terms = _expand_terms(until, False)
    # While any other sensor has no value, the rule is suspended.
    fallible_names = [it[1] for it in when_literals + until_literals if it[0] == OP_FAILED]
    checks = [
        ("when", when_literals, when_terms, [0]),
        ("until", until_literals, until_terms, [0]),
    ]
    if len(when_terms) * len(negated_terms) <= _MAX_TERM_PAIRS:
        shifted_terms = [term << len(when_literals) for term in negated_terms]
        checks.append(("", when_literals + negated_literals, when_terms, shifted_terms))
    for field, literals, terms, other_terms in checks:
        conflict: list[Literal] = []
        for index in range(len(terms) * len(other_terms)):
            term = terms[index % len(terms)] | other_terms[index // len(terms)]
            conflict = [literal for bit, literal in enumerate(literals) if term >> bit & 1]
            if _is_satisfiable(conflict, devices, fallible_names):
                break
        else:
            for index in range(len(conflict) - 1, -1, -1):
                remainder = conflict[:index] + conflict[index + 1 :]
                if not _is_satisfiable(remainder, devices, fallible_names):
                    conflict = remainder
            if conflict:
                return field, conflict
    return "", []


def _expand_terms(code: "list[Any]", result: bool) -> "tuple[list[Literal], list[int]]":
    """Return the literals of `code`, and the terms that each make it evaluate to `result`.

    A term is a bit mask of the literals that must all hold.
    """
    literals: list[Literal] = []
    stack: list[tuple[int, list[int], list[int]]] = []  # first literal, true terms, false terms
    index = 0
    while index < len(code):
        operator = code[index]
        if operator < OP_AND:
            stack.append((len(literals), [1 << len(literals)], [1 << len(literals)]))
            literals.append((operator, code[index + 1], code[index + 2], result))
            index += 2
        elif operator == OP_NOT:
            start, true_terms, false_terms = stack.pop()
            literals[start:] = [(it[0], it[1], it[2], not it[3]) for it in literals[start:]]
            stack.append((start, false_terms, true_terms))
        else:
            _, right_true, right_false = stack.pop()
            start, left_true, left_false = stack.pop()
            if operator == OP_AND:
                products = [left | right for left in left_true for right in right_true]
                stack.append((start, products, left_false + right_false))
            else:
                products = [left | right for left in left_false for right in right_false]
                stack.append((start, left_true + right_true, products))
        index += 1
    _, true_terms, false_terms = stack[0] if stack else (0, [], [])
    return literals, true_terms if result else false_terms


def _is_satisfiable(
    literals: "list[Literal]", devices: "DeviceTable", fallible_names: "list[str]"
) -> bool:
    """Return False if `literals` provably cannot all hold."""
    failed_names, names_with_value = [], []
    for operator, name, operand, result in literals:
        if operator == OP_FAILED and result:
            failed_names.append(name)
        elif operator == OP_FAILED or result:
            names_with_value += [name, operand]
    for name in failed_names:
        if (OP_FAILED, name, 0, False) in literals or (
            name in names_with_value and not devices[name].domain[-1]  # its backup
        ):
            return False
    # A sensor that has no value satisfies its negated comparisons.
    optional_names = [name for name in fallible_names if name not in names_with_value]
    relations: dict[tuple[str, Any], int] = {}  # the relations allowed between two operands
    windows = []
    for operator, name, operand, result in literals:
        if operator == OP_WINDOW:
            start, end = divmod(operand, WINDOW_SCALE)
            windows.append((start, end) if result else (end, start))
        elif operator == OP_IN:
            for day in range(7):
                if bool(operand >> day & 1) != result:
                    relations[name, day] = _OP_NOT_EQUAL
        elif not (operator == OP_FAILED or name in optional_names or operand in optional_names):
            mask = operator if result else _ANY_RELATION - operator
            if isinstance(operand, str) and operand < name:
                name, operand, mask = operand, name, mask >> 2 | mask & OP_EQUAL | (mask & 1) << 2
            mask &= OP_EQUAL if name == operand else _ANY_RELATION
            relations[name, operand] = relations.get((name, operand), _ANY_RELATION) & mask
    if any([" " in f"{name}{operand}" for name, operand in relations]):
        _add_offset_relations(relations)
    return all(relations.values()) and _solve_relations(relations, windows, devices)


def _add_offset_relations(relations: "dict[tuple[str, Any], int]") -> None:
    """Order the operands that differ only by a constant, such as `a - 1`, `a` and `a + 2`."""
    offsets = {}
    for operand in {item for pair in relations for item in pair if isinstance(item, str)}:
        words = operand.split()
        number = len(words) == 3 and words[1] in "+-" and parse_number(words[2], "")
        offsets[operand] = (
            (words[0], number * (1 if words[1] == "+" else -1)) if number else (operand, 0)
        )
    for left, (left_base, left_offset) in offsets.items():
        for right, (right_base, right_offset) in offsets.items():
            if left < right and left_base == right_base and left_offset != right_offset:
                mask = OP_LESS if left_offset < right_offset else OP_GREATER
                relations[left, right] = relations.get((left, right), _ANY_RELATION) & mask


def _solve_relations(
    relations: "dict[tuple[str, Any], int]",
    windows: "list[tuple[int, int]]",
    devices: "DeviceTable",
) -> bool:
    """Raise the operands from their lowest values until all constraints hold, if possible."""
    values: dict[Any, Bound] = {"time": (0, 0)}
    for pair in relations:
        for operand in pair:
            values[operand] = _get_domain(operand, devices)[0], 0
    for _ in range(_MAX_PASSES):
        updates: list[tuple[Any, Bound]] = []
        minute = values["time"][0]
        for start, end in windows:
            if not (start <= minute < end if start < end else not end <= minute < start):
                updates.append(("time", (start if minute < start else UNBOUNDED, 0)))
        for (name, operand), mask in relations.items():
            left, right = values[name], values[operand]
            if mask & (OP_LESS if left < right else OP_GREATER if left > right else OP_EQUAL):
                continue
            if mask == _OP_NOT_EQUAL and isinstance(operand, str):  # either could be raised
                continue
            is_left_raised = left < right or (left == right and mask & OP_GREATER)
            number, offset = max(left, right)
            updates.append(
                (name if is_left_raised else operand, (number, offset + (not mask & OP_EQUAL)))
            )
        if not updates:
            break
        for operand, (number, offset) in updates:
            _, high, is_integer = _get_domain(operand, devices)
            if is_integer and (offset or number % 1):
                number, offset = number // 1 + 1, 0
            # Only a cycle such as `a > b and b > c and c > a` makes the offset this large.
            if (number, offset) > (high, 0) or offset > len(relations):
                return False
            values[operand] = max(values[operand], (number, offset))
    return True


def _get_domain(operand: "Any", devices: "DeviceTable") -> "tuple[float, float, bool]":
    """Return the lowest and highest value of `operand`, and whether its values are integers."""
    if not isinstance(operand, str):
        return operand, operand, False
    if operand in ("time", "day"):
        return 0, 1439 if operand == "time" else 6, True
    if operand not in devices:  # it is computed
        return -UNBOUNDED, UNBOUNDED, False
    low, high, is_binary, backup_name = devices[operand].domain
    backup_low, backup_high, is_backup_binary, _ = devices.get(backup_name, devices[operand]).domain
    return min(low, backup_low), max(high, backup_high), is_binary and is_backup_binary


def describe_conflict(
    record: "Record", field: str, literals: "list[Literal]", devices: "DeviceTable"
) -> str:
    """Return the error message for a result of `find_conflict`."""
    operator, name, _, _ = literals[0]
    if not field:
        cause = (
            f"until `{record['until']}` holds whenever when `{record['when']}` does, "
            "so the rule can never begin."
        )
        if name == "time":
            return cause + " Write a period as when, with no until: time in 22:00-06:00."
        return cause + " Make until the opposite of when, or leave it out."
    quotes = [f"`{_format_literal(literal, devices)}`" for literal in literals]
    cause = f"{field} can never hold, because "
    if len(literals) > 1:
        cause += f"{quotes[0]} contradicts {' and '.join(quotes[1:])}."
        bounds = {it[2] for it in literals if it[1] == "time" and it[0] in _INEQUALITIES}
        if len(bounds) == len(literals) == 2:
            period = f"{_format_time(max(bounds))}-{_format_time(min(bounds))}"
            return f"{cause} For a period that spans midnight, write time in {period}."
        return cause + " Correct one of them, or join them with `or`."
    cause += quotes[0] + " is never true."
    if name not in devices or isinstance(literals[0][2], str) or operator == OP_FAILED:
        return cause + " Correct it, or leave it out."
    low, high, is_binary = _get_domain(name, devices)
    if is_binary:
        return f"{cause} Write `{name} is on` or `{name} is off`."
    values = f"{low:g} to {high:g} {devices[name].unit}".strip()
    return f"{cause} Compare {name} with a value within its range, {values}."


def _format_literal(literal: "Literal", devices: "DeviceTable") -> str:
    operator, name, operand, result = literal
    if name.startswith("time "):  # a whole comparison with sunrise or sunset
        text = ""
    elif operator == OP_FAILED:
        text = "failed"
    elif operator == OP_WINDOW:
        text = "in " + "-".join([_format_time(it) for it in divmod(operand, WINDOW_SCALE)])
    elif operator == OP_IN:
        days = "sun mon tue wed thu fri sat".split()  # noqa: SIM905
        text = "in " + ",".join([day for bit, day in enumerate(days) if operand >> bit & 1])
    elif operand == 0 and operator not in _INEQUALITIES and name != "time":
        text = "is off" if operator == OP_EQUAL else "is on"
    else:
        text = _format_time(operand) if name == "time" else str(operand)
        text = "< == <= > != >=".split()[operator - 1] + " " + text  # noqa: SIM905
    return f"{'' if result else 'not '}{name} {text}".strip()


def _format_time(minute: int) -> str:
    return "%02d:%02d" % divmod(minute, 60)
