"""Replaces a file or directory only once its new version is complete."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def stage_replacement(target: Path) -> Iterator[Path]:
    """Yield a path for the caller to create. If the block succeeds, rename it to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as temp_directory:
        yield (staged_path := Path(temp_directory, "new"))
        if staged_path.is_dir() and os.path.lexists(target):  # a rename cannot replace it
            target.rename(Path(temp_directory, "old"))
        staged_path.rename(target)
