"""Grants channel access, by a one-time pairing code or by an owner's /allow command."""

import os

from moteclaw.errors import Fault
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from moteclaw.commands.context import PairingChannel

_CODE_ALPHABET = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZ"
_MAX_PAIRING_ATTEMPTS = 5  # per window, across all unknown senders
_ATTEMPT_WINDOW_MS = 300_000
_MAX_USERS = 16


def create_pairing_code(channel: "PairingChannel") -> str:
    """Generate a new pairing code, and return the instructions that contain it."""
    channel.pairing_code = bytes(_CODE_ALPHABET[byte % 32] for byte in os.urandom(8)).decode()
    channel.pairing_attempt_count = 0
    return f"To become an owner, send this code to the {channel.name} bot: {channel.pairing_code}"


def handle_pairing_attempt(channel: "PairingChannel", sender: str, text: str) -> str:
    """Return the reply to an unknown sender's private message, or "" beyond the rate limit."""
    now = system.ticks_ms()
    if (
        not channel.pairing_attempt_count
        or not 0 <= system.ticks_diff(now, channel.first_attempt_ms) < _ATTEMPT_WINDOW_MS
    ):
        channel.pairing_attempt_count, channel.first_attempt_ms = 0, now
    channel.pairing_attempt_count += 1
    if channel.pairing_attempt_count > _MAX_PAIRING_ATTEMPTS:
        return ""
    if not channel.pairing_code or text.upper().split()[-1:] != [channel.pairing_code]:
        return f"I am private. Send the code from my console, or ask my owner to /allow {sender}."
    channel.pairing_code = ""
    _set_user_role(channel, sender, channel.owners)
    return "Paired: you own this device now. Say what you want, or try /help."


def run_access_command(
    channels: "Sequence[Any]", name: str, arguments: "list[str]", chat: str
) -> str:
    """Run /pair, /users, /allow or /deny, and return the reply."""
    channels = [channel for channel in channels if getattr(channel, "supports_pairing", False)]
    if not channels:
        raise Fault("No chat channel is set up. Set telegram.token.")
    channel: PairingChannel = channels[0]
    if name == "/pair":
        if not chat.startswith("console:"):
            raise Fault("Pairing codes are shown only at the console.")
        return create_pairing_code(channel)
    if name != "/users":
        is_id = len(arguments) == 1 and (arguments[0].isdigit() or channel.name != "telegram")
        if not is_id or len(arguments[0]) > (20 if arguments[0].isdigit() else 64):
            raise Fault(f"Write it as {name} ID. The bot tells an unknown sender their ID.")
        if arguments[0] in channel.configured_owners:
            raise Fault(f"{arguments[0]} is in the settings, under allow_from. Change it there.")
        if name == "/allow" and arguments[0] in channel.owners:
            raise Fault(f"{arguments[0]} is an owner already.")
        _set_user_role(channel, arguments[0], channel.readers if name == "/allow" else None)
    owners, readers = ", ".join(channel.owners), ", ".join(channel.readers)
    return f"Owners: {owners or 'none'}. Read-only: {readers or 'none'}."


def _set_user_role(
    channel: "PairingChannel", user_id: str, role_members: "list[str] | None"
) -> None:
    if role_members is not None and len(channel.owners + channel.readers) >= _MAX_USERS:
        raise Fault(f"The limit is {_MAX_USERS} users. /deny one first.")
    for user_ids in (channel.owners, channel.readers):
        if user_id in user_ids:
            user_ids.remove(user_id)
    if role_members is not None:
        role_members.append(user_id)
    if not channel.save_state():
        raise Fault("Storage is full, so this change lasts only until the next restart.")
