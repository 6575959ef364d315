"""Timing and report formatting that the benchmarks share."""

import statistics
import time
from collections.abc import Awaitable, Callable

RUN_COUNT = 15


def measure_median_ms(
    action: Callable[[], object],
    run_count: int = RUN_COUNT,
    prepare: Callable[[int], object] = lambda run_index: None,
) -> float:
    """Return the median duration of `action`. `prepare` runs before each call, and is not timed."""
    durations_ms = []
    for run_index in range(run_count):
        prepare(run_index)
        start = time.perf_counter()
        action()
        durations_ms.append(1000 * (time.perf_counter() - start))
    return statistics.median(durations_ms)


async def async_measure_median_ms(
    action: Callable[[], Awaitable[object]],
    run_count: int = RUN_COUNT,
    prepare: Callable[[], Awaitable[object]] | None = None,
) -> float:
    """Like `measure_median_ms`, for coroutine functions."""
    durations_ms = []
    for _ in range(run_count):
        if prepare:
            await prepare()
        start = time.perf_counter()
        await action()
        durations_ms.append(1000 * (time.perf_counter() - start))
    return statistics.median(durations_ms)


def print_row(label: str, measured: str, baseline: str, budget: str = "") -> None:
    print(f"{label:52}{measured:>12}{baseline:>12}  {budget}")
