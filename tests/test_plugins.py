"""The suite's own pytest plugins."""

import os
import subprocess
import sys
from pathlib import Path

from support.scheduling import order_tests

BLOCKING_TESTS = """
import asyncio, threading, time
import pytest

@pytest.fixture
def blocking_teardown():
    yield
    threading.Event().wait()

def test_teardown_blocks_after_a_failure(blocking_teardown):
    assert False

def test_cleanup_blocks_after_the_timeout():
    try:
        threading.Event().wait()
    finally:
        threading.Event().wait()

def test_event_loop_swallows_the_timeout():
    loop = asyncio.new_event_loop()
    loop.call_soon(time.sleep, 60)
    loop.run_forever()

def test_later_test_still_runs():
    pass
"""


def test_timeout_ends_tests_that_block_in_cleanup(tmp_path):
    (tmp_path / "test_blocking.py").write_text(BLOCKING_TESTS)
    plugins = ["-p", "pytest_timeout", "-p", "support.timeouts"]
    environment = {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=no", "--timeout=0.5", *plugins],
        cwd=tmp_path,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "3 failed, 1 passed, 1 error" in result.stdout


def test_slow_tests_are_balanced_over_the_start_of_each_workers_slice():
    durations_s = {"b": 10, "c": 30, "i": 15}
    ordered = order_tests(list("abcdefghi"), 2, lambda test: durations_s.get(test, 0))
    assert "".join(ordered) == "cade" + "ibfgh"
