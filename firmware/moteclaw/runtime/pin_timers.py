"""Keeps work that blocks the event loop from delaying the end of a timed pin write."""

from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_HANDSHAKE_MS = 15_000  # a TLS handshake can block an ESP32 for 14 s
MARGIN_MS = 20  # lets a timer's task, or the engine's step, run first


def get_pin_timer_delays() -> "dict[Any, int]":
    """Return the time until each timer in `system.pin_timers` expires, by GPIO."""
    now = system.ticks_ms()
    return {gpio: system.ticks_diff(timer[0], now) for gpio, timer in system.pin_timers.items()}


async def wait_for_pin_timers() -> None:
    """Wait until no timer expires within `MAX_HANDSHAKE_MS`."""
    while system.pin_timers and min(get_pin_timer_delays().values()) < MAX_HANDSHAKE_MS:
        await system.sleep_ms(5 * MARGIN_MS)
