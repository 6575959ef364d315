"""Real and virtual clocks for a virtual board and its environment."""

import heapq
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

DEFAULT_START_TIME = datetime(2026, 6, 1, 8, tzinfo=UTC)  # a Monday
_MAX_LEASE_MS = 60_000


class Clock:
    """Real time."""

    def __init__(self) -> None:
        self._origin = time.monotonic()

    @property
    def elapsed_ms(self) -> int:
        """Milliseconds since the simulation started."""
        return int((time.monotonic() - self._origin) * 1000)

    def time(self) -> float:
        """Return the true Unix time, which may differ from the board's clock."""
        return time.time()

    def schedule_event(self, ms: int, action: Callable[[], object] = lambda: None) -> None:
        """Announce a state change at `ms`. This does nothing in real time."""


@dataclass(eq=False)
class ServerDelay:
    """A deliberate delay in a fake server's response."""

    due_ms: int
    is_finished: Callable[[], object]


class VirtualClock(Clock):
    """A clock that moves only during `VirtualBoard.advance`, and skips idle time.

    The guest holds a lease: it may advance as far as `horizon_ms` without calling the host.
    """

    elapsed_ms = 0

    def __init__(self, start: datetime = DEFAULT_START_TIME) -> None:
        self.start = start
        self.target_ms = 0
        self.server_timeout_s = 10.0  # real time until a server counts as unresponsive
        self.server_poll_ms = 2  # real time between checks while the board waits for a server
        self.server_delays: set[ServerDelay] = set()
        self._epoch = start.timestamp()
        self._events: list[tuple[int, int, Callable[[], object]]] = []
        self._event_sequence = itertools.count()
        self._traffic_state: object = None
        self._traffic_changed_at = 0.0

    def time(self) -> float:
        return self._epoch + self.elapsed_ms / 1000

    def schedule_event(self, ms: int, action: Callable[[], object] = lambda: None) -> None:
        """Stop the board at `ms` and run `action` on its thread."""
        heapq.heappush(self._events, (ms, next(self._event_sequence), action))

    @property
    def horizon_ms(self) -> int:
        horizon = min(self.target_ms, self.elapsed_ms + _MAX_LEASE_MS)
        return min(horizon, self._events[0][0]) if self._events else horizon

    def move_to(self, ms: int) -> None:
        while self._events and self._events[0][0] <= ms:
            due, _, action = heapq.heappop(self._events)
            self.elapsed_ms = max(self.elapsed_ms, due)
            action()
        self.elapsed_ms = max(self.elapsed_ms, ms)

    def is_waiting_for_server(self, socket_count: int, wait_count: int) -> bool:
        """Return whether time must stop for a pending server response.

        The board is waiting on `socket_count` sockets, and has started `wait_count` socket waits.
        """
        if not socket_count:
            return False
        delayed_count = sum(
            delay.due_ms > self.elapsed_ms and not delay.is_finished()
            for delay in self.server_delays.copy()
        )
        if (wait_count, delayed_count) != self._traffic_state:
            self._traffic_state, self._traffic_changed_at = (
                (wait_count, delayed_count),
                time.monotonic(),
            )
        return (
            socket_count > delayed_count
            and time.monotonic() < self._traffic_changed_at + self.server_timeout_s
        )
