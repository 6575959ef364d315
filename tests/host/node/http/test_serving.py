"""The HTTP servers' connection limit and timeouts."""

import asyncio
import contextlib
import socket

import pytest
from aiohttp import web

from moteclaw_host.node.http import connections, requests, serving
from support.polling import async_wait_until

MAX_CONNECTIONS = 8


class LocalServer:
    """Answers /slow once `release` is set, and any other path after reading the body."""

    def __init__(self):
        self.release, self.waiting_count, self.writers = asyncio.Event(), 0, []
        self.listener = socket.create_server(("127.0.0.1", 0))

    async def handle_request(self, request):
        if request.path == "/slow":
            self.waiting_count += 1
            await self.release.wait()
        return web.Response(body=await requests.read_body(request))

    async def connect(self, data=b""):
        reader, writer = await asyncio.open_connection(*self.listener.getsockname())
        self.writers.append(writer)
        writer.write(data)
        return reader, writer


def build_request(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


async def read_status(reader):
    return int((await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 20)).split()[1])


@contextlib.asynccontextmanager
async def run_server():
    server, application = LocalServer(), web.Application()
    application.router.add_route("*", "/{path:.*}", server.handle_request)
    async with serving.serve_application(application, server.listener):
        yield server
        for writer in server.writers:
            writer.close()


@pytest.fixture(autouse=True)
def lower_connection_limit(monkeypatch):
    monkeypatch.setattr(connections, "_MAX_CONNECTIONS", MAX_CONNECTIONS)


async def test_idle_connections_displace_no_working_client():
    async with run_server() as server:
        slow_reader, _ = await server.connect(build_request("/slow"))
        polling_reader, polling_writer = await server.connect(build_request("/"))
        assert await read_status(polling_reader) == 200
        idle_readers = [(await server.connect())[0] for _ in range(50)]
        assert await read_status((await server.connect(build_request("/")))[0]) == 200
        await async_wait_until(
            lambda: sum(not reader.at_eof() for reader in idle_readers) <= MAX_CONNECTIONS - 3
        )
        polling_writer.write(build_request("/"))
        server.release.set()
        assert [await read_status(polling_reader), await read_status(slow_reader)] == [200, 200]


async def test_keep_alive_connections_do_not_lock_out_new_client():
    async with run_server() as server:
        for _ in range(3 * MAX_CONNECTIONS):
            assert await read_status((await server.connect(build_request("/")))[0]) == 200


async def test_requests_over_limit_wait_and_none_is_dropped():
    async with run_server() as server:
        readers = [(await server.connect(build_request("/slow")))[0] for _ in range(12)]
        await async_wait_until(lambda: server.waiting_count > MAX_CONNECTIONS)
        await asyncio.sleep(0.1)
        assert server.waiting_count == MAX_CONNECTIONS + 1
        server.release.set()
        assert [await read_status(reader) for reader in readers] == [200] * 12


async def test_timeouts_close_stalled_connections_but_not_slow_handler(monkeypatch):
    monkeypatch.setattr(serving, "IDLE_TIMEOUT_S", 0.3)
    monkeypatch.setattr(requests, "BODY_TIMEOUT_S", 0.3)
    async with run_server() as server:
        slow_reader, _ = await server.connect(build_request("/slow"))
        body_reader, _ = await server.connect(
            b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n1"
        )
        for data in (b"", b"GET / HTTP/1.1\r\nHost", build_request("/")):
            await asyncio.wait_for((await server.connect(data))[0].read(), 20)
        assert await read_status(body_reader) == 408
        server.release.set()
        assert await read_status(slow_reader) == 200
