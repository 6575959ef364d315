"""Tracks the boards on which one turn drives raw pins, so that a failed turn leaves none driven."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from moteclaw import Fault

# A board releases the pins when its lease expires, as it does if this process is killed. The time
# between a renewal and the expiry exceeds an ESP32's TLS handshake, during which it reads no input.
LEASE_S, RENEWAL_INTERVAL_S = 30, 10

type RequestSender = Callable[[dict[str, Any]], Awaitable[Any]]  # to one board
type TaskStarter = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]


class PinLeases:
    def __init__(self, turn_key: str, start_task: TaskStarter) -> None:
        self._turn_key, self._start_task = turn_key, start_task
        self._senders: dict[str, RequestSender] = {}  # by board name
        self._renewal_tasks: list[asyncio.Task[None]] = []

    def add_board(self, board_name: str, send_request: RequestSender) -> dict[str, Any]:
        """Renew the board's lease until the turn ends. Return the fields that start it."""
        if board_name not in self._senders:
            self._senders[board_name] = send_request
            self._renewal_tasks.append(self._start_task(self._renew_periodically(board_name)))
        return {"lease_s": LEASE_S}

    async def commit_pins(self) -> None:
        """End the leases and leave the pins driven."""
        self._stop_renewals()
        await asyncio.gather(*(self._update_lease(name, 0) for name in self._senders))

    async def release_pins(self) -> str:
        """End the leases and release the pins. Return a note for the user, or ""."""
        self._stop_renewals()
        tasks = [self._start_task(self._release_board(name)) for name in self._senders]
        return " ".join(filter(None, await asyncio.shield(asyncio.gather(*tasks))))

    def _stop_renewals(self) -> None:
        for task in self._renewal_tasks:
            task.cancel()

    async def _renew_periodically(self, board_name: str) -> None:
        while True:
            await asyncio.sleep(RENEWAL_INTERVAL_S)
            # Not awaited, so that a lost request does not delay the next one.
            self._renewal_tasks.append(self._start_task(self._update_lease(board_name, LEASE_S)))

    async def _update_lease(self, board_name: str, lease_s: float) -> None:
        with contextlib.suppress(Fault):  # if the lease expires, the board notifies the owners
            await self._send_step(board_name, "lease", lease_s)

    async def _release_board(self, board_name: str) -> str:
        try:
            note = await self._send_step(board_name, "release", 0)
        except Fault as fault:
            return f"{board_name}: The pins that this turn set may still be driven. {fault}"
        return f"{board_name}: {note}" if note else ""

    def _send_step(self, board_name: str, step: str, lease_s: float) -> Awaitable[Any]:
        fields = {"op": "node", "step": step, "turn": self._turn_key, "lease_s": lease_s}
        return self._senders[board_name](fields)
