"""The pinned notes, which are part of every system message."""

from moteclaw import Fault
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools.memory.paths import get_database_path
lazy from moteclaw_host.node.tools.memory import notes


def format_pinned_notes(profile: Profile) -> str:
    """Return the pinned notes as text for the system prompt."""
    if not get_database_path(profile).exists():
        return ""

    try:
        with notes.open_store(profile) as store:
            return store.format_pinned()
    except Fault as fault:  # the conversation continues, and the model can report the error
        return f"The notes are unavailable. {fault}"
