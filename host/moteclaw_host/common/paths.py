"""Locations of the package's data files and of the cache directory."""

from pathlib import Path

import platformdirs

import moteclaw

CORE_DIRECTORY = Path(moteclaw.__file__).parent
_PACKAGE_DATA_DIRECTORY = Path(__file__).parents[1] / "data"
# A wheel has boards/ and the top of firmware/ as package data; a checkout has them at its root.
_DATA_ROOT = (
    _PACKAGE_DATA_DIRECTORY if _PACKAGE_DATA_DIRECTORY.is_dir() else CORE_DIRECTORY.parent.parent
)
BOARDS_DIRECTORY = _DATA_ROOT / "boards"
FIRMWARE_DIRECTORY = _DATA_ROOT / "firmware"


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("moteclaw", ensure_exists=True)
