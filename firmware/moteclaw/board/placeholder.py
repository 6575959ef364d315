"""Substitutes for the driver of a stored device whose kind is missing or would not start.

A sensor then counts as failed and an output stays safe, so unrelated rules keep running.
"""

from machine import Pin

from moteclaw.codec.text import load_json
from moteclaw.errors import DRIVER_CODE_ERROR, NO_CODE, Fault
from moteclaw.parts.opening import create_driver
from moteclaw.reflex.kind import MAX_COLOR, Kind
from moteclaw.reflex.lexer import get_short_name, parse_number, split_action, tokenize_condition
from moteclaw.reflex.state import GUARD_FIELDS
from moteclaw.reflex.units import get_native_unit
from moteclaw.runtime import system
from moteclaw.runtime.tracebacks import describe_code_error, format_error
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from moteclaw.board.context import BoardContext
    from moteclaw.storage import Record

_RETRY_MS = 60_000
_NUMBER_CHARACTERS = "-0123456789."


class PlaceholderDriver(Kind):
    """Has the attributes of `kind`, and replaces itself with that driver once it starts."""

    def __init__(
        self, board: "BoardContext", spec: "Record", kind: "type[Kind]", error: Exception
    ) -> None:
        self._board, self._spec, self._kind = board, spec, kind
        self.unit, self.highest = get_native_unit(spec, kind), kind.highest
        self.every_s = kind.every_s
        self._record_failure(error)

    def read(self) -> "Any":
        return self._open_driver().read()

    def write(self, value: float) -> None:
        if value != self._spec["safe"]:
            self._open_driver().write(value)

    def _open_driver(self) -> Kind:
        if not 0 <= system.ticks_diff(system.ticks_ms(), self._failed_at) < _RETRY_MS:
            assert self._board.pins.engine
            try:
                driver = create_driver(self._kind, self._board, self._board.pins.engine, self._spec)
            except Exception as error:
                self._record_failure(error)
            else:
                self._board.pins.engine.devices[self._spec["name"]].driver = driver
                return driver
        raise Fault(self.problem, code=self._fault_code)

    def _record_failure(self, error: Exception) -> None:
        """Store the reason, and restore the safe level, which the constructor may have changed."""
        spec, self._failed_at = self._spec, system.ticks_ms()
        description = describe_code_error(error)
        self._fault_code = DRIVER_CODE_ERROR if description else NO_CODE
        self.problem = f"has no working driver ({description or format_error(error)})"
        if self.highest and self._kind.uses and not self._kind.addresses:
            Pin(spec["pin"], Pin.OUT, value=self._kind.get_boot_level(spec, spec["safe"]))


class _MissingKind(Kind):
    can_share_pins = True
    level = 0  # of its pin at boot, from the rules file's header

    def __init__(self, board: "BoardContext", spec: "Record") -> None:
        raise Fault(f"no loaded module has the kind {spec['kind']}", code=DRIVER_CODE_ERROR)

    @classmethod
    def get_boot_level(cls, spec: "Record", safe: float) -> int:
        return cls.level


def infer_kind(
    path: str, record: "Record", find_kind: "Callable[[str], type[Kind] | None]"
) -> "type[Kind]":
    """Return a kind under which the records in `path` stay valid, although `record`'s is missing.

    Its constructor raises Fault. `find_kind` returns the driver class for a kind's name.
    """
    with open(path, "rb") as file:
        boot_level = dict(load_json(file.readline()).get("safe", ())).get(record.get("pin"))
    values = [record["safe"]] if "safe" in record else []
    for other in read_records(path):
        for action in other.get("then", []) + other.get("after", []):
            verb, arguments = split_action(action)
            if verb == get_short_name(record):
                values += _list_constant_values(arguments.lower().partition(" for ")[0].strip())
    limit_fields = f"max_on_s max_off_s max_daily_s rest_s ask {GUARD_FIELDS}".split()
    is_output = values or boot_level is not None or any([it in record for it in limit_fields])
    highest, unit = (
        _infer_output_range(values)
        if is_output
        else (0, _infer_sensor_unit(path, record, find_kind))
    )
    attributes = {
        "uses": ("write" if is_output else "read") if "pin" in record else "",
        "options": ("scl",) if "scl" in record else (),
        # On I2C, an output has no boot level. Its address is unknown, so it may be any.
        "addresses": range(128) if is_output and "scl" in record and boot_level is None else (),
        "unit": unit,
        "highest": highest,
        "level": boot_level or 0,
    }
    return type("MissingKind", (_MissingKind,), attributes)


def _list_constant_values(text: str) -> "list[str]":
    """Return values that need the same range as `text`, which may be dynamic."""
    if "=" in text or " over " in text:  # which take a range of numbers
        return ["100"] + ([] if "=" in text else [text.partition(" over ")[0]])
    return [text.replace("toggle", "").partition("blink")[0].strip() or "on"]


def _infer_output_range(values: "list[str]") -> "tuple[int, str]":
    """Return the `(highest, unit)` of an output that accepts each of `values`."""
    highest, unit = 1, ""
    for text in values:
        suffix = text.lstrip(_NUMBER_CHARACTERS).strip()
        if text not in ("on", "off", "true", "false"):
            number = parse_number(text, suffix)
            if number is None or (len(text) == 6 and not text.strip("0123456789abcdef")):
                return MAX_COLOR, ""
            unit = unit or suffix
            highest = highest if number in (0, 1) else max(highest, 100, int(number + 0.999))
    return highest, unit


def _infer_sensor_unit(
    path: str, record: "Record", find_kind: "Callable[[str], type[Kind] | None]"
) -> str:
    """Return the unit of a sensor linked to `record` by `backup`, or else one that a rule has."""
    links = [(get_short_name(it), it["backup"]) for it in read_records(path) if "backup" in it]
    names = [get_short_name(record)]
    for name in names:  # the list grows during iteration
        names.extend([it for link in links if name in link for it in link if it not in names])
    unit = ""
    for other in read_records(path):
        is_linked = "kind" in other and get_short_name(other) in names
        if is_linked and ((kind := find_kind(other["kind"])) or "unit" in other):
            return other.get("unit", kind.unit if kind else "")
        conditions = [other.get(field, "") for field in ("when", "until", "inhibit")]
        tokens = tokenize_condition(" ) ".join(conditions) + " ) )")
        for name, _, operand, next_token in zip(tokens, tokens[1:], tokens[2:], tokens[3:]):
            if name in names and operand[0] in _NUMBER_CHARACTERS:
                is_unit = next_token not in (")", "and", "or")
                unit = unit or operand.lstrip(_NUMBER_CHARACTERS) or next_token * is_unit
    return unit
