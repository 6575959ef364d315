"""Updates the board's settings file, and recovers settings from a corrupt one."""

import os

from moteclaw import storage
from moteclaw.board.pin_policy import get_pin_capabilities
from moteclaw.errors import Fault
from moteclaw.mqtt import config
from moteclaw.runtime import system
from moteclaw.runtime.board_profile import load_board_profile
from moteclaw.settings import loader
from moteclaw.settings.definitions import CORE_SECRET_KEYS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.pins import PinOwner

_BACKUP_FILE = "config.good"


def redact_secrets(values: "dict[str, Any]") -> "dict[str, Any]":
    secrets = CORE_SECRET_KEYS  # those of `loader` would load all of its code
    return {key: "***" if value and key in secrets else value for key, value in values.items()}


def update_settings(
    changes: "dict[str, Any]", pin_owners: "tuple[PinOwner, ...]", output_path: str
) -> "dict[str, Any]":
    """Write the settings with `changes` to `output_path`, and return them. None is a default.

    Raises Fault and writes nothing unless the board could boot with the result.
    """
    path = system.get_settings_path()
    try:
        configured = loader.validate_settings(loader.read_settings_file(path), path)
        is_intact = True
    except Fault:
        configured, is_intact = _load_valid_settings(), False
    new = loader.validate_settings(changes, "the request")
    loader.drop_stale_credentials(configured, new)
    for key in changes:
        configured.pop(key.strip().lower(), None)
    configured.update(new)
    # The corrupt file may have restricted pins, so allow none until the owner sets them.
    if not is_intact and "pins.allow" not in configured and b'"pin' in _read_file(path).lower():
        configured["pins.allow"] = ()
    usable, chip = get_pin_capabilities(resolved := loader.apply_defaults(configured))
    if resolved["mqtt.url"]:
        profile = load_board_profile()
        config.require_resources(resolved, profile)
    for owner in pin_owners:
        is_led = owner.gpio == chip["led"] and "LED" in usable["read"]
        if not (is_led or owner.gpio in usable["read"]):
            raise Fault(
                f"That would take pin {owner.gpio} from the device {owner.name}. Remove that first."
            )
    try:
        if not is_intact:
            storage.write_atomically(path + ".kept", _read_file(path))
        storage.write_atomically(output_path, system.to_json(loader.to_document(configured)))
    except OSError:
        raise Fault("The board's flash is full, so nothing was changed. Delete some files.")
    return resolved


def load_fallback_settings() -> "dict[str, Any]":
    """Return only the settings needed to connect and notify the owner. No pin is allowed."""
    configured = _load_valid_settings()
    network_prefixes = ("wifi", "tele", "ntp", "ca_", "mqtt")
    network_settings = {
        key: configured[key] for key in configured if key.startswith(network_prefixes)
    }
    network_settings["pins.allow"] = ()
    return loader.apply_defaults(network_settings)


def back_up_settings() -> None:
    """Copy the settings file to the backup. Call after the board has run successfully with it."""
    current = _read_file(system.get_settings_path())
    if current != _read_file(_BACKUP_FILE):
        storage.write_atomically(_BACKUP_FILE, current)


def _load_valid_settings() -> "dict[str, Any]":
    """Return the valid entries of the settings file, or of its backup if it is unreadable."""
    for path in (system.get_settings_path(), _BACKUP_FILE):
        try:
            pending_items, configured = list(loader.read_settings_file(path).items()), {}
        except (Fault, AttributeError):
            continue
        for key, value in pending_items:
            try:
                configured.update(loader.validate_settings({key: value}, path))
            except Fault:
                if isinstance(value, dict):
                    pending_items += [(f"{key}.{name}", inner) for name, inner in value.items()]
        return configured
    return {}


def _read_file(path: str) -> bytes:
    if path not in os.listdir():
        return b""
    with open(path, "rb") as file:
        return file.read()
