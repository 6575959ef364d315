"""Runs an aiohttp application on a listening socket."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

from aiohttp import web

from moteclaw_host.node.http.connections import ConnectionLimiter

IDLE_TIMEOUT_S = 30  # until a request's headers are complete


@contextlib.asynccontextmanager
async def serve_application(
    application: web.Application, listener: socket.socket
) -> AsyncIterator[None]:
    """Serve requests for the duration of the block. Open ones then get a second to finish."""
    limiter = ConnectionLimiter()
    application.middlewares.insert(0, limiter.track_request)
    runner = web.AppRunner(
        application, access_log=None, shutdown_timeout=1, keepalive_timeout=IDLE_TIMEOUT_S
    )
    await runner.setup()
    assert runner.server
    accept_task = asyncio.create_task(limiter.accept_connections(listener, runner.server))
    try:
        yield
    finally:
        accept_task.cancel()
        await asyncio.wait([accept_task])
        listener.close()
        await runner.cleanup()
