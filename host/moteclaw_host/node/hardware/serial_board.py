"""A board that the node reaches through a serial port."""

import asyncio
import contextlib
import time
from typing import Any

from moteclaw import Fault
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.drivers import threads
from moteclaw_host.node.hardware.attached_board import AttachedBoard, BoardState, QueuedNotification
from moteclaw_host.node.hardware.router import BoardRouter
from moteclaw_host.usb.link import Link

REQUEST_TIMEOUT_S = 20.0  # an ESP32 reads no input during a TLS handshake
_MIN_VALID_TIMESTAMP = 1_767_225_600  # 2026; a Pi with no network may have an earlier clock


class SerialBoard(AttachedBoard):
    """Each poll sets the board's clock and takes one notification from its queue."""

    def __init__(
        self,
        assistant: Assistant,
        router: BoardRouter,
        name: str,
        port: str,
        external_link: Link | None = None,
    ) -> None:
        super().__init__(assistant, router, name, port)
        self._link = self._external_link = external_link
        self._loop = asyncio.get_running_loop()

    @property
    def is_connected(self) -> bool:
        return bool(self._link and self._link.is_connected)

    def post_event(self, kind: str, text: str) -> None:
        """Pass an event from the link's thread to the event loop."""
        if kind == "question" and (link := self._link):
            text = link.last_question
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._handle_event, kind, text)

    async def _open_connection(self) -> None:
        link = self._link = await threads.run_in_thread(lambda: Link(self.port, self.post_event))
        link.timeout_s = REQUEST_TIMEOUT_S
        link.on_greeting = lambda: self.post_event("greeting", "")
        self._has_tool_list = False

    def _close_connection(self) -> None:
        link, self._link = self._link, None
        if link and link is not self._external_link:
            with contextlib.suppress(OSError):
                link.__exit__()

    async def _send_request(self, op: str, **fields: object) -> Any:
        if not (link := self._link):
            raise Fault("The board was disconnected.")
        return await threads.run_in_thread(lambda: link.request(op, None, **fields))

    async def _poll_state(self, acknowledged_id: int | None) -> BoardState:
        now = round(time.time())
        valid_time = now if now > _MIN_VALID_TIMESTAMP else 0
        state = await self._send_request(
            "node", step="visit", name=self.name, time=valid_time, taken=acknowledged_id
        )
        notification = QueuedNotification(*state["item"][:3]) if state["item"] else None
        return BoardState(state["uptime_s"], state["cause"], state["refusal"], notification)

    def _handle_event(self, kind: str, text: str) -> None:
        if kind == "question":
            self._handle_question(text)
        elif kind == "output":
            self._assistant.log.debug("%s printed: %s", self.name, text)
        else:  # notifications are read from the board's queue, which persists across reconnects
            self._wake_event.set()
            if kind == "greeting":
                self._has_received_boot_banner, self._has_tool_list = True, False
                self._cancel_approval_request()
