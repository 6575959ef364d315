"""Validates and bounds the values that fleet members report."""

import math
from typing import Any

from moteclaw_host.common.formatting import escape_unprintable

MAX_DEVICES, MAX_AUTOMATIONS = 256, 128
MAX_TEXT_LENGTH = 4000
_MAX_TIMESTAMP = 4e9


def sanitize_text(value: object, max_length: int = 64, keep_newlines: bool = False) -> str:
    """Return `value` truncated, and safe for the dashboard, a terminal and the database."""
    truncated = "" if value is None else str(value)[:max_length]
    return (
        truncated
        if truncated.isprintable()
        else escape_unprintable(truncated if keep_newlines else truncated.replace("\n", " "))
    )


def sanitize_number(value: object) -> float | None:
    if isinstance(value, int | float) and abs(value) < 1e15 and math.isfinite(value):
        return round(value + 0, 6)
    return None


def sanitize_timestamp(value: object) -> float:
    """Return `value` if it is a plausible Unix time, otherwise 0."""
    timestamp = sanitize_number(value) or 0
    return timestamp if 1e9 < timestamp < _MAX_TIMESTAMP else 0


def sanitize_items(value: object) -> list[tuple[str, Any]]:
    return list(value.items())[:MAX_DEVICES] if isinstance(value, dict) else []


def sanitize_list(value: object, max_count: int) -> list[Any]:
    return value[:max_count] if isinstance(value, list) else []
