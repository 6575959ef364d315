"""Decides whether a compiled rule or job is new or revises a stored one, and names it."""

from moteclaw.errors import Fault, create_retry_fault
from moteclaw.reflex.editor import Edit
from moteclaw.reflex.lexer import split_action, tokenize_condition
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record

_MAX_BASE_NAME = 21  # characters, which leaves room for a number


def plan_edits(
    engine: "Engine", fields: "Record", replaces: str, request: "Record"
) -> "list[Edit]":
    """Return the edits that store `fields`, and remove the automation that they supersede."""
    record_type = "rule" if _is_rule(fields) else "job"
    replaces = "_".join(replaces.lower().replace("-", " ").split())
    names, old, similar_name = [], None, ""
    for record in read_records(engine.path):
        if "kind" in record:
            continue
        name = record["name"].split()[1]
        names.append(name)
        is_editable = "declared" not in record
        is_fresh = f"Stored {record['name']}." in request.get("changes", ())  # by this turn
        if name == replaces and (name in request.get("text", name) or _is_related(record, fields)):
            old = record
        elif old or not is_editable:
            pass
        elif is_fresh and _is_ending(record, fields):
            fields, old = dict(record, until=fields["when"]), record
        elif is_fresh:  # a second stage or time of day, unless the model repeats itself
            if _has_same_trigger(record, fields) and record["then"] == fields["then"]:
                old = record
        elif _get_targets(record) == _get_targets(fields):
            if _is_revision(record, fields):
                old = record
            elif _get_trigger_shape(record) == _get_trigger_shape(fields) and "at" not in record:
                similar_name = name if record["then"] == fields["then"] else similar_name
    if similar_name and not old and replaces != "none":
        raise create_retry_fault(
            f'{similar_name} already does that at another time. Add replaces: "{similar_name}" to '
            'move it, or replaces: "none" to have both.'
        )
    edits: list[Edit] = []
    if old:
        old_type, name = old["name"].split()
        if old_type == record_type:
            fields = _merge_fields(old, fields)
        else:
            edits.append(Edit(old_type, "remove", name, {}))
    else:
        name = _create_name(fields, names)
    fields = {key: value for key, value in fields.items() if key != "name"}
    return edits + [Edit(record_type, "add", name, fields)]


def find_automation(engine: "Engine", name: str) -> "list[str]":
    """Return `[record_type, name]` of the rule or job named `name`, or the only partial match."""
    name = "_".join(name.lower().replace("-", " ").split())
    key = "_".join([word for word in name.split("_") if word not in ("the", "rule", "job")])
    entries = [record["name"].split() for record in read_records(engine.path)]
    entries = [entry for entry in entries if entry[0] != "device"]
    matches = [entry for entry in entries if entry[1] == name]
    matches = matches or [entry for entry in entries if entry[1] == key]
    matches = matches or [entry for entry in entries if key and key in entry[1]]
    if len(matches) != 1:
        known = ", ".join([entry[1] for entry in entries]) or "none"
        raise Fault(f"No single rule is named {key[:30]}. Nothing changed. The rules are: {known}.")
    return matches[0]


def _is_rule(record: "Record") -> bool:
    """A job can have a `when` too, and the fields of a call have no name yet."""
    return not any([field in record for field in ("cron", "every_s", "at", "in_s")])


def _merge_fields(old: "Record", fields: "Record") -> "Record":
    """Merge `fields` into `old`, keeping the fields that the call cannot express or omitted."""
    preserved_keys = ("when", "until", "for_s", "after", "cooldown_s", "repeat_s", "to", "paused")
    merged = {key: old[key] for key in preserved_keys if key in old}
    merged.update({key: value for key, value in fields.items() if value})
    return merged


def _get_targets(record: "Record") -> "list[str]":
    """Return the outputs that `record` sets, or else its message verbs."""
    verbs = {split_action(action)[0] for action in record["then"]} - {"wait"}
    return sorted(verbs - {"notify", "alert", "ask", "summary"} or verbs)


def _get_trigger_shape(record: "Record") -> "list[str]":
    """Return the tokens of the trigger, without numbers and times."""
    if not _is_rule(record):
        return ["recurring" if "cron" in record or "every_s" in record else "once"]
    tokens = [token.rstrip("=") for token in tokenize_condition(record["when"])]
    return [token for token in tokens if token and not token.lstrip("-")[:1].isdigit()]


def _is_related(record: "Record", fields: "Record") -> bool:
    """Return whether both are similar, because models fill `replaces` with any name they see."""
    first_actions = [item["then"][0].lower().partition(" for ")[0] for item in (record, fields)]
    shape = _get_trigger_shape(fields)
    return bool(set(_get_targets(record)) & set(_get_targets(fields))) and (
        first_actions[0] == first_actions[1]
        or _has_same_trigger(record, fields)
        or (_is_rule(fields) and _get_trigger_shape(record) == shape)
    )


def _has_same_trigger(record: "Record", fields: "Record") -> bool:
    keys = ("when", "cron", "every_s")
    return "at" not in record and all([record.get(key) == fields.get(key) for key in keys])


def _is_revision(record: "Record", fields: "Record") -> bool:
    """Return whether keeping both would be contradictory or redundant, given equal targets."""
    is_message = _get_targets(fields)[0] in ("notify", "alert", "ask")
    if _has_same_trigger(record, fields):
        return not is_message or record["then"] == fields["then"]
    shape = _get_trigger_shape(fields)
    if not _is_rule(fields) or "time" in shape or _get_trigger_shape(record) != shape:
        return False
    if is_message:
        return record["then"] == fields["then"]
    return [split_action(item) for item in record["then"][:1]] == [split_action(fields["then"][0])]


def _is_ending(record: "Record", fields: "Record") -> bool:
    """Return whether `fields` is the off threshold of a thermostat whose on rule is `record`."""
    if not (_is_rule(record) and _is_rule(fields)) or "until" in record or fields.get("until"):
        return False
    start, end = _get_trigger_shape(record), _get_trigger_shape(fields)
    return (
        len(start) == len(end) == 2
        and start[0] == end[0]
        and start[1] + end[1] in ("<>", "><", "onoff", "offon")
        and fields["then"] == [name + " off" for name in _get_targets(record)]
        and fields["then"] != record["then"]
    )


def _create_name(fields: "Record", taken_names: "list[str]") -> str:
    target, trigger = _get_targets(fields)[0], _get_trigger_shape(fields)
    if _is_rule(fields):
        words = [token.strip("-,") for token in trigger if token != "not"]
        suffix = ([word for word in words if word[:1].isalpha()] + ["rule"])[0]
    else:
        suffix = "once" if trigger == ["once"] else "schedule"
    name = base_name = f"{target}_{suffix}"[:_MAX_BASE_NAME]
    count = 1
    while name in taken_names:
        count += 1
        name = base_name + str(count)
    return name
