"""tasks.md and the heartbeat."""

import time

import pytest

from moteclaw_host.node.agent.task_scheduler import TaskScheduler, TickInProgressError
from moteclaw_host.node.workspace import tasks
from moteclaw_host.sim.scripted import Error, Reply
from support.polling import async_wait_until


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that advances the wall clock by `minutes`."""
    real_time, offset_s = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real_time() + offset_s[0])
    return lambda minutes: offset_s.__setitem__(0, offset_s[0] + 60 * minutes)


async def test_each_due_task_runs_in_its_own_turn(create_node, model, advance_clock):
    async with create_node() as assistant:
        scheduler, path = assistant.part(TaskScheduler), assistant.profile.workspace / "tasks.md"
        path.write_text("30-look\n# 5-off\n- [ ] tidy\n- [x] old\n")
        for minutes, calls in ((0, 2), (29, 2), (2, 3)):
            advance_clock(minutes)
            await scheduler.run_tick()
            assert len(model.exchanges) == calls
        assert path.read_text() == "30-look\n# 5-off\n- [x] tidy\n- [x] old\n"
        assert len(assistant.get_messages("notice")) == 3
        await assistant.call_tool("tasks", action="run_now", task="look")
        assert (await scheduler.run_tick())["due_tasks"][0]["task"] == "look"


@pytest.mark.parametrize("turns, shown", [(0, ""), (1, "c"), (3, "abc")])
async def test_chat_turns_limits_the_history_in_a_task_prompt(create_node, model, turns, shown):
    async with create_node({"tasks.chat_turns": turns}) as assistant:
        for letter in "abc":
            await assistant.say(f"secret-{letter}")
        tasks.add_task(assistant.profile, "look", 0)
        await assistant.part(TaskScheduler).run_tick()
    sent = str(model.exchanges[-1].body)
    assert "".join(letter for letter in "abc" if f"secret-{letter}" in sent) == shown


async def test_notify_false_suppresses_results_but_not_failures(create_node, model):
    model.script = lambda exchange: (
        Error(400, "no") if "Task: bad" in exchange.turn[0].text else Reply("ok")
    )
    async with create_node({"tasks.notify": False}) as assistant:
        (assistant.profile.workspace / "tasks.md").write_text("- [ ] bad\n- [ ] good\n")
        assert (await assistant.part(TaskScheduler).run_tick())["results"] == ["ok"]
        (notice,) = assistant.get_messages("notice")
        assert "failed (task bad)" in notice


async def test_denied_or_unfinished_task_stays_open_with_backoff(create_node, model, advance_clock):
    async with create_node() as assistant:
        scheduler, path = assistant.part(TaskScheduler), assistant.profile.workspace / "tasks.md"
        path.write_text(text := '- [ ] !exec {"command": "ls"}\n')
        await scheduler.run_tick()
        assert "nobody to ask" in assistant.get_messages("notice")[0]
        model.script = lambda exchange: Reply("NOT DONE: no way")
        runs = []
        for _ in range(8):
            advance_clock(31)
            runs.append(bool((await scheduler.run_tick())["results"]))
        assert runs == [True, False, True, False, False, False, True, False]
        assert path.read_text() == text


async def test_failed_task_does_not_affect_other_tasks(create_node, model):
    model.script = lambda exchange: (
        Error(400, "no") if "Task: bad" in exchange.turn[0].text else Reply("ok")
    )
    async with create_node() as assistant:
        path = assistant.profile.workspace / "tasks.md"
        path.write_text("- [ ] bad\n- [ ] good\n")
        report = await assistant.part(TaskScheduler).run_tick()
        assert path.read_text() == "- [ ] bad\n- [x] good\n" and len(report["errors"]) == 1


async def test_heartbeat_sends_no_notice_for_nothing_to_report(create_node, model, advance_clock):
    answers = ["NOTHING_TO_REPORT.", "The disk is full."]
    model.script = lambda exchange: Reply(answers.pop(0))
    async with create_node() as assistant:
        scheduler, directory = assistant.part(TaskScheduler), assistant.profile.workspace
        (directory / "HEARTBEAT.md").write_text("# Heartbeat\nIs the disk full?")
        (directory / "tasks.md").write_bytes("30-x".encode("utf-16"))
        for minutes in (0, 10, 21):
            advance_clock(minutes)
            await scheduler.run_tick()
        first, second = assistant.get_messages("notice")
        assert "not UTF-8" in first and second == "The disk is full."
        assert "Is the disk full?" in model.exchanges[0].turn[0].text


async def test_concurrent_tick_raises_tick_in_progress_error(create_node):
    async with create_node() as one, create_node() as other:
        (one.profile.workspace / "tasks.md").write_text("30-look")
        ticking = one.start_task(one.part(TaskScheduler).run_tick())
        await async_wait_until(lambda: one.part(TaskScheduler).is_ticking)
        with pytest.raises(TickInProgressError):
            await other.part(TaskScheduler).run_tick()
        await ticking
        assert not (await other.part(TaskScheduler).run_tick())["results"]
