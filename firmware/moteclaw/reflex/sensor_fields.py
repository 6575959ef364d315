"""Validates the fields of a setpoint and of a formula, and a sensor's filters."""

from moteclaw.errors import Fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.kind import Kind
    from moteclaw.storage import Record

_MAX_MEDIAN_COUNT = 15
_MAX_AVERAGE_S = 86_400


def validate_sensor_fields(record: "Record", kind: "Kind | type[Kind]") -> None:
    if kind.is_setpoint and not -1e9 < record.get("value", 1e9) < 1e9:
        raise Fault("A number needs a value, of less than 1e9 in magnitude.")
    if record["kind"] == "formula" and "expression" not in record:
        raise Fault('A formula needs an expression, such as "dew_point(temp, humidity)".')
    if (count := record.get("median", 3)) % 2 == 0 or not 3 <= count <= _MAX_MEDIAN_COUNT:
        raise Fault(f"median is an odd number of readings, from 3 to {_MAX_MEDIAN_COUNT}.")
    if not 0.1 <= record.get("average_s", 1) <= _MAX_AVERAGE_S:
        raise Fault(f"average_s must be from 0.1 to {_MAX_AVERAGE_S}.")
    if "offset" in record and kind.max_raw_value == 1 and "scale" not in record:
        raise Fault(f"A {record['kind']} reads 0 or 1, so it has no offset. See active_low.")
