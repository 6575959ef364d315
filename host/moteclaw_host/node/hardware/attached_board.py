"""Maintains the connection to a board, and forwards its notifications and approval requests."""

import asyncio
import contextlib
import itertools
import time
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from moteclaw import Fault
from moteclaw.errors import APPROVAL_REQUIRED
from moteclaw_host.common import timing
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.hardware import reply_text
from moteclaw_host.node.hardware.request_context import command_expires_at
from moteclaw_host.node.hardware.router import BoardRouter
from moteclaw_host.node.hardware.types import (
    BoardSnapshot,
    ConfirmCallback,
    Fields,
    ToolDeclaration,
)

SYNC_INTERVAL_S = 30.0
RETRY_INTERVAL_S = 1.0
OUTAGE_NOTIFICATION_DELAY_S = 60.0
_APPROVAL_TIMEOUT_S = 60  # equal to the board's timeout


class QueuedNotification(NamedTuple):
    text: str
    prompt_source: str  # the rule or job that asks the model; empty if `text` is for the owners
    id: int


class BoardState(NamedTuple):
    uptime_s: int
    reset_cause: str
    error_message: str  # why the board refuses requests; empty if it accepts them
    notification: QueuedNotification | None = None  # the oldest unacknowledged one


class AttachedBoard(ABC):
    """A background task reconnects and synchronises the board. A subclass is its transport."""

    error_message = ""  # why the board is unavailable
    _confirm: ConfirmCallback | None = None  # of the request in progress
    _approval_task: asyncio.Task[None] | None = None

    def __init__(self, assistant: Assistant, router: BoardRouter, name: str, port: str) -> None:
        self.name, self.port = name, port
        self._assistant, self._inventory = assistant, router.inventory
        self._safe_hold = router.safe_hold
        self._connect_attempted, self._wake_event = asyncio.Event(), asyncio.Event()
        self._action_lock, self._sync_lock = asyncio.Lock(), asyncio.Lock()
        self._uptime_s: int | None = None
        self._has_received_boot_banner = self._has_tool_list = self._is_outage_reported = False
        self._last_available_at = 0.0
        self._pending_ack_id: int | None = None
        self._connection_task = self._assistant.start_task(self._maintain_connection())

    @property
    @abstractmethod
    def is_connected(self) -> bool: ...

    async def request(self, fields: Fields, confirm: ConfirmCallback | None) -> Any:
        await self._connect_attempted.wait()
        if self.error_message:
            raise Fault(f"{self.name} cannot be used: {self.error_message}")
        if confirm:
            result = await self._run_action(fields, confirm)
        else:
            result = await self._send_request(**fields)
        if fields.get("step") == "survey":
            self._inventory.update_entry(self.name, BoardSnapshot.from_result(result))
        elif fields.get("tool") in ("device", "rule", "job") or "record" in fields:
            with contextlib.suppress(Fault):  # the edit has succeeded even if the sync fails
                await self._synchronize_board()
        elif str(fields.get("text")).startswith(("/devices ", "/rules ", "/jobs ")):
            self._wake_event.set()
        return result

    def close(self) -> None:
        """Disconnect. The board keeps running its rules."""
        self._connection_task.cancel()
        self.error_message = "The board has been detached."
        self._connect_attempted.set()
        self._close_connection()

    @abstractmethod
    async def _open_connection(self) -> None:
        """Open the connection, or raise Fault."""

    def _close_connection(self) -> None:  # noqa: B027
        """Release what `_open_connection` acquired."""

    @abstractmethod
    async def _send_request(self, op: str, **fields: object) -> Any:
        """Return the result of a dispatcher request, or raise Fault."""

    @abstractmethod
    async def _poll_state(self, acknowledged_id: int | None) -> BoardState:
        """Return the board's state, after it has removed the notification `acknowledged_id`."""

    async def _run_action(self, fields: Fields, confirm: ConfirmCallback) -> Any:
        """Send actions one at a time, so that each approval request belongs to a known caller.

        A `set_device` call that needs no approval bypasses the lock.
        """
        if self._action_lock.locked() and fields.get("tool") == "set_device":
            try:
                request: Fields = fields | {"never_ask": True}
                return await self._send_request(**request)
            except Fault as fault:
                if fault.code != APPROVAL_REQUIRED:
                    raise
        async with self._action_lock:
            if 0 < command_expires_at.get() < time.time():
                raise Fault("The command expired while it waited, so it was not run.")
            self._confirm = confirm
            try:
                return await self._send_request(**fields)
            except asyncio.CancelledError:
                if self._approval_task and not self._approval_task.done():
                    self._assistant.start_task(self._send_approval_response(False))
                raise
            finally:
                self._confirm = None
                self._cancel_approval_request()

    async def _maintain_connection(self) -> None:
        while True:
            self._wake_event.clear()
            try:
                if not self.is_connected:
                    if not self.error_message:  # a different board may be on the port now
                        self._connect_attempted.clear()
                    self._close_connection()
                    await self._open_connection()
                await self._synchronize_board()
                await self._update_availability("")
            except Fault as fault:
                await self._update_availability(str(fault))
            except Exception as error:  # invalid data on the port must not stop the node
                await self._update_availability(
                    f"Its reply is invalid ({error!r}). Deploy it again."
                )
            self._connect_attempted.set()
            next_sync_at = time.monotonic() + SYNC_INTERVAL_S
            while not await timing.wait_for_event(self._wake_event, RETRY_INTERVAL_S):
                if self.error_message or not self.is_connected or time.monotonic() > next_sync_at:
                    break

    def _handle_question(self, text: str) -> None:
        self._cancel_approval_request()
        question = reply_text.format_board_question(self.name, text)
        self._approval_task = self._assistant.start_task(
            self._forward_approval_request(question, self._confirm)
        )

    async def _forward_approval_request(
        self, question: str, confirm: ConfirmCallback | None
    ) -> None:
        """Ask a person. Without `confirm`, send no denial: another client may own the request."""
        if confirm:
            return await self._send_approval_response(await confirm(question))
        conversation = self._assistant.dispatcher.get_approval_conversation()
        with contextlib.suppress(Fault, TimeoutError):
            await asyncio.wait_for(
                conversation.request_approval(question, False), _APPROVAL_TIMEOUT_S
            )
            await self._send_approval_response(True)

    async def _send_approval_response(self, approved: bool) -> None:
        with contextlib.suppress(Fault):  # the board has timed out or disconnected
            await self._send_request("say", text="/yes" if approved else "/no")

    def _cancel_approval_request(self) -> None:
        """Cancel the pending request, so that a late approval cannot answer the next one."""
        if self._approval_task:
            self._approval_task.cancel()

    async def _synchronize_board(self) -> None:
        async with self._sync_lock:
            while True:
                state = await self._poll_state(self._pending_ack_id)
                self._pending_ack_id = None
                if not state.error_message:
                    await self._deliver_safe_hold()
                if not state.notification:
                    break
                await self._forward_notification(state.notification)
                self._pending_ack_id = state.notification.id
            previous_uptime_s, self._uptime_s = self._uptime_s, state.uptime_s
            if previous_uptime_s is not None and (
                self._has_received_boot_banner or state.uptime_s < previous_uptime_s
            ):
                await self._notify_owners(f"It has restarted: {state.reset_cause}.")
            self._has_received_boot_banner = False
            if state.error_message:
                raise Fault(state.error_message)
            tools = None if self._has_tool_list else await self._fetch_tools()
            snapshot = BoardSnapshot.from_result(await self._send_request("node", step="survey"))
            self._inventory.update_entry(self.name, snapshot, tools)
            self._has_tool_list = True

    async def _deliver_safe_hold(self) -> None:
        """Send /safe if the node is held and this board has not confirmed that."""
        hold = self._safe_hold
        if hold.is_active and not hold.covers_board(self.name):
            with contextlib.suppress(Fault):  # retried at the next poll
                reply = await hold.hold_board(
                    self.name, lambda fields: self._send_request(**fields)
                )
                if hold.covers_board(self.name) and self._assistant.leader_lock.is_held:
                    await self._notify_owners(reply)

    async def _fetch_tools(self) -> list[ToolDeclaration]:
        tools = []
        for index in itertools.count():
            if not (tool := await self._send_request("node", step="tool", index=index)):
                break
            tools.append(ToolDeclaration(*tool))
        return tools

    async def _forward_notification(self, notification: QueuedNotification) -> None:
        text, prompt_source = notification.text, notification.prompt_source
        if not prompt_source:
            await self._notify_owners(text)
        elif not self._assistant.leader_lock.is_held:  # this process may exit before the turn ends
            await self._notify_owners(
                f"{prompt_source} could not ask the model, because no gateway was running: {text}"
            )
        else:
            self._assistant.start_task(
                self._run_model_turn(f"{prompt_source} on {self.name}", text)
            )

    async def _run_model_turn(self, name: str, prompt: str) -> None:
        turn_runner = self._assistant.scheduled_turns
        if not turn_runner.is_backing_off(name):
            with contextlib.suppress(Fault):  # the turn runner reports its failure
                await turn_runner.run(name, f"[From {name}, not from a person.] {prompt}")

    async def _notify_owners(self, text: str) -> None:
        await self._assistant.deliver_notice(f"{self.name}: {text}")

    async def _update_availability(self, error_message: str) -> None:
        if error_message != self.error_message or not self._connect_attempted.is_set():
            self._assistant.log.info("%s: %s", self.name, error_message or "connected")
        if not self.error_message:
            self._last_available_at = time.monotonic()
        self.error_message = error_message
        is_outage = (
            bool(error_message)
            and time.monotonic() - self._last_available_at >= OUTAGE_NOTIFICATION_DELAY_S
        )
        if self._is_outage_reported != is_outage and self._assistant.leader_lock.is_held:
            with contextlib.suppress(Fault):  # disk full; retried on the next update
                await self._notify_owners(
                    f"It cannot be used. {error_message}" if is_outage else "It is back."
                )
                self._is_outage_reported = is_outage
