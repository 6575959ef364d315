"""Polling for a condition that another thread, task or process makes true."""

import asyncio
import time
from collections.abc import Callable

_INTERVAL_S = 0.005


class WaitTimeoutError(AssertionError):
    """A polled condition was still false at its timeout."""


def wait_until[T](
    condition: Callable[[], T | None], timeout_s: float = 60, interval_s: float = _INTERVAL_S
) -> T:
    """Poll `condition` and return its first truthy result. Fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() >= deadline:
            raise WaitTimeoutError(f"The condition was false for {timeout_s} s.")
        time.sleep(interval_s)
    return result


async def async_wait_until[T](
    condition: Callable[[], T | None], timeout_s: float = 30, interval_s: float = _INTERVAL_S
) -> T:
    """Like `wait_until`, but the event loop runs between polls."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() >= deadline:
            raise WaitTimeoutError(f"The condition was false for {timeout_s} s.")
        await asyncio.sleep(interval_s)
    return result
