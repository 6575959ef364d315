"""Parses the values of actions that are not a constant: toggle, blink, a ramp and an expression.

Compiled code has the text of such a value, which is parsed again when the action runs.
"""

from collections import namedtuple

from moteclaw.errors import Fault
from moteclaw.reflex.durations import parse_duration_ms
from moteclaw.reflex.expression_parser import format_expression, parse_expression
from moteclaw.reflex.kind import MAX_COLOR
from moteclaw.reflex.lexer import parse_output_value, tokenize_expression

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NamedTuple

    from moteclaw.reflex.lexer import Devices

    class DynamicValue(NamedTuple):
        kind: int
        value: Any  # a ramp's target, a blink's value or None for the default, or an expression
        duration_ms: int  # of a ramp, or of one period of a blink
else:
    DynamicValue = namedtuple("DynamicValue", "kind value duration_ms")

TOGGLE, BLINK, RAMP, FOLLOW = range(4)

_DEFAULT_BLINK_MS, _MIN_BLINK_MS = 1000, 200
_MAX_PERIOD_MS = 86_400_000


def parse_dynamic_value(name: str, text: str, devices: "Devices") -> "DynamicValue":
    """Parse what follows the output `name` in an action, without its `for`, or raise Fault."""
    highest, unit = devices[name].highest, devices[name].unit
    if text == "toggle":
        return DynamicValue(TOGGLE, None, 0)
    if text.startswith("="):
        if highest in (1, MAX_COLOR):
            raise Fault(f"{name} takes no number, so it cannot follow one. Use a condition.")
        parse_expression(text[1:], devices)
        return DynamicValue(FOLLOW, format_expression(text[1:]), 0)
    value_text, is_blink, period_text = text.partition("blink")
    if is_blink:
        period_text = period_text.replace("every", "", 1).strip()
        period_ms = parse_duration_ms(period_text) if period_text else _DEFAULT_BLINK_MS
        if not _MIN_BLINK_MS <= period_ms <= _MAX_PERIOD_MS:
            raise Fault("The period of blink is from 0.2s to 24h, as in lamp blink every 2s.")
        value = parse_output_value(name, value_text, highest, unit) if value_text else None
        return DynamicValue(BLINK, value, period_ms)
    value_text, _, duration_text = text.partition(" over ")
    if not duration_text:
        raise Fault(f"Write {name} on, {name} toggle, {name} blink or {name} = EXPRESSION.")
    if highest == 1:
        raise Fault(f"{name} is on or off, so it cannot fade. That takes a pwm output.")
    if (duration_ms := parse_duration_ms(duration_text)) > _MAX_PERIOD_MS:
        raise Fault("A fade lasts at most 24h.")
    return DynamicValue(RAMP, parse_output_value(name, value_text, highest, unit), duration_ms)


def compile_dynamic_value(name: str, text: str, duration_ms: int, devices: "Devices") -> str:
    """Return `text` in its standard form. `duration_ms` is that of the action's `for`."""
    kind, value, ramp_ms = parse_dynamic_value(name, text := " ".join(text.split()), devices)
    if kind == TOGGLE and duration_ms:
        raise Fault(f"toggle takes no duration. For a timed run, write {name} on for 30s.")
    if kind == RAMP and 0 < duration_ms < ramp_ms:
        raise Fault("`for` includes the fade, so it must be at least as long as `over`.")
    return "= " + value if kind == FOLLOW else text


def get_ramp_ms(name: str, text: str, devices: "Devices") -> int:
    kind, _, duration_ms = parse_dynamic_value(name, text, devices)
    return duration_ms * (kind == RAMP)


def validate_dynamic_value(name: str, text: str, devices: "Any", may_follow: bool) -> None:
    """Raise Fault if the value cannot work on this output, or outside a rule's `then`."""
    device, (kind, value, _) = devices[name], parse_dynamic_value(name, text, devices)
    if kind == FOLLOW and not may_follow:
        raise Fault(f"{name} can follow an expression only in a rule's then, while that is active.")
    if kind == FOLLOW and name in tokenize_expression(value):
        raise Fault(f"{name} cannot follow an expression of its own value.")
    if kind == BLINK and value == device.safe:
        raise Fault(f"{name} would blink between its safe state and the same. Give another value.")
    has_rest = device.limits and device.limits.rest_ms
    if kind == BLINK and (has_rest or "min_on_s" in device.guard_fields):
        raise Fault(f"{name} has a rest or a minimum run, so it cannot blink. Use timed runs.")
