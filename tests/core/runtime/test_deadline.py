"""`Deadline` on CPython."""

import asyncio
import gc
import weakref

from moteclaw.runtime.deadline import Deadline


async def test_finished_deadline_is_freed_without_cycle_collector():
    gc.disable()
    try:
        with Deadline() as deadline:
            await asyncio.sleep(0.01)
        reference = weakref.ref(deadline)
        del deadline
        await asyncio.sleep(0.01)
        assert reference() is None
    finally:
        gc.enable()
