"""Queues a node's events for delivery to a broker or an upstream server."""

import asyncio
import collections
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any

from moteclaw.codec.text import truncate_text
from moteclaw.mqtt import publisher
from moteclaw.reflex.event_log import JOB_RAN, RULE_STARTED
from moteclaw_host.common import storage
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.base.channel import NodeChannel

Event = dict[str, Any]  # id, time, type and data

MAX_QUEUED_EVENTS = 500  # for notices (on disk) and for log entries (in memory)
_MAX_TEXT_LENGTH = 4000  # characters


class EventOutbox(NodeChannel):
    """An event queue. Any process may add a notice, and the leader process delivers it."""

    is_passive = True

    def __init__(self, assistant: Assistant, name: str, answers: bool = False) -> None:
        super().__init__(assistant.dispatcher, ["fleet"])
        self.name, self.can_answer, self.wake_event = name, answers, asyncio.Event()
        self.is_write_only = not answers
        self._path = assistant.profile.state_directory / f"{name}-events.json"
        self._log_events: collections.deque[Event] = collections.deque()
        self._dropped_count = 0
        self.fired_at: dict[str, int] = {}  # last firing by rule, in engine time
        assistant.dispatcher.channels.append(self)

    async def send(self, chat: str, kind: str, text: str) -> None:
        with storage.edit_document(self._path) as document:
            events = [
                *document.get("events", ()),
                _create_event(kind, truncate_text(text, _MAX_TEXT_LENGTH)),
            ]
            document["events"] = events[-MAX_QUEUED_EVENTS:]
            document["dropped"] = document.get("dropped", 0) + len(events[:-MAX_QUEUED_EVENTS])
        self.wake_event.set()

    def handle_engine_log(self, kind: str, line: Any) -> None:
        time_ms, name, event, _ = line
        if event in (RULE_STARTED, JOB_RAN):
            self.fired_at[name] = time_ms
        self._log_events.append(_create_event(kind, line))
        if len(self._log_events) > MAX_QUEUED_EVENTS:
            self._log_events.popleft()
            self._dropped_count += 1
        self.wake_event.set()

    async def deliver_events(self, deliver: Callable[[Event], Awaitable[None]]) -> None:
        """Deliver the queued events, then remove the delivered ones in one file write."""
        sent = []
        try:
            for event in self.collect_pending_events():
                await deliver(event)
                sent.append(event)
        finally:
            self._remove_events(sent)

    def collect_pending_events(self) -> list[Event]:
        document = storage.read_document(self._path)
        if self._dropped_count or document.get("dropped"):
            with storage.edit_document(self._path) as document:
                count, self._dropped_count = self._dropped_count + document.pop("dropped", 0), 0
                document["events"] = [*document.get("events", ()), _create_event("dropped", count)]
        return sorted(
            [*self._log_events, *document.get("events", ())], key=lambda event: event["time"]
        )

    def _remove_events(self, events: list[Event]) -> None:
        delivered_ids = {event["id"] for event in events}
        self._log_events = collections.deque(
            event for event in self._log_events if event["id"] not in delivered_ids
        )
        if any(event["type"] != "log" for event in events):
            with storage.edit_document(self._path) as document:
                document["events"] = [
                    e for e in document.get("events", ()) if e["id"] not in delivered_ids
                ]


def _create_event(kind: str, details: object) -> Event:
    data = publisher.build_event_data(kind, details)
    return {"id": secrets.token_hex(8), "time": time.time(), "type": kind, "data": data}
