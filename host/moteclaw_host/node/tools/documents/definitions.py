"""Declares the `documents` tool. Its code is imported on the first call."""

from moteclaw import Tool, param
lazy from moteclaw_host.node.base.profile import Profile
lazy from moteclaw_host.node.tools.documents import store


def create_tools(profile: Profile) -> list[Tool]:
    return [
        Tool(
            "documents",
            "Index of text and PDF files",
            lambda **arguments: store.run_documents_action(profile, **arguments),
            param("action", ("add", "search", "get", "list", "delete")),
            param("path", str, required=False),
            param("query", str, required=False),
            param("part", int, required=False),
            harmless=True,
        )
    ]
