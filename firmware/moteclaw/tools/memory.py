"""The `memory` tool: short notes that persist across restarts."""

from moteclaw.agent.tool import Tool, create_built_in_tool, param
from moteclaw.errors import Fault
from moteclaw.runtime import partial
from moteclaw.storage import iter_with_changes, read_records, write_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.agent.agent import Agent

NOTES_FILE = "notes.jsonl"
_MAX_NOTES = 20
_MAX_TEXT_LENGTH = 160


def tools(agent: "Agent") -> "list[Tool]":
    return [
        create_built_in_tool(
            "memory",
            "Lasting notes.",
            partial(run_memory_action, agent),
            param("action", ("store", "recall", "forget")),
            param("name", str, required=False),
            param("text", str, required=False),
        )
    ]


def run_memory_action(agent: "Agent", action: str, name: str = "", text: str = "") -> str:
    """Store, recall or forget a note, and return the result for the model."""
    name, text = " ".join(name.lower().split()), text.strip()
    names = [note["name"] for note in read_records(NOTES_FILE)]
    if action == "recall":
        words = (name + " " + text.lower()).split()
        lines = [f"{note['name']}: {note['text']}" for note in read_records(NOTES_FILE)]
        matches = [line for line in lines if any([word in line.lower() for word in words])]
        return "\n".join(matches or lines) or "There are no notes."
    if action == "forget" and name not in names:
        raise Fault(f"There is no such note. The notes are: {', '.join(names) or 'none'}.")
    if action == "store" and not (0 < len(name) <= 24 and 0 < len(text) <= _MAX_TEXT_LENGTH):
        raise Fault(
            f"A note needs a name of up to 24 characters, and a text of up to {_MAX_TEXT_LENGTH}."
        )
    if name not in names and len(names) >= _MAX_NOTES:
        raise Fault(f"There is room for {_MAX_NOTES} notes. Forget one of: {', '.join(names)}.")
    note = {"name": name, "text": text} if action == "store" else None
    try:
        write_records(NOTES_FILE, iter_with_changes(NOTES_FILE, [(name, note)]))
    except OSError:
        raise Fault("The flash is full, so nothing was changed. Delete some files.")
    agent.context_expires_at = 0
    return f"Stored note {name}." if note else f"Forgot note {name}."
