"""The hourly action limit and the daily token limit."""

import time

import pytest

from moteclaw import Fault
from moteclaw_host.sim.scripted import Reply


async def test_max_actions_per_hour_persists_across_restarts(create_node, monkeypatch):
    limited = {"autonomy.max_actions_per_hour": 2}
    for expected in ("Wrote", "Wrote", "limit of 2 actions"):
        async with create_node(limited) as assistant:
            assert expected in await assistant.call_tool("write_file", path="a", content="x")
            assert "Error" not in await assistant.call_tool("read_file", path="a")
    later = time.time() + 3700
    monkeypatch.setattr(time, "time", lambda: later)
    async with create_node(limited) as assistant:
        assert "Error" not in await assistant.call_tool("write_file", path="a", content="x")


async def test_max_tokens_per_day_blocks_the_model_until_midnight(create_node, model, monkeypatch):
    model.script = lambda exchange: Reply("ok")
    async with create_node({"autonomy.max_tokens_per_day": 1}) as assistant:
        await assistant.say("one")
    async with create_node({"autonomy.max_tokens_per_day": 1}) as assistant:
        with pytest.raises(Fault, match="max_tokens_per_day"):
            await assistant.say("two")
        assert "of 1 today" in await assistant.say("/status") and len(model.exchanges) == 1
        midnight = (time.time() // 86_400 + 1) * 86_400 + 5
        monkeypatch.setattr(time, "time", lambda: midnight)
        assert await assistant.say("three") == "ok"
