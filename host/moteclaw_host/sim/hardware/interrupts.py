"""Turns the edges on input pins into interrupts and counts. See `guest/sim_irq.py`."""

import threading
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.sim.clock import Clock
from moteclaw_host.sim.hardware.gpio import Gpio, PinId
from moteclaw_host.sim.parts import PulseTrain

_RISING, _FALLING = 1, 2
_COUNTER_UNITS = {"ESP32": 8, "ESP32-S3": 4, "ESP32-C6": 4}
_MAX_EDGES_PER_REPLY = 8  # the guest has little heap


class _Edge(NamedTuple):
    pin: PinId
    level: int
    at_ms: int


@dataclass
class _Counter:
    pin: PinId
    edges: int
    count: int = 0


class Interrupts:
    """A test's thread sets inputs and pulse rates, and the board's thread does the rest."""

    def __init__(self, profile: BoardProfile, gpio: Gpio, clock: Clock) -> None:
        self._gpio, self._clock = gpio, clock
        self._unit_count = _COUNTER_UNITS.get(profile["chip"], 0)
        self._lock = threading.RLock()
        self._trains: dict[PinId, PulseTrain] = {}
        self._triggers: dict[PinId, int] = {}
        self._counters: dict[int, _Counter] = {}
        self._levels: dict[PinId, int] = {}
        self._pending = deque[_Edge]()
        self._scheduled_times = set[int]()
        gpio.on_input_change = lambda pin: self._detect_edge(pin, clock.elapsed_ms)

    def reset(self) -> None:
        """Remove the handlers and counters, as any reset of the chip does."""
        with self._lock:
            self._triggers.clear()
            self._counters.clear()
            self._pending.clear()
            self.apply_due_edges()

    def connect_train(self, pin: PinId, train: PulseTrain) -> None:
        with self._lock:
            self._trains[pin], self._gpio.inputs[pin] = train, 1
            self._levels[pin] = self._gpio.read_pin(pin)
            train.apply_due_edges, train.lock = self.apply_due_edges, self._lock
            self.apply_due_edges()

    def set_trigger(self, pin: PinId, trigger: int) -> None:
        with self._lock:
            self._watch_pin(pin)
            self._triggers[pin] = trigger
            self.apply_due_edges()

    def take_pending(self) -> list[tuple[PinId, int, int]]:
        """Return the pin, level and age in milliseconds of the next interrupts."""
        with self._lock:
            self.apply_due_edges()
            count = min(len(self._pending), _MAX_EDGES_PER_REPLY)
            edges = [self._pending.popleft() for _ in range(count)]
        return [(pin, level, max(self._clock.elapsed_ms - at_ms, 0)) for pin, level, at_ms in edges]

    def start_counter(self, unit_id: int, pin: PinId, edges: int) -> None:
        if not 0 <= unit_id < self._unit_count:
            raise ValueError("invalid id")
        with self._lock:
            self._watch_pin(pin)
            self._counters[unit_id] = _Counter(pin, edges)

    def stop_counter(self, unit_id: int) -> None:
        with self._lock:
            self._counters.pop(unit_id, None)
            self.apply_due_edges()

    def read_counter(self, unit_id: int) -> int:
        if unit_id not in self._counters:
            raise RuntimeError("not initialised")
        self.apply_due_edges()
        return self._counters[unit_id].count

    def apply_due_edges(self) -> None:
        """Bring each pulse train's pin up to date, and stop virtual time at its next edge.

        A pin that only a hardware counter reads needs no stop, so its pulses cost little.
        """
        with self._lock:
            now_ms = self._clock.elapsed_ms
            for pin, train in self._trains.items():
                for at_us, level in train.take_edges(now_ms * 1000):
                    self._gpio.inputs[pin] = level
                    self._detect_edge(pin, -(-at_us // 1000))
                is_counted = any(counter.pin == pin for counter in self._counters.values())
                next_us = train.get_next_edge_us()
                if next_us is not None and (self._triggers.get(pin) or not is_counted):
                    self._schedule_stop(-(-next_us // 1000))

    def _schedule_stop(self, at_ms: int) -> None:
        self._scheduled_times = {it for it in self._scheduled_times if it > self._clock.elapsed_ms}
        if at_ms not in self._scheduled_times:
            self._scheduled_times.add(at_ms)
            self._clock.schedule_event(at_ms, self.apply_due_edges)

    def _watch_pin(self, pin: PinId) -> None:
        self.apply_due_edges()
        self._levels[pin] = self._gpio.read_pin(pin)

    def _detect_edge(self, pin: PinId, at_ms: int) -> None:
        with self._lock:
            level = self._gpio.read_pin(pin)
            if self._levels.get(pin) == level:
                return
            self._levels[pin], edge = level, _RISING if level else _FALLING
            if self._triggers.get(pin, 0) & edge:
                self._pending.append(_Edge(pin, level, at_ms))
            for counter in self._counters.values():
                counter.count += counter.pin == pin and bool(counter.edges & edge)
