"""Cache entries, and their locks against the plain `flock` that earlier releases use."""

import fcntl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from moteclaw import Fault
from moteclaw_host.common import cache
from moteclaw_host.sim.hardware.flash import Flash


def test_concurrent_callers_create_an_entry_once(tmp_path):
    path, calls = tmp_path / "built" / "entry.zip", []

    def create_content():
        calls.append(None)
        time.sleep(0.1)
        return b"content"

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: cache.ensure_file(path, create_content).read_bytes(), range(4))
    assert list(results) == [b"content"] * 4
    assert len(calls) == 1


def test_entry_lock_excludes_flock(tmp_path):
    with (tmp_path / "entry.lock").open("w") as file:
        with cache.lock_entry(tmp_path / "entry"), pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_flock_delays_a_cache_entry(tmp_path):
    with ThreadPoolExecutor(1) as pool, (tmp_path / "entry.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        future = pool.submit(cache.ensure_file, tmp_path / "entry", lambda: b"")
        with pytest.raises(TimeoutError):
            future.result(0.3)
    assert future.result().exists()


def test_flock_excludes_a_virtual_board(tmp_path):
    with (tmp_path / "flash.img").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(Fault, match="Another virtual board"):
            Flash(tmp_path, 64, 256)
