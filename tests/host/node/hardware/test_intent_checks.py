"""A board's intent check rejects a call once in each turn of a node, on every transport."""

import pytest

from moteclaw_host.node.hardware import Hands
from moteclaw_host.sim.scripted import Reply, ToolCall
from moteclaw_host.usb import rules
from support.leader import run_as_leader
from support.polling import async_wait_until
from support.sysfs import FakeSysfs, write_hardware_file

PUMP = {"name": "pump", "kind": "switch", "pin": 26, "max_on_s": 60}
FAN = {"name": "fan", "kind": "switch", "pin": 27}  # without limits, so a job needs no approval


@pytest.fixture
def assert_rejected_once(model):
    async def assert_results(assistant, prompt, call, expected_error):
        """Assert that `call` fails with `expected_error`, and succeeds when it is repeated."""
        model.script = lambda exchange: replies.pop(0) if replies else Reply("Done")
        replies, results = [Reply(calls=[call]), Reply(calls=[call])], []

        def record_result(kind, text):
            if kind == "result":
                results.append(text)

        await assistant.dispatcher.send_request({"op": "say", "text": prompt}, record_result)
        assert expected_error in results[0]
        assert results[1].startswith("Stored")

    return assert_results


@pytest.fixture
def assert_control_rejected_once(assert_rejected_once):
    def assert_results(assistant, time_of_day="18:30"):
        arguments = {"when": f"daily {time_of_day}", "do": "fan on for 9s", "replaces": "none"}
        call = ToolCall("control", arguments)
        prompt = f"Remind me daily at {time_of_day}"
        return assert_rejected_once(assistant, prompt, call, "The user asks for a message.")

    return assert_results


async def test_local_board_rejects_control_once_per_turn(
    create_node, home_directory, tmp_path, assert_control_rejected_once
):
    write_hardware_file(home_directory, FakeSysfs(tmp_path / "sys").create_document())
    async with run_as_leader(create_node()) as assistant:
        await assert_control_rejected_once(assistant)
        await assert_control_rejected_once(assistant, "07:15")


async def test_relay_forwards_rejections(create_node, attach_board, assert_control_rejected_once):
    attach_board(devices=[FAN])
    async with run_as_leader(create_node()), create_node() as follower:
        await assert_control_rejected_once(follower)


async def test_serial_board_rejects_set_limit_once(create_node, attach_board, assert_rejected_once):
    attach_board(devices=[PUMP])
    call = ToolCall("set_limit", {"name": "pump", "limit": "max_run", "duration": "30s"})
    async with run_as_leader(create_node()) as assistant:
        prompt = "Limit the pump to 30 seconds, for the daily watering"
        await assert_rejected_once(assistant, prompt, call, 'means "limit": "max_per_day"')


async def test_mqtt_board_rejects_control_once(
    create_node, broker, boot_board, model, assert_control_rejected_once
):
    settings = model.get_settings() | broker.get_settings("shed") | {"mqtt.role": "owner"}
    _, link = boot_board(settings=settings)
    rules.push_rules(link, {"version": 1, "devices": [FAN], "rules": [], "jobs": []})
    async with run_as_leader(create_node({"boards": ["shed=mqtt:shed"]})) as assistant:
        inventory = assistant.part(Hands).inventory
        await async_wait_until(lambda: inventory.get_entry("shed").has_tool("control"))
        await assert_control_rejected_once(assistant)
