"""Builds JSON schemas from declarations, and validates and converts values against them.

Models and users write "5", true and "HIGH". Unambiguous values are converted, others rejected.
"""

import re
from collections import namedtuple

from moteclaw.codec.text import load_json, truncate_text
from moteclaw.errors import Fault
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, NamedTuple

    Schema = dict[str, Any]

    class Param(NamedTuple):
        """A tool's parameter, as `param` declares it."""

        name: str
        required: bool
        member: bytes  # its entry in the schema's `properties`, as JSON

else:
    Param = namedtuple("Param", "name required member")

_JSON_TYPES = {str: "string", float: "number", int: "integer", bool: "boolean", dict: "object"}
NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_NUMBER_PATTERN = r"[-+]?\d*\.?\d+(e[-+]?\d+)?$"
_TRUE_WORDS = ("1", "true", "high", "on", "yes")
_FALSE_WORDS = ("0", "false", "low", "off", "no")


def build_tool_schema(name: str, params: "tuple[Param, ...]") -> bytes:
    """Validate `name`, and return the JSON schema of `params`, or b"" if there are none."""
    if not 0 < len(name) <= 64 or name.strip(NAME_CHARACTERS):
        raise Fault(f"The tool name {name!r} must be 1 to 64 letters, digits, _ or -.")
    return _join_parameters(params) if params else b""


def _join_parameters(params: "Sequence[Param]") -> bytes:
    # Concatenated manually, because MicroPython's dicts do not preserve order.
    members = b",".join([param.member for param in params])
    required = system.to_json([param.name for param in params if param.required])
    tail = b"" if required == b"[]" else b',"required":' + required
    return b'{"type":"object","properties":{%s}%s}' % (members, tail)


def build_parameter(
    name: str, kind: "Any", description: str, required: bool, bounds: "dict[str, Any]"
) -> Param:
    if isinstance(kind, list) and len(kind) > 1 and isinstance(kind[0], tuple):
        members = b'"type":"array","items":' + _join_parameters(kind)
    else:
        members = system.to_json(build_value_schema(name, kind, **bounds))[1:-1]
    if description:
        members += b',"description":' + system.to_json(description)
    return Param(name, required, b"%s:{%s}" % (system.to_json(name), members))


def build_value_schema(
    name: str, kind: "Any", minimum: "Any" = None, maximum: "Any" = None, names: "Any" = ()
) -> "Schema":
    """Return the schema for `kind`. `names` lists strings that are accepted as well."""
    if isinstance(kind, list) and len(kind) == 1:
        return {
            "type": "array",
            "items": build_value_schema(name, kind[0], minimum, maximum, names),
        }
    choices = kind if isinstance(kind, tuple) else None
    kinds = [type(choice) for choice in choices] if choices else [kind]
    if kinds[0] not in list(_JSON_TYPES) or kinds.count(kinds[0]) != len(kinds):
        raise Fault(f"The kind of {name} must be str, float, int, bool, dict, (choices) or [kind].")
    schema: Schema = {"type": _JSON_TYPES[kinds[0]]}
    for key, value in (("enum", choices), ("minimum", minimum), ("maximum", maximum)):
        if value is not None:
            schema[key] = value
    return {"anyOf": (schema, {"type": "string", "enum": names})} if names else schema


def validate_arguments(
    arguments: object, schema: "Schema", accepts_led: bool = False
) -> "dict[str, Any]":
    """Return a tool's arguments, converted to the types in `schema`.

    With `accepts_led`, `pin` may also be "LED". No schema says so, because small models that are
    offered that choice pick it for every pin.
    """
    if not isinstance(arguments, dict):
        raise Fault("The arguments must be a JSON object.")
    properties, validated = schema["properties"], {}
    if accepts_led and "options" in properties:
        arguments = collect_options(arguments, properties)
    for name, raw_value in arguments.items():
        if name not in properties:
            parameter_names = ", ".join(sorted(properties)) or "none"
            raise Fault(
                f"There is no parameter {truncate_text(name, 40)}. "
                f"The parameters are: {parameter_names}."
            )
        if accepts_led and name == "pin" and str(raw_value).strip().upper() == "LED":
            validated[name] = "LED"
        elif raw_value is not None:
            validated[name] = convert_value(name, raw_value, properties[name])
    for name in schema.get("required", ()):
        if name not in validated:
            raise Fault(f"{name} is required.")
    return validated


def collect_options(arguments: "dict[str, Any]", properties: "Schema") -> "dict[str, Any]":
    """Put each of `properties` at the top level, and any other argument in `options`.

    The `device` tool validates its `options` itself, since they depend on the kind.
    """
    members = dict(arguments)
    nested = members.pop("options", None) or {}
    members.update(convert_value("options", nested, properties["options"]))
    options = {name: members.pop(name) for name in list(members) if name not in properties}
    return dict(members, options=options) if options else members


def convert_value(name: str, raw_value: object, schema: "Schema") -> "Any":
    """Return `raw_value` converted to `schema`. Raise a Fault that states the expected form."""
    expected = []
    for option in schema.get("anyOf", (schema,)):
        try:
            return _convert_to_type(raw_value, option)
        except ValueError:
            expected.append(describe_schema(option))
    raise Fault(
        f"{name} must be {' or '.join(expected)}; got {truncate_text(repr(raw_value), 40)}."
    )


def _convert_to_type(raw_value: "Any", schema: "Schema") -> "Any":
    json_type = schema["type"]
    if json_type in ("array", "object"):
        if json_type == "array" and isinstance(raw_value, str):  # a lone item, or the list as text
            raw_value = load_json(raw_value.encode()) if raw_value.startswith("[") else [raw_value]
        if not isinstance(raw_value, list if json_type == "array" else dict):
            raise ValueError
        return (
            [_convert_to_type(item, schema["items"]) for item in raw_value]
            if json_type == "array"
            else raw_value
        )
    choices, normalized = schema.get("enum"), str(raw_value).strip().lower()
    if json_type == "string":
        matches = [choice for choice in choices or () if choice.lower() == normalized]
        if type(raw_value) not in (str, int) or (
            choices and raw_value not in matches and len(matches) != 1
        ):
            raise ValueError
        return matches[0] if len(matches) == 1 else str(raw_value)
    if normalized in _TRUE_WORDS + _FALSE_WORDS and (
        json_type == "boolean" or sorted(choices or ()) == [0, 1]
    ):
        return (
            normalized in _TRUE_WORDS if json_type == "boolean" else int(normalized in _TRUE_WORDS)
        )
    if json_type == "boolean" or len(normalized) > 40 or not re.match(_NUMBER_PATTERN, normalized):
        raise ValueError  # Python would also take nan and 1_0, and MicroPython "." and "e4"
    value = int(normalized) if normalized.lstrip("+-").isdigit() else float(normalized)
    if not schema.get("minimum", -1e38) <= value <= schema.get("maximum", 1e38):
        raise ValueError
    if (choices and value not in choices) or (json_type == "integer" and value != int(value)):
        raise ValueError
    return int(value) if json_type == "integer" else float(value)


def describe_schema(schema: "Schema") -> str:
    if "enum" in schema:
        return "one of " + ", ".join([str(choice) for choice in schema["enum"]])
    description = ("an " if schema["type"][0] in "aio" else "a ") + schema["type"]
    if "items" in schema:
        return f"{description}, each item {describe_schema(schema['items'])}"
    for key, bound in (("minimum", ", at least "), ("maximum", ", at most ")):
        if key in schema:
            description += bound + str(schema[key])
    return description
