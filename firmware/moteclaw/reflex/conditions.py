"""The conditions of rules: a parser that compiles them to postfix code, and its evaluator."""

__lazy_modules__ = ["moteclaw.reflex.operand_parser"]

from moteclaw.errors import Fault
from moteclaw.reflex.lexer import get_device, parse_minute_of_day, parse_number, tokenize_condition
from moteclaw.reflex.operand_parser import group_operands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from moteclaw.reflex.lexer import Devices


# A condition is postfix code. A comparison is three items: operator, device, operand.
OP_LESS, OP_EQUAL, OP_GREATER, OP_IN, OP_FAILED = 1, 2, 4, 8, 9  # the first three combine
OP_WINDOW = 7  # its operand is `start * WINDOW_SCALE + end`, in minutes of the day
OP_AND, OP_OR, OP_NOT = 10, 11, 12
WINDOW_SCALE = 2048
_COMPARISONS = {
    "<": OP_LESS, "<=": OP_LESS + OP_EQUAL, "==": OP_EQUAL, "=": OP_EQUAL, "is": OP_EQUAL,
    "!=": OP_LESS + OP_GREATER, ">=": OP_GREATER + OP_EQUAL, ">": OP_GREATER,
}  # fmt: skip
_LOGICAL_OPERATORS = {"or": OP_OR, "and": OP_AND, "not": OP_NOT}
_MAX_LENGTH = 160
_MAX_COMPARISONS = 10


def parse_condition(text: str, devices: "Devices") -> "list[Any]":
    """Return the postfix code for `text`. Raises Fault if it is invalid or too long."""
    if len(text) > _MAX_LENGTH:
        raise Fault(f"A condition has at most {_MAX_LENGTH} characters. Make it two rules.")
    tokens, devices = tokenize_operands(text, devices)
    tokens = ["("] + tokens + [")"]
    code: list[Any] = []
    operator_stack: list[str] = []
    has_operand, comparison_count = False, 0
    while tokens:
        token = tokens.pop(0)
        if not has_operand and token in ("(", "not"):
            operator_stack.append(token)
        elif not has_operand:
            if token == "time" and operator_stack[-1] != "not":
                _merge_time_bounds(tokens)
            code += _parse_comparison(token, tokens, devices)
            has_operand, comparison_count = True, comparison_count + 1
        elif token in ("and", "or", ")") and operator_stack:
            while operator_stack[-1] != "(" and (token, operator_stack[-1]) != ("and", "or"):
                code.append(_LOGICAL_OPERATORS[operator_stack.pop()])
            has_operand = token == ")"
            operator_stack = operator_stack[:-1] if has_operand else operator_stack + [token]
            if tokens and not operator_stack:
                break
        else:
            raise _create_syntax_fault(f"Expected `and` or `or` before {token}.")
    if operator_stack or tokens:
        raise Fault("The brackets do not match.")
    if comparison_count > _MAX_COMPARISONS:
        raise Fault(f"A condition has at most {_MAX_COMPARISONS} comparisons. Make it two rules.")
    return code


def tokenize_operands(text: str, devices: "Devices") -> "tuple[list[str], Devices]":
    """Return the tokens of a condition, and `devices` with any computed operand that it has.

    Those are arithmetic and times of the sun. Each is one token, and is named by its text.
    """
    tokens = tokenize_condition(text)
    if tokens and tokens[0] in ("when", "if", "until", "while") and tokens[0] not in devices:
        tokens.pop(0)
    for previous, token in zip(["("] + tokens, tokens):  # a quick test, which loads no other code
        word = token.lstrip("-") if previous in "<= >= == !=" else token
        is_call = token == "(" and previous not in ("(", "and", "or", "not")
        has_operator = previous != "in" and any(
            [it in word for it in "+ - * / \u2212 \xd7".split()]  # noqa: SIM905
        )
        if is_call or has_operator or token == "to" or "sunrise" in token or "sunset" in token:
            return group_operands(tokens, devices)
    return tokens, devices


def _merge_time_bounds(tokens: "list[str]") -> None:
    """Rewrite `>= A and time < B` as `in A-B`, which daylight saving cannot skip."""
    if tokens[:1] + tokens[2:5] == [">=", "and", "time", "<"]:  # noqa: SIM102
        if len(tokens[1]) == len(tokens[5]) and tokens[1] < tokens[5]:
            tokens[:6] = ["in", tokens[1] + "-" + tokens[5]]


def _parse_comparison(name: str, tokens: "list[str]", devices: "Devices") -> "list[Any]":
    """Parse one comparison from `tokens`, whose final closing bracket is never consumed."""
    if name in ("time", "day"):
        if len(tokens) < 3:
            raise _create_syntax_fault(f"{name} needs a comparison.")
        return _parse_time_comparison(name, tokens.pop(0), tokens)
    if name == ")" or name in _LOGICAL_OPERATORS or name in _COMPARISONS:
        raise _create_syntax_fault("A comparison is missing.")
    highest, unit = get_device(name, devices).highest, devices[name].unit
    if tokens[:2] == ["is", "failed"]:
        tokens.pop(0)
    if tokens[0] == "failed":
        if highest:
            raise Fault(f"Only a sensor can fail, and {name} is an output.")
        tokens.pop(0)
        return [OP_FAILED, name, 0]
    if tokens[0] not in _COMPARISONS and tokens[0] not in ("on", "off"):
        return [OP_LESS + OP_GREATER, name, 0]
    operator = _COMPARISONS[tokens.pop(0)] if tokens[0] in _COMPARISONS else OP_EQUAL
    token = tokens.pop(0) if len(tokens) > 1 else "nothing"
    if token in ("on", "off", "true", "false") and operator in (OP_EQUAL, OP_LESS + OP_GREATER):
        return [operator if token in ("off", "false") else 7 - operator, name, 0]
    if token in devices:
        return [operator, name, token]
    if tokens[0] == unit.lower():
        tokens.pop(0)
    if (number := parse_number(token, unit.lower())) is None:
        raise Fault(
            f"Compare {name} with a number{unit and ' in ' + unit} or a device; got {token}."
        )
    return [operator, name, number]


def _parse_time_comparison(name: str, comparison: str, tokens: "list[str]") -> "list[Any]":
    operand = tokens.pop(0)
    while len(tokens) > 1 and (operand[-1:] in ",-" or tokens[0][:1] in ",-"):
        operand += tokens.pop(0)
    try:
        if name == "time" and comparison == "in":
            start, end = [parse_minute_of_day(part) for part in operand.split("-")]
            if start == end:
                raise ValueError
            return [OP_WINDOW, name, start * WINDOW_SCALE + end]
        if name == "time":
            operator, minute = _COMPARISONS[comparison], parse_minute_of_day(operand)
            if operator == OP_EQUAL:
                return [OP_WINDOW, name, minute * WINDOW_SCALE + minute + 1]
            return [operator, name, minute]
        day_mask = 0
        for part in operand.split(","):
            ends = [_parse_weekday(end) for end in part.split("-", 1)]
            for day in range(ends[0], ends[0] + (ends[-1] - ends[0]) % 7 + 1):
                day_mask |= 1 << day % 7
        return [
            OP_IN,
            name,
            {"in": day_mask, "==": day_mask, "is": day_mask, "!=": 127 - day_mask}[comparison],
        ]
    except (ValueError, KeyError):
        raise Fault("Write time in 22:00-06:00, time >= 18:30, day in mon-fri or day in sat,sun.")


def _create_syntax_fault(cause: str) -> Fault:
    return Fault(f"{cause} Examples: soil < 30, not door, soil failed, time in 06:00-20:00.")


def _parse_weekday(word: str) -> int:
    days = "sundays mondays tuesdays wednesdays thursdays fridays saturdays"
    return [day[:3] == word[:3] and word.rstrip("s.") in day for day in days.split()].index(True)


def evaluate_condition(code: "Sequence[Any]") -> bool:
    """Evaluate the postfix `code` of a condition."""
    stack = index = 0  # the stack holds one bit per result
    while index < len(code):
        operator, top = code[index], stack & 1
        if operator == OP_NOT:
            stack ^= 1
        elif operator >= OP_AND:
            stack = stack >> 1 & ~1 | (
                stack >> 1 & top if operator == OP_AND else stack >> 1 & 1 | top
            )
        else:
            stack = stack << 1 | _evaluate_comparison(operator, code[index + 1], code[index + 2])
            index += 2
        index += 1
    return stack == 1


def _evaluate_comparison(operator: int, device: "Any", operand: "Any") -> bool:
    if operator == OP_FAILED:
        return bool(device.problem)
    left, right = device.read(), operand if isinstance(operand, (int, float)) else operand.read()
    if left is None or right is None:
        return False
    if operator == OP_WINDOW:
        return bool(device.is_in_window(right // WINDOW_SCALE, right % WINDOW_SCALE))
    if operator == OP_IN:
        return bool(right >> left & 1)
    return bool(operator & (OP_LESS if left < right else OP_GREATER if left > right else OP_EQUAL))
