"""Helpers for aiohttp request handlers."""

import asyncio
import json
from typing import Any

from aiohttp import web

JsonObject = dict[str, Any]

BODY_TIMEOUT_S = 60


class HttpError(Exception):
    """An error that the middleware converts to a JSON response."""

    def __init__(self, status: int, error: str, **headers: str) -> None:
        self.status, self.error, self.headers = status, error, headers


def get_bearer_token(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def read_body(request: web.Request) -> bytes:
    """Return the request body. Respond with status 408 if it takes over `BODY_TIMEOUT_S`."""
    try:
        return await asyncio.wait_for(request.read(), BODY_TIMEOUT_S)
    except TimeoutError:
        error = json.dumps({"error": f"the body did not arrive within {BODY_TIMEOUT_S} s"})
        raise web.HTTPRequestTimeout(text=error, content_type="application/json") from None
    except ConnectionError:  # aiohttp would log a traceback
        raise web.HTTPBadRequest from None


async def read_json_body(request: web.Request) -> JsonObject:
    """Return the request body if it is a JSON object, or else {}."""
    try:
        body = json.loads(await read_body(request))
    except ValueError, RecursionError:
        return {}
    return body if isinstance(body, dict) else {}


def build_ok_response(**members: object) -> web.Response:
    return web.json_response({"ok": True, **members})
