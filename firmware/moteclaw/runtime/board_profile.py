"""Reads the board's profile from `boards/`, which is part of its bundle."""

import json
import sys

from moteclaw.runtime import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def load_board_profile() -> "dict[str, Any]":
    with open(f"{sys.modules['moteclaw'].__path__}/board.json") as file:
        return json.load(file)


def get_capacity_scale() -> int:
    """Return the multiplier of the device, rule and job limits, and of the default history size."""
    try:
        return load_board_profile().get("capacity_scale", 1) if MICROPYTHON else 1
    except OSError:  # the core runs from source, without a bundle
        return 1
