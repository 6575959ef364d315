"""The `documents` tool: full-text search over indexed text files and PDFs."""

from moteclaw_host.node.tools.documents.definitions import create_tools

__all__ = ["create_tools"]
