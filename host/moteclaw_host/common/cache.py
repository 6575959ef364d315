"""Entries of the cache directory, which concurrent processes share."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

lazy import filelock

from moteclaw_host.common.storage import write_atomic


@contextlib.contextmanager
def lock_entry(path: Path) -> Iterator[None]:
    """Wait until no other thread or process is creating the cache entry `path`, and lock it."""
    with filelock.FileLock(path.with_suffix(".lock")):
        yield


def ensure_file(path: Path, create_content: Callable[[], bytes]) -> Path:
    """Write the result of `create_content` to `path` unless the file exists. Return `path`."""
    if not path.exists():
        with lock_entry(path):
            if not path.exists():
                write_atomic(path, create_content())
    return path
