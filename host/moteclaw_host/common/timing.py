"""Timeout and polling helpers."""

import asyncio
import contextlib
import time
from collections.abc import Iterator


async def wait_for_event(event: asyncio.Event, timeout_s: float) -> bool:
    """Wait up to `timeout_s` for `event`, and return whether it is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


def iterate_attempts(timeout_s: float, interval_s: float = 0.1) -> Iterator[None]:
    """Yield immediately, and then every `interval_s` until `timeout_s` has elapsed."""
    deadline = time.monotonic() + timeout_s
    yield
    while time.monotonic() < deadline:
        time.sleep(interval_s)
        yield
