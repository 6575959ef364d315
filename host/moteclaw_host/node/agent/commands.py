"""Runs the slash commands that a node adds to the core's, or overrides, and lists them all."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from moteclaw import Fault
from moteclaw.commands import builtin
from moteclaw.dispatcher import Dispatcher
from moteclaw.runtime import maybe_await
from moteclaw_host.node.agent.conversation import Conversation
from moteclaw_host.node.agent.conversation_commands import COMMANDS
from moteclaw_host.node.agent.hooks import Command, ExtensionHooks
from moteclaw_host.node.agent.tool_registry import ToolRegistry

_BOARD_ONLY_COMMANDS = ("pin", "settings", "update")
# The reply to the command of an extension that the settings have not enabled.
_DISABLED_COMMAND_ERRORS = {
    "google": "Google is not set up. docs/google.md says how, or you can ask me.",
}


class CommandHost(Protocol):
    """What commands need from the `Assistant`."""

    tool_registry: ToolRegistry

    @property
    def dispatcher(self) -> Dispatcher: ...
    @property
    def extensions(self) -> Sequence[ExtensionHooks]: ...


def build_menu(host: CommandHost) -> list[dict[str, str]]:
    """Return the name and description of each command that applies to this profile."""
    entries = {name: description for name, description in builtin.list_commands(host.dispatcher)}
    commands = _collect_commands(host)
    entries |= {name: entry.description for name, entry in commands.items() if entry.description}
    entries |= {name: description for name, (description, _) in host.dispatcher.commands.items()}
    hidden = {name for extension in host.extensions for name in extension.list_hidden_commands()}
    return [
        {"command": name, "description": entries[name]} for name in entries if name not in hidden
    ]


async def run_command(host: CommandHost, conversation: Conversation, line: str) -> str | None:
    """Run the command in `line` and return its reply, or None if the core should handle it."""
    command_word, *remainder = line.split(None, 1)
    name, argument_text = command_word[1:].lower(), "".join(remainder).strip()
    if not conversation.busy:
        conversation.reload_from_disk()
    for extension in reversed(host.extensions):
        reply = await extension.intercept_command(conversation, name, argument_text)
        if reply is not None:
            return reply
    if name in _BOARD_ONLY_COMMANDS:
        raise Fault(f"/{name} is for boards. /help lists the commands here.")
    command = _collect_commands(host).get(name)
    if not command and name in _DISABLED_COMMAND_ERRORS:
        raise Fault(_DISABLED_COMMAND_ERRORS[name])
    if not command or (name == "reset" and argument_text):  # /reset NAME resets a device
        return None
    if conversation.read_only and not command.allows_read_only:
        raise builtin.create_permission_error(conversation.chat)
    return str(await maybe_await(command.handler(conversation, argument_text)))


def _collect_commands(host: CommandHost) -> dict[str, Command]:
    help_command = Command(partial(_handle_help, host), allows_read_only=True)
    commands = COMMANDS | {
        "help": help_command,
        "start": help_command,
        "tools": Command(partial(_handle_tools, host), allows_read_only=True),
        "memory": Command(partial(_handle_memory, host), "Search the saved notes: /memory WORDS"),
    }
    for extension in host.extensions:
        commands |= extension.get_commands()
    return commands


def _handle_help(host: CommandHost, conversation: Conversation, argument_text: str) -> str:
    lines = [f"/{entry['command']} {entry['description']}" for entry in build_menu(host)]
    return "\n".join(["Say what you want, or use a command, which needs no model.", *lines])


async def _handle_tools(host: CommandHost, conversation: Conversation, argument_text: str) -> str:
    tool_listing = await builtin.run_command(
        host.dispatcher, "/tools", conversation.chat, conversation.read_only
    )
    return "\n".join([tool_listing, *host.tool_registry.get_custom_tool_errors(conversation)])


async def _handle_memory(host: CommandHost, conversation: Conversation, argument_text: str) -> str:
    if not (query := argument_text.removeprefix("search ").strip()):
        raise Fault("Write it as /memory WORDS.")
    return await host.dispatcher.call_tool("memory", {"action": "search", "text": query})
