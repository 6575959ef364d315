"""Simulates `time`: the board's epoch, whole seconds, no time zone, and ticks that wrap early."""

import time as _time

import sim_host

_PERIOD = 1 << 30
_EPOCH = sim_host.board["epoch"]
_FIRST_TICK = _PERIOD - sim_host.board["wrap_after_ms"] - _time.ticks_ms()

sleep, sleep_ms, sleep_us = _time.sleep, _time.sleep_ms, _time.sleep_us


def ticks_ms() -> int:
    return (_FIRST_TICK + _time.ticks_ms()) % _PERIOD


def ticks_us() -> int:
    return _time.ticks_us() % _PERIOD


def ticks_add(ticks: int, delta: int) -> int:
    if not -_PERIOD // 2 < delta < _PERIOD // 2:
        raise OverflowError("ticks interval overflow")
    return (ticks + delta) % _PERIOD


def ticks_diff(later: int, earlier: int) -> int:
    return (later - earlier + _PERIOD // 2) % _PERIOD - _PERIOD // 2


def time() -> int:
    return sim_host.call("clock_read") - _EPOCH


def time_ns() -> int:
    return time() * 1_000_000_000


def gmtime(seconds: "int | None" = None) -> "tuple[int, ...]":
    return _time.gmtime(_EPOCH + (time() if seconds is None else seconds))[:8]


def mktime(time_tuple: "tuple[int, ...]") -> int:
    return int(_time.mktime(tuple(time_tuple[:8]) + (0,))) - _EPOCH  # type: ignore[arg-type]


localtime = gmtime
