"""Derives the node's texts from what a board has sent."""

import re

# A tool call returns only text, also on a board that runs 42be7af. These mark its changes.
_CONTROL_SUCCESS_PREFIX = "OK. "
_EDIT_PATTERN = r"(?m)^(?:Stored|Removed) (?:device|rule|job) \w+(?: \(paused\))?"


def format_board_question(board_name: str, question: str) -> str:
    """Return a board's approval request as the node's owners see it."""
    return f"{board_name} asks: {question}"


def list_changes(tool: str, result: str) -> list[str]:
    """Return the turn summary's entries for a tool's `result`, in the format that a board uses."""
    if tool == "set_device" or result.startswith(_CONTROL_SUCCESS_PREFIX):
        return [result.removeprefix(_CONTROL_SUCCESS_PREFIX)]
    return [edit + "." for edit in re.findall(_EDIT_PATTERN, result)]
