"""Lexical parsing for conditions and actions: tokens, device names, numbers and output values."""

import re

from moteclaw.codec.text import truncate_text
from moteclaw.errors import Fault
from moteclaw.reflex.kind import MAX_COLOR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, Protocol, TypeVar

    from moteclaw.reflex.kind import Kind

    class DeviceDescription(Protocol):
        """What the parsers need of a running device, or of one that is being validated."""

        @property
        def highest(self) -> int: ...

        @property
        def unit(self) -> str: ...

    Devices = Mapping[str, DeviceDescription]
    Device = TypeVar("Device")


def tokenize_condition(text: str) -> "list[str]":
    text = (
        _normalize_spaces(text)
        .lower()
        .replace("&&", " and ")
        .replace("||", " or ")
        .replace("\u2013", "-")
    )
    for symbol in "()<>!=":
        text = text.replace(symbol, " " + symbol + " ")
    tokens: list[str] = []
    for word in text.split():
        if word == "=" and tokens and tokens[-1] in ("<", ">", "!", "="):
            word = tokens.pop() + word
        tokens.append(word)
    return tokens


def tokenize_expression(text: str) -> "list[str]":
    """Like `tokenize_condition`, but an arithmetic operator and a comma are tokens too."""
    for symbols in ("+", "-\u2212\u2013", "*\xd7", "/", ","):
        for index in range(len(symbols)):
            text = text.replace(symbols[index : index + 1], " " + symbols[:1] + " ")
    return tokenize_condition(text)


def split_action(action: str) -> "list[str]":
    """Return `[verb, arguments]`, where `verb` is the first word in lower case."""
    verb, rest = "set", _normalize_spaces(action)
    while verb == "set":
        verb, rest = (rest.split(None, 1) + ["", ""])[:2]
        verb, equals, operand = verb.lower().rstrip(":").partition("=")  # as in fan=temp*2
        rest = f"= {operand} {rest}" if equals else rest
    return [verb, rest.strip()]


def _normalize_spaces(text: str) -> str:
    """Replace no-break spaces, which models emit and MicroPython does not split on."""
    return text.replace("\xa0", " ").replace("\u202f", " ")


def parse_number(word: str, unit: str) -> "float | None":
    """Return the number in `word`, which may be followed by `unit`, or None if it is invalid."""
    match = re.match(r"-?[0-9]*\.?[0-9]+", word[:16])
    if not match or word[len(digits := match.group(0)) :].strip() not in ("", unit):
        return None
    return float(digits) if "." in digits else int(digits)


def parse_minute_of_day(time_text: str) -> int:
    """Parse `18:30`. Raises ValueError if it is invalid."""
    hour, minute = time_text.split(":")
    if (hour + minute).strip("0123456789") or len(minute) != 2 or int(minute) > 59:
        raise ValueError
    if (minutes := int(hour) * 60 + int(minute)) > 1440:
        raise ValueError
    return minutes


def parse_output_value(name: str, word: str, highest: int, unit: str) -> float:
    """Return the value from 0 to `highest` that `word` denotes. Raises Fault if it is invalid."""
    word = word.strip().lower()
    if word in ("on", "true", "off", "false"):
        return highest * (word in ("on", "true"))
    if highest == MAX_COLOR:
        color_names = "red green blue yellow orange purple white".split()  # noqa: SIM905
        color_codes = "ff0000 00ff00 0000ff ffff00 ff6000 8000ff ffffff".split()  # noqa: SIM905
        digits = color_codes[color_names.index(word)] if word in color_names else word.lstrip("#")
        if len(digits) == 6 and not digits.strip("0123456789abcdef"):
            return int(digits, 16)
        expected = "on, off, #rrggbb or one of " + ", ".join(color_names)
    else:
        parsed_number = parse_number(word, unit.lower())
        if parsed_number is not None and (
            0 <= parsed_number <= highest if highest > 1 else parsed_number in (0, 1)
        ):
            return parsed_number
        expected = f"on, off or 0 to {highest} {unit}" if highest > 1 else "on or off"
    raise Fault(f"{name} takes {expected}; got {truncate_text(word, 30) or 'nothing'}.")


def parse_safe_value(record: "dict[str, Any]", kind: "Kind | type[Kind]") -> float:
    return parse_output_value(
        "safe", record.get("safe", "off"), kind.highest, record.get("unit", kind.unit)
    )


def get_device(name: str, devices: "Mapping[str, Device]", hint: str = "") -> "Device":
    """Return `devices[name]`, or raise Fault with the known names and `hint`."""
    if name not in devices:
        names = ", ".join(sorted(devices)) or "none yet; the device tool adds them"
        raise Fault(
            f"There is no device {truncate_text(name, 30)}. The devices are: {names}.{hint}"
        )
    return devices[name]


def get_short_name(record: "dict[str, Any]") -> str:
    """Return the name of `record` without its type, such as "pump" for "device pump"."""
    full_name: str = record["name"]
    return full_name.partition(" ")[2]
