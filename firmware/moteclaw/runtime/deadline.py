"""A timeout for a block of async code. MicroPython has no `asyncio.timeout`."""

import asyncio

from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CLEANUP_GRACE_MS = 5000  # time for a tool's `finally` before it is cancelled again


class Deadline:
    """A context manager that cancels its task on timeout, and raises `error_factory()`."""

    def __init__(self) -> None:
        self._error_factory: Callable[[], Exception] | None = None
        self._expires_at_ms: Any = 0  # ticks
        self._is_force_expired = False

    def set_timeout(self, timeout_s: float, error_factory: "Callable[[], Exception]") -> None:
        """Expire `timeout_s` from now. Has no effect after `force_expiry` was called."""
        if not self._is_force_expired:
            self._expires_at_ms = system.ticks_add(system.ticks_ms(), int(timeout_s * 1000))
            self._error_factory = error_factory

    def force_expiry(self, error_factory: "Callable[[], Exception]") -> None:
        """Expire immediately and permanently."""
        self.set_timeout(0, error_factory)
        self._is_force_expired = True

    def postpone_expiry(self, delay_ms: int) -> None:
        if not self._is_force_expired:
            self._expires_at_ms = system.ticks_add(self._expires_at_ms, delay_ms)

    def get_remaining_ms(self) -> int:
        return system.ticks_diff(self._expires_at_ms, system.ticks_ms())

    def raise_if_expired(self) -> None:
        """Raise the timeout error if the deadline has passed, for code that does not await."""
        if self._error_factory and self.get_remaining_ms() <= 0:
            raise self._error_factory()

    def __enter__(self) -> "Deadline":
        self._task = asyncio.current_task()
        self._cancel_count = 0
        self._timer_task = system.spawn(self._cancel_on_expiry())
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self._timer_task.cancel()
        del self._timer_task  # on CPython, its CancelledError forms a reference cycle with `self`
        for _ in range(self._cancel_count):
            system.uncancel_task(self._task)
        error_factory, self._error_factory = self._error_factory, None  # release the owner
        if self._cancel_count and error_factory and isinstance(error, asyncio.CancelledError):
            raise error_factory()

    async def _cancel_on_expiry(self) -> None:
        while self._task:
            await system.sleep_ms(100)  # a float would need heap
            if self._error_factory and self.get_remaining_ms() <= 0:
                self._cancel_count += 1
                self._task.cancel()
                await system.sleep_ms(_CLEANUP_GRACE_MS)
