"""The extension that provides the enabled chat services and the commands for their allowlists."""

from functools import partial

from moteclaw import Fault
from moteclaw_host.node.agent.conversation import Conversation
from moteclaw_host.node.agent.extension import Extension
from moteclaw_host.node.agent.hooks import Command
from moteclaw_host.node.base.channel import ServiceChannel
from moteclaw_host.node.channels import registry
lazy from moteclaw.commands import access
lazy from moteclaw_host.node.channels.chat_channel import ChatChannel

_COMMAND_DESCRIPTIONS = {
    "pair": "At the console, show a code that makes another person an owner: /pair CHANNEL",
    "users": "",
    "allow": "",
    "deny": "",
}


class ChannelsExtension(Extension):
    def create_channels(self) -> list[ServiceChannel]:
        names = registry.list_enabled_services(self.profile.settings)
        return [ChatChannel(self.assistant, name) for name in names]

    def get_commands(self) -> dict[str, Command]:
        return {
            name: Command(partial(self._run_access_command, f"/{name}"), description)
            for name, description in _COMMAND_DESCRIPTIONS.items()
        }

    def _run_access_command(
        self, command: str, conversation: Conversation, argument_text: str
    ) -> str:
        """Apply to the channel in the first argument, else the current one, else the only one."""
        candidates = {
            channel.name: channel
            for channel in self.assistant.chat_channels
            if channel.supports_pairing
        }
        words, name = argument_text.split(), conversation.chat.partition(":")[0]
        if words and words[0].lower() in candidates:
            name = words.pop(0).lower()
        selected = [candidates[name]] if name in candidates else list(candidates.values())
        if len(selected) > 1:
            example = f"{command} {selected[0].name} {argument_text}"
            raise Fault(f"Name one of {', '.join(candidates)}, as in {example}")
        for channel in selected:
            channel.reload_allowlist()
        reply = access.run_access_command(selected, command, words, conversation.chat)
        if command == "/pair" and not selected[0].save_state():
            raise Fault("The pairing code cannot be saved. Free some disk space.")
        return reply
