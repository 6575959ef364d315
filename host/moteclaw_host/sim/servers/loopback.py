"""The fake servers' base: HTTP on a loopback address, with a private certificate authority."""

import contextlib
import select
import socket
import ssl
import tempfile
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self, override
lazy from email import message_from_bytes, policy

import trustme

from moteclaw_host.sim.clock import Clock, ServerDelay, VirtualClock

_request_context = threading.local()  # has the `socket` of the request that this thread serves


class _HttpServer(ThreadingHTTPServer):
    owner: LoopbackServer
    request_queue_size = 256  # a node may open a hundred connections at once


class LoopbackServer:
    """A threaded HTTP server.

    Servers that share an `authority` are trusted through one `ca_file`. Delays follow `clock`.
    """

    def __init__(
        self,
        handler: type[LoopbackHandler],
        tls: bool = True,
        address: str = "127.0.0.1",
        authority: trustme.CA | None = None,
    ) -> None:
        self.connection_count = 0
        self.clock = Clock()
        self.closing = threading.Event()
        self._changed = threading.Condition()
        self.sockets: set[socket.socket] = set()  # those that are open
        self.context: ssl.SSLContext | None = None
        self._temp_directory = tempfile.TemporaryDirectory()
        self.ca_file = str(Path(self._temp_directory.name, "ca.pem")) if tls else ""
        if tls:
            self.authority = authority or trustme.CA()
            self.authority.cert_pem.write_to_path(self.ca_file)
            self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            self.authority.issue_cert(address, "localhost").configure_cert(self.context)
        self._server = _HttpServer((address, 0), handler)
        self._server.owner = self
        self.origin = f"{'https' if tls else 'http'}://{address}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.closing.set()
        self._notify_waiters()
        self._server.shutdown()
        self.drop_connections()
        self._server.server_close()
        self._temp_directory.cleanup()

    def delay_response(
        self, seconds: float, is_finished: Callable[[], object] = lambda: False
    ) -> None:
        """Delay the current request for `seconds`, or until `is_finished()` is true."""
        clock, connection = self.clock, _request_context.socket
        with self._changed:
            if not isinstance(clock, VirtualClock):
                self._changed.wait_for(lambda: is_finished() or self.closing.is_set(), seconds)
            elif seconds:
                delay = ServerDelay(
                    clock.elapsed_ms + round(seconds * 1000),
                    lambda: is_finished() or _has_disconnected(connection),
                )
                clock.schedule_event(delay.due_ms, self._notify_waiters)
                clock.server_delays.add(delay)
                while not (
                    clock.elapsed_ms >= delay.due_ms or delay.is_finished() or self.closing.is_set()
                ):
                    self._changed.wait(0.1)
                clock.server_delays.remove(delay)

    def _notify_waiters(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def drop_connections(self) -> None:
        """Close connections from this side, as real servers do."""
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _has_disconnected(connection: socket.socket) -> bool:
    """Return whether a client that is waiting for a response has closed `connection`."""
    try:
        return bool(select.select([connection], [], [], 0)[0])
    except OSError, ValueError:
        return True


class LoopbackHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _HttpServer
    owner: Any  # each subclass declares its server's type

    def setup(self) -> None:
        self.owner = self.server.owner
        self.owner.connection_count += 1
        if context := self.owner.context:
            self.request = context.wrap_socket(
                self.request, server_side=True, do_handshake_on_connect=False
            )
        self.owner.sockets.add(self.request)
        _request_context.socket = self.request
        super().setup()

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the client disconnected or rejected the certificate
            super().handle()

    def finish(self) -> None:
        super().finish()
        self.owner.sockets.discard(self.request)
        self.request.close()

    @override
    def log_message(self, format: str, *args: object) -> None:
        pass

    def parse_multipart(self, data: bytes) -> dict[str, Any]:
        """Return the fields of a multipart body. A file is `(name, bytes)`."""
        header = f"Content-Type: {self.headers['content-type']}\r\n\r\n".encode()
        fields = {}
        for part in message_from_bytes(header + data, policy=policy.HTTP).iter_parts():
            name, value = part.get_filename(), part.get_payload(decode=True)
            assert isinstance(value, bytes)
            field = str(part.get_param("name", header="content-disposition"))
            fields[field] = (name, value) if name else value.decode()
        return fields

    def send_response_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
