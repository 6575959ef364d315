"""Declares the `memory` tool. Its code is imported on the first call."""

from moteclaw import Tool, param
lazy from moteclaw_host.node.base.profile import Profile
lazy from moteclaw_host.node.tools.memory import notes


def create_tools(profile: Profile) -> list[Tool]:
    return [
        Tool(
            "memory",
            "Lasting notes. Pinned ones stay in view",
            lambda **arguments: notes.run_memory_action(profile, **arguments),
            param("action", ("add", "search", "get", "list", "delete")),
            param("text", str, required=False),
            param("key", str, required=False),
            param("pinned", bool, required=False),
            param("ttl_seconds", int, required=False),
            harmless=True,
        )
    ]
