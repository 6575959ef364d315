"""Estimates the heap that the drivers of a device's kind take, on 64 bits."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.storage import Record

_DRIVER_BYTES = 1100  # the code of any other kind, which its devices share
_I2C_BYTES = 2400  # the code that all I2C parts share
_BYTES_PER_LINE = 32  # of a display, beside its text


def estimate_driver_bytes(record: "Record", counted: "set[object]") -> int:
    """Return the bytes that `record` adds to those of the keys in `counted`, and add its keys."""
    # Each of these has its code and its state once for each physical part.
    part_sizes = (
        " ads1115 1900 aht20 1650 bh1750 1000 bme280 2650 hcsr04 1800 ina219 1800 "
        "pulse_counter 3200 scd4x 1800 sht3x 1400 sht4x 1400 ssd1306 1200 "
    )
    size_text = part_sizes.partition(f" {record['kind']} ")[2].partition(" ")[0]
    key = repr([record.get(field) for field in ("kind", "pin", "scl", "address")])
    costs = [(key, int(size_text))] if size_text.isdigit() else [(record["kind"], _DRIVER_BYTES)]
    costs += [("I2C", _I2C_BYTES)] * (size_text.isdigit() and "scl" in record)
    size = sum([cost for key, cost in costs if key not in counted])
    counted.update([key for key, _ in costs])
    if isinstance(lines := record.get("lines"), list):
        size += sum([len(str(line)) + _BYTES_PER_LINE for line in lines])
    return size
