"""Simulates pin interrupts and `machine.Counter`.

In virtual time a handler runs at its edge. In real time it runs when the event loop next waits,
with the ticks of its edge.
"""

import asyncio
import sys

import micropython
import sim_time
from sim_host import board, call
from sim_machine import _get_pin_id, current_edge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REAL_TIME_POLL_MS = 10
_handlers: "dict[Any, tuple[Any, Any, bool]]" = {}  # by pin: its object, handler and `hard`


def set_handler(pin: "Any", handler: "Any", trigger: int, hard: "bool | None" = None) -> None:
    if hard is not None and board["chip"].startswith("ESP"):
        raise TypeError("extra keyword arguments given")
    _handlers.pop(pin._id, None)
    if handler:
        _handlers[pin._id] = pin, handler, bool(hard)
    call("irq_set", pin._id, trigger if handler else 0)


def _run_handlers() -> None:
    while _handlers and current_edge[0] is None and (edges := call("bus_irq_take")):
        for pin_id, level, age_ms in edges:
            if pin_id in _handlers:
                current_edge[:] = pin_id, level
                sim_time._FIRST_TICK -= age_ms  # only real time uses this
                try:
                    _run_handler(*_handlers[pin_id])
                except Exception as error:
                    sys.print_exception(error)
                finally:
                    sim_time._FIRST_TICK += age_ms
                    current_edge[0] = None


def _run_handler(pin: "Any", handler: "Any", is_hard: bool) -> None:
    """A hard interrupt's handler cannot allocate."""
    if not is_hard:
        handler(pin)
        return
    micropython.heap_lock()
    try:
        handler(pin)
    finally:
        micropython.heap_unlock()


def _wait_io_event(queue: "Any", timeout_ms: int) -> None:
    if _handlers and not 0 <= timeout_ms < _REAL_TIME_POLL_MS:
        timeout_ms = _REAL_TIME_POLL_MS
    _original_wait_io_event(queue, timeout_ms)
    _run_handlers()


class Counter:
    RISING, FALLING = 1, 2

    def __init__(self, id: int, src: "Any", *, edge: int = RISING, filter_ns: int = 0) -> None:
        self._id, self._offset = id, 0
        call("counter_start", id, _get_pin_id(src), edge)

    def value(self, value: "int | None" = None) -> int:
        result = call("bus_counter_read", self._id) + self._offset
        if value is not None:
            self._offset += value - result
        return result

    def deinit(self) -> None:
        call("counter_stop", self._id)


if "sim_clock" in sys.modules:
    sys.modules["sim_clock"].run_interrupt_handlers = _run_handlers  # type: ignore[attr-defined]
else:
    _original_wait_io_event = asyncio.core.IOQueue.wait_io_event
    asyncio.core.IOQueue.wait_io_event = _wait_io_event
