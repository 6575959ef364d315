"""Creates a device's driver, and shares one between the measures of a part."""

from moteclaw.parts.shared_part import MeasureDriver, SharedPart
from moteclaw.reflex.wiring import get_address, get_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.kind import Kind
    from moteclaw.storage import Record


def create_driver(kind: "type[Kind]", board: "Any", engine: "Engine", spec: "Record") -> "Kind":
    """Return the driver of the device `spec`. For an I2C kind, `spec["i2c"]` must be its bus."""
    spec, part, index, location = dict(spec, engine=engine), None, 0, ""
    if isinstance(kind.options, dict):  # the kind may have gained an option since it was stored
        for name, schema in kind.options.items():
            if "default" in schema:
                spec.setdefault(name, schema["default"])
    if kind.measures:
        names, location = [name for name, _ in kind.measures], get_location(kind, spec)
        index, spec["measures"] = names.index(spec.setdefault("measure", names[0])), []
        for device in engine.devices.values():
            other_part = device.digest and device.driver.shared_part  # a closed one has no digest
            if other_part and other_part.part_location == location:
                part = other_part
    if kind.addresses:
        spec["address"] = get_address(kind, spec)
    driver = part.driver if part else kind(board, spec)
    if kind.measures and hasattr(driver, "read_measures"):
        driver = MeasureDriver(part or SharedPart(driver, location, spec["measures"]), index)
    if not isinstance(driver, kind):
        driver.unit = kind.measures[index][1] if kind.measures else kind.unit
        driver.every_s, driver.misses, driver.uses = kind.every_s, kind.misses, kind.uses
    if kind.addresses:
        driver.uses = "write"
    return driver
