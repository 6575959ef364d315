"""What device records imply, for code that must work whether or not the devices are running."""

from collections import namedtuple

from moteclaw.errors import Fault
from moteclaw.reflex.kind import Kind
from moteclaw.reflex.lexer import get_short_name, parse_safe_value
from moteclaw.reflex.state import GUARD_FIELDS
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, NamedTuple

    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record, Records

    class LimitInfo(NamedTuple):
        """The attributes of `Limits` that rules depend on."""

        max_active_ms: int
        rest_ms: int

    # A device's lowest and highest value, whether it is binary, and the name of its backup.
    Domain = tuple[float, float, bool, str]

    class DeviceInfo(NamedTuple):
        """The properties of a device that rules depend on. It has a running device's first six."""

        highest: int
        unit: str
        safe: float
        limits: LimitInfo | None  # None if it has no maximum active period and no rest
        driver: Kind | type[Kind]
        guard_fields: Record
        domain: Domain | None  # only `read_device_infos` computes it

    DeviceInfos = dict[str, DeviceInfo]
    DeviceTable = Mapping[str, Any]  # `DeviceInfos`, or the running `engine.devices`

else:
    LimitInfo = namedtuple("LimitInfo", "max_active_ms rest_ms")
    DeviceInfo = namedtuple("DeviceInfo", "highest unit safe limits driver guard_fields domain")

UNBOUNDED = 1e30  # a sensor rejects a reading of this magnitude


def read_device_infos(engine: "Engine", records: "Records | None" = None) -> "DeviceInfos":
    """Return the devices in `records`, by default the stored ones, by name.

    One with no kind and no placeholder is omitted.
    """
    hardware = engine.create_hardware() if records or not engine.is_synchronized else None
    devices = {}
    for record in records() if records else read_records(engine.path):
        if "kind" in record:
            name = get_short_name(record)
            kind: Any = name in engine.devices and engine.devices[name].driver
            try:
                kind = hardware.get_driver_class(record["kind"]) if hardware else kind
            except Fault:  # a running driver is then a placeholder
                pass
            if kind:
                devices[name] = create_device_info(record, kind, compute_domain(record, kind))
    return devices


def create_device_info(
    record: "Record", kind: "Kind | type[Kind]", domain: "Domain | None" = None
) -> "DeviceInfo":
    max_active_s = record.get("max_on_s") or record.get("max_off_s", 0)
    rest_ms = round(record.get("rest_s", 0) * 1000)
    return DeviceInfo(
        kind.highest,
        record.get("unit", kind.unit),
        parse_safe_value(record, kind) if "safe" in record else 0,
        LimitInfo(round(max_active_s * 1000), rest_ms) if max_active_s or rest_ms else None,
        # A board loads a copy of a part's class for each device, and cannot keep them all.
        Kind if (kind.measures or kind.addresses) and not kind.max_raw_value else kind,
        {field: record[field] for field in GUARD_FIELDS.split() if field in record},
        domain,
    )


def compute_domain(record: "Record", kind: "Kind | type[Kind]") -> "Domain":
    max_value = kind.highest or ("scale" not in record and kind.max_raw_value)
    is_binary = max_value == 1 and "average_s" not in record
    low, high = record.get("valid", (-UNBOUNDED, UNBOUNDED))
    if kind.is_setpoint:  # an owner can set it outside `valid`
        low, high = -UNBOUNDED, UNBOUNDED
    offset = record.get("offset", 0)
    if "scale" in record and record.get("unit") == "%":
        max_value, offset = 100, 0
    if max_value:
        low, high = [min(max(it, offset), max_value + offset) for it in (low, high)]
    return low, high, is_binary, record.get("backup", "")
