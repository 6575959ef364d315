"""Counts pulses on a board, with a hardware counter if one fits, and otherwise with interrupts.

A hardware counter misses nothing while the event loop is blocked, but it cannot debounce a contact.
"""

import machine
from machine import Pin

from moteclaw.parts import pulse_counter
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GLITCH_FILTER_NS = 12_000  # about the longest that the hardware has


class Declaration(pulse_counter.Declaration):
    uses = "read"  # and no raw read, which on an RP2350 would cause an edge

    @staticmethod
    def open_source(board: "Any", spec: "dict[str, Any]", other_sources: "list[Any]") -> "Any":
        pin = Pin(spec["pin"], Pin.IN, Pin.PULL_UP)
        counter_class = getattr(machine, "Counter", None)
        if counter_class and not spec["debounce_ms"]:
            unit_id = 0
            while unit_id in [source.unit_id for source in other_sources]:
                unit_id += 1
            try:
                hardware_counter = counter_class(unit_id, pin, filter_ns=_GLITCH_FILTER_NS)
                return CounterSource(hardware_counter, unit_id)
            except ValueError:  # all of the chip's units are in use
                pass
        is_esp32 = board.pins.chip["output_enable_register"]
        return InterruptSource(pin, spec["debounce_ms"], not is_esp32)


class CounterSource:
    part_location, user_count = "", 0

    def __init__(self, hardware_counter: "Any", unit_id: int) -> None:
        self._counter, self.unit_id = hardware_counter, unit_id

    def read_count(self) -> int:
        return self._counter.value()

    def close(self) -> None:
        self._counter.deinit()


class InterruptSource:
    """Counts an edge that follows `min_high_ms` of a high level, or with 0 each falling edge.

    Only a Pico has hard interrupts. An ESP32 queues up to eight while its interpreter is blocked.
    """

    part_location, user_count, unit_id = "", 0, -1

    def __init__(self, pin: "Any", min_high_ms: int, is_hard: bool) -> None:
        self._pin, self._min_high_ms, self._pulse_count = pin, min_high_ms, 0
        self._was_high, self._edge_at = pin(), system.ticks_add(system.ticks_ms(), -min_high_ms - 1)
        trigger = Pin.IRQ_FALLING | (Pin.IRQ_RISING if min_high_ms else 0)
        if is_hard:
            pin.irq(self._handle_edge, trigger, hard=True)
        else:
            pin.irq(self._handle_edge, trigger)

    def read_count(self) -> int:
        return self._pulse_count

    def close(self) -> None:
        self._pin.irq(None)

    def _handle_edge(self, pin: "Any") -> None:
        """This must not allocate."""
        now = system.ticks_ms()
        is_stable = not 0 <= system.ticks_diff(now, self._edge_at) <= self._min_high_ms
        if not self._min_high_ms or (self._was_high and is_stable):
            self._pulse_count = (self._pulse_count + 1) & pulse_counter.COUNT_MASK
        self._edge_at = now
        self._was_high = pin()
