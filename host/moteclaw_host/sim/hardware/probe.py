"""Records the levels of one pin of a virtual board."""

from collections import deque
from collections.abc import Callable
from itertools import pairwise

from moteclaw_host.sim.clock import Clock

Level = int | float  # 0 or 1, or a PWM's duty as a fraction
Color = tuple[int, ...]
_MAX_CHANGES = 100_000


class Probe:
    """A level is None while the board does not drive the pin. Times are in seconds."""

    def __init__(self, clock: Clock) -> None:
        self.level: Level | None = None
        self.frequency = 0  # of its PWM
        self.colours: list[Color] = []  # of a NeoPixel strip
        self.listeners: list[Callable[[], object]] = []  # each is called after a change
        self._clock = clock
        self._changes = deque[tuple[int, Level | None]](maxlen=_MAX_CHANGES)

    def __repr__(self) -> str:
        return f"<pin at {self.level}, last changes {self.changes[-8:]}>"

    def record_level(self, level: Level | None) -> None:
        self.level = level
        self._changes.append((self._clock.elapsed_ms, level))
        for listener in self.listeners:
            listener()

    @property
    def changes(self) -> list[tuple[float, Level | None]]:
        """Every level change as `(seconds, level)`, however brief."""
        return [(ms / 1000, level) for ms, level in self._changes.copy()]

    @property
    def levels(self) -> list[Level | None]:
        return [level for _, level in self.changes]

    @property
    def pulse_us(self) -> float:
        """The PWM pulse width in microseconds, which determines a servo's position."""
        return (self.level or 0) / self.frequency * 1e6 if self.frequency else 0

    def stretches(self, level: Level | None) -> list[float]:
        """Return the duration in seconds of each period at `level`, including the current one."""
        changes = [*self._changes.copy(), (self._clock.elapsed_ms, None)]
        return [
            (end - ms) / 1000
            for (ms, period_level), (end, _) in pairwise(changes)
            if period_level == level
        ]
