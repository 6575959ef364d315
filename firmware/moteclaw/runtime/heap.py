"""The peak heap use of each heavy phase, and the wait that keeps two peaks from overlapping.

Only a request to the model or to Telegram awaits at its peak, and it holds the HTTP client's lock
meanwhile, from the handshake on. A command or an edit that would not fit waits for that lock.

Sizes are those on 64 bits, like `system.free_heap_bytes`. docs/figures.md has the method.
"""

from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from typing import Protocol

    class SharedClient(Protocol):
        """The agent's `HttpClient`."""

        lock: asyncio.Lock

        def interrupt_long_poll(self) -> None: ...


# Each is the rise from the phase's start, where its caller's memory is already in use.
REPLY_PEAK_BYTES = 22_000  # a model's reply, without its text
COMMAND_PEAK_BYTES = 16_000  # such as /set
WAITING_COMMAND_BYTES = 7000  # its channel's code and its request
EDIT_PEAK_BYTES = 24_000  # or a long command's, such as /rules
# What a board keeps free at start-up: for a turn's own state, the higher of a reply and an edit,
# and what accumulates later, such as the TLS context and queued notifications.
RESERVED_BYTES = 37_000


def would_overlap(client: "SharedClient", peak_bytes: int) -> bool:
    """Return whether a request runs, and leaves less than `peak_bytes` free."""
    system.collect_garbage()
    return system.free_heap_bytes < peak_bytes and client.lock.locked()


async def wait_for_request_end(client: "SharedClient") -> None:
    """End a long poll, and return when no request runs. That holds until the next await."""
    client.interrupt_long_poll()
    await client.lock.acquire()
    client.lock.release()


async def wait_for_heap(client: "SharedClient", peak_bytes: int) -> None:
    """Return when `peak_bytes` are free or no request runs."""
    if would_overlap(client, peak_bytes):
        await wait_for_request_end(client)
