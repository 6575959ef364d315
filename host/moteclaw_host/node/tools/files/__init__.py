"""The file tools."""

from moteclaw_host.node.tools.files.definitions import create_tools

__all__ = ["create_tools"]
