"""The hooks through which an extension adds tools, commands, channels and background work."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple

from moteclaw import Tool
from moteclaw_host.node.agent.conversation import Conversation
from moteclaw_host.node.base.channel import ServiceChannel

CommandHandler = Callable[[Conversation, str], str | Awaitable[str]]  # gets the argument text


class Command(NamedTuple):
    """A slash command."""

    handler: CommandHandler
    description: str = ""  # for /help and menus; if empty, the core's description, or no entry
    allows_read_only: bool = False  # whether read-only users may run it


class ExtensionHooks:
    """What an `Assistant` calls on each extension. Every default does nothing."""

    tool_set = "devices"  # orders its tools in the request; also its disabled_tools name

    def get_tools(self) -> list[Tool]:
        """Return this extension's tools. Called for each turn."""
        return []

    def get_prompt(self) -> str:
        """Return text for each turn's system message. A change invalidates the provider's cache."""
        return ""

    def filter_tools(self, conversation: Conversation, tools: list[Tool]) -> list[Tool]:
        """Return `tools` without those that this extension withholds, wrapped in its own checks."""
        return tools

    def is_confidential(self, chat: str) -> bool:
        """Return whether the history of `chat` may hold data that other owners must not see."""
        return False

    def get_commands(self) -> dict[str, Command]:
        """Return this extension's slash commands, by name without the slash."""
        return {}

    def list_hidden_commands(self) -> Collection[str]:
        """Return the commands that do not apply to this profile, for /help and menus to omit."""
        return ()

    def detect_command(self, text: str) -> str:
        """Return a slash command to run in place of the user's `text`, or "" to leave it."""
        return ""

    def is_safe_call(self, tool: str, arguments: dict[str, Any]) -> bool:
        """Return whether a tool call only makes an output safe, so that nothing may block it."""
        return False

    async def run_urgent_command(self, text: str) -> str | None:
        """Return the reply to an owner's `text` if it must not depend on the chat's state."""
        return None

    async def intercept_command(
        self, conversation: Conversation, name: str, argument_text: str
    ) -> str | None:
        """Return the reply to any command, or None to pass it on. Later extensions go first."""
        return None

    def create_channels(self) -> list[ServiceChannel]:
        """Return the chat channels that this extension provides. Called at most once."""
        return []

    async def run(self) -> None:
        """Do background work in the leader process. Restarted if it raises."""

    async def apply_safe_states(self) -> None:
        """Put outputs in their safe states after a process died without calling `close`."""

    async def close(self) -> None:
        """Release resources at shutdown, including on SIGTERM, after `run` is cancelled."""
