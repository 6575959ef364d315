"""Checks that a sensor's `unit` is true, and that a change of unit moves no threshold."""

from moteclaw.errors import Fault
from moteclaw.reflex.dependencies import list_read_words
from moteclaw.reflex.units import (
    convert_temperature,
    converts_unit,
    get_native_unit,
    is_same_unit,
    parse_temperature_unit,
)
from moteclaw.storage import find_record, read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.kind import Kind
    from moteclaw.storage import Record

_RAW_UNITS = "raw,count,counts,raw counts,adc"


def validate_unit(engine: "Engine", record: "Record", kind: "type[Kind]") -> None:
    """Raise Fault if `unit` would only relabel unscaled readings, unless it is stored so."""
    native_unit = get_native_unit(record, kind)
    if native_unit and not (
        converts_unit(record, kind) or is_same_unit(record["unit"], native_unit)
    ):
        stored = None if engine.is_stopped else find_record(engine.path, record["name"])
        _reject_new_label(record, stored, native_unit)


def is_uncalibrated(record: "Record") -> bool:
    """Return whether `record` is an analog input with a `unit` that needs a `scale`."""
    is_unscaled = record.get("kind") == "analog" and "scale" not in record
    return is_unscaled and record.get("unit", "raw").lower() not in _RAW_UNITS.split(",")


def validate_analog_unit(record: "Record", old: "Record | None") -> None:
    """Like `validate_unit`, for an edit. A file may give the unit ahead of `/calibrate`."""
    if is_uncalibrated(record):
        _reject_new_label(record, old, "raw counts")


def _reject_new_label(record: "Record", stored: "Record | None", native_unit: str) -> None:
    fields = ("kind", "unit", "scale", "measure")
    if not stored or any([stored.get(field) != record.get(field) for field in fields]):
        remedy = "Use °C, °F or K" if parse_temperature_unit(native_unit) else 'Set unit to ""'
        raise Fault(
            f"This {record['kind']} reads {native_unit}, which cannot be converted to "
            f"{record['unit']}. {remedy}, or give a scale of [raw, value] points."
        )


def apply_unit_change(engine: "Engine", record: "Record", old: "Record", fields: "Record") -> None:
    """If the temperature unit changed, convert the `scale` and `valid` that `fields` omits.

    Raises Fault if a rule compares the sensor.
    """
    kind = engine.create_hardware().get_driver_class(record["kind"])
    old_unit, unit = [
        parse_temperature_unit(it.get("unit", get_native_unit(it, kind))) for it in (old, record)
    ]
    if not (old_unit and unit) or old_unit == unit:
        return
    if "scale" in record and "scale" not in fields:
        record["scale"] = [
            [raw, convert_temperature(value, old_unit, unit)] for raw, value in record["scale"]
        ]
    if "valid" in record and "valid" not in fields:
        record["valid"] = [convert_temperature(value, old_unit, unit) for value in record["valid"]]
    if "offset" in record and "offset" not in fields:
        zero, shifted = [convert_temperature(it, old_unit, unit) for it in (0, record["offset"])]
        record["offset"] = round(shifted - zero, 2)
    if "value" in record and "value" not in fields:
        record["value"] = convert_temperature(record["value"], old_unit, unit)
    name = record["name"].split()[1]
    for rule in read_records(engine.path):
        tokens = list_read_words(rule)
        if any([word == name and tokens[i + 1] != "failed" for i, word in enumerate(tokens)]):
            raise Fault(
                f"{rule['name']} compares {name} in {old_unit}, so unit {unit} would move its "
                "threshold. Remove the rule, change the unit, and add the rule again."
            )


def validate_comparison(left_name: str, left_unit: str, right_name: str, right_unit: str) -> None:
    """Raise Fault if the two sensors measure temperature in different units."""
    left_unit, right_unit = parse_temperature_unit(left_unit), parse_temperature_unit(right_unit)
    if left_unit and right_unit and left_unit != right_unit:
        raise Fault(
            f"{left_name} is in {left_unit} and {right_name} is in {right_unit}. "
            "Give them the same unit to compare them."
        )
