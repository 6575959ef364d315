"""Caches the output of builds, by the content of their inputs."""

import hashlib
import io
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import mpy_cross

from moteclaw_host.common import cache, paths

Files = dict[str, bytes]  # by path on the board


def build_cached(input_paths: list[Path], build: Callable[[], Files], options: str = "") -> Files:
    """Return the result of `build`, cached by `input_paths`, `options` and mpy-cross's size."""
    digest = hashlib.sha256(f"{os.stat(mpy_cross.mpy_cross).st_size}{options}".encode())
    for source in input_paths:
        digest.update(source.name.encode() + source.read_bytes())
    path = paths.get_cache_directory() / "built" / f"{digest.hexdigest()}.zip"
    cache.ensure_file(path, lambda: _pack_archive(build()))
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _pack_archive(files: Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()
