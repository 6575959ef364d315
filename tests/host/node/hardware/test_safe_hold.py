"""`/safe`, `/resume` and other commands to the safe state, on a node and its attached boards."""

import asyncio
import time

import pytest

from moteclaw import Fault
from moteclaw_host.node.agent import untrusted_content
from moteclaw_host.node.fleet.command_handler import RemoteCommandHandler
from moteclaw_host.node.hardware import Hands
from support.leader import run_as_leader, wait_for_notice
from support.node import simulate_full_disk
from support.polling import async_wait_until, wait_until
from support.sysfs import ACTIVE_OUTPUTS, SAFE_OUTPUTS, FakeSysfs, write_hardware_file

LAMP = {"name": "lamp", "kind": "switch", "pin": 4}
HEATER = {"name": "heater", "kind": "switch", "pin": 14, "ask": True}
DOOR = {"name": "gate", "kind": "button", "pin": 13}
LAMP_RULE = {"name": "light", "when": "not gate", "then": ["lamp on"]}


@pytest.fixture
def sysfs(tmp_path, home_directory):
    """Local outputs that a rule activates, and that can be activated again at once."""
    sysfs = FakeSysfs(tmp_path / "sys")
    document = sysfs.create_document()
    document["devices"][0]["rest_s"] = 0.01
    write_hardware_file(home_directory, document)
    sysfs.open_door()
    return sysfs


async def test_hold_covers_node_and_board_across_restart(create_node, attach_board, sysfs):
    shed = attach_board(devices=[LAMP, HEATER, DOOR], rules=[LAMP_RULE])
    async with run_as_leader(create_node()) as assistant:
        await assistant.say("/pin 15 high")
        await async_wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS and shed.get_pin_level(4))
        turn = asyncio.create_task(assistant.call_tool("set_device", name="heater", value="on"))
        await async_wait_until(lambda: assistant.get_messages("question"))
        reply = await assistant.say("/safe")
        assert [line.partition(": Every output")[0] for line in reply.split("\n")] == [
            "node",
            "shed",
        ]
        assert sysfs.outputs == SAFE_OUTPUTS and not turn.done()
        await assistant.say("/yes")
        await turn
        assert not any(map(shed.get_pin_level, (4, 14, 15)))
    async with run_as_leader(create_node()) as assistant:
        await assistant.call_tool("device_tools")
        for tool, arguments in [
            ("set_device", {"name": "fan", "value": "60"}),
            ("set_device", {"name": "lamp", "value": "on"}),
            ("gpio_digital_write", {"pin": 15, "level": 1}),
        ]:
            assert "/resume" in await assistant.call_tool(tool, **arguments)
        assert "lamp: off" in await assistant.call_tool("set_device", name="lamp", value="off")
        await assistant.say("/set lamp auto")
        for command in ("/safe", "/resume"):
            with pytest.raises(Fault, match="read-only"):
                await assistant.say(command, read_only=True)
        assert sysfs.outputs == SAFE_OUTPUTS and not shed.get_pin_level(4)
        await assistant.say("/resume")
        await async_wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS and shed.get_pin_level(4))


async def test_offline_board_is_named_and_held_when_it_returns(create_node, attach_board):
    shed = attach_board(devices=[LAMP, DOOR], rules=[LAMP_RULE])
    shed.unplug()
    async with create_node() as assistant:
        assert (await assistant.say("/safe")).startswith("shed: NOT CONFIRMED")
    async with run_as_leader(create_node()) as assistant:
        await asyncio.to_thread(shed.plug_in)
        await wait_for_notice(assistant, "shed: Every output is held")
        assert not shed.get_pin_level(4)
        shed.unplug()
        assert "Send /resume again" in await assistant.say("/resume")


async def test_hung_board_does_not_delay_other_outputs(create_node, sysfs, monkeypatch):
    send_request = Hands.send_request

    def hang_on_shed(self, board_name, fields, confirm=None):
        is_hung = board_name == "shed" and fields["op"] == "say"
        return asyncio.Future() if is_hung else send_request(self, board_name, fields, confirm)

    monkeypatch.setattr(Hands, "send_request", hang_on_shed)
    async with run_as_leader(create_node({"boards": [f"shed={sysfs.root}/port"]})) as assistant:
        await async_wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)
        command = asyncio.create_task(assistant.say("/safe"))
        await async_wait_until(lambda: sysfs.outputs == SAFE_OUTPUTS)
        assert command.cancel()


async def test_safe_commands_work_without_leader(create_node, sysfs):
    async with create_node() as assistant:
        sysfs["gpio/gpio17/direction"] = "low"
        assert "pump is in its safe state" in await assistant.say("/set pump off")
        assert sysfs.outputs == SAFE_OUTPUTS
        assert "until /resume" in await assistant.say("/safe")
    async with run_as_leader(create_node()) as assistant:
        await wait_for_notice(assistant, "Open")
        assert sysfs.outputs == SAFE_OUTPUTS
    async with create_node() as assistant:
        await assistant.say("/resume")
        assert sysfs.outputs == SAFE_OUTPUTS
    async with run_as_leader(create_node()):
        await async_wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)


async def test_reply_names_output_that_cannot_be_written(create_node, sysfs):
    async with run_as_leader(create_node()) as assistant:
        await async_wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)
        (sysfs.root / "gpio/gpio17/direction").unlink()
        assert "NOT CONFIRMED: pump: it could not be set" in await assistant.say("/safe")


async def test_safe_value_needs_no_quota_or_approval(create_node, sysfs):
    async with run_as_leader(create_node({"autonomy.max_actions_per_hour": 1})) as assistant:
        await assistant.call_tool("set_device", name="fan", value="30")
        await assistant.say(untrusted_content.mark_forwarded("Mail"))
        assert "pump: off" in await assistant.call_tool("set_device", name="pump", value="off")
        handler = RemoteCommandHandler(assistant, "edge", "operator")
        assert (await handler.handle_command({"op": "set", "name": "air", "value": "on"}))["ok"]
        reply = await handler.handle_command({"op": "set", "name": "air", "value": "off"})
        assert "max_actions_per_hour" in reply["error"]


async def test_mqtt_owner_can_hold_and_operator_cannot_resume(create_node, sysfs):
    async with run_as_leader(create_node()) as assistant:
        for role, text, is_accepted in [("owner", "/safe", True), ("operator", "/resume", False)]:
            command = {"id": role, "expires": int(time.time()) + 60, "op": "say", "text": text}
            reply = await RemoteCommandHandler(assistant, "mqtt", role).handle_command(command)
            assert reply["ok"] == is_accepted and sysfs.outputs == SAFE_OUTPUTS


def test_each_gateway_entry_point_holds_and_resumes(telegram, start_gateway, run_cli, sysfs):
    gateway = start_gateway().pair()
    for send_command in [
        lambda text: telegram.write(1, text),
        lambda text: run_cli("agent", "-m", text),
        gateway.say,
        lambda text: gateway.request("POST", "/api/dashboard/chat", {"text": text}),
        lambda text: gateway.request("POST", "/api/dashboard/order", {"id": "@node", "text": text}),
    ]:
        wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)
        send_command("/safe")
        wait_until(lambda: sysfs.outputs == SAFE_OUTPUTS)
        send_command("/resume")
    wait_until(lambda: sysfs.outputs == ACTIVE_OUTPUTS)


def test_hold_works_and_persists_on_full_disk(
    telegram, start_gateway, attach_board, home_directory
):
    shed = attach_board(devices=[LAMP, DOOR], rules=[LAMP_RULE])
    wait_until(lambda: shed.get_pin_level(4))
    with simulate_full_disk():
        gateway = start_gateway()
    telegram.write(1, "/safe")
    wait_until(lambda: any(sent["text"].startswith("shed: Every") for sent in telegram.sent))
    assert not shed.get_pin_level(4)
    gateway.stop()
    assert (home_directory / "state/rules/safe.flag").exists()
