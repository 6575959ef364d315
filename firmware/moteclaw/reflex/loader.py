"""Builds the running devices, rules and jobs from validated records.

Those whose record is unchanged keep their state, and `state_transfer` carries it over an edit.
"""

__lazy_modules__ = [
    "moteclaw.reflex.derived_sensors",
    "moteclaw.reflex.filters",
    "moteclaw.reflex.guards",
    "moteclaw.reflex.operands",
]

from binascii import crc32

from moteclaw.errors import Fault
from moteclaw.reflex.actions import ACTION_SIZE, classify_actions, find_activations
from moteclaw.reflex.arbitration import copy_safe_requests, limit_command_duration
from moteclaw.reflex.attributes import skip_unchanged
from moteclaw.reflex.binding import bind_code, get_noise_ms
from moteclaw.reflex.clock import get_clock
from moteclaw.reflex.derived_sensors import link_formulas
from moteclaw.reflex.filters import ReadingFilter
from moteclaw.reflex.guards import configure_guards, link_guards
from moteclaw.reflex.job import Job
from moteclaw.reflex.lexer import get_short_name, parse_safe_value
from moteclaw.reflex.limits import Limits
from moteclaw.reflex.operands import remove_unused_trackers
from moteclaw.reflex.output import Output
from moteclaw.reflex.rule import Rule
from moteclaw.reflex.sensor import Sensor
from moteclaw.reflex.state import FILTER_FIELDS, GUARD_FIELDS
from moteclaw.reflex.state_transfer import transfer_state
from moteclaw.reflex.units import build_scale
from moteclaw.reflex.validation import parse_automation
from moteclaw.runtime import system
from moteclaw.runtime.tracebacks import describe_code_error, print_user_traceback
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from moteclaw.reflex.context import Hardware
    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record


def load_automations(engine: "Engine") -> None:
    """Synchronize `engine.automations` with the rules file."""
    engine.update_time()
    previous = {automation.name: automation for automation in engine.automations}
    automations: list[Rule | Job] = []
    for record in read_records(engine.path):
        if record["name"].startswith("device ") or record.get("paused"):
            continue
        automation = previous.get(record["name"])
        is_current = automation and automation.digest == compute_digest(record)
        if not automation or not is_current or _is_stale(engine, automation):
            system.collect_garbage()  # allocate long-lived objects low in the heap
            automation = _create_automation(engine, record)
            codes = parse_automation(record, engine.devices)[0]
            _bind_devices(engine, automation, codes, automations)
            update_noise_ms([automation])
        automations.append(automation)
    if previous:
        system.collect_garbage()
        transfer_state(engine, previous, automations)
    engine.automations = tuple(automations)
    _link_outputs(engine)
    if any([sensor.change_trackers for sensor in engine.sensors]):
        remove_unused_trackers(engine)


def _create_automation(engine: "Engine", record: "Record") -> "Rule | Job":
    name, digest = record["name"], compute_digest(record)
    if name.startswith("rule "):
        rule = Rule(name, digest)
        rule_writer = skip_unchanged(rule)
        rule_writer.hold_ms = get_duration_ms(record, "for_s")
        rule_writer.cooldown_ms = get_duration_ms(record, "cooldown_s")
        rule_writer.repeat_ms = get_duration_ms(record, "repeat_s")
        return rule

    job, every_ms = Job(name, digest), get_duration_ms(record, "every_s")
    due_at = engine.now_ms + every_ms if every_ms else record.get("at", 0)
    job_writer = skip_unchanged(job)
    job_writer.every_ms = every_ms
    job_writer.cron = record.get("cron", "")
    job_writer.due_at = due_at
    job_writer.is_one_shot = "at" in record
    get_clock(engine)
    return job


def _is_stale(engine: "Engine", automation: "Rule | Job") -> bool:
    """Return whether a device that `automation` uses has been replaced."""
    code = automation.then + automation.after + automation.when + automation.until
    code += automation.inputs
    devices = [item for item in code if isinstance(item, (Output, Sensor))]
    return any([engine.devices.get(device.name) is not device for device in devices])


def _bind_devices(
    engine: "Engine", automation: "Rule | Job", codes: "Record", others: "list[Rule | Job]"
) -> None:
    """Replace the device names in `codes` with device objects, and store them in `automation`."""
    operands: dict[str, Any] = {}
    bound = {key: bind_code(engine, codes[key], operands) for key in ("when", "until", "inputs")}
    for key in ("then", "after"):
        for start in range(0, len(codes[key]), ACTION_SIZE):
            codes[key][start] = engine.devices.get(codes[key][start])
        bound[key] = tuple(codes[key])
    code = bound["then"] + bound["after"]
    bound["outputs"] = tuple([output for output in engine.outputs if output in code])
    for other in others:  # share equal tuples to save memory
        if bound["inputs"] == other.inputs:
            bound["inputs"] = other.inputs
        if bound["outputs"] == other.outputs:
            bound["outputs"] = other.outputs
    automation_writer = skip_unchanged(automation)
    automation_writer.when = bound["when"]
    automation_writer.until = bound["until"]
    automation_writer.then = bound["then"]
    automation_writer.after = bound["after"]
    automation_writer.inputs = bound["inputs"]
    automation_writer.outputs = bound["outputs"]
    interlock_mask, release_mask, timed_mask = classify_actions(automation)
    automation_writer.interlock_mask = interlock_mask
    automation_writer.release_mask = release_mask
    automation_writer.timed_mask = timed_mask


def update_noise_ms(automations: "Sequence[Rule | Job]") -> None:
    """Derive each rule's `noise_ms` from the reading intervals of its sensors."""
    for rule in automations:
        if rule.is_rule and (noise_ms := get_noise_ms(rule.when + rule.until)) != rule.noise_ms:
            rule.noise_ms = noise_ms


def _link_outputs(engine: "Engine") -> None:
    """Attach the rules to each output's limits, and make an automated one's overrides expire."""
    for output in engine.outputs:
        if output.requests:
            limit_command_duration(engine, output)
        if output.limits:
            output.limits.rules = tuple(
                [
                    rule
                    for rule in engine.automations
                    if rule.is_rule and find_activations(rule.then, output, output.safe)
                ]
            )


def load_devices(engine: "Engine") -> None:
    """Synchronize `engine.devices` with the rules file.

    A driver restarts only if its wiring changed, and an output keeps its used active time.
    """
    engine.update_time()
    devices = engine.devices
    digests = {
        record["name"]: _compute_wiring_digest(record) for record in read_records(engine.path)
    }
    hardware, backup_names, expressions = None, {}, {}
    try:
        for name, device in list(devices.items()):
            if device.digest and device.digest != digests.get("device " + name):
                hardware = hardware or engine.create_hardware()
                _deactivate_device(engine, device)
                hardware.close_driver(device)
                device.digest = 0
            if "device " + name not in digests:
                del devices[name]
        for record in read_records(engine.path):
            if record["name"].startswith("device "):
                name = get_short_name(record)
                if not (name in devices and devices[name].digest):
                    hardware = hardware or engine.create_hardware()
                    system.collect_garbage()  # allocate long-lived objects low in the heap
                    devices[name] = _create_device(hardware, name, record, devices.get(name))
                device = devices[name]
                if device.is_output:
                    _configure_output(engine, device, record)
                else:
                    _configure_sensor(device, record)
                    if record["kind"] == "formula":
                        expressions[name] = record["expression"]
                    if device.backup or "backup" in record:
                        backup_names[device] = record.get("backup", "")
        for sensor, name in backup_names.items():
            backup = devices.get(name)
            if backup is None or not backup.is_output:
                sensor.backup = backup
    finally:
        ordered = [devices[name] for name in sorted(devices) if devices[name].digest]
        engine.sensors = tuple([device for device in ordered if not device.is_output])
        engine.outputs = tuple([device for device in ordered if device.is_output])
    if expressions:
        link_formulas(engine, expressions)
    if any([output.guard_fields for output in engine.outputs]):
        link_guards(engine)
    update_noise_ms(engine.automations)


def _compute_wiring_digest(record: "Record") -> int:
    """Return a nonzero digest of the fields that the driver uses."""
    ignored_fields = (
        "unit ask scale valid backup max_on_s max_off_s max_daily_s rest_s stuck_s every_s "
        f"{GUARD_FIELDS} {FILTER_FIELDS}"
    )
    ignored_fields += " value declared_value" * (record.get("kind") == "number")
    return compute_digest({k: v for k, v in record.items() if k not in ignored_fields.split()}) | 1


def _deactivate_device(engine: "Engine", device: "Sensor | Output") -> None:
    if device.is_output:
        device.write_value(engine, device.safe, "a change")
    elif device.read_task:
        device.read_task = device.read_task.cancel() and None


def _create_device(
    hardware: "Hardware", name: str, record: "Record", old: "Sensor | Output | None"
) -> "Sensor | Output":
    """Open the driver and return its device. Both share the `name` string, to save memory."""
    try:
        driver = hardware.open_driver(name, record)
    except MemoryError:
        raise
    except Exception as error:
        print_user_traceback(name, error)
        cause = describe_code_error(error) or repr(error)
        raise Fault(f"The driver of {name} would not start: {cause}.")
    digest = _compute_wiring_digest(record)
    if not driver.highest:
        sensor = Sensor(name)
        sensor.driver, sensor.digest = driver, digest
        return sensor
    safe = parse_safe_value(record, driver)
    if old and old.is_output and (old.highest, old.safe) == (driver.highest, safe):
        old.driver, old.digest = driver, digest  # it keeps its requests, and its rules their state
        return old
    output = Output(name)
    output.driver, output.digest = driver, digest
    output_writer = skip_unchanged(output)
    output_writer.highest = driver.highest
    output_writer.safe = output_writer.value = safe
    if safe:
        output.safe_words = (" " + record["safe"],) + (" on",) * (safe == driver.highest)
    if old and old.is_output:
        output_writer.active_ms = old.active_ms
        output_writer.limits = old.limits
        output_writer.safe_command_count = old.safe_command_count
        copy_safe_requests(old, output)
    return output


def _configure_sensor(sensor: Sensor, record: "Record") -> None:
    scale = build_scale(record, sensor.driver) if "unit" in record or "scale" in record else ()
    every_ms = get_duration_ms(record, "every_s", sensor.driver.every_s)
    sensor_writer = skip_unchanged(sensor)
    offset = record.get("offset", 0)
    if (scale, every_ms, offset) != (sensor.scale, sensor.every_ms, sensor.value_offset):
        for tracker in sensor.change_trackers:
            tracker.clear_samples()
        if not sensor.read_task:  # otherwise `next_read_at` is that task's timeout
            sensor_writer.next_read_at = 0
        sensor_writer.value = None
        sensor_writer.hour_minimum = None
        sensor_writer.hour_maximum = None
    sensor_writer.unit = record.get("unit", sensor.driver.unit)
    sensor_writer.scale = scale
    sensor_writer.value_offset = offset
    if sensor.driver.is_setpoint:  # its `valid` bounds only what the model may set unasked
        setpoint: Any = sensor.driver
        setpoint.value, sensor.next_read_at = record["value"], 0
    else:
        sensor_writer.valid_range = record.get("valid")
    filter_settings = record.get("median", 1), get_duration_ms(record, "average_s")
    if filter_settings == (1, 0):
        sensor_writer.reading_filter = None
    elif not (old := sensor.reading_filter) or filter_settings != (
        old.median_count,
        old.average_ms,
    ):
        sensor.reading_filter = ReadingFilter(*filter_settings)
    sensor_writer.every_ms = every_ms
    sensor_writer.stuck_ms = get_duration_ms(record, "stuck_s")


def _configure_output(engine: "Engine", output: Output, record: "Record") -> None:
    max_active_ms = get_duration_ms(record, "max_on_s", record.get("max_off_s", 0))
    max_daily_ms, rest_ms = [get_duration_ms(record, key) for key in ("max_daily_s", "rest_s")]
    limits = None
    if max_active_ms or max_daily_ms or rest_ms:
        limits = output.limits or Limits()
        limits_writer = skip_unchanged(limits)
        limits_writer.max_active_ms = max_active_ms
        limits_writer.max_daily_ms = max_daily_ms
        limits_writer.rest_ms = rest_ms
    unit = record.get("unit", output.driver.unit)
    output_writer = skip_unchanged(output)
    output_writer.unit = unit
    output_writer.requires_approval = record.get("ask", False)
    output_writer.limits = limits
    guard_fields = {field: record[field] for field in GUARD_FIELDS.split() if field in record}
    if guard_fields or output.guard_fields:
        configure_guards(engine, output, guard_fields)


def compute_digest(record: "Record") -> int:
    return crc32(repr(sorted(record.items())).encode()) >> 2


def get_duration_ms(record: "Record", field: str, default_s: float = 0) -> int:
    return round(record.get(field, default_s) * 1000)
