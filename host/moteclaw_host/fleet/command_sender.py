"""Sends a command to a fleet member and waits for its reply."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any

import aiomqtt

from moteclaw import Fault
from moteclaw.mqtt import topics
from moteclaw_host.common.remote_faults import parse_remote_fault
from moteclaw_host.fleet import client, mosquitto_config
from moteclaw_host.fleet.client import format_connection_error

Fields = dict[str, Any]

COMMAND_EXPIRY_S = 30  # a command that has not started by then never starts
MAX_RUN_TIME_S = 900  # for a command that has started
_RESEND_INTERVAL_S = 3
_STATUS_TIMEOUT_S = 2  # for the broker to deliver a retained status


async def send_command(
    settings: Mapping[str, Any],
    name: str,
    request: Fields,
    on_question: Callable[[str], object] = lambda question: None,
    expiry_s: int = COMMAND_EXPIRY_S,
    max_expires: int = 0,
) -> Any:
    """Send a dispatcher request to the member `name` and return its result, or raise `Fault`.

    `settings` has the `mqtt.*` settings to connect with. `on_question` receives the member's
    approval prompts while the command runs. `max_expires` is the Unix time at which a forwarded
    command expires, or 0.
    """
    expires = int(time.time()) + expiry_s
    pending_command = _PendingCommand(
        mosquitto_config.validate_member_name(name),
        request,
        on_question,
        min(expires, max_expires or expires),
    )
    while True:
        try:
            async with client.create_client(settings) as connection:
                return await pending_command.send_until_reply(connection)
        except aiomqtt.MqttError as error:
            if not pending_command.is_sent:
                raise Fault(format_connection_error(settings, error)) from None
            pending_command.check_deadline()
            await asyncio.sleep(0.5)


class _PendingCommand:
    """A command that is resent with one id, because a reconnecting or busy member can miss it."""

    is_sent = has_started = False

    def __init__(
        self, name: str, request: Fields, on_question: Callable[[str], object], expires: int
    ) -> None:
        self._name, self._on_question, self._id = name, on_question, secrets.token_hex(8)
        self._message = topics.build_command_message(name, self._id, expires, request)
        self._reply_deadline = time.monotonic() + expires - time.time() + 2
        self._run_deadline = time.monotonic() + MAX_RUN_TIME_S

    def check_deadline(self) -> None:
        if time.monotonic() > min(self._reply_deadline, self._run_deadline):
            outcome = "The command had started" if self.has_started else "The command has expired"
            raise Fault(f"{self._name} did not answer. {outcome}; check whether it took effect.")

    async def send_until_reply(self, connection: client.Client) -> Any:
        subtopics = ("status", "reply", "events")
        await connection.subscribe(
            [(topics.build_topic(self._name, subtopic), 1) for subtopic in subtopics]
        )
        if not self.is_sent:
            self._check_status(await self._receive_message(connection, "status", _STATUS_TIMEOUT_S))
        while True:
            self.check_deadline()
            self.is_sent = True
            await client.publish_message(connection, self._message)
            resend_at = time.monotonic() + _RESEND_INTERVAL_S
            while reply := await self._receive_message(
                connection, "reply", resend_at - time.monotonic()
            ):
                if reply.get("id") != self._id or reply.get("busy"):
                    continue
                if reply.get("repeat") == "running":
                    self.has_started, self._reply_deadline = (
                        True,
                        time.monotonic() + COMMAND_EXPIRY_S,
                    )
                elif reply.get("ok"):
                    if reply.get("changes"):  # a prompt's side effects, shown to the user
                        return f"{reply['result']}\n\n{reply['changes']}"
                    return reply.get("result")
                elif "repeat" in reply:
                    raise Fault(
                        f"{self._name} ran the command, but its reply was lost. Check the result."
                    )
                else:
                    raise parse_remote_fault(reply)

    def _check_status(self, status: Fields | None) -> None:
        if not status:
            raise Fault(
                f"The broker knows no {self._name}, or this account may not command it. "
                "`moteclaw fleet list` names the members."
            )
        if not status.get("online"):
            raise Fault(f"{self._name} is offline, so nothing was sent.")
        size = sum(map(len, self._message.chunks))
        if status.get("kind") == "board" and size > topics.MAX_COMMAND_BYTES:
            raise Fault(
                f"The command is {size} bytes, and a board's limit is {topics.MAX_COMMAND_BYTES}. "
                "Shorten it."
            )

    async def _receive_message(
        self, connection: aiomqtt.Client, subtopic: str, timeout_s: float
    ) -> Fields | None:
        """Return the next payload on `subtopic`, or None on timeout. Forward any questions."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                async for message in connection.messages:
                    with contextlib.suppress(Fault, LookupError, TypeError):
                        fields = topics.decode_payload(bytes(message.payload))
                        if message.topic.value.endswith(f"/{subtopic}"):
                            return fields
                        if self.is_sent and fields["type"] == "question":
                            self._on_question(str(fields["data"]["text"]))
        return None
