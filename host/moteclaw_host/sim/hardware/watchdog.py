"""The virtual watchdog."""

from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.sim.clock import Clock

_DISABLE_REGISTERS = {"RP2040": 0x4005B000, "RP2350": 0x400DB000}


class Watchdog:
    def __init__(self, profile: BoardProfile, clock: Clock) -> None:
        self._profile, self._clock = profile, clock
        self.timeout_ms = 0  # 0 while disabled
        self.last_feed_ms = 0

    def has_expired(self) -> bool:
        return (
            bool(self.timeout_ms) and self._clock.elapsed_ms >= self.last_feed_ms + self.timeout_ms
        )

    def start_timer(self, timeout_ms: int) -> None:
        if self._profile["port"] == "rp2" and timeout_ms > 8388:
            raise ValueError("timeout exceeds 8388")
        self.timeout_ms = timeout_ms
        self.feed_timer()

    def feed_timer(self) -> None:
        self.last_feed_ms = self._clock.elapsed_ms

    def write_register(self, address: int, value: int) -> None:
        if (address, value) != (_DISABLE_REGISTERS.get(self._profile["chip"]), 1 << 30):
            raise NotImplementedError("the simulator has no such register")
        self.timeout_ms = 0
