"""The firmware's implementation of the rule engine's `EngineContext`."""

import os

from moteclaw.reflex.engine import UNATTENDED_PROMPT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine
    from typing import Any

    from moteclaw.dispatcher import Dispatcher
    from moteclaw.reflex.context import LogEvent
    from moteclaw.reflex.engine import Engine


class FirmwareContext:
    """Connects an engine to the agent and the channels of `dispatcher`."""

    def __init__(self, dispatcher: "Dispatcher") -> None:
        self._dispatcher, self.agent = dispatcher, dispatcher.agent
        self.settings, self.channels = dispatcher.agent.settings, dispatcher.channels
        self.commit_file = os.rename

    def log_engine_error(self, message: str) -> None:
        self.agent.client.network.log(message)

    def publish_event(self, event: "LogEvent") -> None:
        if self._dispatcher.log_listener:
            self._dispatcher.log_listener("log", event)

    def run_unattended_turn(
        self, engine: "Engine", name: str, prompt: str, level: int, recipient: str
    ) -> "Coroutine[Any, Any, None]":
        return _run_turn(self._dispatcher, engine, name, prompt, level, recipient)


async def _run_turn(
    dispatcher: "Dispatcher", engine: "Engine", name: str, prompt: str, level: int, recipient: str
) -> None:
    """Send `prompt` to the model for automation `name`, and queue the reply as a notification."""
    text = UNATTENDED_PROMPT % (name, prompt)
    request: dict[str, Any]
    request_id = f"{name}@{engine.time_origin_ms + engine.now_ms}"
    request = {"v": 1, "id": request_id, "op": "say", "text": text, "chat": "rules"}
    request["unattended"] = True
    try:
        reply = await dispatcher.handle_request(request)
        first_channel: Any = dispatcher.channels and dispatcher.channels[0]
        if not reply["ok"] and getattr(first_channel, "name", "") == "node":  # use the node's model
            await first_channel.notify("ask", prompt, name)
            return
        if request.get("changes") and "changes" in reply:
            reply["result"] += "\n" + reply["changes"]
        failure_message = f"{name} could not ask the model: {prompt} ({reply.get('error')})"
        engine.queue_notification(
            reply["result"] if reply["ok"] else failure_message, level, recipient
        )
    finally:
        engine.active_prompts.remove(name)
        engine.request_step()
