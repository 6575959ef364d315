"""Updates a profile's config.json, after every feature has validated its own settings."""

import json

from moteclaw.settings import loader
from moteclaw_host.common import storage
from moteclaw_host.node.base import config
from moteclaw_host.node.base.config import SettingValues
lazy from moteclaw_host.genes.ranges import RangeSettings
lazy from moteclaw_host.node.hardware.ports import parse_board_ports
lazy from moteclaw_host.node.tools.web import addresses


def verify_settings(profile_name: str, values: SettingValues) -> None:
    """Run the validations that are too slow for every start. Raise Fault on failure."""
    config.resolve_workspace(profile_name, values)
    if values["boards"]:
        parse_board_ports(values["boards"])
    if values["web.allow_hosts"]:
        addresses.validate_entries(values["web.allow_hosts"])
    if values["gene.ranges"]:
        RangeSettings(values["gene.ranges"])


def update_settings(profile_name: str, changes: SettingValues) -> None:
    """Save `changes`, where None restores a default. An invalid result is not written."""
    path = config.get_profile_directory(profile_name) / "config.json"
    validated = loader.validate_settings(changes, "the command")
    with storage.lock_directory(path.parent):
        current = config.read_stored_settings(profile_name)
        loader.drop_stale_credentials(current, validated)
        for key in changes:
            current.pop(key.strip().lower(), None)
        verify_settings(
            profile_name, config.load_settings(profile_name, stored_settings=current | validated)
        )
        text = (
            json.dumps(config.to_nested_document(current | validated), indent=2, ensure_ascii=False)
            + "\n"
        )
        storage.write_atomic(path.resolve(), text.encode())
