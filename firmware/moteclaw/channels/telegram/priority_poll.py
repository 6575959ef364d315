"""Polls ahead of all other work while an output is active, so that an "off" is read in time.

Otherwise a turn on a shared connection, or a message that cannot be sent, suspends polling.
"""

import asyncio

from moteclaw.channels.telegram import inbox
from moteclaw.channels.telegram.outbox import send_next_message
from moteclaw.errors import Fault, TransientError
from moteclaw.net.http_client import HttpClient
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.channels.telegram.channel import TelegramChannel

MAX_POLL_AGE_MS = 25_000  # leaves 10 s of the 35 s bound for a handshake and the poll
MAX_POLL_AGE_BETWEEN_STEPS_MS = 10_000  # so that a model request has at least 15 s
_RECHECK_MS = 1000  # while no output is active
_MAX_SENT_MESSAGES = 3  # per poll


def claim_if_output_is_active(telegram: "TelegramChannel", max_age_ms: int) -> None:
    """Set `is_poll_claimed` if an output is active. Otherwise check again in `_RECHECK_MS`."""
    engine, pins = telegram.dispatcher.engine, telegram.pins
    is_active = engine and any([output.value != output.safe for output in engine.outputs])
    if pins:  # either level of a raw pin may be its active one
        ignored_gpios = [owner.gpio for owner in pins.device_pins] + [pins.chip["led"]]
        raw_gpios = list(pins.levels) + list(pins.pwms)
        is_active = is_active or any([gpio not in ignored_gpios for gpio in raw_gpios])
    if is_active and telegram.username:
        telegram.is_poll_claimed = True
    else:
        telegram.all_safe_at_ms = system.ticks_ms()
        telegram.polled_at_ms = system.ticks_add(telegram.all_safe_at_ms, _RECHECK_MS - max_age_ms)


async def run_priority_poll(telegram: "TelegramChannel", may_send: bool) -> None:
    """Process every waiting update, send a few messages if `may_send`, and end the claim."""
    client = telegram.client
    try:
        request = client.active_request
        if request and not request.origin.use_tls:  # which leaves the TLS socket free
            telegram.client = HttpClient(client.network)
        try:
            await _process_updates(telegram)
        except (Fault, MemoryError) as error:  # retry once, as the next poll is 25 s away
            if isinstance(error, MemoryError):
                _restore_client(telegram, client)
            await _process_updates(telegram)
        finally:
            telegram.polled_at_ms = system.ticks_ms()
        for _ in range(_MAX_SENT_MESSAGES):
            if may_send and telegram.outbox:
                await send_next_message(telegram)
    finally:
        telegram.is_poll_claimed = False
        _restore_client(telegram, client)


async def _process_updates(telegram: "TelegramChannel") -> None:
    client = telegram.client
    while client.lock.locked():
        if client.active_request:
            client.active_request.deadline.force_expiry(_create_interruption_error)
        await asyncio.sleep(0.05)
    while await inbox.poll_updates(telegram):
        pass


def _restore_client(telegram: "TelegramChannel", client: HttpClient) -> None:
    if telegram.client is not client:
        telegram.client.close()
        telegram.client = client


def _create_interruption_error() -> TransientError:
    return TransientError(
        "The model's reply was interrupted: while an output is on, this board needs its one TLS "
        "socket every 25 s to check Telegram. Switch the output off, or use a faster model."
    )
