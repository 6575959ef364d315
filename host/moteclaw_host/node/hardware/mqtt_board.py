"""A board that the node reaches through the MQTT broker in place of a serial port."""

import asyncio
import collections
import contextlib
from typing import Any

import aiomqtt

from moteclaw import Fault
from moteclaw.mqtt import topics
from moteclaw_host.common import timing
from moteclaw_host.common.approval_text import strip_instructions
from moteclaw_host.fleet import client, command_sender
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.base.fleet_identity import get_connection_settings
from moteclaw_host.node.hardware.attached_board import RETRY_INTERVAL_S, AttachedBoard, BoardState
from moteclaw_host.node.hardware.request_context import command_expires_at
from moteclaw_host.node.hardware.router import BoardRouter
from moteclaw_host.node.hardware.types import MQTT_PORT_PREFIX, Fields

_STATUS_TIMEOUT_S = 3


class MqttBoard(AttachedBoard):
    """Receives the board's notices and questions as MQTT events. The board sets its own clock."""

    def __init__(self, assistant: Assistant, router: BoardRouter, name: str, port: str) -> None:
        super().__init__(assistant, router, name, port)
        self._settings = get_connection_settings(assistant.profile)
        self._member_name = self.port.removeprefix(MQTT_PORT_PREFIX).strip().lower()
        self._status: Fields = {}
        self._offline_reason = (
            f"The broker knows no {self._member_name}, or this account may not command it. "
            "Check its mqtt settings."
        )
        self._status_known = asyncio.Event()
        self._seen_event_ids = collections.deque[object](maxlen=64)
        self._subscriber_task = self._assistant.start_task(self._run_subscriber())

    @property
    def is_connected(self) -> bool:
        return bool(self._status.get("online"))

    def close(self) -> None:
        self._subscriber_task.cancel()
        super().close()

    async def _open_connection(self) -> None:
        await timing.wait_for_event(self._status_known, _STATUS_TIMEOUT_S)
        if not self.is_connected:
            raise Fault(self._offline_reason)

    async def _send_request(self, op: str, **fields: object) -> Any:
        max_expires = command_expires_at.get() if fields.get("step") == "act" else 0
        return await command_sender.send_command(
            self._settings,
            self._member_name,
            {"op": op, **fields},
            max_expires=max_expires,
        )

    async def _poll_state(self, acknowledged_id: int | None) -> BoardState:
        return BoardState(0, self._status.get("cause", ""), self._status.get("refusal", ""))

    async def _run_subscriber(self) -> None:
        subscriptions = [
            (topics.build_topic(self._member_name, subtopic), 1)
            for subtopic in ("events", "status")
        ]
        while True:
            try:
                async with client.create_client(self._settings) as connection:
                    await connection.subscribe(subscriptions)
                    async for message in connection.messages:
                        with contextlib.suppress(Fault, LookupError, TypeError):
                            await self._handle_mqtt_message(message)
            except aiomqtt.MqttError as error:
                self._offline_reason = client.format_connection_error(self._settings, error)
            except Fault as fault:
                self._offline_reason = str(fault)
            self._status = {}
            self._status_known.set()
            await asyncio.sleep(RETRY_INTERVAL_S)

    async def _handle_mqtt_message(self, message: aiomqtt.Message) -> None:
        fields = topics.decode_payload(bytes(message.payload))
        if message.topic.value.endswith("/status"):
            self._status, self._offline_reason = fields, "It is offline."
            self._has_tool_list = False
            self._status_known.set()
            self._cancel_approval_request()
            self._wake_event.set()
        elif fields["id"] not in self._seen_event_ids and not message.retain:
            self._seen_event_ids.append(fields["id"])
            kind = fields["type"]
            if kind == "question" and self._status.get("role") == "owner":
                if self._confirm:  # otherwise the dashboard or the board's owners answer
                    self._handle_question(strip_instructions(str(fields["data"]["text"]), fields))
            elif kind == "question" and self._confirm:
                await self._notify_owners(
                    "It is asking its own owners, as its mqtt.role is not owner."
                )
            elif kind == "notice" and self._assistant.leader_lock.is_held:
                await self._notify_owners(str(fields["data"]["text"]))
