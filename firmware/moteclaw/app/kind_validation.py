"""Validates the `KINDS` of a user's module."""

from moteclaw.errors import Fault
from moteclaw.reflex.kind import Kind
from moteclaw.reflex.records import OUTPUT_FIELDS, SENSOR_FIELDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The core has special cases for these. A user's driver replaces the built-in one of any other
# kind, so that a release with a new driver does not break a module that has its own.
_RESERVED_KINDS = (
    "switch pwm servo neopixel button analog ds18b20 dht11 dht22 sht3x ds3231 chip_temperature "
    "number formula"
)
_STANDARD_OPTIONS = "active_low scl address measure count frequency"
_RESERVED_FIELDS = (  # of a record, a tool call or a driver's `spec`
    "action after at cron declared engine expression i2c kind measures name options paused pin "
    "request sda then unit until value when"
)
_OPTION_TYPES = "string number integer boolean"
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_-."
_MAX_NAME_LENGTH = 32


def register_kinds(registered_kinds: "dict[str, type[Kind]]", kinds: "Any") -> None:
    """Add `kinds` to `registered_kinds`. Raise Fault, with the remedy, if one is malformed."""
    pairs = list(kinds.items()) if isinstance(kinds, dict) else kinds
    if not isinstance(pairs, (list, tuple)) or not all(
        [isinstance(pair, (list, tuple)) and len(pair) == 2 for pair in pairs]
    ):
        raise Fault('KINDS must be a dict of names and classes, as in KINDS = {"probe": Probe}.')
    for name, kind in pairs:
        if problem := _find_name_problem(name) or _find_class_problem(kind):
            raise Fault(f"KINDS[{name!r}] {problem}")
        if registered_kinds.setdefault(name, kind) is not kind:
            raise Fault(
                f"KINDS[{name!r}] is also a kind in {registered_kinds[name].__module__}. "
                "Rename one of them."
            )


def _find_name_problem(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME_LENGTH) or name.strip(
        _NAME_CHARACTERS
    ):
        return (
            f"has an invalid name. Use a string of up to {_MAX_NAME_LENGTH} lower-case letters "
            "a to z, digits, _, - and ., such as soil_probe."
        )
    if name in _RESERVED_KINDS.split():
        return f"has the name of a built-in kind. Rename it, for example to my_{name}."
    return ""


def _find_class_problem(kind: "Any") -> str:
    if isinstance(kind, Kind):
        return f"is an instance. Give the class {type(kind).__name__}, without calling it."
    if not (isinstance(kind, type) and issubclass(kind, Kind)):
        return "is not a subclass of Kind. Derive its class from moteclaw.reflex.kind.Kind."
    if not isinstance(kind.highest, (int, float)) or kind.highest < 0:
        return "has an invalid highest. Set it to the output's maximum value, such as 1 or 100."
    if kind.highest and kind.write is Kind.write:
        return "is an output, since it sets highest, but has no write. Define write(self, value)."
    if kind.highest and "generator" in repr(kind.write):
        return "has an async write, which would never run. Define it with def."
    if not all([isinstance(it, tuple) and len(it) == 2 for it in kind.measures]):
        return 'has invalid measures. Give each name and unit, as in (("humidity", "%"),).'
    if isinstance(kind.addresses, int) or not all([it in range(128) for it in kind.addresses]):
        return "has invalid addresses. Give a tuple of 7-bit I2C addresses, as in (0x44,)."
    can_read_measures = kind.measures and hasattr(kind, "read_measures")
    if not (kind.highest or can_read_measures) and kind.read is Kind.read:
        return "is a sensor with no read. Define read(self), or set highest to make it an output."
    if kind.uses and kind.uses not in ("read", "analog", "write"):
        return 'has an invalid uses. Set it to "read", "analog" or "write", or to "" for no pin.'
    if kind.options and isinstance(kind.options, str):
        return f"has a string as its options. Make it a tuple: ({kind.options!r},)."
    for name, schema in kind.options.items() if isinstance(kind.options, dict) else ():
        if problem := _find_option_problem(name, schema):
            return f"has the option {name}, {problem}"
    return ""


def _find_option_problem(name: str, schema: "Any") -> str:
    if schema == {} and name in _STANDARD_OPTIONS.split():
        return ""
    reserved_names = f"{_STANDARD_OPTIONS} {OUTPUT_FIELDS} {SENSOR_FIELDS} {_RESERVED_FIELDS}"
    if name in reserved_names.split() or _find_name_problem(name):
        return "whose name is invalid or has another meaning. Rename it."
    if isinstance(schema, dict) and schema.get("type") == "array":
        schema = schema.get("items")
    if not (isinstance(schema, dict) and schema.get("type") in _OPTION_TYPES.split()):
        return 'which needs a JSON schema such as {"type": "number", "default": 1}.'
    return ""
