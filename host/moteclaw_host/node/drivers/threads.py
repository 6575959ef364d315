"""Runs blocking calls in daemon threads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


def submit_to_thread[Result](function: Callable[[], Result]) -> Future[Result]:
    """Run `function` in a new daemon thread.

    Unlike with `asyncio.to_thread`, a hung call blocks neither other calls nor process exit.
    """
    future = Future[Result]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def run_in_thread[Result](function: Callable[[], Result]) -> Result:
    return await asyncio.wrap_future(submit_to_thread(function))
