"""Describes stored devices, rules and jobs: confirmations, listings and approval questions."""

__lazy_modules__ = ["moteclaw.reflex.feature_descriptions"]

from moteclaw import timezone
from moteclaw.codec.text import truncate_text
from moteclaw.errors import Fault
from moteclaw.reflex.action_descriptions import (
    compile_steps,
    describe_ending,
    describe_outputs,
    describe_steps,
    has_hold,
)
from moteclaw.reflex.condition_descriptions import describe_condition
from moteclaw.reflex.descriptions import format_duration
from moteclaw.reflex.device_info import read_device_infos
from moteclaw.reflex.feature_descriptions import describe_device_features
from moteclaw.reflex.lexer import get_short_name
from moteclaw.reflex.schedule import is_sun_schedule
from moteclaw.reflex.state import FILTER_FIELDS, GUARD_FIELDS, MAX_TRIPS
from moteclaw.runtime import system
from moteclaw.runtime.board_profile import get_capacity_scale
from moteclaw.storage import create_record_source, read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.device_info import DeviceTable
    from moteclaw.reflex.editor import Proposal
    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record


_MAX_LIST_LENGTH = 1000  # characters
_UNLIMITED_LENGTH = 1 << 29


def describe_record(
    engine: "Engine",
    record: "Record",
    devices: "DeviceTable | None" = None,
    min_length: int = _UNLIMITED_LENGTH,
) -> str:
    """Return the confirmation of `record`. `devices` defaults to the stored devices.

    For a caller that truncates it, sentences after the first `min_length` characters are optional.
    """
    if "kind" in record:
        sentences = _describe_device(record)
    else:
        devices = get_stored_devices(engine) if devices is None else devices
        sentences = _describe_automation(engine, record, devices, min_length)
    return f"{record['name']}{' (paused)' if record.get('paused') else ''}: {'. '.join(sentences)}."


def get_stored_devices(engine: "Engine") -> "DeviceTable":
    return engine.devices if engine.is_synchronized else read_device_infos(engine)


def list_records(engine: "Engine", record_type: str, name: str = "") -> "list[str]":
    """Return a line for each matching record, truncated if the list would be too long."""
    max_list_length = _MAX_LIST_LENGTH * system.MEMORY_SCALE * get_capacity_scale()
    prefix = f"{record_type} {name.strip().lower()}"
    names = [
        record["name"] for record in read_records(engine.path) if record["name"].startswith(prefix)
    ]
    max_line_length, lines = max_list_length // (len(names) or 1), []
    devices = get_stored_devices(engine)
    for record in read_records(engine.path):
        if record["name"] == prefix or (record["name"] in names and prefix not in names):
            min_length = (
                _UNLIMITED_LENGTH if name else max_line_length - len(get_short_name(record))
            )
            line = describe_record(engine, record, devices, min_length)
            lines.append(
                line if name else truncate_text(line[len(record_type) + 1 :], max_line_length)
            )
    if any([line.endswith("...") for line in lines]):
        lines.append(f"Name a {record_type} to see all of it.")
    return lines or [f"There are no {record_type}s{name and ' of that name'}."]


async def list_records_async(engine: "Engine", record_type: str, name: str) -> "list[str]":
    """Spawn this during a turn, which leaves too little of a Pico's stack to compile actions."""
    return list_records(engine, record_type, name)


def format_record_names(engine: "Engine", record_type: str) -> str:
    prefix = record_type + " "
    names = [get_short_name(r) for r in read_records(engine.path) if r["name"].startswith(prefix)]
    return f"The {record_type}s are: {', '.join(names) or 'none'}."


def format_approval_question(
    engine: "Engine", proposals: "list[Proposal]", outputs: "list[str]"
) -> str:
    parts = [f"This bears on the safety of {', '.join(outputs)}."]
    changes = [(name, new) for name, _, new in proposals]
    new_devices = None
    if len({name.startswith("device ") for name, _ in changes}) > 1:  # rules and their devices
        new_devices = read_device_infos(engine, create_record_source(engine.path, changes))
    for _, old, new in proposals:
        if old:
            parts.append(("Change " if new else "Remove ") + describe_record(engine, old))
        if new:
            parts.append(
                ("It would become " if old else "Add ") + describe_record(engine, new, new_devices)
            )
    return "\n".join(parts + describe_cleared_fields(proposals) + ["Go ahead?"])


def describe_cleared_fields(proposals: "list[Proposal]") -> "list[str]":
    """Return a sentence for each device that loses a safety field, which its description omits."""
    sentences = []
    for name, old, new in proposals:
        fields = "safe max_on_s max_off_s max_daily_s rest_s ask scale valid stuck_s backup"
        fields += f" {GUARD_FIELDS} {FILTER_FIELDS}"
        if (
            old
            and new
            and (cleared := [it for it in fields.split() if it in old and it not in new])
        ):
            sentences.append(f"This clears {', '.join(cleared)} of {name}.")
    return sentences


def _describe_durations(record: "Record", *phrases: "tuple[str, str]") -> "list[str]":
    return [text % format_duration(record[key] * 1000) for key, text in phrases if key in record]


def _describe_device(record: "Record") -> "list[str]":
    parts = [record["kind"] + (f" on pin {record['pin']}" if "pin" in record else "")]
    special_fields: tuple[str, ...] = (
        "name",
        "kind",
        "pin",
        "scale",
        "valid",
        "active_low",
        "ask",
        "safe",
        "declared",
        "declared_value",
    )
    feature_fields = tuple(f"{GUARD_FIELDS} {FILTER_FIELDS} expression".split())
    feature_fields += ("value",) * (record["kind"] == "number")
    duration_phrases = (
        ("every_s", "read every %s"),
        ("stuck_s", "failed if unchanged for %s"),
        ("max_on_s", "on for at most %s at a time"),
        ("max_off_s", "off for at most %s at a time"),
        ("max_daily_s", "at most %s a day"),
        ("rest_s", "resting %s in between"),
    )
    special_fields += feature_fields + tuple(dict(duration_phrases))
    parts += [
        f"{field} {value if isinstance(value, str) else system.to_json(value).decode()}"
        for field, value in sorted(record.items())
        if field not in special_fields
    ]
    parts += ["active low"] * bool(record.get("active_low"))
    parts += [f"raw {raw} is {value}" for raw, value in record.get("scale", ())]
    if "valid" in record:
        parts.append("valid from %s to %s" % tuple(record["valid"]))
    if "safe" in record:
        parts.append("safe when " + record["safe"])
    parts += _describe_durations(record, *duration_phrases)
    parts += ["the model must ask first"] * bool(record.get("ask"))
    has_time_limit = "max_on_s" in record or "max_off_s" in record
    lockout = (
        f"A rule that reaches the limit {MAX_TRIPS} times in a row without progress locks it out"
    )
    has_features = any([field in record for field in feature_fields])
    features = describe_device_features(record) if has_features else []
    return [", ".join(parts)] + features + [lockout] * has_time_limit


def _describe_automation(
    engine: "Engine", record: "Record", devices: "DeviceTable", min_length: int
) -> "list[str]":
    try:
        then = compile_steps(record, "then", devices)
        after = compile_steps(record, "after", devices) if "after" in record else []
    except Fault as fault:  # a device's driver is unavailable
        return ["It cannot run. " + str(fault).split(". ")[0]]
    if is_rule := record["name"].startswith("rule "):
        opening = f"When {describe_condition(record['when'], devices)}"
        opening += "".join(_describe_durations(record, ("for_s", " for %s")))
    else:
        opening = _describe_schedule(engine, record)
        if "when" in record:
            opening += ", only if " + describe_condition(record["when"], devices)
    sentences = [f"{opening}, {describe_steps(then, devices)}"]
    if len(sentences[0]) >= min_length:
        return sentences
    if is_rule:
        until = describe_condition(record["until"], devices) if "until" in record else ""
        sentences += describe_ending(then, after, until, devices)
    sentences += describe_outputs(record, then, after, devices)
    sentences += _describe_durations(
        record,
        ("repeat_s", "It repeats every %s"),
        ("cooldown_s", "It starts at most once in %s"),
    )
    if "cooldown_s" in record and has_hold(then):
        sentences[-1] += ", but that never delays a hold"
    return sentences + (["Messages go to " + record["to"]] if "to" in record else [])


def _describe_schedule(engine: "Engine", record: "Record") -> str:
    if "every_s" in record:
        return _describe_durations(record, ("every_s", "Every %s"))[0]
    if "at" in record:
        zone = timezone.get_time_zone(engine.context.settings)
        return "Once, at " + zone.format_iso(record["at"])[:19].replace("T", " ")
    if is_sun_schedule(record["cron"]):
        time_text, _, days = record["cron"].partition(" ")
        return f"{'On weekday ' + days if days.strip('*') else 'Every day'} at {time_text}"
    minute, hour, *rest = record["cron"].split()
    if (minute + hour).isdigit() and rest[:2] == ["*", "*"]:
        days = "Every day" if rest[2] == "*" else "On weekday " + rest[2]
        return "%s at %02d:%02d" % (days, int(hour), int(minute))
    return "On the cron schedule " + record["cron"]
