"""The runtime of one profile: its conversations, channels, extensions and background tasks."""

import asyncio
import contextlib
import contextvars
import functools
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any

lazy from yarl import URL

from moteclaw import Fault, Tool
from moteclaw.net.socket_cpython import Network
from moteclaw_host.common import storage
from moteclaw_host.node.agent import system_prompt
from moteclaw_host.node.agent.conversation import Conversation
from moteclaw_host.node.agent.dispatcher import ConversationDispatcher
from moteclaw_host.node.agent.fallback_model import ProviderState
from moteclaw_host.node.agent.hooks import ExtensionHooks
from moteclaw_host.node.agent.tool_registry import ToolRegistry
from moteclaw_host.node.base.channel import ChatAddress, NodeChannel, ServiceChannel
from moteclaw_host.node.base.chats import CONSOLE_CHAT, READ_ONLY_SUFFIX
from moteclaw_host.node.base.console_channel import ConsoleChannel, ShowCallback
from moteclaw_host.node.base.profile import Profile
lazy from moteclaw.runtime.backoff import compute_backoff_s
lazy from moteclaw_host.node.agent import background
lazy from moteclaw_host.node.agent.scheduled_turns import ScheduledTurnRunner

# The two functions of `node/factory.py` that select an assistant's features.
type ExtensionFactory = Callable[[Assistant], Iterable[ExtensionHooks]]
type ToolFactory = Callable[[Assistant, Conversation, str], list[Tool]]

_MAX_IDLE_CONVERSATIONS = 32  # cached in memory
_RESTART_BACKOFF_S = 2, 60  # initial and maximum delay
_DRAIN_TIMEOUT_S, _DISCONNECT_TIMEOUT_S = 4, 2
_FLUSH_INTERVAL_S = 10
_LEADER_POLL_INTERVAL_S = 0.25


class Assistant:
    """An async context manager, created by `factory.create_assistant`.

    `show(kind, text)` displays output to the user who started it.
    """

    is_closing = False
    is_awaiting_leader_lock = False

    def __init__(
        self,
        profile: Profile,
        create_extensions: ExtensionFactory,
        create_tools: ToolFactory,
        show: ShowCallback | None = None,
    ) -> None:
        self.profile, self.settings = profile, profile.settings
        self.log = profile.log
        self.network = Network(profile.settings, profile.environment)
        self.provider_state = ProviderState()
        self.leader_lock = profile.create_lock("duty")
        self.conversations: dict[str, Conversation] = {}
        self.extensions: list[ExtensionHooks] = []
        self._create_extensions = create_extensions
        self.tool_registry = ToolRegistry(functools.partial(create_tools, self), self.extensions)
        self.chat_channels: list[ServiceChannel] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._listener_tasks: set[asyncio.Task[Any]] = set()  # the tasks that run channels
        self.dispatcher = ConversationDispatcher(self)
        self.console_channel = ConsoleChannel(self.dispatcher, profile, show)
        self.dispatcher.channels.append(self.console_channel)
        self.dispatcher.status_providers.append(profile.usage.get_status)

    async def __aenter__(self) -> Assistant:
        try:
            for extension in self._create_extensions(self):
                self.extensions.append(extension)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        """Shut down. Outputs go to their safe states without waiting for turns to end."""
        self.is_closing = True
        for conversation in self.conversations.values():
            conversation.stop()
        worker_tasks = self._tasks - self._listener_tasks
        for task in worker_tasks:
            task.cancel()
        await asyncio.sleep(0)
        for extension in reversed(self.extensions):
            try:
                await extension.close()
            except Exception:
                self.log.exception("%s did not close properly.", type(extension).__name__)
        with contextlib.suppress(TimeoutError):  # unsent messages are queued on disk
            async with asyncio.timeout(_DRAIN_TIMEOUT_S):
                await asyncio.gather(*worker_tasks, return_exceptions=True)
                while self._has_pending_output():
                    await asyncio.sleep(0.02)
        for task in self._tasks:
            task.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DISCONNECT_TIMEOUT_S):
                await asyncio.gather(*self._listener_tasks, return_exceptions=True)
                close_calls = (chat_channel.close() for chat_channel in self.chat_channels)
                await asyncio.gather(*close_calls, return_exceptions=True)
        for conversation in self.conversations.values():
            conversation.client.close()
        storage.flush_pending_writes()
        self.leader_lock.release()

    def part[ExtensionType: ExtensionHooks](
        self, extension_type: type[ExtensionType]
    ) -> ExtensionType:
        """Return the extension that is an instance of `extension_type`."""
        return next(
            extension for extension in self.extensions if isinstance(extension, extension_type)
        )

    @functools.cached_property
    def scheduled_turns(self) -> ScheduledTurnRunner:
        return ScheduledTurnRunner(self)

    def get_proxy_url(self, url: URL) -> str | None:
        """Return the proxy for `url`, or None, for an SDK that opens its own connections."""
        is_secure = url.scheme in ("https", "wss")
        return self.network.get_proxy_url(url.host or "", url.port or 443) if is_secure else None

    def open_channels(self, listen: bool) -> None:
        """Create the enabled chat channels. Any process may send; only a gateway may `listen`."""
        for extension in self.extensions:
            self.chat_channels += extension.create_channels()
        for chat_channel in self.chat_channels:
            self.dispatcher.channels.append(chat_channel)
            if listen:
                chat_channel.restore_state()
                self._listener_tasks.add(self.start_task(chat_channel.run()))

    async def run_as_leader(self) -> None:
        """Wait to become the leader process, then start the extensions' background tasks."""
        if not self.leader_lock.try_acquire():
            self.log.debug("Another process runs the jobs, rules and tasks until it ends.")
            self.is_awaiting_leader_lock = True
            while not self.leader_lock.try_acquire():
                await asyncio.sleep(_LEADER_POLL_INTERVAL_S)
            self.is_awaiting_leader_lock = False
        for extension in self.extensions:
            self.start_supervised_task(extension.run)
        self.start_supervised_task(_flush_storage_periodically)
        await background.report_orphans(self)

    def start_task(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run `coroutine` outside any conversation's context. It is cancelled at shutdown."""
        task = asyncio.create_task(coroutine, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._handle_task_done)
        return task

    def start_supervised_task(self, function: Callable[[], Awaitable[None]]) -> None:
        self.start_task(self.run_with_restarts(function))

    async def run_with_restarts(self, function: Callable[[], Awaitable[None]]) -> None:
        """Await `function()`, and restart it with exponential backoff whenever it raises."""
        last_error = ""
        for failure_count in itertools.count(1):
            try:
                return await function()
            except Exception as error:
                if repr(error) != last_error:
                    self.log.error("%s", error, exc_info=not isinstance(error, Fault))
                last_error = repr(error)
            await asyncio.sleep(
                compute_backoff_s(failure_count, *_RESTART_BACKOFF_S, has_jitter=True)
            )

    def get_conversation(self, chat: str = CONSOLE_CHAT, read_only: bool = False) -> Conversation:
        """Return the conversation of `chat` ("channel:id"). Read-only users get a separate one."""
        chat += READ_ONLY_SUFFIX * (read_only and not chat.endswith(READ_ONLY_SUFFIX))
        conversation = self.conversations.pop(chat, None) or Conversation(self, chat)
        idle_chats = [name for name, other in self.conversations.items() if other.is_idle]
        for name in idle_chats[:-_MAX_IDLE_CONVERSATIONS]:
            self.conversations.pop(name).client.close()
        self.conversations[chat] = conversation  # the dict is ordered by last use
        return conversation

    def build_system_prompt(self, conversation: Conversation) -> str:
        return system_prompt.build_system_prompt(
            conversation,
            extension_prompts=[extension.get_prompt() for extension in self.extensions],
            custom_tool_errors=self.tool_registry.get_custom_tool_errors(conversation),
            has_chat_channels=bool(self.chat_channels),
        )

    def get_model_tools(self, conversation: Conversation) -> list[Tool]:
        return self.tool_registry.get_model_tools(conversation)

    async def notify_owners(self, text: str) -> None:
        """Send `text` to all owners, without adding it to their transcripts."""
        await self.dispatcher.notify(text)

    def resolve_chat(self, chat: str) -> tuple[NodeChannel | None, str]:
        """Return the channel that can write to `chat`, or None, and the chat's id on it."""
        name, _, chat_id = chat.removesuffix(READ_ONLY_SUFFIX).partition(":")
        matches = (channel for channel in self.dispatcher.channels if channel.name == name)
        return next(matches, None), chat_id

    async def deliver_notice(self, text: str, to: str = "") -> None:
        """Send `text` to the chat `to`, or to all owners, and add it to their transcripts."""
        channel, chat_id = self.resolve_chat(to)
        targets = [ChatAddress(channel, chat_id)] if channel else self.dispatcher.get_owner_chats()
        for channel, chat_id in targets:
            await channel.send(chat_id, "notice", text)
            self.get_channel_conversation(channel, chat_id).record_notice(text)

    async def get_report_chats(self) -> list[ChatAddress]:
        """Return the owners' chats, preferring a channel's dedicated chat for scheduled results."""
        owners = self.dispatcher.get_owner_chats()
        dedicated_chats = {
            chat_channel: await chat_channel.get_report_chat()
            for chat_channel in self.chat_channels
        }
        chats = [
            ChatAddress(chat_channel, chat)
            for chat_channel, chat in dedicated_chats.items()
            if chat
        ]
        return chats + [owner for owner in owners if owner.channel not in dict(chats)]

    def get_channel_conversation(self, channel: NodeChannel, chat: str) -> Conversation:
        for chat_channel in self.chat_channels:
            chat = (
                chat_channel.get_notice_conversation_id(chat) if chat_channel is channel else chat
            )
        return self.get_conversation(f"{channel.name}:{chat}")

    def is_confidential(self, chat: str) -> bool:
        return any(extension.is_confidential(chat) for extension in self.extensions)

    def _has_pending_output(self) -> bool:
        is_turn_running = any(conversation.busy for conversation in self.conversations.values())
        return is_turn_running or any(channel.is_sending for channel in self.dispatcher.channels)

    def _handle_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.log.error("%s", error, exc_info=None if isinstance(error, Fault) else error)


async def _flush_storage_periodically() -> None:
    while True:
        await asyncio.sleep(_FLUSH_INTERVAL_S)
        storage.flush_pending_writes()
