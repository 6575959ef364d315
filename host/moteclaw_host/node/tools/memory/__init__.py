"""The `memory` tool: notes that persist across conversations."""

from moteclaw_host.node.tools.memory.definitions import create_tools
from moteclaw_host.node.tools.memory.paths import get_database_path
from moteclaw_host.node.tools.memory.pinned import format_pinned_notes

__all__ = ["create_tools", "format_pinned_notes", "get_database_path"]
