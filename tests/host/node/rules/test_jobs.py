"""Jobs on the core's rule engine."""

import gc

import pytest

from moteclaw import Fault
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.rules import jobs
from moteclaw_host.node.rules.engine import OfflineEngine
from moteclaw_host.node.rules.extension import RulesExtension
from moteclaw_host.sim.scripted import Error
from support.polling import async_wait_until


async def test_reminder_is_delivered_verbatim_without_a_model_call(create_node, model):
    text = 'Send {"on": true} or {soil} to Zoë\nat once'
    async with create_node() as assistant:
        result = await assistant.call_tool("cron", action="add", message=text, at_seconds=1)
        assert "moteclaw gateway" in result
        await assistant.run_as_leader()
        await async_wait_until(
            lambda: assistant.get_messages("notice") and not jobs.list_jobs(Profile())
        )
        assert assistant.get_messages("notice")[0].startswith(text) and len(model.exchanges) == 2
        await assistant.say("done that")
        assert model.exchanges[-1].get_texts("assistant")[-1].startswith(text)


async def test_cron_tool_lists_pauses_and_removes_jobs(create_node):
    async with create_node() as assistant:
        for _ in range(2):
            await assistant.call_tool("cron", action="add", message="水", cron_expr="30 8 * * mon")
        await assistant.call_tool("cron", action="add", message="Pay tax", at_seconds=200 * 86_400)
        await assistant.call_tool("cron", action="disable", job_id="reminder_2")
        await assistant.say("/jobs remove reminder")
        listed = (await assistant.call_tool("cron", action="list")).splitlines()
        assert [line.split(":")[0] for line in listed] == ["reminder_2 (paused)", "pay_tax"]
        for arguments, expected_error in (
            ({"cron_expr": "61 * * * *"}, "minute must be"),
            ({"at": "2021-01-01 10:00"}, "in the past"),
            ({"at_seconds": -5}, "above 0"),
            ({"at_seconds": 5, "every_seconds": 5}, "exactly one"),
        ):
            assert expected_error in await assistant.call_tool(
                "cron", action="add", message="x", **arguments
            )


def test_job_reports_to_the_chat_that_created_it(telegram, start_gateway):
    start_gateway()
    prompt = '!cron {"action": "add", "message": "news", "at_seconds": 1, "deliver": false}'
    telegram.write(1, f"@Mote_bot {prompt}", chat=-7)
    replies = sorted([telegram.heard(), telegram.heard()])
    assert replies[0].endswith("news") and "Stored" in replies[1]
    assert [message["chat_id"] for message in telegram.sent] == [-7, -7]


async def test_only_the_leader_runs_jobs_until_it_exits(create_node):
    async with create_node() as second:
        async with create_node() as first:
            await first.run_as_leader()
            second.start_task(second.run_as_leader())
            jobs.add_job(Profile(), {"every_s": 1, "then": ["notify tick"]})
            await async_wait_until(lambda: first.get_messages("notice"))
            assert not second.get_messages("notice")
            with pytest.raises(Fault, match="where the rules run"):
                await second.say("/set pump on")
        await async_wait_until(lambda: second.get_messages("notice"))


async def test_truncated_rules_file_is_reported_and_reloaded_after_repair(create_node):
    jobs.add_job(Profile(), {"every_s": 1, "then": ["notify tick"]})
    path = Profile().state_directory / "rules/rules.jsonl"
    original = path.read_bytes()
    path.write_bytes(original[: len(original) // 2])
    async with create_node() as assistant:
        await assistant.run_as_leader()
        await async_wait_until(lambda: assistant.get_messages("notice"))
        assert (
            "damaged" in assistant.get_messages("notice")[0]
            and not assistant.part(RulesExtension).leader_engine
        )
        with pytest.raises(Fault, match="Fix it"):
            jobs.add_job(Profile(), {"every_s": 1, "then": ["notify other"]})
        assert path.read_bytes() == original[: len(original) // 2]
        path.write_bytes(original)
        await async_wait_until(lambda: assistant.get_messages("notice")[-1].startswith("tick"))


async def test_each_failed_one_shot_job_is_reported(create_node, model):
    model.script = lambda exchange: Error(402, "no credit")
    async with create_node() as assistant:
        for text in ("Order salt", "Book a table"):
            jobs.add_job(assistant.profile, {"in_s": 1, "then": [f"ask {text}"]})
        await assistant.run_as_leader()
        for text in ("Order salt", "Book a table"):
            expected = f"not tried again: {text} ("
            await async_wait_until(
                lambda expected=expected: expected in "".join(assistant.get_messages("notice"))
            )


async def test_editing_jobs_leaks_no_engines(create_node):
    def count_engines():
        gc.collect()
        return sum(type(instance) is OfflineEngine for instance in gc.get_objects())

    async with create_node() as assistant:
        before = count_engines()
        for _ in range(5):
            assert "Stored" in await assistant.call_tool(
                "cron", action="add", message="x", at_seconds=99
            )
        assert count_engines() <= before
