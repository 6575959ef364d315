"""Compiles the comparisons in a `when` or `until` argument to the engine's notation."""

from collections import namedtuple

from moteclaw.codec.text import truncate_text
from moteclaw.control.arithmetic import is_arithmetic, resolve_names
from moteclaw.control.devices import DeviceTable
from moteclaw.control.tokens import is_in, pop_duration, split_number, tokenize_text
from moteclaw.errors import Fault, create_retry_fault
from moteclaw.reflex.units import convert_temperature, parse_temperature_unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NamedTuple

    from moteclaw.control.devices import DeviceTable, Inventory

    class Trigger(NamedTuple):
        """A `when` or `until` argument, split into its condition and its times."""

        condition: str  # in the engine's notation; may be empty
        for_s: float  # how long the condition must be true
        tokens: list[str]  # those that specify a time
        is_gate: bool  # whether the condition follows "if" or "unless", and so only gates a time

else:
    Trigger = namedtuple("Trigger", "condition for_s tokens is_gate")


def parse_triggers(
    when: str, until: str, do: str, inventory: "Inventory"
) -> "tuple[Trigger, Trigger]":
    start, end = _parse_trigger(when, inventory), _parse_trigger(until, inventory)
    if end.condition.partition(" ")[0] in tokenize_text(do)[:1] and end.condition.endswith(
        " == off"
    ):
        end = Trigger("", 0, [], False)  # `pump on` until `pump off` is redundant
    return start, end


def _parse_trigger(text: str, inventory: "Inventory") -> "Trigger":
    """Split `text` at `and` and `or`. The clauses that name no device are left for `schedules`."""
    parts: list[str] = []
    time_tokens: list[str] = []
    clause: list[str] = []
    hold_s, operator, name = 0.0, "", ""
    table, tokens = DeviceTable(inventory), tokenize_text(text.replace("only if", "if"))
    negated_from = None  # the index in `parts` after "unless"
    for token in tokens + ["and"]:
        is_argument = token == "," and clause.count("(") > clause.count(")")
        if is_argument or not is_in(token, "and or , but if unless"):
            clause.append(token)
            continue
        if clause:
            is_number = _is_comparison(clause[0]) and split_number(clause[-1])[0] is not None
            is_time = is_in(clause[0], "time day at in every daily") or ":" in clause[0]
            is_time = is_time or "*" in clause  # a cron expression
            if not (is_computed := _is_computed(clause, inventory)):
                name = name if is_number else "" if is_time else table.pop_device(clause)
            if name or is_computed:
                for index in range(len(clause) - 1, -1, -1):
                    if clause[index] == "for":
                        hold_s = pop_duration(clause, index + 1) or hold_s
                if is_computed:
                    words = [it for it in clause if not is_in(it, "for when while is")]
                    test, name = resolve_names(" ".join(words), inventory), ""
                else:
                    test = _parse_comparison(name, clause, table)
                if operator == "or" and time_tokens and not parts:
                    raise _create_time_logic_fault()
                parts += [operator] * bool(parts) + [test]
            elif operator == "or" and parts:
                raise _create_syntax_fault(clause, "NAME")
            elif negated_from is not None and not parts[negated_from:]:
                raise _create_time_logic_fault()
            else:
                time_tokens += ["and"] * bool(time_tokens) + clause
        clause, operator = [], "or" if token == "or" else "and"
        if token == "unless" and negated_from is None:
            parts = ["(" + " ".join(parts) + ")"] if "or" in parts else parts
            negated_from = len(parts) + bool(parts)
    if negated_from is not None and parts[negated_from:]:
        parts[negated_from:] = ["not (" + " ".join(parts[negated_from:]) + ")"]
    is_gate = bool(parts) and ("if" in tokens or "unless" in tokens)
    return Trigger(" ".join(parts), hold_s, time_tokens, is_gate)


def _is_computed(clause: "list[str]", inventory: "Inventory") -> bool:
    """Return whether `clause` compares arithmetic. The quick test first loads no other code."""
    text = " ".join(clause)
    has_symbol = any(
        [symbol in text.replace("< -", "").replace("> -", "") for symbol in "+ - * / (".split()]  # noqa: SIM905
    )
    return has_symbol and any(map(_is_comparison, clause)) and is_arithmetic(text, inventory)


def _is_comparison(token: str) -> bool:
    return is_in(token, "< <= > >= !=")


def _parse_comparison(name: str, tokens: "list[str]", table: "DeviceTable") -> str:
    device, source = table.devices[name], [name] + tokens
    other = "" if tokens and tokens[0].isdigit() else table.pop_device(tokens)
    opening = "(" * (tokens.count("(") - tokens.count(")"))
    closing = ")" * (tokens.count(")") - tokens.count("("))
    comparison, is_negated, unit = "==", False, ""
    state: Any = None
    number: Any = None
    for token in tokens:
        value, suffix = split_number(token)
        if value is not None and number is None:
            number, unit = value, suffix
        elif _is_comparison(token):
            comparison = token
        elif is_in(token, "above over exceeds more greater higher"):
            comparison = ">"
        elif is_in(token, "below under less lower"):
            comparison = "<"
        elif is_in(token, "not no !"):
            is_negated = not is_negated
        elif is_in(token, _get_active_words()):
            state = "on"
        elif is_in(token, "off released closed closes shut inactive false"):
            state = "off"
        elif token in ("high", "low"):
            state = "on" if (token == "high") != bool(device.get("active_low")) else "off"
        elif token in ("failed", "fails"):
            state = "failed"
        elif not is_in(token, _get_filler_words()):
            if not (is_in(token, "% " + device["unit"].lower()) or parse_temperature_unit(token)):
                raise _create_syntax_fault(source, name)
            unit = token
    if device.get("new") and device["highest"] and (name not in table.added or state is None):
        table.set_kind(name, "analog" if number not in (None, 0, 1) else "button")
    table.require_stored(name)
    if other and number is not None:
        raise create_retry_fault(f"Write a difference as: {name} > {other} + 5.")
    if other:
        table.require_stored(other)
        test = f"{name} {comparison} {other}"
    elif number is not None and (comparison != "==" or state is None):
        if unit and (converted := convert_temperature(number, unit, device["unit"])) != number:
            if device["kind"] == "formula":  # it may be a difference, which has no zero point
                raise create_retry_fault(f"Give the number in {device['unit']}, as {name} is.")
            number = round(converted, 1)
        if unit == "%" and device["kind"] == "analog" and not device["unit"]:
            raise Fault(
                f"{name} reads 0 to 4095 and has no scale in %. Nothing was stored. Ask the user "
                "for the raw threshold, or for the raw readings at 0 and 100 %."
            )
        test = f"{name} {comparison} {number}"
    elif state == "failed":
        test = name + " failed"
    elif number is None and (
        device["highest"] or not is_in(device["kind"], _get_numeric_sensor_kinds())
    ):
        test = f"{name} {comparison} {state or 'on'}"
    else:
        raise create_retry_fault(f"Compare {name} with a number, as in: {name} < 30.")
    return opening + "not " * is_negated + test + closing


def _get_active_words() -> str:
    return "on pressed held pushed open opens opened active detected triggered shorted true"


def _get_numeric_sensor_kinds() -> str:
    return (
        "analog ds18b20 dht11 dht22 sht3x ds3231 chip_temperature sht4x aht20 bme280 scd4x bh1750 "
        "ina219 ads1115 ntc hcsr04 pulse_counter number formula"
    )


def _get_filler_words() -> str:
    return (
        "when whenever while until the is gets goes drops falls rises than for = == ( ) ° deg "
        "degrees value reading level temperature moisture sensor button analog adc "
    )


def _create_syntax_fault(tokens: "list[str]", name: str) -> Fault:
    return create_retry_fault(
        f'"{truncate_text(" ".join(tokens), 40)}" is not a condition. '
        f'Write "{name} on" or "{name} off", or compare it with a number.'
    )


def _create_time_logic_fault() -> Fault:
    return create_retry_fault(
        "A time can be joined to a condition only by and. For or, call control once for each."
    )


def create_unknown_fault(token: str, inventory: "Inventory") -> Fault:
    return DeviceTable(inventory).create_unknown_fault([token])
