"""Builds a call's inventory: the stored devices, and new ones that it declares or only names."""

from moteclaw.codec.text import truncate_text
from moteclaw.control.devices import DeviceTable, Inventory, get_pin_alias
from moteclaw.control.stated_wiring import select_pin
from moteclaw.control.tokens import HINT_START, get_pin_number, is_in, tokenize_text
from moteclaw.errors import Fault, create_retry_fault
from moteclaw.reflex.lexer import get_short_name
from moteclaw.reflex.units import parse_temperature_unit
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.context import CallContext
    from moteclaw.storage import Record

_PROMPT_BYTES = 400  # of each earlier message


def create_inventory(context: "CallContext", request: "Record", declarations: "Any") -> Inventory:
    engine, user_text = context.get_engine(), request.get("text")
    if user_text is not None:  # a follow-up may refer to a pin from an earlier message
        for turn in list(context.agent.history.iter_turns(request.get("chat", "")))[::-1]:
            prompt = bytes(turn[:_PROMPT_BYTES]).split(b'"}')[0].partition(b'"content":"')[2]
            prompt = prompt.partition(HINT_START.encode())[0]
            user_text += "\0" + bytes([byte for byte in prompt if byte < 128]).decode()
    inventory = Inventory({}, {}, [], user_text, {})
    table = DeviceTable(inventory)
    for record in read_records(engine.path):
        if "kind" in record:
            name = get_short_name(record)
            kept: Record = {
                key: record[key] for key in ("kind", "pin", "active_low") if key in record
            }
            device = engine.devices[name]
            table.register_device(name, dict(kept, highest=device.highest, unit=device.unit))
    for declaration in declarations:
        _declare_device(table, declaration)
    return inventory


def _declare_device(table: DeviceTable, declaration: "Record") -> None:
    """Add one item of the `new_devices` argument. It never changes a stored device."""
    pin, label = _parse_pin(declaration.get("pin")), str(declaration.get("name", ""))
    alias = "_".join(tokenize_text(label)).replace("-", "_")
    is_active_low = str(declaration.get("active_low")).lower() in ("true", "1")
    if pin is None or not table.is_given(pin):
        return
    _reject_ignored_fields(declaration)
    kind, pin_alias = _parse_kind(declaration.get("kind")), get_pin_alias(pin)
    stated_kind, is_stated_low = table.find_wiring(pin)
    kind, is_active_low = stated_kind or kind, is_active_low or is_stated_low
    existing_device = table.devices.get(alias)
    if existing_device and existing_device.get("pin") != pin:
        if alias in (table.user_text or alias).lower() and table.is_given(pin, labelled=True):
            raise _create_rewiring_fault(alias, existing_device)
        alias = pin_alias
    owner = table.aliases.get(pin_alias)
    if owner and not (kind.startswith("dht") and alias not in table.devices):
        if is_active_low and not table.devices[owner].get("active_low"):
            raise _create_rewiring_fault(owner, table.devices[owner])
        table.aliases.setdefault(alias, owner)
        return
    name = table.add_new_device(alias, pin, kind, is_active_low)
    if name != pin_alias or is_active_low or kind not in ("switch", "pwm"):
        table.require_stored(name)


def _reject_ignored_fields(declaration: "Record") -> None:
    """Raise Fault for a field that bears on safety, since `new_devices` would not store it."""
    for field, value in declaration.items():
        is_ignored = field.startswith(("max_", "rest", "limit", "safe", "valid", "scale", "ask"))
        if field == "unit":
            is_ignored = parse_temperature_unit(str(value)) in ("°F", "K")
        if is_ignored and value and value not in ("off", "none"):
            raise create_retry_fault(
                f"new_devices has no {truncate_text(field, 20)}. Leave it out. For a limit, call "
                "set_limit. Write a unit after its number in when."
            )


def _parse_pin(value: object) -> "int | str | None":
    token = "".join(tokenize_text(str(value)))
    return "LED" if token == "led" else get_pin_number("pin" * token.isdigit() + token)


def _parse_kind(value: object) -> str:
    kind = str(value).lower()
    if is_in(kind, "relay led switch none"):
        return "switch"
    if not is_in(kind, "pwm servo neopixel button analog ds18b20 dht11 dht22"):
        raise Fault(
            f"To add a {truncate_text(kind, 20)}, call more_tools and then use the device tool."
        )
    return kind


def _create_rewiring_fault(name: str, device: "Record") -> Fault:
    polarity = "low" if device.get("active_low") else "high"
    return create_retry_fault(
        f"{name} is already stored on pin {device.get('pin')}, active {polarity}. Leave it out of "
        "new_devices. To rewire it, use the device tool from more_tools."
    )


def bind_labels(when: str, do: str, inventory: Inventory) -> None:
    """Give the unknown first word of each clause the pin that the user has put it on."""
    table = DeviceTable(inventory)
    if not table.list_labelled_pins():
        return
    for text, is_sensor in ((when, True), (do, False)):
        for clause in text.replace(" and ", ";").replace(" or ", ";").split(";"):
            tokens = [
                token for token in tokenize_text(clause) if not is_in(token, "the turn not (")
            ]
            if tokens and _is_label(tokens, is_sensor) and not table.pop_device(tokens[:]):
                _bind_label(table, tokens, is_sensor)


def _is_label(tokens: "list[str]", is_sensor: bool) -> bool:
    """Return whether the clause starts with a device name rather than a time or a verb."""
    if not is_sensor:
        verbs = "notify alert ask remind send say wait read summary all toggle blink flash fade"
        return not is_in(tokens[0], verbs)
    keywords = "< > <= >= == = above below on off high low pressed open closed detected"
    is_time = is_in(tokens[0], "time day daily every at in on now change abs")
    return not is_time and any([is_in(token, keywords) for token in tokens[1:]])


def _bind_label(table: DeviceTable, tokens: "list[str]", is_sensor: bool) -> None:
    end = 1
    while end < min(len(tokens), 3) and _is_name_part(tokens[end]):
        end += 1
    alias = "_".join(tokens[:end])
    pin = select_pin(table.user_text or "", tokens[0].split("_")[0], is_sensor, table.aliases)
    if pin is not None:
        kind, is_active_low = table.find_wiring(pin)
        table.add_new_device(alias, pin, kind or "switch", is_active_low)


def _is_name_part(token: str) -> bool:
    keywords = "on off high low for to is set above below pressed open closed detected in at"
    keywords += " toggle blink over"
    colors = " red green blue yellow orange purple white"
    return token.isalpha() and not is_in(token, keywords + colors)
