"""Validation of a complete set of devices, rules and jobs before any of it is stored."""

__lazy_modules__ = [
    "moteclaw.reflex.derived_sensors",
    "moteclaw.reflex.dynamic_values",
    "moteclaw.reflex.guard_validation",
    "moteclaw.reflex.sun",
]

from binascii import crc32

from moteclaw.errors import Fault
from moteclaw.reflex.actions import (
    ACTION_DURATION,
    ACTION_SIZE,
    ACTION_VALUE,
    EFFECT_INTERLOCK,
    get_action_effect,
    parse_actions,
    validate_template,
)
from moteclaw.reflex.capacity import validate_capacity
from moteclaw.reflex.conditions import OP_AND, OP_FAILED, OP_NOT, parse_condition
from moteclaw.reflex.derived_sensors import validate_formulas
from moteclaw.reflex.device_info import create_device_info, read_device_infos
from moteclaw.reflex.dynamic_values import validate_dynamic_value
from moteclaw.reflex.guard_validation import validate_guarded_actions, validate_inhibit
from moteclaw.reflex.lexer import get_short_name, tokenize_expression
from moteclaw.reflex.satisfiability import find_contradiction
from moteclaw.reflex.state import read_file_header, read_semantics_version
from moteclaw.reflex.sun import get_location
from moteclaw.reflex.units import is_same_unit
from moteclaw.runtime import system
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from moteclaw.reflex.device_info import DeviceInfos, DeviceTable
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.lexer import Devices
    from moteclaw.storage import Changes, Record, Records


_MAX_ACTIONS = 16
_MAX_ACTION_LENGTH = 240


def validate_records(engine: "Engine", records: "Records", changes: "Changes" = ()) -> "Record":
    """Validate `records` and return the file header that the hardware requires.

    If `records` are the running ones with `changes` applied, only what those can affect is checked.
    Raises Fault with the name of the invalid record.
    """
    changes = changes if engine.is_synchronized else ()
    header = read_file_header(engine.path) if changes and not has_device_changes(changes) else {}
    current_name = [""]  # the record being validated
    devices: DeviceTable = engine.devices
    keeps_devices = "semantics" in header  # an earlier release's header lacks other fields too
    try:
        validate_capacity(engine, records, current_name)
        if not keeps_devices:
            devices, header = validate_devices(engine, records, current_name)
            header["semantics"] = read_semantics_version(engine.path)
            system.collect()  # no stale stack pointer refers to the hardware object here
        validate_automations(devices, records, changes, current_name)
        del devices
        if not changes or any([new and ("when" in new or "inhibit" in new) for _, new in changes]):
            validate_new_conditions(engine, records, changes, keeps_devices, current_name)
    except Fault as fault:
        raise Fault(f"{current_name[0]}: {fault}" if current_name[0] else str(fault))
    except (TypeError, LookupError, AttributeError, ValueError):
        raise Fault(f"{engine.path} is damaged at {current_name[0]}.")
    return header


def has_device_changes(changes: "Changes") -> bool:
    return any([name.startswith("device ") for name, _ in changes])


def validate_devices(
    engine: "Engine", records: "Records", current_name: "list[str]"
) -> "tuple[DeviceInfos, Record]":
    """Validate the device records and return `(device_infos, file_header)`.

    `current_name[0]` is set to the name of the record being validated.
    """
    hardware, device_infos, backups, expressions = engine.create_hardware(), {}, [], {}
    templates = []
    for record in records():
        current_name[0] = name = record["name"]
        if name.startswith("device "):
            kind = hardware.validate_device(record)
            device_infos[get_short_name(record)] = create_device_info(record, kind)
            if record["kind"] == "formula":
                expressions[get_short_name(record)] = record["expression"]
            backups += (
                [(name, get_short_name(record), record["backup"])] if "backup" in record else []
            )
            for option, schema in kind.options.items() if isinstance(kind.options, dict) else ():
                if "is_template" in schema:
                    templates.append((name, "\n".join(record[option])))
    for current_name[0], template in templates:
        validate_template(template, device_infos)
    for current_name[0], short_name, backup in backups:
        info = device_infos.get(backup)
        is_sensor = info and not info.highest and backup != short_name
        if not (info and is_sensor and is_same_unit(info.unit, device_infos[short_name].unit)):
            raise Fault(f"backup must be another sensor with the same unit; got {backup}.")
    if expressions:
        validate_formulas(expressions, device_infos, current_name)
    for short_name, info in device_infos.items():
        if "inhibit" in info.guard_fields:
            current_name[0] = "device " + short_name
            validate_inhibit(short_name, device_infos)
    return device_infos, hardware.get_file_header()


def validate_automations(
    devices: "DeviceTable", records: "Records", changes: "Changes", current_name: "list[str]"
) -> None:
    """Raise Fault for an invalid rule or job. `current_name[0]` is set to the record's name."""
    max_length = _MAX_ACTION_LENGTH * system.MEMORY_SCALE
    interlock_pairs = ""  # <output/sensor> where the sensor's failure holds the output safe
    fallbacks = []
    for record in records():
        current_name[0] = record["name"]
        if current_name[0].startswith("device ") or not _is_affected(record, changes):
            continue
        actions = record["then"] + record.get("after", [])
        lengths = [len(action) for action in actions]
        if (
            len(actions) > _MAX_ACTIONS
            or max(lengths) > max_length
            or sum(lengths) > 8 * max_length
        ):
            raise Fault(
                f"The limit is {_MAX_ACTIONS} actions of up to {max_length} characters, and "
                f"{8 * max_length} in all."
            )
        is_rule, has_guards = current_name[0].startswith("rule "), False
        codes, failure_triggers = parse_automation(record, devices)
        code = codes["then"] + codes["after"]
        for index in range(0, len(code), ACTION_SIZE):
            if name := code[index]:
                safe, limits = devices[name].safe, devices[name].limits
                is_activation = code[index + ACTION_VALUE] != safe
                limit_ms = limits.max_active_ms if limits else 0
                if is_activation and 0 < limit_ms < code[index + ACTION_DURATION]:
                    raise Fault(
                        f"{name} is limited to {limit_ms / 1000:g} s at a time. Ask for less."
                    )
                has_guards = has_guards or bool(devices[name].guard_fields)
                if isinstance(value := code[index + ACTION_VALUE], str):
                    may_follow = is_rule and index < len(codes["then"])
                    validate_dynamic_value(name, value, devices, may_follow)
                if is_rule and name in codes["inputs"] and record.get("for_s", 0) < 1:
                    raise Fault(
                        f"for_s must be at least 1, because the rule both reads and sets {name}. "
                        f"To blink it, write {name} blink."
                    )
                is_interlock = (
                    is_rule
                    and not is_activation
                    and index < len(codes["then"])
                    and get_action_effect(codes["then"], index, safe) == EFFECT_INTERLOCK
                )
                pairs = [f"<{name}/{sensor}>" for sensor in codes["inputs"] if is_interlock]
                interlock_pairs += "".join([pair for pair in pairs if pair not in interlock_pairs])
                fallbacks += [
                    (current_name[0], sensor, name) for sensor in failure_triggers if is_activation
                ]
        if has_guards:
            validate_guarded_actions(record, devices)
    for current_name[0], sensor, name in fallbacks:
        if f"<{name}/{sensor}>" in interlock_pairs:
            raise Fault(
                f"Another rule holds {name} safe when {sensor} fails. Give {sensor} a backup, "
                f"or put `{sensor} failed or ...` in that rule."
            )


def _is_affected(record: "Record", changes: "Changes") -> bool:
    """Return whether `changes`, if there are any, could make the rule or job `record` invalid.

    A rule that tests `failed` can conflict with any interlock.
    """
    text = repr(record).lower()
    for name, new in changes:
        if (
            name == record["name"]
            or (name.startswith("device ") and name[7:] in text)
            or (new and "failed" in new.get("when", "").lower())
        ):
            return True
    return not changes or "failed" in text


def validate_new_conditions(
    engine: "Engine",
    records: "Records",
    changes: "Changes",
    keeps_devices: bool,
    current_name: "list[str]",
) -> None:
    """Raise Fault if a rule's conditions can never hold, unless it is already stored with them."""
    stored_digests, devices = [], None
    try:
        for record in read_records(engine.path):
            stored_digests.append(_compute_conditions_digest(record))
    except Fault:  # a push replaces a damaged file
        pass
    for record in [new for _, new in changes if new] if changes else records():
        text = record.get("when", record.get("inhibit"))
        if text and _compute_conditions_digest(record) not in stored_digests:
            current_name[0] = record["name"]
            devices = devices or read_device_infos(engine, None if keeps_devices else records)
            if contradiction := find_contradiction(dict(record, when=text), devices, True):
                raise Fault(contradiction if "when" in record else "inhibit" + contradiction[4:])
            if "sun" in (text := f"{text} {record.get('until', '')}").lower():
                _require_location(engine, text, devices)


def _require_location(engine: "Engine", text: str, devices: "Devices") -> None:
    words = tokenize_expression(text)
    if any([event in words and event not in devices for event in ("sunrise", "sunset")]):
        get_location(engine.context.settings)


def _compute_conditions_digest(record: "Record") -> int:
    fields = ("name", "when", "until", "inhibit")
    return crc32(repr([record.get(field) for field in fields]).encode()) >> 2


def parse_automation(record: "Record", devices: "Devices") -> "tuple[Record, list[str]]":
    """Return `(codes, failure_triggers)` for `record`.

    `codes` maps each field to its code, and "inputs" to the names that the automation requires.
    `failure_triggers` lists the sensors whose failure can start it.
    """
    codes: Record = {"when": [], "until": []}
    if "when" in record or "until" in record:
        _parse_condition_fields(record, devices, codes)
    _parse_action_fields(record, devices, codes)
    compared_names: list[str] = []
    failure_triggers = _collect_operands(codes["when"], compared_names)
    _collect_operands(codes["until"], compared_names)
    for value in codes["then"]:  # an output follows this expression
        compared_names += [value[2:]] if isinstance(value, str) and value.startswith("= ") else []
    codes["inputs"] = list_input_names(compared_names, devices, failure_triggers)
    return codes, failure_triggers


def list_input_names(
    operands: "list[str]", devices: "Devices", optional_names: "Sequence[str]" = ()
) -> "list[str]":
    """Return `operands` and their sources, without those that read one of `optional_names`."""
    names = set()
    for operand in operands:
        source_names = [operand]
        if operand.startswith("time "):
            source_names = ["time"]
        elif operand not in devices and operand not in ("time", "day"):
            source_names = [word for word in tokenize_expression(operand) if word in devices]
        names.update(source_names)
        if not any([name in optional_names for name in source_names]):
            names.add(operand)
    return [name for name in sorted(names) if name not in optional_names]


def _collect_operands(code: "list[Any]", compared_names: "list[str]") -> "list[str]":
    """Extend `compared_names`, and return the sensors whose failure can make `code` true."""
    stack: list[tuple[list[str], list[str]]] = [([], [])]  # failures that make it true, false
    index = 0
    while index < len(code):
        if code[index] < OP_AND:
            names = [item for item in code[index + 1 : index + 3] if isinstance(item, str)]
            stack.append(([], []))
            (stack[-1][0] if code[index] == OP_FAILED else compared_names).extend(names)
            index += 2
        elif code[index] == OP_NOT:
            stack[-1] = stack[-1][1], stack[-1][0]
        else:
            for right_names, left_names in zip(stack.pop(), stack[-1]):
                left_names.extend(right_names)
        index += 1
    return stack[-1][0]


def _parse_condition_fields(record: "Record", devices: "Devices", codes: "Record") -> None:
    for key in ("when", "until"):
        if key in record:
            codes[key] = parse_condition(record[key], devices)


def _parse_action_fields(record: "Record", devices: "Devices", codes: "Record") -> None:
    for key, first_index in (("then", 0), ("after", len(record["then"]))):
        codes[key] = parse_actions(record[key], devices, first_index) if key in record else []
