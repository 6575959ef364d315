"""Maps Discord errors to messages for the owner, and to retry behaviour."""

import discord

from moteclaw import Fault
from moteclaw_host.node.channels.adapter import (
    CONFIG_ERROR_RETRY_S,
    PermanentDeliveryError,
    RetryAfterError,
)

MISSING_INTENT_MESSAGE = (
    "The bot may not read messages. Switch on Message Content Intent, under Bot at "
    "https://discord.com/developers/applications."
)
UNKNOWN_CHAT_MESSAGE = (
    "Discord cannot find the chat. Check discord.report_channel and discord.allow_from, which take "
    "the numbers that Copy ID gives in Developer Mode."
)
UNKNOWN_WEBHOOK_MESSAGE = (
    "Discord cannot find the webhook. Copy discord.webhook_url from the channel's settings."
)
_INVALID_TOKEN_MESSAGE = (
    "Discord refused discord.token. Get a new one with Reset Token, under Bot at "
    "https://discord.com/developers/applications, and restart."
)
_MISSING_PERMISSION_MESSAGE = (
    "The bot lacks a permission in that channel. It needs View Channel, Send Messages, "
    "Send Messages in Threads and Attach Files."
)
_DM_DISABLED_MESSAGE = (
    "That person takes no direct messages from the bot. They must share a server with it, and "
    "allow direct messages in that server's privacy settings."
)
_MESSAGES_BY_CODE = {
    10003: UNKNOWN_CHAT_MESSAGE,
    10013: UNKNOWN_CHAT_MESSAGE,
    40005: "The file is larger than Discord allows there, which is usually 10 MB.",
    50001: _MISSING_PERMISSION_MESSAGE,
    50007: _DM_DISABLED_MESSAGE,
    50013: _MISSING_PERMISSION_MESSAGE,
    50033: UNKNOWN_CHAT_MESSAGE,
}


def translate_error(error: Exception) -> Fault | None:
    """Return the `Fault` for a discord.py error, or None for any other error."""
    match error:
        case discord.LoginFailure() | discord.HTTPException(status=401):
            return RetryAfterError(_INVALID_TOKEN_MESSAGE, CONFIG_ERROR_RETRY_S)
        case discord.ConnectionClosed(code=code) if code >= 4000:  # the SDK resumes after the rest
            message = {4004: _INVALID_TOKEN_MESSAGE, 4014: MISSING_INTENT_MESSAGE}.get(
                code, f"Discord closed the connection with code {code}."
            )
            return RetryAfterError(message, CONFIG_ERROR_RETRY_S)
        case discord.RateLimited():
            return RetryAfterError("Discord has asked for a pause.", error.retry_after)
        case discord.HTTPException(status=429):  # for a webhook, or from Discord's firewall
            wait_s = float(error.response.headers.get("Retry-After", CONFIG_ERROR_RETRY_S))
            return RetryAfterError("Discord has asked for a pause.", wait_s)
        case discord.HTTPException(status=status) if status >= 500:
            return Fault(f"Discord answered {status}, which is a server error.")
        case discord.HTTPException(status=413):
            return PermanentDeliveryError(_MESSAGES_BY_CODE[40005])
        case discord.HTTPException(code=0):  # a proxy's page, or a wrong path
            return Fault(f"The server answered {error.status}. Check discord.url, and any proxy.")
        case discord.HTTPException():
            return PermanentDeliveryError(
                _MESSAGES_BY_CODE.get(error.code, f"Discord refused the request: {error.text}")
            )
    return None
