"""The part of a board's system message that describes the board, its devices and the date.

It changes only with the stored records or the date, so a provider's prompt cache stays valid.
"""

from moteclaw import timezone
from moteclaw.codec.text import escape_json
from moteclaw.errors import Fault
from moteclaw.runtime import system
from moteclaw.runtime.board_profile import load_board_profile
from moteclaw.storage import read_records
from moteclaw.tools.memory import NOTES_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.app.supervisor import Board
    from moteclaw.storage import Record

_MAX_AUTOMATION_CHARACTERS = 300  # beyond this, rules and jobs are listed by name only
_CHUNK_LENGTH = 200  # characters; a full heap has no block for the whole context
_DAY_S = 86_400


async def update_context(board: "Board") -> None:
    """Set `agent.context`, and the Unix time at which it becomes outdated."""
    agent, engine = board.agent, board.dispatcher.engine
    if not (system.is_clock_set() or agent.settings["base_url"].startswith("http:")):
        try:  # TLS is about to need the clock anyway
            await agent.client.network.wait_until_ready(True)
        except Fault:  # the request reports that
            pass
    lines, now, expires_at = [_describe_board(board)], system.get_unix_time(), 0
    if engine and not engine.is_stopped:
        for title, devices in (("Sensors", engine.sensors), ("Outputs", engine.outputs)):
            if devices:
                lines.append(f"{title}: {', '.join(map(_describe_device, devices))}.")
        lines += _describe_automations(engine.path)
    if names := [note["name"] for note in read_records(NOTES_FILE)]:
        lines.append(f"Notes in memory: {', '.join(names)}.")
    if system.is_clock_set():
        zone = timezone.get_time_zone(agent.settings)
        day = (now + zone.get_utc_offset(now)) // _DAY_S
        weekday = "Thursday Friday Saturday Sunday Monday Tuesday Wednesday".split()[day % 7]  # noqa: SIM905
        lines.append(f"Today is {weekday} {zone.format_iso(now)[:10]}.")
        expires_at = zone.to_timestamp((day + 1) * _DAY_S)
    chunks = [
        escape_json("\n" * (not start) + line[start : start + _CHUNK_LENGTH])
        for line in lines
        for start in range(0, len(line), _CHUNK_LENGTH)
    ]
    agent.context, agent.context_expires_at = tuple(chunks), expires_at


def list_output_names(board: "Board") -> "list[str]":
    """Include the setpoints, which a model can also claim to have set."""
    engine = board.dispatcher.engine
    devices = engine.devices.values() if engine and not engine.is_stopped else ()
    return [device.name for device in devices if device.is_output or device.driver.is_setpoint]


def _describe_device(device: "Any") -> str:
    """Include the run limit in the notation of `set_limit`, so that a model can change it."""
    details = ["setpoint"] * device.driver.is_setpoint + [device.unit] * bool(device.unit)
    if device.highest and device.limits and device.limits.max_active_ms and not device.safe:
        details.append(f"max_run {device.limits.max_active_ms / 1000:g}s")
    return device.name + (f" ({' '.join(details)})" if details else "")


def _describe_board(board: "Board") -> str:
    text = f"Board: {load_board_profile()['title']}."
    usable = board.pins.usable_pins
    for title, pins in (("Output pins", usable["write"]), ("Analog pins", usable["analog"])):
        if pins:
            text += f" {title}: {_format_ranges(pins)}."
    return text


def _format_ranges(pins: "tuple[int | str, ...]") -> str:
    text = ""
    for pin in pins:
        if not (isinstance(pin, int) and pin - 1 in pins):
            text += f",{pin}"
        elif pin + 1 not in pins:
            text += f"-{pin}"
    return text[1:]


def _describe_automations(path: str) -> "list[str]":
    names, lines, size = [], [], 0
    for record in read_records(path):
        if "kind" not in record:
            names.append(record["name"].split()[1] + " (paused)" * bool(record.get("paused")))
            if size <= _MAX_AUTOMATION_CHARACTERS:
                lines.append(f"Rule {names[-1]}: {_describe_automation(record)}")
                size += len(lines[-1])
    return lines if size <= _MAX_AUTOMATION_CHARACTERS else [f"Rules: {', '.join(names)}."]


def _describe_automation(record: "Record") -> str:
    """Describe `record` in the notation of `control`, so that a model can revise it."""
    is_rule = record["name"].startswith("rule ")
    trigger = record["when"] if is_rule else record.get("cron", "once")
    if "every_s" in record:
        trigger = f"every {record['every_s']}s"
    elif len(trigger.split()) == 5 and not is_rule:
        minute, hour, *rest = trigger.split()
        if (minute + hour).isdigit() and rest[:2] == ["*", "*"]:
            trigger = "%s %02d:%02d" % (rest[2].replace("*", "daily"), int(hour), int(minute))
    if "when" in record and not is_rule:
        trigger += " if " + record["when"]
    ending = ", until " + record["until"] if "until" in record else ""
    return f"when {trigger}, do {'; '.join(record['then'])}{ending}"
