"""Locates the notes database without importing SQLite."""

from pathlib import Path

from moteclaw_host.node.base.profile import Profile


def get_database_path(profile: Profile) -> Path:
    return profile.state_directory / "memory.sqlite3"
