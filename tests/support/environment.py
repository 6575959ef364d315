"""Isolation from the developer's environment variables."""

import os


def list_user_variables() -> list[str]:
    """Return the names of the variables that hold settings, API keys or proxies."""
    return [
        name
        for name in os.environ
        if name.startswith("MOTECLAW_") or name.upper().endswith(("_API_KEY", "_PROXY"))
    ]


def isolate_environment(home_directory: os.PathLike[str] | str) -> None:
    """Remove the user's variables from this process, and use `home_directory` as its home."""
    for name in list_user_variables():
        del os.environ[name]
    os.environ["MOTECLAW_HOME"] = os.fspath(home_directory)
