"""The HC-SR04 and JSN-SR04T ultrasonic distance sensors. Each platform times the echo."""

import asyncio

from moteclaw.errors import Fault
from moteclaw.reflex.kind import Kind
from moteclaw.runtime import maybe_await, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from moteclaw.storage import Record

    class EchoTimer(Protocol):
        def measure_echo(self, timeout_us: int) -> Any:
            """Send a ping, and return the echo's microseconds or -1. May be async."""

        def close(self) -> None: ...


TRIGGER_US = 20  # an HC-SR04 needs 10
_ROUND_TRIP_US_PER_M = 5831  # at 343 m/s, the speed of sound at 20 °C
_MIN_ECHO_US = 110  # 2 cm
_MAX_BURST_US = 3000  # from the trigger to the echo's start: 0.5 ms, and 2.3 on some clones
_DECAY_MS = 60
_ping_lock = asyncio.Lock()  # so that no sensor hears another's ping


class Declaration(Kind):
    unit, every_s, misses = "cm", 5, 2
    options = {  # noqa: RUF012
        "echo": {
            "type": "integer",
            "minimum": 0,
            "uses": "read",
            "description": "The ECHO pin. pin is TRIG",
        },
        "max_cm": {"type": "integer", "minimum": 10, "maximum": 600, "default": 400},
    }

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        return Driver(cls.open_echo_timer(board, spec), spec["max_cm"])

    @staticmethod
    def open_echo_timer(board: "Any", spec: "Record") -> "EchoTimer":
        raise NotImplementedError


class Driver(Kind):
    def __init__(self, timer: "EchoTimer", max_distance_cm: int) -> None:
        self._timer, self._max_echo_us = timer, max_distance_cm * _ROUND_TRIP_US_PER_M // 100

    async def read(self) -> float:
        await _ping_lock.acquire()
        try:
            timeout_us = max(self._max_echo_us, _MAX_BURST_US)
            echo_us = await maybe_await(self._timer.measure_echo(timeout_us))
            await system.sleep_ms(_DECAY_MS)
        finally:
            _ping_lock.release()
        if not _MIN_ECHO_US <= echo_us <= self._max_echo_us:
            raise Fault("has no echo within its range")
        return echo_us * 100 / _ROUND_TRIP_US_PER_M

    def close(self) -> None:
        self._timer.close()
