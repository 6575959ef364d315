"""Tests commands to a virtual board with real MicroPython, through a real Mosquitto."""

import asyncio
import json
import subprocess
import time

import pexpect
import pytest

from moteclaw import Fault
from moteclaw.mqtt import topics
from moteclaw_host.fleet import command_sender
from moteclaw_host.node.base.fleet_identity import get_connection_settings
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.fleet.command_handler import RemoteCommandHandler
from moteclaw_host.node.hardware import Hands
from moteclaw_host.usb import rules
from support.fleet_server import publish_as_member
from support.node import MOTECLAW
from support.polling import async_wait_until, wait_until

OPEN_VALVE_PROMPT = '!set_device {"name": "valve", "value": "on"}'
DEVICES = [
    {"name": "door", "kind": "button", "pin": 4},
    {"name": "pump", "kind": "switch", "pin": 26, "max_on_s": 60},
    {"name": "valve", "kind": "switch", "pin": 27, "ask": True},
]


@pytest.fixture
def start_board(broker, boot_board, model):
    def start_board(role="owner"):
        board, link = boot_board(
            settings=model.get_settings() | broker.get_settings("shed") | {"mqtt.role": role}
        )
        rules.push_rules(link, {"version": 1, "devices": DEVICES, "rules": [], "jobs": []})
        status = [
            *broker.build_client_command("mosquitto_sub"),
            "-t",
            "moteclaw/shed/status",
            "-C",
            "1",
        ]
        subprocess.run(status, check=True, capture_output=True, timeout=60)
        return board

    return start_board


async def test_agent_uses_mqtt_board_like_serial_board(start_board, create_node, run_cli):
    board = start_board()
    assert "pump: switch on pin 26" in run_cli("attach", "hut", "--port", "mqtt:shed").stdout
    async with create_node() as assistant:
        assistant.start_task(assistant.run_as_leader())
        assistant.console_channel.can_answer = True
        assert "pump: on" in await assistant.call_tool("set_device", name="pump", value="on")
        assert board.gpio.get_output_levels()["26"] == 1
        assert "pump: on" in await assistant.say("/read hut pump")

        for verdict, level in (("/no", 0), ("/yes", 1)):
            assistant.console_output.clear()
            turn = asyncio.create_task(assistant.call_tool("set_device", name="valve", value="on"))
            await async_wait_until(lambda: assistant.get_messages("question"))
            await assistant.say(verdict)
            await turn
            assert board.gpio.get_output_levels()["27"] == level

        hands = assistant.part(Hands)
        await hands.install_rule({"name": "wet", "when": "pump", "then": ["notify It runs"]})
        assert [rule["name"] for rule in await hands.rules("hut")] == ["wet"]
        await async_wait_until(lambda: "hut: It runs" in str(assistant.get_messages("notice")))

        board.cut_power()
        await async_wait_until(lambda: hands._connections["hut"].error_message)
        assert all(reading.is_unreachable for reading in await hands.readings())
        assert "It is offline" in await assistant.call_tool("set_device", name="pump", value="on")
    assert run_cli("detach", "hut").stderr == ""


async def test_forwarded_command_keeps_its_expiry(start_board, create_node, run_cli, monkeypatch):
    start_board()
    run_cli("attach", "hut", "--port", "mqtt:shed")
    command = {"id": "a", "op": "set", "name": "pump", "value": "on"}
    sent, build_command = [], topics.build_command_message
    monkeypatch.setattr(
        topics,
        "build_command_message",
        lambda *given: (sent.append(given), build_command(*given))[1],
    )
    async with create_node() as assistant:
        await assistant.part(Hands).readings()
        command["expires"] = int(time.time()) + 20
        assert (await RemoteCommandHandler(assistant, "edge", "operator").handle_command(command))[
            "ok"
        ]
    assert [it[2] for it in sent if it[3].get("step") == "act"] == [command["expires"]]


def test_fleet_send_prints_replies_and_errors(start_board, run_cli, broker):
    board = start_board("operator")
    assert "pump: off" in run_cli("fleet", "send", "Shed", "/read", "pump").stdout
    refused = run_cli("fleet", "send", "shed", "/set valve on")
    assert refused.returncode == 1 and "needs an owner" in refused.stderr
    both = run_cli("fleet", "send", "shed,barn", "/read")
    assert both.stdout.startswith("[shed]\n") and "knows no barn" in both.stderr
    assert "Shorten it." in run_cli("fleet", "send", "shed", "x" * 2000).stderr
    wrong = run_cli("fleet", "send", "-o", "mqtt.password=x", "shed", "/read")
    assert "Check mqtt.name and mqtt.password" in wrong.stderr
    assert board.gpio.get_output_levels()["27"] == 0


def test_fleet_send_prompts_for_approval_on_terminal(start_board):
    board = start_board()
    terminal = pexpect.spawn(MOTECLAW, ["fleet", "send", "shed", OPEN_VALVE_PROMPT], timeout=60)
    terminal.expect("shed asks: .*valve.*Agree")
    terminal.sendline("y")
    terminal.expect("Result: valve: on")
    assert terminal.wait() == 0 and board.gpio.get_output_levels()["27"] == 1


async def test_command_runs_once_across_broker_restart(start_board, broker):
    board, profile, question_event = start_board(), Profile(), asyncio.Event()
    request = {"op": "set", "name": "valve", "value": "on"}
    command_task = asyncio.create_task(
        command_sender.send_command(
            get_connection_settings(profile), "shed", request, lambda _: question_event.set()
        )
    )
    await question_event.wait()
    await asyncio.to_thread(broker.stop)
    await asyncio.to_thread(broker.start)
    while True:
        try:
            await command_sender.send_command(
                get_connection_settings(profile), "shed", {"op": "say", "text": "/yes"}
            )
            break
        except Fault as fault:
            assert "offline" in str(fault)
            await asyncio.sleep(0.2)
    assert "valve: on" in await command_task
    assert board.gpio.probes[27].levels.count(1) == 1


async def test_command_to_unresponsive_member_expires(broker):
    publish_as_member(broker, "barn", "status", {"online": True}, "-r")
    with pytest.raises(Fault, match="The command has expired"):
        await command_sender.send_command(
            get_connection_settings(Profile()), "barn", {"op": "status"}, expiry_s=1
        )


def test_dashboard_sets_output_and_answers_board_approval(start_board, start_fleet_server, broker):
    server, board = start_fleet_server(wait_for_broker=True), start_board()
    wait_until(lambda: "shed" in server.get_nodes() and server.get_nodes()["shed"]["devices"])
    assert "pump: on" in server.post_action("set", id="shed", name="pump", value="on")[1]["result"]
    assert server.post_action("set", id="shed", name="door", value="on")[0] == 400
    wait_until(lambda: any(text.startswith("pump on") for text in server.get_event_texts("shed")))

    command = {"id": "1", "op": "set", "name": "valve", "value": "on"}
    command["expires"] = int(server.get_view("overview")["now"]) + 60
    sender = [*broker.build_client_command("mosquitto_pub"), "-t", "moteclaw/shed/command"]
    subprocess.run([*sender, "-m", json.dumps(command)], check=True)
    (question,) = wait_until(lambda: server.get_view("overview")["approvals"])
    assert server.post_action("answer", key=question["key"], verdict="yes")[1] == {
        "result": "Approved."
    }
    wait_until(lambda: board.gpio.get_output_levels()["27"] == 1)
    assert (
        "no longer open"
        in server.post_action("answer", key=question["key"], verdict="yes")[1]["error"]
    )
