"""An MQTT client for tests and benchmarks, which records every message and sends commands."""

import itertools
import json
import threading
import time
from collections.abc import Callable
from typing import Any, Self

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from moteclaw_host.fleet.broker import Broker

_ids = itertools.count()


class MqttProbe:
    """A client whose session persists across a broker restart."""

    def __init__(
        self, broker: Broker, account: str = "fleet", topic_filter: str = "moteclaw/#"
    ) -> None:
        self.messages: list[tuple[str, Any]] = []
        self._changed, ready = threading.Condition(), threading.Event()
        self.client = paho.Client(
            CallbackAPIVersion.VERSION2, f"p{next(_ids)}", protocol=paho.MQTTv5
        )
        self.client.username_pw_set(account, broker.passwords[account])
        if broker.ca_file:
            self.client.tls_set(broker.ca_file)
        self.client.on_connect = lambda *details: self._subscribe_topic(topic_filter)
        self.client.on_subscribe = lambda *details: ready.set()
        self.client.on_message = self._on_message
        self.client.reconnect_delay_set(1, 1)
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = 600
        self.client.connect(broker.host, broker.port, clean_start=False, properties=properties)
        self.client.loop_start()
        ready.wait(20)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.client.disconnect()
        self.client.loop_stop()

    def get_payloads(self, topic_suffix: str) -> list[Any]:
        """Return the payloads received so far on topics that end with `topic_suffix`."""
        return [
            payload
            for topic_name, payload in list(self.messages)
            if topic_name.endswith(topic_suffix)
        ]

    def wait_for_payload(
        self, topic_suffix: str, predicate: Callable[[Any], object] = bool, timeout_s: float = 20
    ) -> Any:
        """Return the latest payload that satisfies `predicate`, or raise `TimeoutError`."""
        with self._changed:
            matches = self._changed.wait_for(
                lambda: list(filter(predicate, self.get_payloads(topic_suffix))), timeout_s
            )
        if not matches:
            raise TimeoutError(
                f"Nothing like that came on {topic_suffix}; last was {self.messages[-3:]}."
            )
        return matches[-1]

    def send_command(self, member_name: str, **fields: Any) -> dict[str, Any]:
        """Publish a command once, and return its fields with the defaults filled in."""
        fields = {"v": 1, "id": f"c{next(_ids)}", "expires": int(time.time()) + 90} | fields
        self.client.publish(f"moteclaw/{member_name}/command", json.dumps(fields))
        return fields

    def wait_for_reply(
        self, member_name: str, command: dict[str, Any], timeout_s: float = 20
    ) -> dict[str, Any]:
        reply = self.wait_for_payload(
            f"{member_name}/reply", lambda payload: payload["id"] == command["id"], timeout_s
        )
        self.messages.remove((f"moteclaw/{member_name}/reply", reply))
        return dict(reply)

    def run_command(self, member_name: str, **fields: Any) -> Any:
        """Send a command and return its result, or "Refused: " followed by the error."""
        reply = self.wait_for_reply(member_name, self.send_command(member_name, **fields))
        return reply["result"] if reply["ok"] else "Refused: " + reply["error"]

    def _subscribe_topic(self, topic: str) -> None:
        self.client.subscribe(topic, 1)

    def _on_message(self, client: object, data: object, message: paho.MQTTMessage) -> None:
        with self._changed:
            self.messages.append((message.topic, message.payload and json.loads(message.payload)))
            self._changed.notify_all()
