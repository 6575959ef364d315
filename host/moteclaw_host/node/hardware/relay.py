"""Relays board requests from other processes to the leader, over a Unix socket in `state`.

Each connection carries one request, as JSON lines. An approval request goes back to the
requesting process, where the user is. Closing the connection cancels the request.
"""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from moteclaw import Fault
from moteclaw.dispatcher import set_reply_error
from moteclaw_host.common.remote_faults import parse_remote_fault
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.hardware.types import ConfirmCallback, Fields

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
RequestHandler = Callable[[str, Fields, ConfirmCallback | None], Awaitable[Any]]

PROTOCOL_VERSION = 1
_SOCKET_NAME = "hands.sock"
_MAX_MESSAGE_BYTES = 1 << 22
_CONNECT_TIMEOUT_S = 10
_RESPONSE_TIMEOUT_S = 120  # exceeds any board's response time, excluding approvals


@contextlib.asynccontextmanager
async def serve_requests(profile: Profile, handler: RequestHandler) -> AsyncIterator[None]:
    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            await _handle_request((reader, writer), handler)

    with _open_socket_path(profile) as address:
        server = await asyncio.start_unix_server(
            handle_connection, address, limit=_MAX_MESSAGE_BYTES
        )
        os.chmod(address, 0o600)
    with contextlib.closing(server):
        yield


async def connect_to_leader(assistant: Assistant) -> Streams | None:
    """Connect to the leader process. Return None if this is the leader, or there is none."""
    leader_lock, started_at = assistant.profile.create_lock("duty"), time.monotonic()
    while not assistant.leader_lock.is_held and (
        assistant.is_awaiting_leader_lock or leader_lock.is_locked()
    ):
        with contextlib.suppress(OSError), _open_socket_path(assistant.profile) as address:
            return await asyncio.open_unix_connection(address, limit=_MAX_MESSAGE_BYTES)
        if time.monotonic() > started_at + _CONNECT_TIMEOUT_S:
            raise Fault("The moteclaw process that holds the devices does not answer. Try again.")
        await asyncio.sleep(0.05)
    return None


async def forward_request(
    streams: Streams, board_name: str, fields: Fields, confirm: ConfirmCallback | None
) -> Any:
    with contextlib.closing(streams[1]):
        try:
            _send_message(
                streams, v=PROTOCOL_VERSION, place=board_name, fields=fields, asks=bool(confirm)
            )
            message = await asyncio.wait_for(_receive_message(streams), _RESPONSE_TIMEOUT_S)
            while confirm and "question" in message:
                receive_task = asyncio.ensure_future(_receive_message(streams))
                confirm_task = asyncio.ensure_future(confirm(message["question"]))
                try:  # the board may time out before the user answers
                    await asyncio.wait(
                        (receive_task, confirm_task), return_when=asyncio.FIRST_COMPLETED
                    )
                    if not receive_task.done():
                        _send_message(streams, yes=confirm_task.result())
                    message = await asyncio.wait_for(receive_task, _RESPONSE_TIMEOUT_S)
                finally:
                    receive_task.cancel()
                    confirm_task.cancel()
        except OSError, EOFError:
            raise Fault(
                "The moteclaw that has the devices stopped before it answered. Read them again."
            ) from None
    if "error" in message:
        raise parse_remote_fault(message)
    return message["result"]


async def _handle_request(streams: Streams, handler: RequestHandler) -> None:
    request, answers = await _receive_message(streams), asyncio.Queue[bool]()
    if request["v"] != PROTOCOL_VERSION:
        return _send_message(
            streams, error="The running moteclaw is of another version. Restart it."
        )

    async def request_approval(question: str) -> bool:
        _send_message(streams, question=question)
        return await answers.get()

    async def receive_answers() -> None:
        with contextlib.suppress(OSError, EOFError):
            while True:
                answers.put_nowait((await _receive_message(streams))["yes"] is True)

    response = handler(
        request["place"], request["fields"], request_approval if request["asks"] else None
    )
    request_task, receive_task = (
        asyncio.ensure_future(response),
        asyncio.ensure_future(receive_answers()),
    )
    try:
        await asyncio.wait((request_task, receive_task), return_when=asyncio.FIRST_COMPLETED)
        if request_task.done():
            _send_message(streams, result=request_task.result())
    except Fault as fault:
        _send_message(streams, **set_reply_error({}, fault))
    finally:
        request_task.cancel()
        receive_task.cancel()


def _send_message(streams: Streams, **message: object) -> None:
    streams[1].write(json.dumps(message).encode() + b"\n")


async def _receive_message(streams: Streams) -> Any:
    return json.loads(await streams[0].readuntil())


@contextlib.contextmanager
def _open_socket_path(profile: Profile) -> Iterator[str]:
    """Yield the socket's path. One that is over the limit of about 100 bytes uses /proc/self/fd."""
    path, directory_fd = (
        str(profile.state_directory / _SOCKET_NAME),
        os.open(profile.state_directory, os.O_RDONLY),
    )
    try:
        yield (
            path if len(os.fsencode(path)) < 100 else f"/proc/self/fd/{directory_fd}/{_SOCKET_NAME}"
        )
    finally:
        os.close(directory_fd)
