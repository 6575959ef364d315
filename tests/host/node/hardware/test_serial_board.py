"""Boards attached to a node: virtual boards on real MicroPython, in real time."""

import asyncio
import json
import time

import pytest

from moteclaw import Fault
from moteclaw.errors import CORRECTABLE_CALL
from moteclaw_host.node.agent import pin_leases
from moteclaw_host.node.fleet.command_handler import RemoteCommandHandler
from moteclaw_host.node.hardware import Hands, attached_board, parse_board_ports
from moteclaw_host.node.hardware.types import Action, Reading
from moteclaw_host.node.workspace import context_files
from moteclaw_host.node.workspace.skills import installer
from moteclaw_host.sim.scripted import Error, Reply, ToolCall
from moteclaw_host.usb import rules
from support import full_board
from support.leader import answer_approval, run_as_leader, wait_for_notice
from support.polling import async_wait_until

PUMP = {"name": "pump", "kind": "switch", "pin": 4, "max_on_s": 60, "rest_s": 0.01}
HEATER = {"name": "heater", "kind": "switch", "pin": 14, "ask": True}
DOOR = {"name": "door", "kind": "button", "pin": 13}
VALVE_TOOL_SOURCE = b"""
from moteclaw import Tool, param
TOOLS = [Tool("valve", "Open the valve", lambda turns: "Opened %d" % turns, param("turns", int),
              confirm=True)]
"""


async def test_pico_gets_devices_rules_and_time_from_node(create_node, attach_board, model):
    shed = attach_board()
    async with run_as_leader(create_node()) as assistant:
        assert time.strftime("%Y-%m-%d", time.gmtime()) in await assistant.say("/time shed")
        assert "rule" in await assistant.call_tool("device_tools")
        rule = {"name": "wet", "when": "door", "then": ["pump on", "notify Door is open"]}
        edits = [("device", PUMP), ("device", DOOR), ("rule", rule)]
        calls = [ToolCall(tool, fields | {"action": "add"}) for tool, fields in edits]
        default_script = model.script
        model.script = lambda exchange: Reply("Done.") if exchange.results else Reply(calls=calls)
        await assistant.say("Set it up")  # the turn that creates the pump needs no approval
        model.script = default_script
        await wait_for_notice(assistant, "shed: Stored rule wet")
        later_edit = assistant.call_tool("rule", action="add", **rule | {"name": "later"})
        assert "said no" in (await answer_approval(assistant, later_edit, "/no"))[1]
        assert "shed: door, pump*" in model.exchanges[-1].system
        shed.board.gpio.set_input(13, 1)
        await wait_for_notice(assistant, "shed: Door is open")
        assert shed.get_pin_level(4) == 1
        assert "pump: on (set by rule wet" in await assistant.call_tool("read_devices")
        assert "belongs to the device pump" in await assistant.call_tool(
            "gpio_digital_write", pin=4, level=0
        )
        assert "power supply" in await assistant.call_tool("gpio_digital_write", pin=23, level=1)
        assert "(paused)" in await assistant.say("/rules pause wet")
        assert await assistant.say("/pin 15 high") == "Pin 15 is 1."
    assert sum("shed: Door is open" in text for text in assistant.get_messages("notice")) == 1


async def test_board_approval_requires_person_at_full_autonomy(create_node, attach_board):
    shed = attach_board(devices=[PUMP, HEATER], files={"user/valve.py": VALVE_TOOL_SOURCE})
    async with run_as_leader(create_node({"autonomy.level": "full"})) as assistant:

        def set_heater(**extra_arguments):
            return assistant.call_tool("set_device", name="heater", value="on", **extra_arguments)

        question, result = await answer_approval(assistant, set_heater(), "/no")
        assert question == "shed asks: Set heater to on?\nAnswer /yes or /no."
        assert "The owner said no" in result
        assert "nobody to ask" in await set_heater(chat="errand:x")
        with pytest.raises(Fault, match="nobody to ask"):
            await assistant.part(Hands).set_device("heater", "on")
        stopped = asyncio.ensure_future(set_heater())
        await async_wait_until(lambda: len(assistant.get_messages("question")) == 2)
        with pytest.raises(Fault, match="No question"):
            await assistant.say("/yes", "telegram:2")
        await assistant.say("/stop")
        await asyncio.gather(stopped, return_exceptions=True)
        assert shed.get_pin_level(14) == 0

        await assistant.call_tool("device_tools")
        raise_limit_call = assistant.call_tool("device", action="add", name="pump", max_on_s=600)
        assert "safety of pump" in (await answer_approval(assistant, raise_limit_call, "/no"))[0]
        assert "at most 1 min" in await assistant.say("/devices")
        assert await answer_approval(assistant, assistant.call_tool("valve", turns=2), "/yes") == (
            'shed asks: Run valve with {"turns":2}?\nAnswer /yes or /no.',
            "Opened 2",
        )
        assert "heater: on" in (await answer_approval(assistant, set_heater(), "/always"))[1]
        assert shed.get_pin_level(14) == 1
        await assistant.say("/set heater auto")
        await answer_approval(assistant, set_heater(), "/no")  # /always applies only once here


async def test_command_expired_behind_pending_approval_does_not_run(create_node, attach_board):
    shed = attach_board(devices=[PUMP, HEATER])
    async with run_as_leader(create_node()) as assistant:
        asking = asyncio.ensure_future(assistant.call_tool("set_device", name="heater", value="on"))
        await async_wait_until(lambda: assistant.get_messages("question"))
        deadline = int(time.time()) + 2
        command = {"id": "a", "expires": deadline, "op": "set", "name": "heater", "value": "on"}
        waiting = asyncio.ensure_future(
            RemoteCommandHandler(assistant, "edge", "operator").handle_command(command)
        )
        await asyncio.sleep(deadline + 0.1 - time.time())
        await assistant.say("/no")
        await asking
        assert "expired while it waited" in (await waiting)["error"]
        assert shed.get_pin_level(14) == 0


async def test_set_device_runs_while_another_approval_is_pending(create_node, attach_board):
    shed = attach_board(devices=[PUMP, HEATER])
    async with run_as_leader(create_node()) as assistant:
        asking = asyncio.ensure_future(assistant.call_tool("set_device", name="heater", value="on"))
        await async_wait_until(lambda: assistant.get_messages("question"))
        for value, level in (("on", 1), ("off", 0)):
            await assistant.part(Hands).set_device("pump", value)
            assert shed.get_pin_level(4) == level and not asking.done()
        await assistant.say("/yes")
        assert "heater: on" in await asking


async def test_read_only_mode_and_rate_and_board_limits_are_enforced(
    create_node, attach_board, model
):
    shed = attach_board(devices=[PUMP | {"max_on_s": 0.3, "rest_s": 60}])
    async with run_as_leader(create_node({"autonomy.level": "read-only"})) as assistant:
        await assistant.call_tool("device_tools")
        assert "There is no tool" in await assistant.call_tool(
            "set_device", name="pump", value="on"
        )
        assert {"read_devices", "read_log", "gpio_digital_read"} <= set(model.exchanges[-1].tools)
        assert not {"rule", "device", "gpio_digital_write"} & set(model.exchanges[-1].tools)
    async with run_as_leader(create_node({"autonomy.max_actions_per_hour": 2})) as assistant:
        assert await assistant.say("/read", read_only=True) == "pump: off"
        for command in ("/set pump on", "/pin 15 high", "/ack", "/time shed 2027-01-01 00:00"):
            with pytest.raises(Fault, match="read-only"):
                await assistant.say(command, read_only=True)
        assert shed.get_pin_level(4) == 0
        assert "pump: on" in await assistant.call_tool("set_device", name="pump", value="on")
        await wait_for_notice(assistant, "shed: pump reached its limit")
        assert "resting" in await assistant.call_tool("set_device", name="pump", value="on")
        assert "max_actions_per_hour" in await assistant.call_tool(
            "set_device", name="pump", value="1"
        )
        assert "pump: off" in await assistant.call_tool("set_device", name="pump", value="0")
        assert shed.get_pin_level(4) == 0


async def test_multiple_boards_share_tools_within_prompt_budget(
    create_node, attach_board, model, telegram
):
    def build_extra_devices(board):
        return [{"name": f"{board}_temperature_{n}", "kind": "chip_temperature"} for n in range(10)]

    shed = attach_board(devices=[PUMP, DOOR, *build_extra_devices("shed")])
    pond = attach_board("pond", "esp32", devices=[PUMP, HEATER, *build_extra_devices("pond")])
    async with run_as_leader(create_node()) as assistant:
        context_files.create_default_files(assistant.profile)
        installer.install_builtin(assistant.profile)
        assistant.open_channels(listen=False)
        await assistant.say("hi")
        assert model.exchanges[0].size - len(str(assistant.profile.workspace)) <= 8192 - 100
        assert "shed or pond" in await assistant.call_tool("set_device", name="pump", value="on")
        with pytest.raises(Fault, match="as in: /set pond pump on"):
            await assistant.say("/set pump on")
        with pytest.raises(Fault, match="There is no device nope"):
            await assistant.say("/set nope on")
        hands, actions = assistant.part(Hands), []
        hands.watchers.append(actions.append)
        await assistant.call_tool("set_device", name="pump", value="on", board="Pond")
        assert (shed.get_pin_level(4), pond.get_pin_level(4)) == (0, 1)
        assert actions == [Action(assistant.get_conversation(), "pond", "pump", "on", 0)]
        await assistant.say("/set shed pump on")
        await assistant.say("/set heater on")
        assert (shed.get_pin_level(4), pond.get_pin_level(14)) == (1, 1)
        with pytest.raises(Fault, match="The owner has set pump by hand"):
            await hands.set_device("pump", "off", board="shed")
        await hands.install_rule({"name": "shut", "when": "door", "then": ["notify Open"]})
        assert await hands.rules("shed") == [
            {"name": "shut", "when": "door", "then": ["notify Open"]}
        ]
        listing = await assistant.say("/rules")
        assert listing.startswith("[shed]\nshut: When door") and listing.endswith("no rules.")
        assert Reading("pond", "heater", 1, "", "", 1, 0) in await hands.readings()
        await assistant.call_tool("device_tools")
    names = list(model.exchanges[-1].tools)
    assert {"rule", "job", "gpio_pwm_write"} <= set(names) and len(set(names)) == len(names)


async def test_unplug_replug_and_reboot_are_reported(create_node, attach_board, monkeypatch):
    monkeypatch.setattr(attached_board, "OUTAGE_NOTIFICATION_DELAY_S", 0.2)
    shed = attach_board(devices=[PUMP])
    shed.unplug()
    async with run_as_leader(create_node()) as assistant:
        assert await assistant.say("hello") == "Heard: hello"
        assert "There is no port" in await assistant.call_tool("read_devices")
        await wait_for_notice(assistant, "shed: It cannot be used. There is no port")
        await asyncio.to_thread(shed.plug_in)
        await wait_for_notice(assistant, "shed: It is back.")
        assert await assistant.say("/read") == "pump: off"
        assert (await assistant.say("/boards")).startswith(f"shed is on {shed.port}: moteclaw")
        shed.board.cut_power()
        shed.board.start()
        await wait_for_notice(assistant, "shed: It has restarted: power came on.")
        assert time.strftime("%Y", time.gmtime()) in await assistant.say("/time shed")
        shed.unplug()
        [reading] = await assistant.part(Hands).readings()
        assert (reading.name, reading.value, reading.is_unreachable) == ("pump", None, True)


async def test_boards_with_swapped_ports_reject_commands(create_node, attach_board, configure_node):
    shed, pond = attach_board(devices=[PUMP]), attach_board("pond", devices=[PUMP])
    async with run_as_leader(create_node()):
        configure_node({"boards": [f"shed={pond.port}", f"pond={shed.port}"]})
    async with run_as_leader(create_node()) as assistant:
        with pytest.raises(Fault, match="The board on its port is pond"):
            await assistant.say("/set shed pump on")
    assert (shed.get_pin_level(4), pond.get_pin_level(4)) == (0, 0)


async def test_queued_notifications_and_prompts_are_delivered_on_connect(create_node, attach_board):
    then = ["notify One", "alert Two", "ask Why is the door open?"]
    shed = attach_board(devices=[DOOR], rules=[{"name": "open", "when": "door", "then": then}])
    async with run_as_leader(create_node()):
        shed.board.gpio.set_input(13, 0)
    shed.board.cut_power()
    shed.board.gpio.set_input(13, 1)
    shed.board.start()
    await asyncio.sleep(0.5)
    async with run_as_leader(create_node()) as assistant:
        for notice in (
            "shed: One",
            "shed: ALERT: Two",
            "not from a person.] Why is the door open?",
        ):
            await wait_for_notice(assistant, notice)
        assert await assistant.say("/ack") == (
            "[node]\nNo alert is waiting.\n[shed]\nAcknowledged:\nTwo"
        )
        assert len(assistant.get_messages("notice")) == 3


async def test_second_process_relays_through_gateway(
    create_node, attach_board, start_gateway, run_cli, telegram
):
    shed, running = attach_board(listed=False, devices=[PUMP, HEATER]), start_gateway()
    attached = run_cli("attach", "Shed", "--port", str(shed.port))
    assert "pump: switch on pin 4" in attached.stdout, attached.stderr
    running.wait_for_line("shed: connected")
    call = '!set_device {"name": "%s", "value": "on"}'
    assert "pump: on" in run_cli("agent", "-m", call % "pump").stdout
    assert "nobody to ask" in run_cli("agent", "-m", call % "heater").stdout
    assert (shed.get_pin_level(4), shed.get_pin_level(14)) == (1, 0)
    async with create_node() as second_process:
        second_process.console_channel.can_answer = True
        await answer_approval(second_process, second_process.say(call % "heater"), "/yes")
    assert shed.get_pin_level(14) == 1
    telegram.write(1, "/set heater auto")
    assert telegram.heard() == "heater: off"
    telegram.write(1, call % "heater")
    assert telegram.heard().startswith("shed asks: Set heater to on?")
    telegram.write(1, "/yes")
    await async_wait_until(lambda: shed.get_pin_level(14) == 1)
    assert json.loads(run_cli("devices", "--json").stdout)[0]["name"] == "heater"
    assert run_cli("detach", "shed").stderr == ""
    assert not shed.board.flash.read("attached.json")


async def test_full_esp32_has_enough_heap_to_attach(create_node, boot_board, model):
    board, link = boot_board(settings=model.get_settings())
    rules.push_rules(link, {"devices": full_board.DEVICES, "rules": full_board.RULES})
    async with run_as_leader(create_node()) as assistant:
        hands = assistant.part(Hands)
        hands.lend("house", link)
        await assistant.call_tool("device_tools")
        for _ in range(3):
            assert "Stored" in await assistant.call_tool(
                "rule", action="add", **full_board.RULES[7]
            )
            assert len(await hands.rules("house")) == 16
            assert len(await hands.readings()) == 10
            assert await asyncio.to_thread(link.say, "hello") == "Heard: hello"
    assert board.boot_count == 1


async def test_lend_uses_existing_link_and_leaves_it_open(create_node, boot_board):
    _, link = boot_board("pico")
    rules.push_rules(link, {"devices": [PUMP]})
    async with run_as_leader(create_node()) as assistant:
        assistant.part(Hands).lend("bench", link)
        assert await assistant.say("/read bench") == "pump: off"
    assert link.request("readings") == {"pump": 0}


def test_command_opens_port_without_gateway(attach_board, run_cli):
    shed = attach_board(devices=[PUMP])
    assert "pump: on" in run_cli("agent", "-m", "/set pump on").stdout
    assert shed.get_pin_level(4) == 1  # the board keeps its limit
    assert "devices: 1" in run_cli("doctor", "--node").stdout


@pytest.mark.parametrize("entries", [["shed"], ["node=/a"], ["a b=/a"], ["a=/a", "b=/a"]])
def test_invalid_boards_setting_raises_fault(entries, configure_node):
    assert parse_board_ports([" Shed = /dev/x "]) == {"shed": "/dev/x"}
    with pytest.raises(Fault, match=r"NAME=PORT|taken"):
        configure_node({"boards": entries})


async def test_control_sets_an_output_through_set_device(create_node, attach_board, model):
    shed = attach_board(devices=[PUMP])
    async with run_as_leader(create_node()) as assistant:
        actions = []
        assistant.part(Hands).watchers.append(actions.append)
        await assistant.say("/read")
        assert "pump: on" in await assistant.call_tool("control", when="now", do="pump on for 9s")
        assert "set_device" not in model.exchanges[-1].tools
        assert shed.get_pin_level(4) == 1
        assert [(it.board, it.name, it.value, it.for_s) for it in actions] == [
            ("shed", "pump", "on", 9)
        ]


async def test_control_stores_devices_and_a_rule_and_reports_the_changes(
    create_node, attach_board, model
):
    shed = attach_board()
    call = ToolCall("control", {"when": "pin 13 high", "do": "pin 4 on"})
    async with run_as_leader(create_node()) as assistant:
        model.script = lambda exchange: Reply("Done") if exchange.results else Reply(calls=[call])
        await assistant.say("/read")
        request = {"v": 1, "id": "a", "op": "say", "text": "Pin 4 follows pin 13"}
        reply = await assistant.dispatcher.handle_request(request)
        assert reply["changes"].endswith("[Stored device pin4.]\n[Stored rule pin4_pin13.]")
        shed.board.gpio.set_input(13, 1)
        await async_wait_until(lambda: shed.get_pin_level(4) == 1)


async def test_call_tool_keeps_the_fault_code_of_the_board(create_node, attach_board):
    attach_board(devices=[PUMP])
    async with run_as_leader(create_node()) as assistant:
        with pytest.raises(Fault) as raised:
            await assistant.part(Hands).call_tool(
                "control", False, "shed", when="now", do="pump 70"
            )
    assert raised.value.code == CORRECTABLE_CALL


async def test_failed_turn_releases_raw_pin_of_attached_board(create_node, attach_board, model):
    shed = attach_board()
    async with run_as_leader(create_node()) as assistant:
        await assistant.call_tool("device_tools")
        await assistant.call_tool("gpio_digital_write", pin=14, level=1)
        reply = Reply(calls=[ToolCall("gpio_digital_write", {"pin": 15, "level": 1})])
        model.script = lambda exchange: Error(401) if exchange.results else reply
        with pytest.raises(Fault, match="shed: Pin 15 was released"):
            await assistant.say("Run the pump on pin 15")
        assert shed.board.gpio.get_output_levels() == {"14": 1}


@pytest.mark.parametrize("is_renewed", [True, False])
async def test_raw_pin_stays_driven_only_if_node_renews_its_lease(
    create_node, attach_board, model, monkeypatch, is_renewed
):
    monkeypatch.setattr(pin_leases, "LEASE_S", 1)
    monkeypatch.setattr(pin_leases, "RENEWAL_INTERVAL_S", 0.2 if is_renewed else 60)
    shed = attach_board()
    async with run_as_leader(create_node()) as assistant:
        await assistant.call_tool("device_tools")
        reply = Reply(calls=[ToolCall("gpio_digital_write", {"pin": 15, "level": 1})])
        model.script = lambda exchange: Reply("Done", delay_s=1.5) if exchange.results else reply
        await assistant.say("Run the pump on pin 15")
        if is_renewed:
            await asyncio.sleep(1.3)  # a lease that the turn did not end would expire
        else:
            await wait_for_notice(assistant, "Pin 15 was released")
        assert shed.board.gpio.get_output_levels() == ({"15": 1} if is_renewed else {})


async def test_remote_off_ignores_expiry_and_rate_limit(create_node, attach_board):
    shed = attach_board(devices=[PUMP])
    async with run_as_leader(create_node({"autonomy.max_actions_per_hour": 1})) as assistant:
        await assistant.call_tool("set_device", name="pump", value="on")
        assert shed.get_pin_level(4) == 1
        handler = RemoteCommandHandler(assistant, "edge", "owner")
        command = {"id": "a", "expires": 1, "op": "set", "name": "shed.pump", "value": "off"}
        assert (await handler.handle_command(command))["ok"] and shed.get_pin_level(4) == 0
        reply = await handler.handle_command(command | {"id": "b", "value": "on"})
        assert "has expired" in reply["error"]
