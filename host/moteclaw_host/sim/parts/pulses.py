"""Simulated parts that signal with pulses."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator

from moteclaw import Fault
from moteclaw_host.sim.clock import Clock
from moteclaw_host.sim.parts.base import Part

_MAX_FREQUENCY_HZ = 10_000
_MAX_PULSE_US = 100_000
_BOUNCE_US = 300
_TICKS_PERIOD = 1 << 30


class PulseTrain(Part):
    """A flow meter or a contact. The pin is high, and each pulse pulls it low.

    A pulse lasts for half the period, up to 100 ms. After each edge the pin returns `bounce_count`
    times. Pulses continue through a power cut. `pulse_count` is the number so far.
    """

    def __init__(self, frequency_hz: float = 0, bounce_count: int = 0) -> None:
        super().__init__()
        self.bounce_count = bounce_count
        self.apply_due_edges: Callable[[], None] = lambda: None  # set when it is attached
        self.lock = threading.RLock()
        self._edges = deque[tuple[int, int]]()  # time and level, of the pulse that has begun
        self._pulse_count, self._last_pulse_us = 0, -math.inf
        self._set_rate(frequency_hz, math.inf)

    @property
    def frequency_hz(self) -> float:
        return self._frequency_hz if self._remaining_count else 0

    @frequency_hz.setter
    def frequency_hz(self, frequency_hz: float) -> None:
        self._set_rate(frequency_hz, math.inf)

    @property
    def pulse_count(self) -> int:
        self.apply_due_edges()
        return self._pulse_count

    def send(self, count: int = 1, frequency_hz: float = 5) -> None:
        """Start to send `count` pulses, and then stop."""
        self._set_rate(frequency_hz, count)

    def set_power(self, on: bool) -> None:
        self.apply_due_edges()

    def connect(self, clock: Clock, serial: int) -> None:
        super().connect(clock, serial)
        self._changed_at_us = clock.elapsed_ms * 1000

    def unplug(self) -> None:
        self.apply_due_edges()
        super().unplug()

    def get_next_edge_us(self) -> int | None:
        if self._edges:
            return self._edges[0][0]
        return round(self._get_next_pulse_us()) if self.frequency_hz else None

    def take_edges(self, until_us: int) -> Iterator[tuple[int, int]]:
        """Yield the time and the new level of each edge up to `until_us`."""
        while (at_us := self.get_next_edge_us()) is not None and at_us <= until_us:
            if self._edges:
                at_us, level = self._edges.popleft()
                yield at_us, level if self.is_connected else 1
            else:
                self._start_pulse()

    def _set_rate(self, frequency_hz: float, count: float) -> None:
        if not 0 <= frequency_hz <= _MAX_FREQUENCY_HZ or count < 0:
            raise Fault(f"frequency_hz must be from 0 to {_MAX_FREQUENCY_HZ}, and count from 0.")
        with self.lock:
            self.apply_due_edges()
            self._frequency_hz, self._remaining_count = frequency_hz, count
            self._changed_at_us = self._clock.elapsed_ms * 1000
            self.apply_due_edges()

    def _get_next_pulse_us(self) -> float:
        return max(self._last_pulse_us + 1e6 / self._frequency_hz, self._changed_at_us + 1000)

    def _start_pulse(self) -> None:
        self._last_pulse_us = self._get_next_pulse_us()
        start_us = round(self._last_pulse_us)
        width_us = round(min(5e5 / self._frequency_hz, _MAX_PULSE_US))
        bounce_us = min(_BOUNCE_US, width_us // (2 * self.bounce_count + 2))
        for at_us, level in ((start_us, 0), (start_us + width_us, 1)):
            for index in range(2 * self.bounce_count + 1):
                self._edges.append((at_us + index * bounce_us, level ^ index % 2))
        self._pulse_count, self._remaining_count = self._pulse_count + 1, self._remaining_count - 1


class HCSR04(Part):
    """`distance` is in cm. With None, or outside 2 to 400, the echo is the 38 ms of a timeout.

    It ignores a trigger that is shorter than 10 µs, or that comes within 60 ms of the last.
    """

    def __init__(self, distance: float | None = 100) -> None:
        super().__init__(20)
        self.distance = distance
        self.last_ping_ms = -math.inf

    def set_power(self, on: bool) -> None:
        self._rose_at_us: int | None = None
        self._is_echo_pending = False

    def set_trigger(self, level: int, ticks_us: int) -> None:
        rose_at_us, self._rose_at_us = self._rose_at_us, ticks_us if level else None
        now = self._clock.elapsed_ms
        width_us = 0 if level or rose_at_us is None else (ticks_us - rose_at_us) % _TICKS_PERIOD
        if width_us >= 10 and now - self.last_ping_ms >= 60:
            self._is_echo_pending, self.last_ping_ms = True, now

    def take_echo(self) -> int | None:
        """Return the length in microseconds of the echo that is due, if there is one."""
        is_pending, self._is_echo_pending = self._is_echo_pending, False
        if not (is_pending and self.is_connected):
            return None
        if self.distance is None or not 2 <= self.distance <= 400:
            return 38_000
        speed_m_per_s = 331.3 * math.sqrt(1 + self.temperature / 273.15)
        return round(2 * self.distance / 100 / speed_m_per_s * 1e6)
