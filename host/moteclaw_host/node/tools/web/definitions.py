"""Declares the web tools. Their code is imported on the first call."""

from collections.abc import Awaitable, Callable

from moteclaw import Tool, param
lazy from moteclaw_host.common import http_sessions
lazy from moteclaw_host.node.base.profile import Profile
lazy from moteclaw_host.node.tools.web import pages, search

_WebFunction = Callable[..., Awaitable[object]]


def create_tools(profile: Profile) -> list[Tool]:
    def create_handler(get_function: Callable[[], _WebFunction]) -> _WebFunction:
        async def run(**arguments: object) -> object:
            function = await http_sessions.load_in_thread(get_function, profile.settings["ca_file"])
            return await function(profile, **arguments)

        return run

    url = param("url", str)
    return [
        Tool(
            "web_search",
            "Search the web",
            create_handler(lambda: search.search_web),
            param("query", str),
            param("count", int, required=False),
            harmless=True,
        ),
        Tool(
            "web_fetch",
            "Read a web page",
            create_handler(lambda: pages.fetch_page),
            url,
            param("maxChars", int, required=False),
            harmless=True,
        ),
        Tool(
            "http_request_json",
            "Call a JSON API",
            create_handler(lambda: pages.request_json),
            url,
            param("method", str, required=False),
            param("headers", dict, required=False),
            param("json_body", dict, required=False),
        ),
    ]
