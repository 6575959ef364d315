"""A node's fleet extensions. Each queues notices in any process, and runs in the leader."""

from moteclaw.mqtt import config
from moteclaw_host.common import http_sessions
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.agent.extension import Extension
from moteclaw_host.node.fleet.outbox import EventOutbox
lazy from moteclaw_host.node.fleet.edge_api import EdgeApiServer
lazy from moteclaw_host.node.fleet.mqtt_member import MqttMember
lazy from moteclaw_host.node.fleet.upstream_reporter import UpstreamReporter


class MqttExtension(Extension):
    """Joins the node to the MQTT broker."""

    def __init__(self, assistant: Assistant) -> None:
        super().__init__(assistant)
        self.role = config.get_sender_role(assistant.settings)
        self.outbox = EventOutbox(assistant, "mqtt", answers=self.role == "owner")

    async def run(self) -> None:
        await MqttMember(self.assistant, self.outbox, self.role).run()


class EdgeApiExtension(Extension):
    """Serves PicoClaw's Edge API."""

    async def run(self) -> None:
        ca_file = self.profile.settings["ca_file"]
        server_class = await http_sessions.load_in_thread(lambda: EdgeApiServer, ca_file)
        await server_class(self.assistant).run()


class UpstreamExtension(Extension):
    """Reports to `edge.cloud_endpoint`."""

    def __init__(self, assistant: Assistant) -> None:
        super().__init__(assistant)
        self.outbox = EventOutbox(assistant, "upstream")

    async def run(self) -> None:
        await UpstreamReporter(self.assistant, self.outbox).run()
