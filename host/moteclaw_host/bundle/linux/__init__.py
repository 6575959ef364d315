"""Writes the deployment directory of the `linux` board, for MicroPython's Unix port."""

import json
import shutil
from pathlib import Path
from typing import Any

from moteclaw import Fault
from moteclaw.mqtt import config
from moteclaw.runtime.cpython import get_settings_path
from moteclaw.runtime.tracebacks import USER_DIRECTORY
from moteclaw.settings import loader
from moteclaw_host.bundle import builder
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.bundle.config_files import build_config_files
from moteclaw_host.common import boards
from moteclaw_host.common.storage import write_atomic

_TEMPLATE_DIRECTORY = Path(__file__).parent
_MARKER_PATH = "lib/moteclaw/board.json"
# Excludes telegram.token: only one program can poll a bot.
_INHERITED_KEYS = ("provider", "model", "api_key", "base_url", "ca_file", "timezone")


def load_stored_settings(directory: Path) -> dict[str, Any]:
    """Return the settings in `directory`, or those that a new one inherits from the host."""
    path = directory / "config.json"
    if not (directory / _MARKER_PATH).exists() and directory.exists() and any(directory.iterdir()):
        raise Fault(f"{directory} is neither empty nor a moteclaw bundle. Name a new directory.")
    if not path.exists():
        host_settings = loader.validate_settings(
            loader.read_settings_file(get_settings_path()), get_settings_path()
        )
        return {key: host_settings[key] for key in _INHERITED_KEYS if key in host_settings}
    board_settings = loader.validate_settings(loader.read_settings_file(str(path)), str(path))
    return board_settings | (
        {"ca_file": str(directory / board_settings["ca_file"])}
        if "ca_file" in board_settings
        else {}
    )


def write_directory(directory: Path, values: dict[str, Any], user_files: Files | None) -> int:
    """Write the firmware and return its size in bytes. Runtime files are preserved.

    `user_files` replace the user's modules, which None keeps.
    """
    profile = boards.load_profile(boards.LINUX)
    config.require_resources(values, profile)
    files = builder.build_firmware(profile) | build_config_files(values) | (user_files or {})
    del files["main.py"]
    files["run"] = (
        (_TEMPLATE_DIRECTORY / "run").read_bytes().replace(b"HEAP", b"%dk" % profile["heap_kb"])
    )
    empty_document = (
        json.dumps({"version": 1, "devices": [], "rules": [], "jobs": []}, indent=2) + "\n"
    )
    user_editable_files = {"hardware.json": empty_document.encode()}
    user_editable_files["moteclaw.service"] = (
        _TEMPLATE_DIRECTORY / "moteclaw.service"
    ).read_bytes()
    files |= {
        name: data for name, data in user_editable_files.items() if not (directory / name).exists()
    }
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
        if user_files is not None and (directory / USER_DIRECTORY).exists():
            shutil.rmtree(directory / USER_DIRECTORY)
        for name in sorted(files, key=lambda name: name != _MARKER_PATH):
            write_atomic(
                directory / name, files[name], {"run": 0o755, "config.json": 0o600}.get(name, 0o644)
            )
        _remove_stale_modules(directory, files)
    except OSError as error:
        raise Fault(f"Cannot write {error.filename}: {error.strerror}.") from None
    return sum(map(len, files.values()))


def _remove_stale_modules(directory: Path, files: Files) -> None:
    for path in (directory / "lib/moteclaw").rglob("*.mpy"):
        if path.relative_to(directory).as_posix() not in files:
            path.unlink()
