"""Transfers a board's devices, rules and jobs as one JSON document."""

import contextlib
import json
from pathlib import Path
from typing import Any

from moteclaw import Fault
from moteclaw.board.pin_policy import PinPolicy
from moteclaw.reflex.records import build_full_name
from moteclaw_host.common import json_file
lazy from moteclaw_host.common.boards import BoardProfile
lazy from moteclaw_host.usb.link import Link

RulesDocument = dict[str, Any]

VERSION = 1
_SECTIONS = {"devices": "device", "rules": "rule", "jobs": "job"}
_FIELD_ORDER = "name kind pin scl unit when at every_s cron for_s until then after".split()  # noqa: SIM905
_MAX_FILE_BYTES = 100_000


def read_document(path: Path) -> RulesDocument:
    """Read a rules file and validate its structure. Raise `Fault` if it is invalid."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise Fault(f"{path} is over {_MAX_FILE_BYTES} bytes, so it cannot be a board's rules.")
        data = path.read_bytes()
    except OSError as error:
        raise Fault(f"Cannot read {path}: {error.strerror}.") from None
    document = json_file.parse_json(
        data, path, object_pairs_hook=_normalize_members, parse_constant=str
    )
    return _validate_document(document, str(path))


def _validate_document(document: Any, source: str) -> RulesDocument:
    if not isinstance(document, dict) or document.keys() - {"version", *_SECTIONS}:
        raise Fault(f'{source} must be one object with "devices", "rules" and "jobs", and no more.')
    if document.get("version", VERSION) not in (VERSION, str(VERSION)):
        raise Fault(f"{source} is from a newer moteclaw. Upgrade this one.")
    for section in _SECTIONS:
        records = document.get(section, [])
        if not (isinstance(records, list) and all(isinstance(entry, dict) for entry in records)):
            raise Fault(f'"{section}" in {source} must be a list of objects.')
    return document


def format_document(document: RulesDocument) -> str:
    """Serialize `document` with one record per line, which gives readable diffs."""
    sections = [f'  "version": {VERSION}']
    for section in _SECTIONS:
        lines = [f"\n    {json.dumps(entry, ensure_ascii=False)}" for entry in document[section]]
        sections.append(f'  "{section}": [' + ",".join(lines) + ("\n  ]" if lines else "]"))
    return "{\n" + ",\n".join(sections) + "\n}\n"


def get_record_keys(document: RulesDocument) -> set[str]:
    """Return the keys under which the board would store the records of `document`."""
    record_keys = set()
    for section, record_type in _SECTIONS.items():
        for record in document.get(section, ()):
            with contextlib.suppress(Fault):  # the board reports an invalid name
                record_keys.add(build_full_name(record_type, str(record.get("name"))))
    return record_keys


def pull_rules(link: Link) -> RulesDocument:
    document: RulesDocument = {"version": VERSION} | {section: [] for section in _SECTIONS}
    index = 0
    while record := link.request("rules", step="get", index=index):
        record_type, record["name"] = record["name"].split()
        fields = [field for field in _FIELD_ORDER if field in record] + sorted(
            record.keys() - _FIELD_ORDER
        )
        document[record_type + "s"].append({field: record[field] for field in fields})
        index += 1
    return document


def push_rules(link: Link, document: RulesDocument, commit: bool = True) -> None:
    """Replace all the board's records atomically. If `commit` is false, only validate them."""
    _validate_document(document, "The document")
    link.request("rules", step="begin")
    count = 0
    for section, record_type in _SECTIONS.items():
        for record in document.get(section, ()):
            # Older firmware rejects "action", although its value "add" has no effect.
            fields = dict(item for item in record.items() if item != ("action", "add"))
            link.request("rules", step="put", which=record_type, record=fields)
            count += 1
    link.request("rules", step="commit" if commit else "check", count=count)


def validate_output_pins(stored: bytes, profile: BoardProfile) -> None:
    """Reject stored rules that drive a forbidden pin: a board drives them before validation."""
    try:
        pins = {pin for pin, _ in json.loads(stored.partition(b"\n")[0])["safe"]}
    except ValueError, LookupError, TypeError:  # the board cannot parse them either
        return
    pin_policy = PinPolicy(profile, None, profile["pins"]["all"])
    if forbidden_pins := sorted(map(str, pins - set(pin_policy.list_usable_pins("write")))):
        raise Fault(
            f"The rules drive pin {', '.join(forbidden_pins)}, which {profile['name']} must not. "
            "Remove rules.jsonl from the backup, and use `moteclaw rules push` with other pins."
        )


def _normalize_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if (name := name.strip().lower()) in members:
            raise ValueError(f"{name} is given twice")
        members[name] = value
    return members
