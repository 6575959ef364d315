"""Validates and describes the measures and options that a kind declares for itself."""

from moteclaw.codec.text import truncate_text
from moteclaw.errors import Fault
from moteclaw.reflex.units import get_native_unit, list_measures
from moteclaw.reflex.wiring import format_addresses
from moteclaw.runtime import system
from moteclaw.schema import convert_value, describe_schema

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.context import Hardware
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.kind import Kind
    from moteclaw.storage import Record


def apply_measure(record: "Record", kind: "type[Kind]") -> None:
    """Validate the record's `measure`, and store its unit if that is not the kind's."""
    names = [name for name, _ in list_measures(kind)]
    if record.get("measure", names[0]) not in names:
        raise Fault(
            f"measure of a {record['kind']} must be one of {describe_measures(kind)}; "
            f"got {truncate_text(record['measure'], 30)}."
        )
    if (unit := get_native_unit(record, kind)) and unit != kind.unit:
        record.setdefault("unit", unit)


def drop_stale_unit(engine: "Engine", record: "Record", measure: str) -> None:
    """Remove the stored `unit` if `measure` changes what the device reads to another unit."""
    kind = engine.create_hardware().get_driver_class(record["kind"])
    new_fields = {"measure": measure.strip().lower()} if measure else {}
    if get_native_unit(new_fields, kind) != get_native_unit(record, kind):
        record.pop("unit", None)


def apply_options(record: "Record", kind: "type[Kind]", allowed_fields: "list[str]") -> None:
    """Turn `record["options"]` into fields, validate each declared option, and add the defaults."""
    given, schemas = record.pop("options", {}), _get_option_schemas(kind)
    try:
        for name in given:
            if name not in schemas:
                raise Fault(
                    f"There is no parameter {truncate_text(name, 40)}. "
                    f"A {record['kind']} takes: {', '.join(allowed_fields)}."
                )
        for name, schema in schemas.items():
            value = _convert_option(name, given.get(name, record.pop(name, None)), schema)
            if value is not None:
                record[name] = int(value) if isinstance(value, float) and not value % 1 else value
    except Fault as fault:
        raise Fault(f"{fault}{describe_options(kind)}")


def _convert_option(name: str, value: "Any", schema: "Record") -> "Any":
    """An empty `value` selects the default, and so does 0 unless it is valid."""
    if value not in (None, "", []):
        try:
            return convert_value(name, value, schema)
        except Fault:
            if value:
                raise
    if "default" not in schema:
        raise Fault(f"{name} is required.")
    return schema["default"]


def _get_option_schemas(kind: "type[Kind]") -> "dict[str, Record]":
    """Return the kind's own options. A standard one, such as `active_low`, has no schema."""
    options = kind.options if isinstance(kind.options, dict) else {}
    return {name: schema for name, schema in options.items() if schema}


def describe_options(kind: "type[Kind]") -> str:
    """Return a sentence that starts with a space, or "" if the kind has no options of its own."""
    phrases = []
    for name, schema in sorted(_get_option_schemas(kind).items()):
        default = system.to_json(schema.get("default")).decode()
        phrase = f"{name} ({describe_schema(schema)}; "
        phrase += f"default {default})" if "default" in schema else "required)"
        phrases.append(phrase + (": " + schema["description"] if "description" in schema else ""))
    return f" Its options: {'. '.join(phrases)}." if phrases else ""


def describe_measures(kind: "type[Kind]") -> str:
    return ", ".join([f"{name} ({unit})" if unit else name for name, unit in list_measures(kind)])


def describe_kind(hardware: "Hardware", name: str) -> str:
    """Return what the kind `name` measures and takes, or without a name the list of kinds."""
    if not (name := name.strip().lower()):
        names = ", ".join(hardware.list_kind_names())
        return f"The kinds are: {names}. Name one to see its measures and options."
    kind = hardware.get_driver_class(name)
    text = f"{name} is {'an output' if kind.highest else 'a sensor'}"
    if kind.addresses:
        text += f" on I2C, with address {format_addresses(kind)}"
    if measures := describe_measures(kind):
        text += f". Add a device for each measure: {measures}"
    elif kind.unit:
        text += f", in {kind.unit}"
    schemas = _get_option_schemas(kind)
    if standard_options := sorted([option for option in kind.options if option not in schemas]):
        text += f". It takes {', '.join(standard_options)}"
    return f"{text}.{describe_options(kind)}"
