"""Declares the tools that an account's scopes allow."""

import functools
from collections.abc import Callable, Collection
from typing import Any

from moteclaw import Tool, param
lazy from moteclaw_host.node.google import calendar, gmail
lazy from moteclaw_host.node.google.api import GoogleClient

_optional_param = functools.partial(param, required=False)


def create_tools(
    permissions: Collection[str], is_read_only: bool, open_client: Callable[[], GoogleClient]
) -> list[Tool]:
    """Create the tools with only the parameters that `permissions` allow."""

    async def run_gmail(**arguments: str) -> object:
        async with open_client() as client:
            return await gmail.run_tool(client, **arguments)

    async def run_calendar(**arguments: str) -> object:
        async with open_client() as client:
            return await calendar.run_tool(client, **arguments)

    can_read, can_list = "read mail" in permissions, "read events" in permissions
    can_send, can_create = (
        permission in permissions and not is_read_only
        for permission in ("send mail", "create events")
    )
    declarations = {
        "gmail": (
            run_gmail,
            "The user's mail." + " To reply, send with id." * (can_read and can_send),
            ("list", "get") * can_read + ("send",) * can_send,
            _create_string_params("query", "id", "page") * can_read
            + _create_string_params("to", "cc", "bcc", "subject", "body") * can_send,
        ),
        "calendar": (
            run_calendar,
            "The user's calendar. Times are local ISO; a date means that whole day.",
            ("list",) * can_list + ("create",) * can_create,
            _create_string_params("start", "end", "query", "calendar_id", "page")
            + _create_string_params("title", "location", "description") * can_create,
        ),
    }
    return [
        Tool(
            name,
            description,
            run,
            param("action", actions),
            *parameters,
            harmless=True,
        )
        for name, (run, description, actions, parameters) in declarations.items()
        if actions
    ]


def _create_string_params(*names: str) -> list[Any]:
    return [_optional_param(name, str) for name in names]
