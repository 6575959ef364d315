"""Evaluates arithmetic on readings."""

import math

from moteclaw.reflex.events import report_undefined_expression

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine

# Half of an infix operator is its precedence.
OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_DIVIDE = 2, 3, 4, 5
OP_MIN, OP_MAX, OP_ABS, OP_DEW_POINT = 6, 7, 8, 9


class Expression:
    """An operand with the `name` and `read()` of a sensor. `inputs` are the devices that it reads.

    An item of `code` is an operator, a constant or an operand.
    """

    _is_reported = False

    def __init__(
        self, engine: "Engine", name: str, code: "tuple[Any, ...]", inputs: "tuple[Any, ...]"
    ) -> None:
        self._engine, self.name, self.postfix_code, self.inputs = engine, name, code, inputs

    def read(self) -> "float | None":
        """Return the value, or None if an input has none or the result is undefined."""
        stack: list[Any] = []
        for item in self.postfix_code:  # to the end, since reading a `change` also samples it
            if isinstance(item, int):
                right = stack.pop()
                stack[-1] = _apply_operator(item, stack[-1], right)
            else:
                stack.append(item if isinstance(item, float) else item.read())
        if stack[0] is not None:
            return round(stack[0], 4)  # so that 23.1 - 20.1 is not above 3
        if not self._is_reported and None not in [device.read() for device in self.inputs]:
            self._is_reported = True
            self._engine.call_soon(report_undefined_expression, self.name)
        return None


def _apply_operator(operator: int, left: "float | None", right: "float | None") -> "float | None":
    if left is None or right is None:
        return None
    try:
        if operator <= OP_SUBTRACT:
            result = left + right if operator == OP_ADD else left - right
        elif operator <= OP_DIVIDE:
            result = left * right if operator == OP_MULTIPLY else left / right
        elif operator <= OP_MAX:
            result = min(left, right) if operator == OP_MIN else max(left, right)
        elif operator == OP_ABS:
            result = abs(left)
        else:  # the Magnus formula, with Sonntag's constants
            gamma = math.log(right / 100) + 17.62 * left / (243.12 + left)
            result = 243.12 * gamma / (17.62 - gamma)
    except (ZeroDivisionError, ValueError):
        return None
    return result if -1e30 < result < 1e30 else None
