"""Loads board profiles from the JSON files in `boards/`."""

import json
from typing import Any

from moteclaw import Fault
from moteclaw_host.common import paths

BoardProfile = dict[str, Any]

LINUX = "linux"  # deployed as a directory; neither flashed nor simulated


def list_board_names() -> list[str]:
    """Return the names of the microcontroller boards, which excludes `linux`."""
    return sorted(path.stem for path in paths.BOARDS_DIRECTORY.glob("*.json") if path.stem != LINUX)


def load_profile(name: str) -> BoardProfile:
    """Return the profile of the board `name`. Raise `Fault` if there is none.

    A file with "extends" lists only its differences from the profile of that name.
    """
    if name not in (*list_board_names(), LINUX):
        raise Fault(f"There is no board {name}. The boards are: {', '.join(list_board_names())}.")
    profile: BoardProfile = json.loads((paths.BOARDS_DIRECTORY / f"{name}.json").read_bytes())
    if base_name := profile.pop("extends", None):
        return _merge_objects(load_profile(base_name), profile)
    return profile


def find_variant(profile: BoardProfile, psram: str | None) -> BoardProfile:
    """Return the profile of the same ESP32 chip with `psram` ("quad", "octal" or None).

    Return `profile` if there is no such variant.
    """
    variants = (
        candidate
        for candidate in map(load_profile, list_board_names())
        if candidate["chip"] == profile["chip"] and candidate.get("psram") == psram
    )
    return next(variants, profile) if profile["port"] == "esp32" else profile


def _merge_objects(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merge_objects(base.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in overrides.items()
    }
