"""Grants leases of virtual time to the guest. The guest's side is `guest/sim_clock.py`."""

import time
from concurrent.futures import Future
from typing import Any, NamedTuple

from moteclaw_host.sim.clock import VirtualClock
from moteclaw_host.sim.hardware.guest_calls import CallHandlers
from moteclaw_host.sim.hardware.radio import Radio
from moteclaw_host.sim.hardware.uart import Uart
from moteclaw_host.sim.hardware.watchdog import Watchdog

# Calls whose result is valid until the lease ends or another call changes state.
_CACHEABLE_CALLS = {
    "adc_read",
    "adc_read_uv",
    "pin_read",
    "pin_find",
    "wifi_state",
    "chip_temperature_read",
    "serial_reader_stopped",
}
_BUSY_LOOP_TIMEOUT_S = 10  # real time without a call
_MAX_POLL_GAP_S = 0.5  # a longer gap means that the host was suspended, and the guest with it
_MAX_STEP_MS = 1000
_BUTTON_POLL_MS, _MAX_POLLING_STEP_MS = 10, 100


class GuestReply(NamedTuple):
    """Sent as a JSON array, which the guest unpacks in this order."""

    elapsed_ms: int
    horizon_ms: float
    watchdog_fed_ms: int
    watchdog_timeout_ms: int
    rtc_offset_ms: int
    is_cacheable: bool | None
    result: object


class _GuestWait(NamedTuple):
    due_ms: int
    socket_count: int
    wait_count: int
    ignores_input: bool  # a blocking sleep


class TimeController:
    """Advances a `VirtualClock` in step with the guest. Used only on the board's thread."""

    def __init__(self, clock: VirtualClock, watchdog: Watchdog, radio: Radio, uart: Uart) -> None:
        self.must_wake_guest = False  # state changed since the guest started waiting
        self._clock, self._watchdog, self._radio, self._uart = clock, watchdog, radio, uart
        self._pending_advances: list[Future[None]] = []
        self._polling_since_ms = 0
        self.clear_guest_wait()

    def clear_guest_wait(self) -> None:
        self._wait: _GuestWait | None = None
        self._last_call_at = self._polled_at = time.monotonic()

    def request_advance(self, seconds: float | None, completion: Future[None]) -> None:
        now = self._clock.elapsed_ms
        if seconds is not None:
            self._clock.target_ms = self._polling_since_ms = now + round(seconds * 1000)
        else:
            self._clock.target_ms = now + self._get_step_ms(now)
        self._pending_advances.append(completion)
        self.must_wake_guest = True

    def _get_step_ms(self, now: int) -> int:
        """Return the time to the next task. Steps grow while the guest only polls a button."""
        step_ms = min(self._wait.due_ms - now, _MAX_STEP_MS) if self._wait else _MAX_STEP_MS
        if step_ms > _BUTTON_POLL_MS:
            self._polling_since_ms = now + step_ms
        return max(step_ms, min((now - self._polling_since_ms) // 100, _MAX_POLLING_STEP_MS))

    def handle_call(
        self,
        handlers: CallHandlers,
        ms: int,
        fed_ms: int,
        name: str,
        arguments: Any,
    ) -> GuestReply | None:
        """Handle a guest call made at time `ms`. Return None for a wait, which `poll` answers."""
        self.clear_guest_wait()
        self._clock.move_to(ms)
        self._watchdog.last_feed_ms = max(self._watchdog.last_feed_ms, fed_ms)
        if name == "idle":
            self._wait = _GuestWait(*arguments)
            return None
        # True: cache this result. False: clear the cache. None: do neither.
        is_cacheable = None if name.startswith("bus_") else name in _CACHEABLE_CALLS
        return self._build_reply(is_cacheable, handlers[name](*arguments))

    def poll(self, is_powered: bool) -> GuestReply | None:
        """Advance time and return the reply to the guest's wait, or None if there is none yet.

        The reply is a lease, or the real time for which the guest polls before it calls again.
        """
        clock, wait = self._clock, self._wait
        if not wait:
            now = time.monotonic()
            self._last_call_at += max(now - self._polled_at - _MAX_POLL_GAP_S, 0)
            self._polled_at, is_busy_looping = now, now > self._last_call_at + _BUSY_LOOP_TIMEOUT_S
            if self._pending_advances and (
                not is_powered or is_busy_looping or self._is_at_prompt()
            ):
                self._advance_without_guest()
            return None
        if wait.ignores_input and self._uart.has_unread_input():  # or a request would hang
            clock.target_ms = max(
                clock.target_ms, min(wait.due_ms, clock.elapsed_ms + _MAX_STEP_MS)
            )
        if self.must_wake_guest:
            poll_timeout_ms = 0
        elif clock.is_waiting_for_server(wait.socket_count, wait.wait_count):
            poll_timeout_ms = clock.server_poll_ms
        elif wait.due_ms <= clock.elapsed_ms or clock.elapsed_ms < clock.target_ms:
            poll_timeout_ms = None
        else:
            self._complete_advances()
            return None
        self.clear_guest_wait()
        self.must_wake_guest = False
        return self._build_reply(False, poll_timeout_ms)

    def _is_at_prompt(self) -> bool:
        return time.monotonic() > self._last_call_at + 0.005 and self._uart.is_at_prompt()

    def _advance_without_guest(self) -> None:
        """Advance the clock while no guest program is requesting time."""
        clock, watchdog = self._clock, self._watchdog
        expiry_ms = (
            watchdog.last_feed_ms + watchdog.timeout_ms if watchdog.timeout_ms else clock.target_ms
        )
        clock.move_to(min(clock.target_ms, expiry_ms))
        if not watchdog.has_expired():
            self._complete_advances()

    def _complete_advances(self) -> None:
        if self._pending_advances:
            self._uart.forward_output()
        while self._pending_advances:
            self._pending_advances.pop().set_result(None)

    def _build_reply(self, is_cacheable: bool | None, result: object) -> GuestReply:
        clock, watchdog = self._clock, self._watchdog
        rtc = self._radio.read_clock_ms() - clock.elapsed_ms
        return GuestReply(
            clock.elapsed_ms,
            clock.horizon_ms,
            watchdog.last_feed_ms,
            watchdog.timeout_ms,
            rtc,
            is_cacheable,
            result,
        )
