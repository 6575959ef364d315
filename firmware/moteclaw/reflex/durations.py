"""Parses a length of time."""

from moteclaw.codec.text import truncate_text
from moteclaw.errors import Fault
from moteclaw.reflex.lexer import parse_number

MAX_DURATION_S = 30 * 86_400


def parse_duration_ms(text: str) -> int:
    text = text.strip().lower()
    unit, unit_ms = text.lstrip("0123456789. "), 0
    for name, seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if name.startswith(unit) or unit.rstrip("s") in (name[:3], name[0] + "r"):
            unit_ms = seconds * 1000
    duration_ms = (parse_number(text, unit) or 0) * (1 if unit == "ms" else unit_ms)
    if 10 <= duration_ms <= MAX_DURATION_S * 1000:
        return round(duration_ms)
    raise Fault(
        f"Write a length of time as 30s, 5m or 2h, up to 30d; got {truncate_text(text, 30)}."
    )
