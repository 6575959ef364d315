"""Identifies chats and the users who write in them. A chat's name is "channel:id"."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

CONSOLE_CHAT = "console:default"
READ_ONLY_SUFFIX = ":readers"  # marks the conversation of read-only users


class Sender(NamedTuple):
    """The author of the message being answered. Set by the channel, never by the model."""

    name: str  # "channel:id"
    is_private: bool  # whether only the sender sees the answer


current_sender: ContextVar[Sender | None] = ContextVar("sender", default=None)


@contextlib.contextmanager
def use_sender(sender: Sender | None) -> Iterator[None]:
    """Set `current_sender` for the duration of the block."""
    token = current_sender.set(sender)
    try:
        yield
    finally:
        current_sender.reset(token)


def get_chat_user(chat: str) -> str:
    """Return the sender name ("channel:id") that owns `chat`, if `chat` is private."""
    channel, _, chat_id = chat.removesuffix(READ_ONLY_SUFFIX).partition(":")
    user_ids = {"console": "default", "http": chat_id.partition("/")[0]}
    return f"{channel}:{user_ids.get(channel, chat_id)}"
