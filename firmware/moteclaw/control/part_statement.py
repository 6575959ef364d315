"""Compiles `add KIND [NAME] pin N [FIELD VALUE]...`, which stores a part and its measures."""

from moteclaw.control.devices import DeviceTable
from moteclaw.control.tokens import is_in
from moteclaw.errors import Fault, create_retry_fault
from moteclaw.reflex.records import build_full_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.control.devices import Inventory
    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record

_DISPLAY_LINE_COUNT = 8


def add_part(engine: "Engine", arguments: str, inventory: "Inventory") -> None:
    """Without `measure`, add the first measure, and each other one whose name is free."""
    arguments, has_lines, lines_text = arguments.partition(" lines ")
    words = arguments.lower().replace(",", " ").replace("=", " ").replace(":", " ").split()
    is_active_low = any([is_in(word, "low active_low active-low") for word in words])
    words = [word for word in words if not is_in(word, "active low active_low active-low true")]
    words = [word for word in words if not is_in(word, "a an on as and with named called gpio")]
    table, kind_name = DeviceTable(inventory), _get_kind_name(words.pop(0) if words else "")
    kind = engine.create_hardware().get_driver_class(kind_name)
    name = words.pop(0) if words and not is_in(words[0], "pin sda scl trig") else ""
    fields = _parse_fields(words, table)
    if "active_low" in kind.options and (
        is_active_low or table.find_wiring(fields.get("pin", ""))[1]
    ):
        fields["active_low"] = True
    if kind_name == "ssd1306":
        sensor_names = [it for it, device in table.devices.items() if device["unit"]]
        lines = [f"{it[:11]} {{{it}}}" for it in sorted(sensor_names)[:_DISPLAY_LINE_COUNT]]
        fields["options"]["lines"] = (
            [it.strip() for it in lines_text.split("|")] if has_lines else lines
        )
        name = name or "display"
    measures = [it for it in kind.measures if fields.get("measure", it[0]) == it[0]]
    default_name = {"lx": "illuminance", "cm": "distance"}.get(kind.unit, kind_name)
    for index, (measure, unit) in enumerate(measures or [(fields.get("measure", ""), kind.unit)]):
        device_name = (f"{name}_{measure}" if index else name) if name else measure or default_name
        is_taken = device_name in table.devices
        if is_taken and not (index or name) and table.devices[device_name]["kind"] != kind_name:
            device_name = f"{kind_name}_{device_name}"
        elif is_taken and index:
            continue
        elif is_taken:
            raise Fault(f"There is already a device {device_name}. Nothing was changed.")
        device_name = build_full_name("device", device_name).split()[1]
        device = {"kind": kind_name, "highest": kind.highest, "unit": unit, "new": True}
        table.register_device(device_name, device)
        own_fields = {key: it for key, it in fields.items() if key != "unit" or not index}
        table.update_fields(device_name, dict(own_fields, measure=measure))


def _get_kind_name(word: str) -> str:
    """Return the kind for the name that is printed on a part."""
    word = word.replace("-", "")
    for prefix, kind_name in (
        ("bmp280", "bme280"),
        ("sht3", "sht3x"),
        ("sht4", "sht4x"),
        ("scd4", "scd4x"),
        ("oled", "ssd1306"),
        ("relay", "switch"),
    ):
        if word.startswith(prefix):
            return kind_name
    return word


def _parse_fields(words: "list[str]", table: "DeviceTable") -> "Record":
    words = [
        it
        for index, it in enumerate(words)
        if it != "pin" or not index or words[index - 1].isdigit()
    ]
    if len(words) % 2:
        raise create_retry_fault("Write add PART NAME pin 4, or add PART sda 21 scl 22.")
    fields: Record = {"options": {}}
    for field, text in zip(words[::2], words[1::2]):
        field = "pin" if is_in(field, "sda trig") else field
        if is_in(field, "pin scl echo") and not (text.isdigit() and table.is_given(int(text))):
            raise Fault("Nothing was done, because the user has not given that pin. Which is it?")
        if is_in(field, "pin scl"):
            fields[field] = int(text)
        else:
            (fields if is_in(field, "measure address unit") else fields["options"])[field] = text
    return fields
