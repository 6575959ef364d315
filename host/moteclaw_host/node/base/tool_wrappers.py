"""Adds a check around a tool, without changing the original."""

import copy
from collections.abc import Awaitable, Callable
from typing import Any

from moteclaw import Tool
from moteclaw.runtime import maybe_await

ToolArguments = dict[str, Any]
ToolRunner = Callable[[ToolArguments], Awaitable[Any]]


def wrap_tool(tool: Tool, wrapper: Callable[[ToolRunner, ToolArguments], Awaitable[Any]]) -> Tool:
    """Return a copy of `tool` that awaits `wrapper(run, arguments)`. `run` calls the original."""

    async def run_original(arguments: ToolArguments) -> Any:
        return await maybe_await(tool.run(**arguments))

    wrapped_tool = copy.copy(tool)
    wrapped_tool.run = lambda **arguments: wrapper(run_original, arguments)
    return wrapped_tool
