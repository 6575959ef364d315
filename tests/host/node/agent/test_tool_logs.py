"""A node trims tool logs before it summarises or drops any prompt or answer."""

import json

import pytest

from moteclaw_host.node.agent import tool_logs, untrusted_content
from moteclaw_host.sim.scripted import Error, Reply, ToolCall

QUESTION = "Is the relay active low?"


def read_nine_files(exchange):
    if exchange.system.startswith("Summarise"):
        return Reply("A summary.")
    result_count = sum(message.role == "tool" for message in exchange.turn)
    if exchange.turn[0].text != "Set up the pump":
        return Reply("Done")
    if result_count == 9:
        return Reply(QUESTION)
    return Reply(calls=[ToolCall("read_file", {"path": f"{result_count}.txt"})])


@pytest.fixture(autouse=True)
def nine_files(create_node, home_directory, model):
    (home_directory / "workspace").mkdir(parents=True, exist_ok=True)
    for number in range(9):
        (home_directory / f"workspace/{number}.txt").write_text("line of text\n" * 550)
    model.script = read_nine_files


async def test_tool_logs_are_trimmed_before_any_turn_is_summarised(create_node, model):
    async with create_node() as assistant:
        for prompt in ("My name is Ada", "Set up the pump", "yes"):
            await assistant.say(prompt)
    last = model.exchanges[-1]
    assert last.get_texts("user") == ["My name is Ada", "Set up the pump", "yes"]
    assert last.messages[-2].text == QUESTION
    assert [len(result) < 400 for result in last.get_texts("tool")] == [True] * 9
    assert len(model.exchanges) == 12


async def test_last_turn_is_not_summarised_even_over_the_limit(create_node, model):
    async with create_node({"limits.history_bytes": 1024}) as assistant:
        for prompt in ("My name is Ada", "Set up the pump", "yes"):
            await assistant.say(prompt)
    assert "A summary." in model.exchanges[-1].system
    assert model.exchanges[-1].messages[-2].text == QUESTION


async def test_context_overflow_trims_tool_logs_before_dropping_turns(create_node, model):
    async with create_node({"limits.history_bytes": 200_000}) as assistant:
        await assistant.say("Set up the pump")
        model.script = lambda exchange: (
            Error(400, "maximum context length")
            if sum(map(len, exchange.get_texts("tool"))) > 10_000
            else Reply("Done")
        )
        assert await assistant.say("yes") == "Done"
    assert model.exchanges[-1].messages[-2].text == QUESTION


def test_trim_result_keeps_the_untrusted_content_marker():
    trimmed = tool_logs.trim_result("x" * 1000 + untrusted_content.MARKER)
    assert untrusted_content.MARKER in trimmed
    assert tool_logs.trim_result(trimmed) == trimmed


def test_trim_arguments_keeps_valid_json_and_short_values():
    arguments = json.dumps({"path": "a.txt", "count": 3, "content": "é" * 5000})
    expected = {"path": "a.txt", "count": 3, "content": "é" * 100 + "..."}
    assert json.loads(tool_logs.trim_arguments(arguments)) == expected
