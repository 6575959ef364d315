"""Accepts an HTTP server's connections, and bounds their number."""

import asyncio
import contextlib
import resource
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web

_MAX_CONNECTIONS = 256
_DESCRIPTORS_PER_CONNECTION = 4  # its turn needs some, and so does the rest of the process
_RETRY_INTERVAL_S = 0.05
_SEND_TIMEOUT_MS = 60_000  # for a peer that acknowledges or reads nothing


@dataclass
class _Connection:
    client_socket: socket.socket
    has_sent_request: bool = False
    is_handling_request: bool = False


class ConnectionLimiter:
    """At the limit, closes an idle connection for each new one, so that idle ones block nobody."""

    def __init__(self) -> None:
        soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._max_count = _MAX_CONNECTIONS
        if soft_limit != resource.RLIM_INFINITY:
            self._max_count = min(self._max_count, soft_limit // _DESCRIPTORS_PER_CONNECTION)
        self._connections: dict[asyncio.Transport, _Connection] = {}  # least recently used first

    async def accept_connections(
        self, listener: socket.socket, create_protocol: Callable[[], asyncio.Protocol]
    ) -> None:
        """Accept connections until cancelled. asyncio's own server accepts without a limit."""
        listener.setblocking(False)
        while True:
            try:
                await self._accept_connection(listener, create_protocol)
            except ConnectionError:  # the client has disconnected already
                continue
            except OSError:  # such as EMFILE; a client waits in the listener's backlog
                await asyncio.sleep(_RETRY_INTERVAL_S)
            while self._count_open_connections() > self._max_count:
                await asyncio.sleep(0 if self._close_idle_connection() else _RETRY_INTERVAL_S)

    @web.middleware
    async def track_request(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """Exempt the connection of `request` from being closed while its handler runs."""
        if not ((transport := request.transport) and transport in self._connections):
            return await handler(request)
        connection = self._connections[transport]
        connection.has_sent_request = connection.is_handling_request = True
        try:
            return await handler(request)
        finally:
            connection.is_handling_request = False
            if self._connections.pop(transport, None):
                self._connections[transport] = connection

    async def _accept_connection(
        self, listener: socket.socket, create_protocol: Callable[[], asyncio.Protocol]
    ) -> None:
        loop = asyncio.get_running_loop()
        client_socket, _ = await loop.sock_accept(listener)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(client_socket)
            if option := getattr(socket, "TCP_USER_TIMEOUT", None):  # Linux only
                client_socket.setsockopt(socket.IPPROTO_TCP, option, _SEND_TIMEOUT_MS)
            transport, _ = await loop.connect_accepted_socket(create_protocol, client_socket)
            on_failure.pop_all()
        self._connections[transport] = _Connection(client_socket)

    def _count_open_connections(self) -> int:
        for transport, connection in list(self._connections.items()):
            if connection.client_socket.fileno() < 0:
                del self._connections[transport]
        return len(self._connections)

    def _close_idle_connection(self) -> bool:
        """Close a connection whose handler is not running, and return whether there was one.

        Connections that have sent no request go first while they are over half of the idle ones.
        So they displace no working client, and a new client has time to send its request. One
        whose response is still being sent goes last.
        """
        unused: list[asyncio.Transport] = []
        used: list[asyncio.Transport] = []
        for transport, connection in self._connections.items():
            if not connection.is_handling_request:
                (used if connection.has_sent_request else unused).append(transport)
        candidates = unused if len(unused) > len(used) else used
        if not used and len(unused) <= 1:  # only the new connection is idle
            return False
        min(candidates, key=lambda transport: transport.get_write_buffer_size() > 0).abort()
        return True
