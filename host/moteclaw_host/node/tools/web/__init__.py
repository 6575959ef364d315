"""The web tools."""

from moteclaw_host.node.tools.web.definitions import create_tools

__all__ = ["create_tools"]
