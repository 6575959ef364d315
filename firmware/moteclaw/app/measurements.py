"""Measures the hardware for `moteclaw doctor --hardware`, while the rules keep running.

Results are tuples, because a dict's keys would stay in the table of names. The host's
`usb/hardware_report.py` names their fields.
"""

import asyncio
import gc
import os
import sys
import time

import micropython

from moteclaw.errors import Fault
from moteclaw.llm.providers import resolve_endpoint
from moteclaw.net import url
from moteclaw.net.http_client import HttpRequest
from moteclaw.reflex.shutoff import wait_for_imminent_shutoffs
from moteclaw.runtime import system
from moteclaw.runtime.board_profile import load_board_profile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable
    from typing import Any

    from moteclaw.app.supervisor import Board

_PROBE_INTERVAL_MS = 10  # an ESP32's scheduler tick
_CHUNK_BYTES = 512
_CHUNK_COUNT = 32
_READ_TIMEOUT_S = 30
_MALLOC_CAP_8BIT = 4  # `esp32.HEAP_DATA`


async def measure_hardware(board: "Board", idle_s: float) -> "tuple[object, ...]":
    """Return the board's name and platform, the three timed phases, and the stack and heaps."""
    idle = await _measure_stall(asyncio.sleep(idle_s))
    flash = await _measure_stall(_measure_flash(board))
    handshake = await _measure_stall(_measure_handshake(board))
    # No task runs in between, so the connection's memory is free.
    memory = _measure_memory()
    return load_board_profile()["name"], sys.platform, idle, flash, handshake, memory


async def _measure_stall(phase: "Awaitable[object]") -> "tuple[int, object]":
    """Return the event loop's longest stall in ms during `phase`, and its result or error text."""
    stall_ms, last_ticks = 0, system.ticks_ms()

    def update_stall() -> None:
        nonlocal stall_ms, last_ticks
        ticks = system.ticks_ms()
        stall_ms = max(stall_ms, system.ticks_diff(ticks, last_ticks) - _PROBE_INTERVAL_MS)
        last_ticks = ticks

    async def probe_loop() -> None:
        while True:
            await system.sleep_ms(_PROBE_INTERVAL_MS)
            update_stall()

    task = system.spawn(probe_loop())
    try:
        result = await phase
    except (Fault, OSError, MemoryError) as error:
        result = str(error)
    finally:
        task.cancel()
    update_stall()
    return stall_ms, result


async def _measure_flash(board: "Board") -> "tuple[int, int, int, int]":
    """Return the bytes written, the µs to write and to read them, and the free bytes."""
    await wait_for_imminent_shutoffs(board.dispatcher.engine)  # an erase blocks the event loop too
    buffer, durations_us = bytearray(_CHUNK_BYTES), [0, 0]
    with system.open_temporary_file() as file:
        for index, transfer in enumerate((file.write, file.readinto)):
            file.seek(0)
            for _ in range(_CHUNK_COUNT):
                await system.sleep_ms(2 * _PROBE_INTERVAL_MS)
                start_ticks = time.ticks_us()
                transfer(buffer)
                durations_us[index] += system.ticks_diff(time.ticks_us(), start_ticks)
    block_size, _, _, free_count = os.statvfs("/")[:4]
    return _CHUNK_BYTES * _CHUNK_COUNT, durations_us[0], durations_us[1], block_size * free_count


async def _measure_handshake(board: "Board") -> "int | None":
    """Return the ms to connect by TLS and get a response, or None if no server uses TLS."""
    agent, client = board.agent, board.agent.client
    if not (address := _select_tls_address(agent.settings)):
        return None
    await client.network.wait_until_ready(True)
    while agent.busy:
        await asyncio.sleep(0.1)
    if not client.lock.locked():  # a long poll's connection closes when it is interrupted
        client.close()
    start_ticks = system.ticks_ms()
    with await HttpRequest(client, address, lambda: ("", tuple), _READ_TIMEOUT_S).open():
        client.close()
    return system.ticks_diff(system.ticks_ms(), start_ticks)


def _select_tls_address(settings: "dict[str, Any]") -> "tuple[url.Origin, str, str] | None":
    """Return the root of the model's server or else Telegram's, whichever first uses TLS."""
    try:
        base_url = resolve_endpoint(settings)[1]
    except Fault:  # no model is set up
        base_url = ""
    for server_url in (base_url, settings["telegram.token"] and settings["telegram.url"]):
        if server_url.startswith("https:"):
            origin, authority, _ = url.parse_url(server_url)
            return origin, authority, "/"
    return None


def _measure_memory() -> "tuple[int, int, int, int, Any]":
    """Return the stack's use and limit, `gc`'s allocated and free bytes, and the IDF heaps."""
    stack_limit, idf_heaps = _find_stack_limit(), ()
    system.collect_garbage()
    if load_board_profile()["port"] == "esp32":
        idf_heaps = __import__("esp32").idf_heap_info(_MALLOC_CAP_8BIT)
    return micropython.stack_use(), stack_limit, gc.mem_alloc(), gc.mem_free(), idf_heaps


def _find_stack_limit() -> int:
    """Recurse until MicroPython's stack check fails, and return the bytes in use there."""
    try:
        return _find_stack_limit()
    except RuntimeError:
        return micropython.stack_use()
