"""Custom tools, declared by JSON specs in the workspace's skills/tools directory."""

from moteclaw_host.node.tools.custom.definitions import (
    SPEC_DIRECTORY,
    create_tools,
    get_spec_error,
    has_spec_directory,
    list_spec_errors,
)

__all__ = [
    "SPEC_DIRECTORY",
    "create_tools",
    "get_spec_error",
    "has_spec_directory",
    "list_spec_errors",
]
