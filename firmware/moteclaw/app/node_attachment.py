"""Serves the node that a board is attached to, which sets its clock and collects notifications."""

import os

from moteclaw import storage
from moteclaw.board.pin_release import release_turn_outputs, replace_lease
from moteclaw.commands import node_requests
from moteclaw.errors import Fault
from moteclaw.net.micro.rtc import adjust_clock
from moteclaw.reflex import notification_queue
from moteclaw.runtime import system
from moteclaw.runtime.board_profile import load_board_profile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.app.supervisor import Board
    from moteclaw.channels.console import Console

_MAX_ITEMS = 8
ATTACHMENT_FILE = "attached.json"
_MAX_DRIFT_S = 2
_MAX_LEASE_S = 3600


class NodeNotificationQueue:
    """A channel that the node drains. The engine keeps notifications while the node is offline."""

    name = "node"

    def __init__(self, console: "Console") -> None:
        self._console = console
        self.outbox: list[list[str]] = []  # as sent: [text, automation name if it is a prompt]

    async def notify(self, kind: str, text: str, automation_name: str = "") -> None:
        if kind != "question":
            self.outbox = self.outbox[1 - _MAX_ITEMS :] + [[text, automation_name]]
        if automation_name:
            await self._console.notify("notice", automation_name + " asks the node's model.")


def dispatch_attachment_request(board: "Board", request: "dict[str, Any]") -> "Any":
    """Return the awaitable that handles `request`."""
    if request.get("step") == "visit":
        return _handle_poll(board, request)
    if request.get("step") in ("attach", "detach"):
        return _set_attachment(board, request.get("name"))
    may_lease = request.get("step") in ("act", "lease", "release") and not request.get("read_only")
    if may_lease and "lease_s" in request:
        _update_lease(board, request)
    if request.get("step") in ("lease", "release"):
        return _finish_pin_request(board, request)
    return node_requests.dispatch_node_request(board.dispatcher, request)


def _update_lease(board: "Board", request: "dict[str, Any]") -> None:
    """Only a tool call starts a lease, so a renewal that arrives after the turn has no effect."""
    turn_id, lease_s = str(request.get("turn")), request["lease_s"]
    if not (type(lease_s) is int and 0 <= lease_s <= _MAX_LEASE_S):
        raise Fault("lease_s must be an integer from 0 to 3600.")
    if request.get("step") == "act" or turn_id in board.pins.lease_tasks:
        replace_lease(board.pins, turn_id, lease_s * 1000, board.dispatcher.notify)


async def _finish_pin_request(board: "Board", request: "dict[str, Any]") -> str:
    is_release = request["step"] == "release"
    return release_turn_outputs(board.pins, str(request.get("turn"))) if is_release else ""


async def _set_attachment(board: "Board", name: "str | None") -> None:
    """Store `name` as the board's name on the node, or detach the board if `name` is empty."""
    if name:
        storage.save_document(ATTACHMENT_FILE, {"name": name})
        return
    if ATTACHMENT_FILE in os.listdir():
        os.remove(ATTACHMENT_FILE)
    board.dispatcher.channels.remove(get_node_queue(board))


def get_node_queue(board: "Board") -> NodeNotificationQueue:
    """Return the node's notification queue, creating it as the first channel if necessary."""
    channels = board.dispatcher.channels
    if channels and isinstance(queue := channels[0], NodeNotificationQueue):
        return queue
    queue = NodeNotificationQueue(board.console)  # console notices make the node poll
    channels.insert(0, queue)
    return queue


async def _handle_poll(board: "Board", request: "dict[str, Any]") -> "dict[str, object]":
    """Answer the node's poll with the next queued item and the board's status.

    `request["taken"]` is the hash of the previous item, once the node has persisted it.
    """
    _verify_board_name(request["name"])
    engine, queue = board.dispatcher.engine, get_node_queue(board)
    if request["time"] and _should_set_clock(board, request["time"]):
        adjust_clock(board.agent.client.network, request["time"])
        if engine:
            engine.request_step()
    if queue.outbox and request["taken"] == _hash_item(queue.outbox[0]):
        queue.outbox.pop(0)
    if engine and engine.notifications and not queue.outbox:
        await notification_queue.deliver_notifications(engine)
    return {
        "item": queue.outbox and queue.outbox[0] + [_hash_item(queue.outbox[0])],
        "uptime_s": board.uptime_s,
        "cause": board.reset_cause,
        "refusal": board.dispatcher.disabled_reason,
    }


def _hash_item(item: "list[str]") -> int:
    text, _ = item
    return hash(text)


def _verify_board_name(name: str) -> None:
    """Raise Fault if `name` is another board's, because serial port names can be reassigned."""
    if not (stored_name := storage.load_document(ATTACHMENT_FILE).get("name")):
        storage.save_document(ATTACHMENT_FILE, {"name": name})
    elif stored_name != name:
        raise Fault(
            f"The board on its port is {stored_name}. Check the cables, or attach it again."
        )


def _should_set_clock(board: "Board", timestamp: int) -> bool:
    """Return whether to use the node's time. Once its clock is set, a WiFi board prefers NTP."""
    if not system.is_clock_set():
        return True
    return abs(system.get_unix_time() - timestamp) > _MAX_DRIFT_S and not (
        board.agent.settings["wifi.ssid"] and load_board_profile()["wifi"]
    )
