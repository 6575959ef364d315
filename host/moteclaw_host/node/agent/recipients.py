"""Determines who receives the result of work that runs outside a chat."""

from typing import Protocol

from moteclaw_host.node.agent.conversation import ConversationHost
from moteclaw_host.node.agent.dispatcher import ConversationDispatcher, DispatcherHost
from moteclaw_host.node.base.chats import CONSOLE_CHAT, get_chat_user


class RecipientHost(ConversationHost, DispatcherHost, Protocol):
    """The `Assistant`'s channels and conversations."""

    @property
    def dispatcher(self) -> ConversationDispatcher: ...
    def is_confidential(self, chat: str) -> bool: ...


def is_sole_recipient(user_id: str, assistant: RecipientHost, to: str) -> bool:
    """Return whether a report for the chat `to` reaches only `user_id`, who is still allowed."""
    channel, chat_id = assistant.resolve_chat(to)
    if not channel:  # the report goes to all owners
        channels = [channel for channel, _ in assistant.dispatcher.get_owner_chats()]
        return [*channels, *assistant.chat_channels] == [
            assistant.console_channel
        ] and user_id == CONSOLE_CHAT
    return (
        get_chat_user(f"{channel.name}:{chat_id}") == user_id
        and user_id.partition(":")[2] in (*channel.owners, *channel.readers)
        and assistant.profile.settings.get(f"{channel.name}.scope") != "global"
    )
