"""The actions of rules and jobs: their parser, and queries on the compiled code."""

__lazy_modules__ = ["moteclaw.reflex.dynamic_values"]

from moteclaw.errors import Fault
from moteclaw.reflex.durations import parse_duration_ms
from moteclaw.reflex.dynamic_values import compile_dynamic_value, get_ramp_ms
from moteclaw.reflex.lexer import get_device, parse_output_value, split_action

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from moteclaw.reflex.automation import Automation
    from moteclaw.reflex.lexer import Devices

# To save heap, compiled actions are one flat sequence. These are the offsets within an action.
ACTION_OUTPUT, ACTION_VALUE, ACTION_DURATION, ACTION_SIZE = range(4)
# The effects of an action that sets an output. All but the first set its safe value.
EFFECT_ACTIVATION = 0
EFFECT_INTERLOCK = 1  # no action of the sequence activates the output
EFFECT_HOLD = 2  # it has a duration, or precedes the first activation
EFFECT_RELEASE = 3  # it ends an earlier action's activation


def parse_actions(actions: "list[str]", devices: "Devices", first_index: int) -> "list[Any]":
    """Compile each of `actions` to three items: output, value and duration_ms.

    An action without an output is a wait or, if it has no duration, a message. The value of a
    message is its index in the record, counted from `first_index`. A value that is a string is a
    dynamic one, which counts as an activation.
    """
    code: list[Any] = []
    for index, action in enumerate(actions):
        verb, rest = split_action(action)
        if verb in ("notify", "alert", "ask", "summary"):
            if (verb == "summary") == bool(rest):
                raise Fault(f"Write {verb} with a text, or summary without one.")
            validate_template(rest, devices)
            code += [None, first_index + index, 0]
        elif verb == "wait":
            code += [None, None, parse_duration_ms(rest) if rest else _get_busy_ms(code, devices)]
        else:
            code += parse_output_command(action, devices)
    return code


def _get_busy_ms(code: "list[Any]", devices: "Devices") -> int:
    """Return the time after `code` until its timed runs and fades are over, for a plain `wait`."""
    busy_ms = 0
    for name, value, duration_ms in unpack_actions(code):
        ramp_ms = get_ramp_ms(name, value, devices) if isinstance(value, str) else 0
        busy_ms = max(busy_ms, duration_ms, ramp_ms) if name else max(busy_ms - duration_ms, 0)
    if not busy_ms:
        raise Fault("Write wait 10s. A plain wait follows a timed run or a fade, until its end.")
    return busy_ms


def validate_template(text: str, devices: "Devices") -> None:
    """Raise Fault if a placeholder such as `{soil}` in `text` names no device."""
    for part in text.replace("{{", "").split("{")[1:]:
        if "}" in part and not part.startswith("time}"):
            get_device(part.split("}")[0].lower(), devices, " Write {{ for a plain {.")


def parse_output_command(text: str, devices: "Devices") -> "list[Any]":
    """Parse a command such as `pump on for 30s` into `[name, value, duration_ms]`."""
    name, rest = split_action(text)
    hint = " Actions look like: pump on, fan 60 for 5m, wait 10s, notify TEXT, ask PROMPT."
    output = get_device(name, devices, hint)
    if not output.highest:
        raise Fault(f"{name} is a sensor, and only an output can be set.")
    value_text, has_duration, duration_text = rest.lower().partition(" for ")
    duration_ms = parse_duration_ms(duration_text) if has_duration else 0
    if value_text.strip("= %0123456789.") in ("", "on", "off"):  # `= 40` is a constant
        value_text = value_text.lstrip("= ")
    if value_text == "toggle" or any([mark in value_text for mark in ("=", "blink", " over ")]):
        return [name, compile_dynamic_value(name, value_text, duration_ms, devices), duration_ms]
    return [name, parse_output_value(name, value_text, output.highest, output.unit), duration_ms]


def get_message_indexes(automation: "Automation") -> "list[int]":
    """Return the indexes of the message actions in `automation.then`."""
    code = automation.then
    return [
        index // ACTION_SIZE
        for index in range(0, len(code), ACTION_SIZE)
        if not (code[index] or code[index + ACTION_DURATION])
    ]


def unpack_actions(code: "Any") -> "list[tuple[Any, ...]]":
    """Return `(output, value, duration_ms)` for each action in `code`."""
    return [code[start : start + ACTION_SIZE] for start in range(0, len(code), ACTION_SIZE)]


def find_activations(code: "Sequence[Any]", output: object, safe: float) -> "list[int]":
    """Return the offsets in `code` of the actions that activate `output`, a device or its name."""
    return [
        start
        for start in range(0, len(code), ACTION_SIZE)
        if code[start] == output and code[start + ACTION_VALUE] != safe
    ]


def get_action_effect(code: "Sequence[Any]", start: int, safe: float) -> int:
    """Return the `EFFECT_` constant of the output action at offset `start` of a rule's `then`."""
    activations = find_activations(code, code[start], safe)
    if not activations:
        return EFFECT_INTERLOCK
    if start in activations:
        return EFFECT_ACTIVATION
    is_hold = start < activations[0] or code[start + ACTION_DURATION]
    return EFFECT_HOLD if is_hold else EFFECT_RELEASE


def classify_actions(automation: "Automation") -> "tuple[int, int, int]":
    """Return the `interlock_mask`, `release_mask` and `timed_mask` that `Automation` describes."""
    interlock_mask = release_mask = timed_mask = 0
    for code, offset in ((automation.then, 0), (automation.after, len(automation.then))):
        for start in range(0, len(code), ACTION_SIZE):
            if not (output := code[start]):
                continue
            bit = 1 << (offset + start) // ACTION_SIZE
            effect = get_action_effect(code, start, output.safe)
            if effect == EFFECT_ACTIVATION:
                is_reverted = (output, output.safe) in zip(code[start:], code[start + 1 :])
                timed_mask |= bit * bool(code[start + ACTION_DURATION] or is_reverted)
            elif not offset:
                interlock_mask |= bit * (effect == EFFECT_INTERLOCK)
                release_mask |= bit * (effect == EFFECT_RELEASE)
    if automation.is_rule:
        return interlock_mask, release_mask, timed_mask
    return interlock_mask, 0, 0
