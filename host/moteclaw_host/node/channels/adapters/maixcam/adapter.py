"""MaixCam cameras. They are unauthenticated, so their data is never handled as a user message.

Nothing that a camera sends can therefore be a command, an approval or a turn with tools.
"""

import time

from moteclaw import Agent, Fault
from moteclaw_host.node.agent.conversation import Conversation
from moteclaw_host.node.channels.adapter import (
    Adapter,
    AdapterChannel,
    IncomingMessage,
    OutgoingMessage,
    PermanentDeliveryError,
)
from moteclaw_host.node.channels.adapters.maixcam.server import CameraServer

BROADCAST_CHAT = "default"  # as in PicoClaw; any other chat id is a camera's address


class MaixCam(Adapter):
    def __init__(self, channel: AdapterChannel) -> None:
        super().__init__(channel)
        self._assistant = channel.assistant
        self._server = CameraServer(
            self._assistant.profile, channel.retry_delivery, self._handle_detection
        )
        self._reported_at: dict[str, float] = {}  # by address

    async def receive_messages(self) -> None:
        with self._server.bind() as listener:
            self._assistant.log.info("Cameras can connect to %s:%s", *listener.getsockname()[:2])
            self.channel.mark_connected()
            await self._server.serve(listener)

    async def send_text(self, message: OutgoingMessage) -> None:
        if not self.channel.can_answer:
            raise PermanentDeliveryError("Only the gateway can reach the cameras.")
        if not self._server.send_command(
            message.text, "" if message.chat == BROADCAST_CHAT else message.chat
        ):
            # A reply to a detection would be outdated by the time the camera reconnects.
            raise (PermanentDeliveryError if message.context else Fault)(
                "The camera is not connected."
            )

    async def check_credentials(self) -> str:
        gateway_lock = self._assistant.profile.create_lock("gateway")
        if gateway_lock.try_acquire():  # otherwise the gateway is using the port
            gateway_lock.release()
            self._server.bind().close()
        return f"port {self.settings['maixcam.port']}"

    def _handle_detection(self, address: str, description: str) -> None:
        """Report a detection to the owners and the model once per cooldown. Rules see all."""
        last_reported_at, now = self._reported_at.get(address), time.monotonic()
        if (
            last_reported_at is not None
            and now - last_reported_at < self.settings["maixcam.cooldown_s"]
        ):
            return
        self._reported_at[address] = now
        report = f"The camera at {address} sees {description}."
        if self.settings["maixcam.notify"]:  # this is not added to any conversation
            self._assistant.start_task(self._assistant.dispatcher.notify(report))
        if self.settings["maixcam.prompt"]:
            self._assistant.start_task(self._ask_model(address, report))

    async def _ask_model(self, address: str, report: str) -> None:
        """Ask the model about `report`, with no tools, memory, files or history that could leak."""
        # The conversation supplies the model, with its limits and fallbacks.
        conversation = Conversation(self._assistant, f"maixcam:{address}")
        agent = Agent(resolved=self.settings, network=self._assistant.network)
        agent.model, agent.system_message = conversation.model, self.settings["maixcam.prompt"]
        try:
            answer = await agent.ask(report)
        finally:
            agent.client.close()
        self.channel.queue_reply(
            IncomingMessage("", address, address, report, context="seen"), "plain", answer
        )
