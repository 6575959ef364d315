"""Releases a raw output when its timer or lease expires, or when the turn that drove it fails.

A timer's task and a turn's callback keep this segment loaded, so a release needs no free heap.
"""

import os

from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any

    from moteclaw.board.pins import Pins


def replace_timer(pins: "Pins", gpio: "Any", for_s: float) -> None:
    """Cancel the timer of `gpio`. Unless `for_s` is 0, start one that releases the pin."""
    if gpio in system.pin_timers:
        system.pin_timers.pop(gpio)[1].cancel()
    if for_s:
        ends_at = system.ticks_add(system.ticks_ms(), round(for_s * 1000))
        system.pin_timers[gpio] = ends_at, system.spawn(_release_on_expiry(pins, gpio, ends_at))


def assign_to_turn(pins: "Pins", gpio: "Any", request: "dict[str, Any]") -> None:
    """Record that `request` began to drive `gpio`. A node's request names its turn."""
    turn_id = request.get("turn")
    if "release_pins" in request:  # a turn on this board
        turn_id = request.setdefault("pin_turn", os.urandom(4))
        request["release_pins"] = lambda: release_turn_outputs(pins, turn_id)
    pins.turn_ids[gpio] = turn_id


def release_turn_outputs(pins: "Pins", turn_id: object) -> str:
    """Release the pins that the turn `turn_id` began to drive. Return a note for the user."""
    for gpio in pins.turn_ids:
        if pins.turn_ids[gpio] == turn_id:
            pins.release_output(gpio)
    gpios = {gpio for gpio in pins.turn_ids if pins.turn_ids[gpio] == turn_id}
    gpios -= {owner.gpio for owner in pins.device_pins}
    return " ".join(sorted([f"Pin {gpio} was released, and now floats." for gpio in gpios]))


def replace_lease(
    pins: "Pins", turn_id: str, lease_ms: int, notify: "Callable[[str], Awaitable[None]]"
) -> None:
    """Cancel the lease of a node's turn. Unless `lease_ms` is 0, start a new one."""
    previous_task = pins.lease_tasks.get(turn_id)
    if lease_ms:  # first, so that a MemoryError leaves the previous lease running
        pins.lease_tasks[turn_id] = system.spawn(_expire_lease(pins, turn_id, lease_ms, notify))
    else:
        pins.lease_tasks.pop(turn_id, None)
    if previous_task:
        previous_task.cancel()


async def _expire_lease(
    pins: "Pins", turn_id: str, lease_ms: int, notify: "Callable[[str], Awaitable[None]]"
) -> None:
    await system.sleep_ms(lease_ms)
    pins.lease_tasks.pop(turn_id, None)
    if note := release_turn_outputs(pins, turn_id):
        await notify("The node stopped answering during a turn. " + note)


async def _release_on_expiry(pins: "Pins", gpio: "Any", ends_at: "Any") -> None:
    await system.sleep_ms(system.ticks_diff(ends_at, system.ticks_ms()))
    pins.release_output(gpio)
    system.pin_timers.pop(gpio, None)
