"""The `system_metrics` tool."""

from moteclaw_host.node.tools.metrics.definitions import create_tools

__all__ = ["create_tools"]
