"""Locates the rule engine's files, for commands that read them without loading the engine."""

from pathlib import Path

from moteclaw.storage import read_records
from moteclaw_host.common import storage
from moteclaw_host.node.base.profile import Profile

_STATE_FILE_STEMS = ("rules", "state", "standing", "notices", "totals")


def prepare_rules_directory(profile: Profile) -> Path:
    """Create and return the engine's directory, and restore files that a power loss damaged."""
    directory = profile.state_directory / "rules"
    directory.mkdir(0o700, exist_ok=True)
    for name in _STATE_FILE_STEMS:
        storage.restore_backup_if_corrupt(
            directory / f"{name}.jsonl", lambda path: list(read_records(path))
        )
    return directory
