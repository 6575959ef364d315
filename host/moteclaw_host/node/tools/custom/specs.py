"""Parses and validates custom tool specs, in freeclaw's format."""

import re
from pathlib import Path
from typing import Any
lazy import difflib

from moteclaw import Fault
from moteclaw_host.common import json_file
from moteclaw_host.node.workspace.path_policy import PathPolicy, translate_os_errors

ToolSpec = dict[str, Any]

PLACEHOLDER_PATTERN = re.compile(r"\{\{\s*(\w+)\s*\}\}", re.ASCII)
_MAX_SPEC_BYTES = 16_000
_REQUIRED_FIELDS = ("name", "description", "parameters", "argv")
_FIELD_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "name": ((str,), "a string"),
    "description": ((str,), "a string"),
    "parameters": ((dict,), "a JSON schema"),
    "argv": ((list,), "a list of strings"),
    "type": ((str,), '"command"'),
    "workdir": ((str,), '"tool_dir" or "tool_root"'),
    "env": ((dict,), "an object of strings"),
    "stdin": ((str,), "a string"),
    "timeout_s": ((int, float), "a number above 0"),
    "max_output_bytes": ((int,), "a whole number, 100 or more"),
    "block_network": ((bool,), "true or false"),
    "parse_json": ((bool,), "true or false"),
}
_SCALAR_TYPES = ("string", "number", "integer", "boolean")


def read_spec(path_policy: PathPolicy, path: Path) -> ToolSpec:
    """Read, normalize and validate the spec at `path`. Raise `Fault` if it is invalid."""
    with translate_os_errors("The spec cannot be read"):
        data = path_policy.read_bytes(path_policy.format_path(path), _MAX_SPEC_BYTES)
    document = json_file.parse_json(data, "The spec", parse_constant=str)
    if not isinstance(document, dict):
        raise Fault("The spec must hold one JSON object.")
    spec = {key.strip().lower(): value for key, value in document.items() if value is not None}
    for key in _REQUIRED_FIELDS:
        if key not in spec:
            raise Fault(f"{key} is required.")
    for key in spec.keys() - _FIELD_TYPES.keys():
        if close_matches := difflib.get_close_matches(key, _FIELD_TYPES, 1, 0.8):
            raise Fault(f"{key} is not a field. Did you mean {close_matches[0]}?")
    for key in spec.keys() & {"name", "type", "workdir"}:
        if isinstance(spec[key], str):
            spec[key] = spec[key].strip() if key == "name" else spec[key].strip().lower()
    for key, (allowed_types, expected) in _FIELD_TYPES.items():
        if key in spec and not (
            type(spec[key]) in allowed_types and _is_valid_field(key, spec[key])
        ):
            raise Fault(f"{key} must be {expected}.")
    if not re.fullmatch(r"[A-Za-z_]\w{0,63}", spec["name"], re.ASCII):
        raise Fault("name must be up to 64 letters, digits or _, and not start with a digit.")
    known_names = {"args_json", *build_parameter_schema(spec)["properties"]}
    for text in list_templates(spec):
        for name in set(PLACEHOLDER_PATTERN.findall(text)) - known_names:
            raise Fault(f"{{{{{name}}}}} is not one of its parameters.")
    return spec


def list_templates(spec: ToolSpec) -> list[str]:
    return [*spec["argv"], *spec.get("env", {}).values(), spec.get("stdin", "")]


def build_parameter_schema(spec: ToolSpec) -> ToolSpec:
    """Return the spec's parameters as a schema that all providers and the core accept."""
    schema = spec["parameters"]
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if schema.get("type", "object") != "object" or not isinstance(properties, dict):
        raise Fault('parameters must have "type": "object", and its properties in an object.')
    if not isinstance(required, list) or any(name not in list(properties) for name in required):
        raise Fault("required must list names from properties.")
    simplified = {name: _simplify_schema(name, properties[name]) for name in properties}
    return {"type": "object", "properties": simplified, "required": required}


def _simplify_schema(name: str, schema: Any, depth: int = 0) -> ToolSpec:
    """Return `schema` with exactly one type, or as an `anyOf` of such schemas."""
    if not isinstance(schema, dict) or depth > 8:
        raise Fault(f'The parameter {name} needs a schema, such as {{"type": "string"}}.')
    json_type, choices = schema.get("type"), schema.get("enum", [""])
    bounds = [schema.get(key, 0) for key in ("minimum", "maximum")]
    if not choices or not isinstance(choices, list) or {*map(type, bounds)} - {int, float}:
        raise Fault(f"The enum, minimum or maximum of {name} is of the wrong kind.")
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(json_type, list):
        options = [{**schema, "type": type_name} for type_name in json_type]
    if isinstance(options, list):
        non_null_options = [
            option
            for option in options
            if not (isinstance(option, dict) and _is_null_schema(option))
        ]
        simplified_options = [
            _simplify_schema(name, option, depth + 1) for option in non_null_options or [None]
        ]
        simplified_options = [
            inner for option in simplified_options for inner in option.get("anyOf", [option])
        ]
        description_field = (
            {"description": schema["description"]} if "description" in schema else {}
        )
        return (
            simplified_options[0]
            if len(simplified_options) == 1 or depth
            else {"anyOf": simplified_options}
        ) | description_field
    choices = [choice for choice in choices if choice is not None]
    json_type = json_type or (
        "string" if all(isinstance(choice, str) for choice in choices) else "number"
    )
    if json_type not in (*_SCALAR_TYPES, "array", "object"):
        raise Fault(f"The type of {name} must be one of {', '.join(_SCALAR_TYPES)}, array, object.")
    result = {key: schema[key] for key in schema if key not in ("anyOf", "items")}
    result["type"] = json_type
    if "enum" in schema:
        if not choices or {*map(type, choices)} - (
            {str} if json_type == "string" else {int, float}
        ):
            raise Fault(f"The enum of {name} must be all strings or all numbers, as its type says.")
        result["enum"] = choices
    if json_type == "array":
        result["items"] = _simplify_schema(name, schema.get("items", {}), depth + 1)
    return result


def _is_null_schema(schema: ToolSpec) -> bool:
    return bool(schema.get("type") == "null")


def _is_valid_field(key: str, value: Any) -> bool:
    match key:
        case "argv":
            return bool(value) and all(isinstance(argument, str) for argument in value)
        case "env":
            return all(name.isidentifier() and isinstance(value[name], str) for name in value)
        case "type":
            return bool(value == "command")
        case "workdir":
            return value in ("tool_dir", "tool_root")
        case "timeout_s":
            return bool(value > 0)
        case "max_output_bytes":
            return bool(value >= 100)
    return True
