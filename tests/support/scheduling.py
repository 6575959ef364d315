"""A pytest plugin that starts the slowest tests first, spread over the xdist workers.

`--dist worksteal` gives each worker a contiguous slice of the tests, and steals only from a
slice's end. In file order, one worker would run the heap tests in series, and the soaks start last.
"""

import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "slow(duration_s): start early; takes about `duration_s`")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    if worker_count := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
        items[:] = order_tests(items, worker_count, _get_duration_s)


def order_tests(tests, worker_count, get_duration_s):
    """Return `tests` with those that have a duration balanced over the starts of the slices."""
    slices = [[] for _ in range(worker_count)]
    for test in sorted(filter(get_duration_s, tests), key=get_duration_s, reverse=True):
        min(slices, key=lambda assigned: sum(map(get_duration_s, assigned))).append(test)
    remaining, ordered = [test for test in tests if not get_duration_s(test)], []
    for index, slow_tests in enumerate(slices):
        slice_size = (len(tests) - len(ordered)) // (worker_count - index)
        fast_count = max(slice_size - len(slow_tests), 0)
        ordered += slow_tests + remaining[:fast_count]
        del remaining[:fast_count]
    return ordered + remaining


def _get_duration_s(item):
    marker = item.get_closest_marker("slow")
    return marker.args[0] if marker else 0
