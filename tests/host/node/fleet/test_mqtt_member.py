"""Tests nodes on a real Mosquitto, and gene replication between them."""

import json
import time

import trustme

from moteclaw_host.fleet.broker import Broker
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.genes import configuration
from support.file_devices import HOT_NOTICE_RULE
from support.mqtt_probe import MqttProbe
from support.polling import wait_until
from support.servers.upstream import FakeUpstreamServer
from support.shared_genes import (
    NOW,
    create_proven_gene,
    list_candidates,
)


def test_node_reports_and_runs_commands_over_tls_and_queues_events(
    configure_node,
    start_gateway,
    device_directory,
):
    with Broker(["rack"], authority=trustme.CA()) as broker, MqttProbe(broker) as peer:
        stored = {"id": "old", "expires": int(time.time()) + 99, "op": "set", "name": "fan"}
        peer.client.publish("moteclaw/rack/command", json.dumps(stored | {"value": "on"}), 1, True)
        configure_node(broker.get_settings("rack") | {"mqtt.every_s": 1})
        node = start_gateway()
        peer.wait_for_payload(
            "readings", lambda readings: readings["values"] == {"temp": 21, "fan": 0}
        )
        assert (
            peer.wait_for_payload("status")["kind"] == "node" and peer.get_payloads("reply") == []
        )
        peer.client.publish("moteclaw/rack/command", json.dumps(stored | {"value": "on"}), 1, True)
        assert "retained" in peer.wait_for_reply("rack", stored)["error"]
        assert "expired" in peer.run_command("rack", op="set", name="fan", value="on", expires=1)
        assert "owner" in peer.run_command("rack", op="say", text="/set fan on")
        assert "temp: 21" in peer.run_command("rack", op="say", text="/read")

        with MqttProbe(broker, "homeassistant", "homeassistant/#") as assistant:
            switch = assistant.wait_for_payload("switch/rack/fan/config")
            assistant.client.publish(switch["cmd_t"].replace("~", switch["~"]), "ON")
            wait_until(lambda: (device_directory / "fan").read_text().strip() == "1")
        peer.wait_for_payload(
            "events", lambda event: event["data"] == {"name": "fan", "what": 1, "why": "mqtt"}
        )
        assert "Stored" in peer.run_command(
            "rack", op="call", tool="rule", arguments=HOT_NOTICE_RULE | {"action": "add"}
        )
        peer.wait_for_payload("rules", lambda listing: listing["rules"])

        broker.stop()
        (device_directory / "temp").write_text("35")
        node.wait_for_line("It is 35")
        broker.start()
        peer.wait_for_payload("events", lambda event: "It is 35" in str(event["data"]))
        peer.wait_for_payload("readings", lambda readings: "rule hot" in readings["fired"])
        peer.messages.clear()
        assert node.stop() == 0 and peer.wait_for_payload("status") == {"v": 1, "online": False}


def test_proven_gene_replicates_to_another_node(configure_node, start_gateway, device_directory):
    with (
        Broker(["north", "south"]) as broker,
        MqttProbe(broker) as peer,
        FakeUpstreamServer() as cloud,
    ):
        quick = {"gene.every_s": 0.1, "edge.heartbeat_seconds": 1}
        configure_node(broker.get_settings("south") | quick)
        upstream = {"edge.cloud_endpoint": cloud.origin + "/base", "edge.cloud_token": "sky-token"}
        configure_node(broker.get_settings("north") | upstream, "north")
        north, south = (
            configuration.create_store(Profile("north")),
            configuration.create_store(Profile()),
        )
        with north.edit() as pool:
            create_proven_gene(pool, ["Set shed.fan on for 30s"], "shed.temp high", now=time.time())
            create_proven_gene(pool, ["Call the server with sky-token"], now=time.time())
            create_proven_gene(
                pool, ["Set shed.fan on for 500s"], outcomes=["success"], now=time.time()
            )
        start_gateway()
        # The ledger, with the evidence, is written after the gene itself.
        wait_until(lambda: any(known.fleet_stats for known in south.read().evidence.values()))
        (choice,) = list_candidates(south.read(), "temp high", frozenset(["fan"]))
        assert choice.gene.steps == ["Set fan on for 30s"]
        assert not choice.is_proven and choice.posterior.mean > 0.7 and choice.gene.verified_by == 0
        assert south.read().promotions == []
        wait_until(lambda: cloud.get_bodies("genes/publish"))
        (topic,) = {topic for topic, _ in peer.messages if "/genes/" in topic}
        assert [post["gene"] for post in cloud.get_bodies("genes/publish")] == [
            peer.wait_for_payload(topic)["gene"]
        ]

        with north.edit() as pool:
            for _ in range(6):
                pool.record_outcome(
                    time.time(),
                    pool.find_equivalent(["Set shed.fan on for 30s"]),
                    "shed.temp high",
                    "failed",
                    0,
                )
        wait_until(lambda: not peer.get_payloads(topic)[-1])
        wait_until(
            lambda: (
                south.read().get_evidence(choice.gene).compute_posterior(NOW, "temp high").mean
                == 0.5
            )
        )
