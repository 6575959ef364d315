"""Lists the files of a user's directory that can go to a board."""

import re
from collections.abc import Iterator
from pathlib import Path

from moteclaw import Fault

MAX_FILE_COUNT = 500
MAX_TOTAL_BYTES = 2_000_000
MODULE_SUFFIXES = (".py", ".mpy")

_EXCLUDED_NAME_PATTERN = re.compile(
    r"""
    \..*  # .git, .env, and the files of editors and macOS
    | test_.*\.py | .*_test\.py | conftest\.py | tests? | examples | docs
    | __pycache__ | site-packages | node_modules | .*\.(pyc|pyi|egg-info|dist-info)
    | .*~ | \#.*\# | .*\.(bak|orig|rej|swp|tmp) | Thumbs\.db | desktop\.ini | __MACOSX
    | (README|LICEN[CS]E|CHANGELOG)(\.(md|rst|txt))? | .*\.pdf
    """,
    re.VERBOSE,
)
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


def list_entries(directory: Path) -> list[Path]:
    """Return the children of `directory`, except those that only a development computer needs."""
    return sorted(
        path
        for path in directory.iterdir()
        if not _EXCLUDED_NAME_PATTERN.fullmatch(path.name)
        and not any((path / marker).exists() for marker in _ENVIRONMENT_MARKERS)
    )


def iter_files(path: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield `path` if it is a file, or else the files below it. Symbolic links are followed."""
    if path.is_file():
        yield path
    elif path.is_dir():
        if path.resolve() in ancestors:
            raise Fault(f"The symbolic link {path} leads to a directory above it. Remove it.")
        for child in list_entries(path):
            yield from iter_files(child, (*ancestors, path.resolve()))
    elif not path.exists():
        raise Fault(f"The symbolic link {path} has no target. Repair or remove it.")


def require_size_limits(file_count: int, total_bytes: int, name: object) -> None:
    """Raise `Fault` if the totals are too large. `name` is the file that was counted last."""
    if file_count > MAX_FILE_COUNT or total_bytes > MAX_TOTAL_BYTES:
        raise Fault(
            f"A board's modules and data are limited to {MAX_FILE_COUNT} files and "
            f"{MAX_TOTAL_BYTES // 1_000_000} MB, and {name} exceeds that. "
            "Move the files that the board does not need to another directory."
        )
