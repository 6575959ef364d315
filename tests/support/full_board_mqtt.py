"""The board of `full_board`, as an MQTT fleet member."""

import contextlib
from collections.abc import Iterator
from typing import Any

from moteclaw import Fault
from moteclaw_host.fleet.broker import Broker
from moteclaw_host.usb import rules
from support import full_board, workload
from support.mqtt_probe import MqttProbe

MEMBER_NAME = "shed"


@contextlib.contextmanager
def start_testbed(
    provider: str, **options: Any
) -> Iterator[tuple[Broker, MqttProbe, workload.Testbed]]:
    with Broker([MEMBER_NAME]) as broker, MqttProbe(broker) as probe:
        mqtt_settings = broker.get_settings(MEMBER_NAME) | {"mqtt.role": "owner", "mqtt.every_s": 1}
        with workload.start_testbed(provider, 0, mqtt_settings, **options) as testbed:
            full_board.attach_peripherals(testbed)
            rules.push_rules(testbed[2], {"devices": full_board.DEVICES, "rules": full_board.RULES})
            probe.wait_for_payload(
                "rules", lambda listing: len(listing["rules"]) == len(full_board.RULES)
            )
            probe.wait_for_payload("readings", lambda readings: readings["values"].get("air"))
            yield broker, probe, testbed


def run_soak(probe: MqttProbe, testbed: workload.Testbed, turn_numbers: range) -> None:
    """Run maintenance turns, plain turns and direct requests over MQTT while rules fire."""
    model, board, link = testbed
    for number in turn_numbers:
        probe.messages.clear()
        board.gpio.set_input(full_board.DOOR_PIN, number % 2)
        board.gpio.set_input(full_board.SOIL_PIN, 2800 if number % 10 == 3 else 1500)
        maintenance_command = probe.send_command(MEMBER_NAME, op="say", text=f"admin {number}")
        if number % 10 == 9:
            probe.wait_for_payload("events", lambda event: event["type"] == "question")
            _check_reply(probe.run_command(MEMBER_NAME, op="say", text="/yes"), "Approved")
        _check_reply(
            str(probe.wait_for_reply(MEMBER_NAME, maintenance_command).get("result")), "Done"
        )
        _check_reply(
            probe.run_command(MEMBER_NAME, op="say", text=f"turn {number} with {number % 3} tools"),
            "Done: ",
        )
        _check_reply(
            probe.run_command(MEMBER_NAME, op="set", name="fan", value=number % 100, for_s=1),
            "fan: ",
        )
        if number % 5 == 4:
            rule = {"action": "add", **full_board.RULES[12], "for_s": 600 + number}
            _check_reply(
                probe.run_command(MEMBER_NAME, op="call", tool="rule", arguments=rule), "Stored"
            )
        link.say(("/read", "/rules", "/log", "/test visit", "/status")[number % 5])
        model.exchanges.clear()
        if number % 10 == 8:
            model.drop_connections()


def _check_reply(text: str, expected_prefix: str) -> None:
    if not text.startswith(expected_prefix) or "Error" in text:
        raise Fault(text)
