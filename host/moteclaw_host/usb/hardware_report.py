"""Compares a board's own measurements with what the simulator and the firmware assume.

The report is meant to be published. It has only numbers, versions, the profile's name and the
text of this module, and never the board's error text, which names networks and hosts.
"""

import re
from typing import Any, Literal, NamedTuple

from moteclaw import Fault
from moteclaw.runtime.pin_timers import MAX_HANDSHAKE_MS
from moteclaw.runtime.platform_sizes import HEAP_PERCENT_ON_32_BITS, TLS_BLOCK_BYTES
from moteclaw_host.common import boards
from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.usb import repl
from moteclaw_host.usb.link import Link

IDLE_S = 6.0  # longer than the default interval of the slow sensors
_TIMEOUT_S = 300  # the board first waits for WiFi, and for the end of a turn
_HEAP_TOLERANCE = 0.95  # the collector's tables are not counted
_TLS_BYTES = 35 * 1024  # for one handshake
_MIN_STACK_BYTES = 7 * 1024  # a Pico W's limit of 7,936 bytes, less the last frame
_MAX_IDLE_STALL_MS = 50
_MAX_FLASH_STALL_MS = 500
_FAILURE_CAUSES = {  # by a pattern in the board's error text; the first match applies
    r"(?i)no memory|memory allocation|ENOMEM": "the board ran out of memory",
    r"ENOSPC|^28$": "the flash is full",
    r"certificate": "the certificate was rejected",
}

Verdict = Literal["ok", "DIFFERS", "FAILED", "skipped"]


class Finding(NamedTuple):
    name: str
    verdict: Verdict
    measured: str
    assumed: str = ""


class Phase(NamedTuple):
    stall_ms: int  # the event loop's longest
    result: Any  # a str is the text of an error


class FlashTimes(NamedTuple):
    byte_count: int
    write_us: int
    read_us: int
    free_bytes: int


class IdfHeap(NamedTuple):
    """A row of `esp32.idf_heap_info`, in bytes."""

    size: int
    free: int
    largest_block: int
    minimum_free: int


class Measurements(NamedTuple):
    """The result of the `measure` request."""

    profile: BoardProfile
    is_virtual: bool
    idle: Phase
    flash: Phase
    handshake: Phase
    stack_used_bytes: int
    stack_limit_bytes: int
    gc_allocated_bytes: int
    gc_free_bytes: int  # on an ESP32, including the IDF heap's largest block
    idf_heap: IdfHeap | None  # all regions together


def request_measurements(link: Link) -> Measurements:
    # `Link.request` would poll the board, and so add to the stalls.
    future = link.submit_request("measure", for_s=IDLE_S)
    try:
        return parse_measurements(future.result(_TIMEOUT_S))
    except TimeoutError:
        raise Fault("The board did not finish its measurements. Run `moteclaw doctor`.") from None
    except Fault as fault:
        if "op must be" not in str(fault):
            raise
        raise Fault(
            "This needs the current standard firmware. Run `moteclaw deploy`, with --standard if "
            "the board runs a program of your own."
        ) from None


def parse_measurements(result: list[Any]) -> Measurements:
    name, platform, idle, flash, handshake, (*memory, regions) = result
    idf_heap = None
    if regions:
        sizes, free_sizes, largest_blocks, minimums = zip(*regions, strict=True)
        idf_heap = IdfHeap(sum(sizes), sum(free_sizes), max(largest_blocks), sum(minimums))
    phases = Phase(*idle), Phase(*flash), Phase(*handshake)
    is_virtual = platform in repl.VIRTUAL_PLATFORMS
    return Measurements._make((boards.load_profile(name), is_virtual, *phases, *memory, idf_heap))


def evaluate_measurements(measurements: Measurements) -> list[Finding]:
    return [
        _evaluate_gc_heap(measurements),
        *([_evaluate_idf_heap(measurements.idf_heap)] if measurements.idf_heap else []),
        _evaluate_stack(measurements),
        _evaluate_handshake(measurements.handshake),
        _evaluate_flash(measurements.flash),
        Finding(
            "event loop",
            _get_verdict(measurements.idle.stall_ms <= _MAX_IDLE_STALL_MS),
            f"longest stall {measurements.idle.stall_ms} ms, with the board's rules running",
            f"at most {_MAX_IDLE_STALL_MS} ms; code takes no time in the simulator",
        ),
    ]


def _evaluate_gc_heap(measurements: Measurements) -> Finding:
    free_bytes, growth_bytes = measurements.gc_free_bytes, 0
    simulated_bytes = expected_bytes = measurements.profile["heap_kb"] * 1024
    assumed = f"{_format_kb(simulated_bytes)} on 64 bits"
    if not measurements.is_virtual:
        expected_bytes *= HEAP_PERCENT_ON_32_BITS / 100
        assumed = f"{_format_kb(expected_bytes)}, which the simulator models as {assumed}"
    if idf_heap := measurements.idf_heap:  # the GC heap grows into it, but must leave TLS room
        free_bytes = max(free_bytes - idf_heap.largest_block, 0)
        if not measurements.is_virtual:
            growth_bytes = max(min(idf_heap.largest_block, idf_heap.free - _TLS_BYTES), 0)
    size_bytes = measurements.gc_allocated_bytes + free_bytes
    measured = f"{_format_kb(free_bytes)} free"
    if not measurements.is_virtual:  # otherwise the size includes the simulator's own objects
        measured += f" of {_format_kb(size_bytes)}"
    if growth_bytes:
        measured += f", and it can grow by {_format_kb(growth_bytes)}"
    is_sufficient = size_bytes + growth_bytes >= expected_bytes * _HEAP_TOLERANCE
    return Finding("GC heap", _get_verdict(is_sufficient), measured, assumed)


def _evaluate_idf_heap(heap: IdfHeap) -> Finding:
    return Finding(
        "IDF heap",
        _get_verdict(heap.free >= _TLS_BYTES and heap.largest_block >= TLS_BLOCK_BYTES),
        f"{_format_kb(heap.free)} free of {_format_kb(heap.size)}, largest block "
        f"{_format_kb(heap.largest_block)}, lowest since boot {_format_kb(heap.minimum_free)}",
        f"{_format_kb(_TLS_BYTES)} free with a block of {_format_kb(TLS_BLOCK_BYTES)}, for TLS",
    )


def _evaluate_stack(measurements: Measurements) -> Finding:
    limit_bytes = measurements.stack_limit_bytes
    return Finding(
        "stack",
        _get_verdict(limit_bytes >= _MIN_STACK_BYTES),
        f"{_format_kb(limit_bytes - measurements.stack_used_bytes)} of headroom in a request, "
        f"of {_format_kb(limit_bytes)}",
        f"a limit of at least {_format_kb(_MIN_STACK_BYTES)}, as on a Pico W",
    )


def _evaluate_handshake(phase: Phase) -> Finding:
    if phase.result is None:
        return Finding("handshake", "skipped", "neither a model nor Telegram is set to use https")
    if isinstance(phase.result, str):
        if cause := _find_failure_cause(phase.result):
            return Finding("handshake", "FAILED", f"{cause}; run `moteclaw doctor` for the remedy")
        return Finding(
            "handshake", "skipped", "the server is unreachable; run `moteclaw doctor` for the cause"
        )
    return Finding(
        "handshake",
        _get_verdict(phase.stall_ms <= MAX_HANDSHAKE_MS),
        f"{phase.result} ms until the first response, longest stall {phase.stall_ms} ms",
        f"a stall of at most {MAX_HANDSHAKE_MS} ms",
    )


def _evaluate_flash(phase: Phase) -> Finding:
    if isinstance(phase.result, str):
        return Finding("flash", "FAILED", _find_failure_cause(phase.result) or "an I/O error")
    times = FlashTimes(*phase.result)
    write_speed, read_speed = (
        f"{times.byte_count / 1024 / max(duration_us, 1) * 1e6:,.0f} KB/s"
        for duration_us in (times.write_us, times.read_us)
    )
    return Finding(
        "flash",
        _get_verdict(phase.stall_ms <= _MAX_FLASH_STALL_MS),
        f"writes {write_speed}, reads {read_speed}, longest stall {phase.stall_ms} ms, "
        f"{_format_kb(times.free_bytes)} free",
        f"a stall of at most {_MAX_FLASH_STALL_MS} ms; writes take no time in the simulator",
    )


def _find_failure_cause(error_text: str) -> str:
    causes = (cause for pattern, cause in _FAILURE_CAUSES.items() if re.search(pattern, error_text))
    return next(causes, "")


def _get_verdict(is_as_assumed: bool) -> Verdict:
    return "ok" if is_as_assumed else "DIFFERS"


def _format_kb(byte_count: float) -> str:
    return f"{byte_count / 1024:,.1f}".removesuffix(".0") + " KB"
