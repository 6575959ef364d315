"""Builds a signed release, in the format of `moteclaw.update.release`."""

import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple

import moteclaw
from moteclaw import Fault
from moteclaw.runtime.tracebacks import USER_DIRECTORY
from moteclaw.update.release import (
    MANIFEST_NAME,
    MAX_MANIFEST_BYTES,
    PART_BYTES,
    SIGNATURE_NAME,
    list_part_names,
)
from moteclaw_host.bundle import builder, release_key
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.common.boards import BoardProfile

_PART_NAME_PATTERN = re.compile(r"[0-9a-f]{16}\.\d+")


class Release(NamedTuple):
    counter: int
    files: Files  # by their names in the release's directory


def build_release(profile: BoardProfile, user_files: Files | None = None) -> Release:
    """Return the firmware, and `user_files` in place of the board's tools unless that is None."""
    if not profile["wifi"]:
        raise Fault(f"{profile['name']} has no WiFi. Update it by USB, with `moteclaw deploy`.")
    board_files = builder.build_firmware(profile) | (user_files or {})
    replaced_prefixes = [builder.CORE_PREFIX, *[f"{USER_DIRECTORY}/"] * (user_files is not None)]
    counter = release_key.create_counter()
    header = {"version": 1, "board": profile["name"], "counter": counter}
    header |= {"moteclaw": moteclaw.__version__, "replaces": replaced_prefixes}
    records, files = [header], {}
    for path, data in sorted(board_files.items()):
        digest = hashlib.sha256(data).hexdigest()
        records.append({"name": path, "size": len(data), "sha256": digest})
        for index, name in enumerate(list_part_names(digest, len(data))):
            files[name] = data[index * PART_BYTES :][:PART_BYTES]
    manifest = "".join(
        json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n"
        for record in [*records, {"end": True}]
    ).encode()
    if len(manifest) > MAX_MANIFEST_BYTES:
        raise Fault(
            f"The release has {len(board_files)} files, which take {len(manifest)} bytes to list, "
            f"and a board's limit is {MAX_MANIFEST_BYTES}. Use fewer modules, or deploy by USB."
        )
    signature = release_key.sign_manifest(manifest)
    return Release(counter, files | {MANIFEST_NAME: manifest, SIGNATURE_NAME: signature})


def write_release(directory: Path, release: Release) -> None:
    """Write `release` to `directory`, which must be new, empty or hold an earlier release."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
        old_parts = [path for path in paths if _PART_NAME_PATTERN.fullmatch(path.name)]
        if paths and not (old_parts or (directory / MANIFEST_NAME).exists()):
            raise Fault(f"{directory} is neither empty nor a release. Name a new directory.")
        for name, data in release.files.items():
            (directory / name).write_bytes(data)
        for path in old_parts:
            if path.name not in release.files:
                path.unlink()
    except OSError as error:
        raise Fault(f"Cannot write {error.filename}: {error.strerror}.") from None
