"""A pytest plugin that keeps `make test` short. `make test-all` and LONG_RUNS=1 run every test.

A test with the marker `exhaustive` is deselected. With `exhaustive(step=3)`, every third of its
parameter sets still runs.
"""

import os
from collections import Counter


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the exhaustive tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive(step): run only every `step`th case by default")


def pytest_collection_modifyitems(config, items):
    if config.getoption("exhaustive") or os.environ.get("LONG_RUNS"):
        return
    case_counts, selected, deselected = Counter(), [], []
    for item in items:
        is_selected = True
        if marker := item.get_closest_marker("exhaustive"):
            step, function = marker.kwargs.get("step"), item.function
            is_selected = bool(step) and case_counts[function] % step == 0
            case_counts[function] += 1
        (selected if is_selected else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected
