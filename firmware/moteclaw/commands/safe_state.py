"""Recognizes a command to the safe state, which no channel may drop or rate-limit."""

from moteclaw.errors import Fault
from moteclaw.reflex.actions import parse_output_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


def is_safe_command(text: str, devices: "Mapping[str, Any]") -> bool:
    """Return whether `text` is /safe, or sets one of `devices` to its `safe` value."""
    command, arguments = (text.lower().split(None, 1) + ["", ""])[:2]
    if command != "/set":
        return command == "/safe"
    try:
        name, value, _ = parse_output_command(" ".join(arguments.split()), devices)
    except Fault:
        return False
    return bool(value == devices[name].safe)


def get_command_text(request: "dict[str, Any]") -> str:
    """Return the text of a `say` request, or the /set command equivalent to a `set_device` call."""
    arguments = request.get("arguments")
    if request.get("tool") != "set_device" or not isinstance(arguments, dict):
        return request["text"] if request.get("op") == "say" else ""
    text = f"/set {arguments.get('name')} {arguments.get('value')}"
    return f"{text} for {arguments['for_s']}" if arguments.get("for_s") else text
