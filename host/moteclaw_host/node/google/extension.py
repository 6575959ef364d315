"""The node extension for the Google tools."""

import functools
import importlib.util
import re

from moteclaw import Fault, Tool
from moteclaw_host.common import extras
from moteclaw_host.node.agent import recipients
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.agent.conversation import Conversation, require_conversation
from moteclaw_host.node.agent.extension import Extension
from moteclaw_host.node.agent.hooks import Command
from moteclaw_host.node.base.chats import current_sender, get_chat_user
from moteclaw_host.node.google import tools
from moteclaw_host.node.google.accounts import Account, AccountStore
lazy from moteclaw_host.node.google import authorization
lazy from moteclaw_host.node.google.api import GoogleClient
lazy from moteclaw_host.node.google.oauth import OAuthClient

_OAUTH_CALLBACK_PATTERN = re.compile(r"/v1/oauth/callback\?\S{0,2000}?\bstate=\S+")


class Google(Extension):
    """The node extension that offers the Google tools to the owner of each account."""

    tool_set = "google"

    def __init__(self, assistant: Assistant) -> None:
        super().__init__(assistant)
        self.accounts = AccountStore(self.profile)

    @functools.cached_property
    def oauth(self) -> OAuthClient:
        """The OAuth client, created on first use so that its libraries are not loaded before."""
        if not all(map(importlib.util.find_spec, ("authlib", "httpx2"))):
            raise extras.create_missing_extra_error("google", "Authlib")
        return OAuthClient(self.profile.settings, self.accounts)

    @property
    def redirect_uri(self) -> str:
        settings, port = self.profile.settings, None
        if self.profile.create_lock("gateway").is_locked():
            port = self.accounts.gateway_port
        default_uri = f"http://127.0.0.1:{port or settings['gateway.port']}/v1/oauth/callback"
        return settings["google.redirect_uri"] or default_uri

    def get_tools(self) -> list[Tool]:
        try:
            account = self._require_account(require_conversation())
            permissions = self.accounts.list_permissions(account)
        except Fault:
            return []
        open_client = functools.partial(self._create_client, account)
        return tools.create_tools(permissions, self.profile.is_read_only, open_client)

    def get_prompt(self) -> str:
        try:
            self._require_account(require_conversation())
        except Fault as fault:
            if self.tool_set not in self.profile.settings["disabled_tools"]:
                return f"No Gmail or Calendar here. {fault}"
        return ""

    def get_commands(self) -> dict[str, Command]:
        return {
            "google": Command(
                lambda conversation, argument_text: authorization.handle_command(
                    self, argument_text
                ),
                "Your Gmail and Calendar: /google connect, poll, status or disconnect",
                allows_read_only=True,
            )
        }

    def detect_command(self, text: str) -> str:
        """Treat a pasted redirect URL as a command: the model must not see its code."""
        callback_match = _OAUTH_CALLBACK_PATTERN.search(text)
        return f"/google {callback_match[0]}" if callback_match else ""

    def is_confidential(self, chat: str) -> bool:
        return self.accounts.get(get_chat_user(chat)) is not None

    def _create_client(self, account: Account) -> GoogleClient:
        oauth = self.oauth  # raises Fault for a missing library before GoogleClient imports it
        return GoogleClient(self.profile, oauth, account)

    def _require_account(self, conversation: Conversation) -> Account:
        """Return the sender's account. Raise Fault if anyone else can see the reply or history."""
        sender, root_conversation = (
            current_sender.get(),
            conversation.parent or conversation,
        )
        if root_conversation.is_unattended or conversation.parent:
            recipient = (
                root_conversation.report_chat
                if root_conversation.is_unattended
                else root_conversation.chat
            )
            if not (
                sender
                and sender.is_private
                and recipients.is_sole_recipient(sender.name, self.assistant, recipient)
            ):
                raise Fault(
                    "Background work has them only if its owner asked for it in a private chat, "
                    "and nobody else gets its reports. If they are needed, say so."
                )
        elif not (
            sender and sender.is_private and get_chat_user(root_conversation.chat) == sender.name
        ):
            raise Fault("They work only in a private chat whose history is not shared.")
        return self.accounts.require_account(sender.name)
