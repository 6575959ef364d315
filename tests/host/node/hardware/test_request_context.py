"""The permissions and the turn id with which each path reaches an output."""

import asyncio
import json
import threading
import time

import pytest

from moteclaw import Fault
from moteclaw_host.node.fleet.command_handler import RemoteCommandHandler
from moteclaw_host.node.hardware import Hands
from moteclaw_host.sim.scripted import Reply, ToolCall
from support.leader import run_as_leader, wait_for_notice
from support.polling import async_wait_until
from support.sysfs import write_hardware_file

HEATER_ON = {"name": "heater", "value": "on"}
HEATER_ON_PROMPT = f"!set_device {json.dumps(HEATER_ON)}"


@pytest.fixture
def heater_path(home_directory, tmp_path):
    """A heater, and an interlock rule that is active while the file `hot` contains 1."""
    for name in ("heater", "hot"):
        (tmp_path / name).write_text("0")
    devices = [
        {"name": "heater", "kind": "switch", "path": str(tmp_path / "heater")},
        {"name": "hot", "kind": "button", "path": str(tmp_path / "hot")},
    ]
    rule = {"name": "overheat", "when": "hot", "then": ["heater off", "notify Hot"]}
    write_hardware_file(home_directory, devices=devices, rules=[rule])
    return tmp_path / "heater"


@pytest.fixture
def sent_requests(monkeypatch):
    requests, send_request = [], Hands.send_request

    def record_request(self, board_name, fields, confirm=None):
        requests.extend([fields] * (fields.get("step") == "act"))
        return send_request(self, board_name, fields, confirm)

    monkeypatch.setattr(Hands, "send_request", record_request)
    return requests


async def run_remote_command(assistant, role, **fields):
    reply = await RemoteCommandHandler(assistant, "mqtt", role).handle_command(fields)
    return reply.get("error") or reply["result"]


async def run_unattended_paths(assistant):
    """Try to activate the heater on each path that has no person behind it. Return the results."""
    scheduled = await assistant.scheduled_turns.run("heartbeat", HEATER_ON_PROMPT)
    with pytest.raises(Fault) as error:
        await assistant.part(Hands).set_device("heater", "on")
    return [
        scheduled.answer,
        str(error.value),
        await run_remote_command(assistant, "operator", op="set", **HEATER_ON),
        await run_remote_command(assistant, "operator", op="say", text=HEATER_ON_PROMPT),
        await run_remote_command(assistant, "owner", op="set", unattended=True, **HEATER_ON),
    ]


async def test_no_unattended_path_replaces_owner_command(create_node, heater_path):
    async with run_as_leader(create_node({"autonomy.level": "full"})) as assistant:
        await assistant.say("/set heater off")
        assert all("by hand" in result for result in await run_unattended_paths(assistant))
        await assistant.call_tool("spawn", task=HEATER_ON_PROMPT)
        await wait_for_notice(assistant, "The owner has set heater by hand")
        assert heater_path.read_text() == "0"


@pytest.mark.parametrize("value", ["on", "auto"])
@pytest.mark.parametrize("output_name", ["heater", "pump"], ids=["local", "attached"])
async def test_earlier_prompt_cannot_undo_off_but_later_one_can(
    create_node, attach_board, heater_path, model, output_name, value
):
    if output_name == "pump":
        attach_board(devices=[{"name": "pump", "kind": "switch", "pin": 15}])
    is_off_sent = threading.Event()

    def reply_after_off(exchange):
        is_off_sent.wait(30)
        call = ToolCall("set_device", {"name": output_name, "value": value})
        return Reply(exchange.results[0]) if exchange.results else Reply(calls=[call])

    model.script = reply_after_off
    async with run_as_leader(create_node()) as assistant:
        running_and_queued = asyncio.gather(assistant.say("Start"), assistant.say("Start again"))
        await async_wait_until(lambda: assistant.get_conversation("console:default").active_runner)
        await assistant.say(f"/set {output_name} off")
        is_off_sent.set()
        assert all("after this prompt" in answer for answer in await running_and_queued)
        assert "off" in await assistant.say(f"/read {output_name}")
        assert "Error" not in await assistant.say("Start")


async def test_off_during_approval_supersedes_approved_call(create_node, heater_path):
    heater_path.with_name("hot").write_text("1")
    async with run_as_leader(create_node()) as assistant:
        await wait_for_notice(assistant, "Hot")

        async def approve_after_off(question):
            await assistant.say("/set heater off")
            return True

        request = {"op": "node", "step": "act", "tool": "set_device", "arguments": HEATER_ON}
        request |= {"read_only": False, "prompted_at": time.monotonic()}
        with pytest.raises(Fault, match="after this prompt"):
            await assistant.part(Hands).send_request("node", request, approve_after_off)
        assert heater_path.read_text() == "0"


async def test_no_path_overrides_interlock_without_approval(create_node, heater_path):
    heater_path.with_name("hot").write_text("1")
    async with run_as_leader(create_node({"autonomy.level": "full"})) as assistant:
        await wait_for_notice(assistant, "Hot")
        results = await run_unattended_paths(assistant)
        assert all("nobody to ask" in result for result in results)
        assert heater_path.read_text() == "0"


async def test_read_only_request_is_refused_with_owner_role(create_node, heater_path):
    async with run_as_leader(create_node()) as assistant:
        for fields in ({"op": "say", "text": "/set heater on"}, {"op": "set", **HEATER_ON}):
            await run_remote_command(assistant, "owner", read_only=True, **fields)
            assert heater_path.read_text() == "0"


async def test_read_only_command_is_not_sent_to_board(create_node, monkeypatch):
    monkeypatch.delattr(Hands, "send_request")
    async with create_node({"boards": ["shed=mqtt:shed"]}) as assistant:
        with pytest.raises(Fault, match="read-only"):
            await assistant.say("/set shed pump on", read_only=True)


async def test_each_turn_has_its_own_id(create_node, heater_path, model, sent_requests):
    calls = [ToolCall("set_device", HEATER_ON), ToolCall("read_devices", {})]
    model.script = lambda exchange: Reply("Done.") if exchange.results else Reply(calls=calls)
    async with run_as_leader(create_node()) as assistant:
        for _ in range(2):
            await assistant.say("Heat")
        for _ in range(2):
            await assistant.part(Hands).set_device("heater", "off")
    turn_ids = [request["turn"] for request in sent_requests]
    assert [turn_ids.index(turn_id) for turn_id in turn_ids] == [0, 0, 2, 2, 4, 5]


async def test_command_does_not_join_running_turn(create_node, heater_path, model, sent_requests):
    model.script = lambda exchange: Reply("Late", delay_s=60)
    async with run_as_leader(create_node()) as assistant:
        turn = asyncio.create_task(run_remote_command(assistant, "operator", op="say", text="Hi"))
        await async_wait_until(lambda: model.exchanges)
        await run_remote_command(assistant, "operator", op="set", **HEATER_ON)
        runner = assistant.get_conversation("mqtt:fleet").active_runner
        assert sent_requests[0]["turn"] != runner.turn_key and not runner.request["changes"]
        await run_remote_command(assistant, "operator", op="say", text="/stop")
        await turn
