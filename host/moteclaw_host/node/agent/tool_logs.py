"""Shortens the tool calls of finished turns, before any prompt or answer is summarised."""

import json
from typing import Any

from moteclaw.codec.text import truncate_text
from moteclaw_host.node.agent import untrusted_content

_MAX_CHARACTERS = 200
_TRIMMED_SUFFIX = " [trimmed]"


def trim_result(result: str) -> str:
    """Return the start of `result`. The mark of untrusted content is never lost."""
    if len(result) <= 2 * _MAX_CHARACTERS:
        return result
    start = result[:_MAX_CHARACTERS]
    loses_mark = untrusted_content.MARKER in result and untrusted_content.MARKER not in start
    return f"[{untrusted_content.MARKER}] " * loses_mark + start + _TRIMMED_SUFFIX


def trim_arguments(arguments: str) -> str:
    """Return the JSON object `arguments` with each long value replaced by its start."""
    if len(arguments) <= 2 * _MAX_CHARACTERS:
        return arguments
    try:
        members = json.loads(arguments).items()
    except ValueError, AttributeError, RecursionError:
        return "{}"
    trimmed = json.dumps({key: _trim_value(value) for key, value in members}, ensure_ascii=False)
    return min(arguments, trimmed, key=len)


def _trim_value(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= _MAX_CHARACTERS else truncate_text(text, _MAX_CHARACTERS // 2)
