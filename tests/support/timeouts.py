"""A pytest plugin that keeps pytest-timeout armed until a test's teardown has finished.

By itself pytest-timeout fires once, and is cancelled by any failure. A run then hangs if teardown
or a `finally` block waits for a stuck thread or process, or if an event loop swallows the timeout.
"""

import signal

import pytest

_MAX_REPEAT_INTERVAL_S = 40  # longer than any timeout in a teardown
_SETTINGS_KEY = pytest.StashKey[object]()


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    """Make the timer repeat after it first expires."""
    result = yield
    item.stash[_SETTINGS_KEY] = settings
    if settings.method == "signal":
        interval_s = min(settings.timeout, _MAX_REPEAT_INTERVAL_S)
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, interval_s)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    """Restart the timer, so that teardown has a timeout of its own."""
    if settings := item.stash.get(_SETTINGS_KEY, None):
        item.config.hook.pytest_timeout_cancel_timer(item=item)
        item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)
    return (yield)
