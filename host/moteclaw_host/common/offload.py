"""Runs slow work off the event loop, in a thread or in a subprocess.

Use a subprocess when untrusted input decides the cost, as with a web page, a PDF or a regular
expression. It can be killed, and its libraries' memory is freed when it exits.
"""

import asyncio
import functools
import importlib
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from moteclaw import Fault
from moteclaw.codec.text import truncate_text

_MAX_PROCESSES, _MAX_MEMORY_BYTES = 4, 1 << 30
_INHERITED_ENV_VARS = ("HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH")
_thread_pool = ThreadPoolExecutor(8)  # separate from asyncio's pool, which does DNS lookups


def run_in_thread[**P, T](
    function: Callable[P, T], pool: ThreadPoolExecutor = _thread_pool
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Wrap `function` as a coroutine function that runs it in `pool`."""

    @functools.wraps(function)
    async def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        return await asyncio.wrap_future(pool.submit(function, *arguments, **keywords))

    return run


async def run_in_subprocess[T](
    function: Callable[..., T], *arguments: object, description: str, timeout_s: float
) -> T:
    """Run a module-level `function` in a subprocess, and return its JSON-serializable result.

    Raises `Fault` if it fails or exceeds `timeout_s`. Error messages start with `description`.
    """
    request = pickle.dumps((function.__module__, function.__name__, arguments, timeout_s))
    try:
        async with _get_process_semaphore(asyncio.get_running_loop()):
            reply = json.loads(await asyncio.wait_for(_run_worker(request), timeout_s))
    except TimeoutError:
        raise Fault(f"{description} took over {timeout_s:g} s, and was stopped.") from None
    except ValueError:
        raise Fault(f"{description} ended with no result, perhaps for lack of memory.") from None
    if "result" not in reply:
        raise Fault(reply.get("fault") or f"{description} failed: {reply['error']}")
    return reply["result"]


@functools.lru_cache(1)
def _get_process_semaphore(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return asyncio.Semaphore(_MAX_PROCESSES)


async def _run_worker(request: bytes) -> bytes:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: os.environ[name] for name in _INHERITED_ENV_VARS if name in os.environ},
    )
    try:
        return (await process.communicate(request))[0]
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


def _serve_request() -> None:
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    output, sys.stdout = sys.stdout, sys.stderr
    module, name, arguments, timeout_s = pickle.load(sys.stdin.buffer)
    signal.alarm(int(timeout_s) + 5)  # in case the parent process has been killed
    try:
        reply = {"result": getattr(importlib.import_module(module), name)(*arguments)}
    except Fault as fault:
        reply = {"fault": str(fault)}
    except Exception as error:
        reply = {"error": truncate_text(f"{type(error).__name__}: {error}", 300)}
    json.dump(reply, output)


if __name__ == "__main__":
    _serve_request()
