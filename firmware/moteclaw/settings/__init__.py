"""Setting definitions, validation and loading."""

from moteclaw.settings.definitions import FILE_VERSION, Setting
from moteclaw.settings.loader import (
    SECRET_KEYS,
    SETTINGS,
    apply_defaults,
    drop_stale_credentials,
    get_defaults,
    get_variable_name,
    load_settings,
    merge_layers,
    read_environment,
    read_settings_file,
    to_document,
    validate_settings,
)

__all__ = (
    "FILE_VERSION",
    "SECRET_KEYS",
    "SETTINGS",
    "Setting",
    "apply_defaults",
    "drop_stale_credentials",
    "get_defaults",
    "get_variable_name",
    "load_settings",
    "merge_layers",
    "read_environment",
    "read_settings_file",
    "to_document",
    "validate_settings",
)
