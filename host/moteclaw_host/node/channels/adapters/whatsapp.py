"""WhatsApp, through a bridge that speaks PicoClaw's protocol: JSON on a WebSocket."""

import asyncio
import functools
import os
import re
from typing import Any

import aiohttp

from moteclaw import Fault
from moteclaw_host.node.channels.adapter import (
    MAX_FILE_BYTES,
    Adapter,
    Attachment,
    IncomingMessage,
    OutgoingMessage,
)
from moteclaw_host.node.workspace.path_policy import PathPolicy, translate_os_errors

_PREFIX = re.compile(r"\s*!claw\b", re.IGNORECASE)  # the protocol has no mentions


class WhatsApp(Adapter):
    _socket: aiohttp.ClientWebSocketResponse | None = None

    async def receive_messages(self) -> None:
        async with self._connect_bridge() as socket:
            self._socket = socket
            try:
                self.channel.mark_connected()
                async for frame in socket:
                    if message := self._parse_message(frame):
                        self.channel.handle_message(message)
            finally:
                self._socket = None

    async def send_text(self, message: OutgoingMessage) -> None:
        frame = {"type": "message", "to": message.chat, "content": message.text}
        if self._socket:
            await self._socket.send_json(frame)
        elif self.channel.can_answer:  # a second connection could receive the next message
            raise Fault("The bridge is not connected.")
        else:
            async with self._connect_bridge() as socket:
                await socket.send_json(frame)

    async def check_credentials(self) -> str:
        async with self._connect_bridge():
            return "the bridge answers"

    def _connect_bridge(self) -> Any:
        return self.session.ws_connect(self.settings["whatsapp.bridge_url"], heartbeat=30)

    def _parse_message(self, frame: aiohttp.WSMessage) -> IncomingMessage | None:
        try:
            payload = frame.json()
            if payload["type"] != "message":
                return None
            sender, text = payload["from"].strip(), (payload.get("content") or "").strip()
            files = [self._build_attachment(path) for path in payload.get("media") or ()]
        except ValueError, TypeError, KeyError, AttributeError, RecursionError:
            return None
        chat, prefix = str(payload.get("chat") or sender), _PREFIX.match(text)
        if not sender or not (chat == sender or prefix or text.startswith("/")):
            return None
        text = text[prefix.end() :].strip() if prefix else text
        message_id = f"{chat}/{payload['id']}" if payload.get("id") else ""
        return IncomingMessage(message_id, sender, chat, text, attachments=files)

    def _build_attachment(self, path: str) -> Attachment:
        fetch = functools.partial(asyncio.to_thread, self._read_media_file, path)
        return Attachment(os.path.basename(path), fetch)

    def _read_media_file(self, path: str) -> bytes:
        """Read `path` under the tools' path policy, so that a key file cannot be named as media."""
        with translate_os_errors(path):
            return PathPolicy(self.channel.assistant.profile).read_bytes(path, MAX_FILE_BYTES)
