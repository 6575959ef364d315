"""The tools of a node. Each tool set's module has `create_tools(profile) -> list[Tool]`."""
