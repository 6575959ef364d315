"""The environment of child processes."""

import os


def get_child_environment() -> dict[str, str]:
    """Return `os.environ` without API keys, tokens and `MOTECLAW_*` settings."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.endswith(("_API_KEY", "_TOKEN")) and not name.startswith("MOTECLAW_")
    }
