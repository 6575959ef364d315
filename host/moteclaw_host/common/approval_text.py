"""Separates a board's approval question from its instructions for typing an answer."""

from collections.abc import Mapping

# Boards that run 42be7af end each question with this, and send no "instructions" field.
_LEGACY_INSTRUCTIONS = " Answer /yes or /no."


def strip_instructions(text: str, fields: Mapping[str, object]) -> str:
    """Return the question in `text`. `fields` is the serial message or MQTT event that has it."""
    return text.removesuffix(str(fields.get("instructions", _LEGACY_INSTRUCTIONS)))
