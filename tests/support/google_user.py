"""A chat user who connects an account of the fake Google."""

import asyncio
import json

import pytest

from moteclaw_host.node.base.channel import NodeChannel
from moteclaw_host.node.base.chats import Sender, use_sender
from moteclaw_host.node.google import api
from support.polling import async_wait_until
from support.servers.google import (
    FakeGoogle,
)

WRITE_SCOPES = {"google.scopes": ["gmail.readonly", "gmail.send", "calendar.events"]}


@pytest.fixture
def google(configure_node, model, monkeypatch):
    monkeypatch.setattr(api, "_RETRY_DELAYS_S", (0, 0))
    with FakeGoogle(model.authority) as server:
        configure_node(server.get_settings() | {"timezone": "Europe/Lisbon"})
        yield server


class RecordingChannel(NodeChannel):
    name = "chat"

    def __init__(self, assistant):
        super().__init__(assistant.dispatcher, ["ann", "bob"])
        self.sent, self.dispatcher.channels = [], [*assistant.dispatcher.channels, self]

    async def send(self, chat, kind, text):
        self.sent.append((chat, kind, text))

    def list_sent_to(self, name, kind="notice"):
        return [text for chat, sent_kind, text in self.sent if (chat, sent_kind) == (name, kind)]


class ChatUser:
    def __init__(self, node, chats, google, name):
        self.node, self.chats, self.google, self.name = node, chats, google, name

    def create_other_user(self, name="bob"):
        return ChatUser(self.node, self.chats, self.google, name)

    async def say(self, text, chat=None, is_alone=True, **extra_arguments):
        with use_sender(Sender(f"chat:{self.name}", is_alone)):
            return await self.node.say(text, f"chat:{chat or self.name}", **extra_arguments)

    async def call(self, tool, **arguments):
        result = (await self.say(f"!{tool} {json.dumps(arguments)}")).removeprefix("Result: ")
        return json.loads(result) if result.startswith("{") else result

    async def grant_consent(self, **choices):
        link = await self.say("/google connect")
        return self.google.grant_consent(link, f"{self.name}@gmail.com", **choices)

    async def connect(self, **choices):
        return await self.say(await self.grant_consent(**choices))

    async def answer_approval(self, verdict, work):
        """Reply `verdict` to the approval request from `work`. Return (question, result)."""
        count, task = len(self.chats.list_sent_to(self.name, "question")), asyncio.create_task(work)
        await async_wait_until(
            lambda: self.chats.list_sent_to(self.name, "question")[count:] or task.done()
        )
        assert not task.done(), task.result()
        await self.say(verdict)
        return self.chats.list_sent_to(self.name, "question")[count], await task
