"""Virtual time and a replacement for `select`. Loaded only if the simulator's clock is virtual.

A wait takes no real time: the clock jumps to its end. The simulator grants a lease, an interval
in which no external state changes, so the board makes no calls within it, even for a reading.
"""

import select as _select
import sys
from select import POLLERR, POLLHUP, POLLIN, POLLOUT  # noqa: F401

import sim_host
import sim_time
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PERIOD = const(1 << 30)
_NEVER = const(1 << 50)

_TICK_MS = 10 if sim_host.board["chip"].startswith("ESP") else 1  # a poll ends only on a tick
_call_host = sim_host.call
_now = _lease = sim_host.board["virtual_ms"]
_first_tick = _PERIOD - sim_host.board["wrap_after_ms"] - _now
_busy_us = 0  # each tick read adds 1, so a busy-wait loop terminates
_last_feed_ms = _watchdog = _rtc = _wait_count = 0
_cached_results: "dict[Any, Any]" = {}  # valid until the lease ends
run_interrupt_handlers: "Any" = None  # set by `sim_irq`
_RESERVE_BYTES = 1024
_reserve: "list[Any]" = [bytearray(_RESERVE_BYTES)]  # allocated before the board's heap is sized


def call(name: str, *arguments: object) -> "Any":
    global _now, _lease, _last_feed_ms, _watchdog, _rtc
    if name == "watchdog_feed":
        _last_feed_ms = _now
        return None
    if name == "clock_read":
        return (_now + _rtc) // 1000
    key = name, arguments
    if key in _cached_results:
        return _cached_results[key]
    _now, horizon, _last_feed_ms, _watchdog, _rtc, is_cacheable, result = _call_host(
        "timed", _now, _last_feed_ms, *key
    )
    _watchdog = _watchdog or _NEVER
    _lease = horizon if name == "idle" else min(_lease, horizon)
    if is_cacheable:
        _cached_results[key] = result
    elif is_cacheable is not None:
        _cached_results.clear()
    return result


def _wait_for_event(ms: int, poller: "poll | None") -> None:
    """Wait until `ms` have passed or `poller` has a ready stream."""
    global _now, _lease, _busy_us
    due, _busy_us = _now + ms, 0
    while due >= _lease or due >= _last_feed_ms + _watchdog:
        _now = max(_now, min(_lease, _last_feed_ms + _watchdog))
        sockets = len(poller.sockets) if poller else 0
        timeout_ms = call("idle", due, sockets, _wait_count, poller is None)
        if timeout_ms is not None:  # no time was granted
            _lease = _now
        if run_interrupt_handlers:  # the simulator ends a lease at each edge that has a handler
            run_interrupt_handlers()
        if poller and poller.real.poll(timeout_ms or 0):
            _lease = _now
            return
        if _now >= due:
            return
    _now = due


class poll:
    def __init__(self) -> None:
        self.real = _select.poll()
        self.modify = self.real.modify
        self.sockets: list[object] = []

    def register(self, stream: "Any", events: int = POLLIN | POLLOUT) -> None:
        global _lease, _wait_count
        self.real.register(stream, events)
        if stream not in self.sockets and stream not in (sys.stdin, sys.stdin.buffer):
            self.sockets.append(stream)
            _lease, _wait_count = _now, _wait_count + 1

    def unregister(self, stream: "Any") -> None:
        self.real.unregister(stream)
        if stream in self.sockets:
            self.sockets.remove(stream)

    def ipoll(self, ms: int = -1, flags: int = 0) -> "Any":
        global _now, _busy_us
        if ms > 0:
            ms += -(_now + ms) % _TICK_MS
        due = _now + ms
        # no input comes during a lease
        if ms >= 0 and due < _lease and due < _last_feed_ms + _watchdog:
            if ms:
                _now, _busy_us = due, 0
            return ()
        if ms:
            try:
                _reserve[0] = _reserve[0] or bytearray(_RESERVE_BYTES)
            except MemoryError:
                pass
            try:
                self.poll(ms)
            except MemoryError:  # a real board's wait allocates nothing
                _reserve[0] = None
                self.poll(max(due - _now, 0) if ms > 0 else ms)
        return self.real.ipoll(0, flags)

    def poll(self, ms: int = -1) -> "Any":
        if ms and not self.real.poll(0):
            _wait_for_event(ms if ms > 0 else _NEVER, self)
        return self.real.poll(0)


def ticks_ms() -> int:
    global _busy_us
    _busy_us += 1
    if _busy_us >= 1000:
        sleep_us(0)
    return (_first_tick + _now) % _PERIOD


def ticks_us() -> int:
    return (ticks_ms() * 1000 + _busy_us) % _PERIOD


def sleep_us(us: int) -> None:
    global _busy_us
    ms, rest = divmod(_busy_us + max(us, 0), 1000)
    if ms:
        _wait_for_event(ms, None)
    _busy_us = rest


sim_host.call = call
sim_time.ticks_ms, sim_time.ticks_us, sim_time.sleep_us = ticks_ms, ticks_us, sleep_us
sim_time.sleep_ms = lambda ms: sleep_us(ms * 1000)
sim_time.sleep = lambda seconds: sleep_us(round(seconds * 1_000_000))
call("reset_cause")  # any call brings the clock and the watchdog up to date
