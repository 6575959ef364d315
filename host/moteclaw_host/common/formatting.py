"""Text formatting for terminal and chat output."""

from collections.abc import Sequence


def escape_unprintable(text: str) -> str:
    """Escape the characters that could hide or reorder part of `text`."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
        for character in text
    )


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
