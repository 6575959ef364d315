"""Replies recorded from llama.cpp."""

from fakes import (
    ITERATION_COUNT,
    CallRecorder,
    DeterministicRandom,
    build_json_response,
    build_text_response,
    create_test_agent,
    raises,
    read_capture,
)
from moteclaw import Tool, param

ANSWERS = {
    "custom": lambda: read_capture("chat-toolresult"),
    "anthropic": lambda: read_capture("messages-toolresult"),
    "openai": lambda: build_json_response(
        {"output": [{"type": "message", "content": [{"text": "Pin 5 is now HIGH."}]}]}
    ),
}


def create_write_tool(run):
    return Tool("gpio_digital_write", "Set a pin", run, param("pin", int), param("level", (0, 1)))


async def test_tool_calls_parse_for_any_chunk_split():
    random = DeterministicRandom(5)
    sizes = (1, 2, 3, 7, 50, 300, 9000) + (30,) * 12 if ITERATION_COUNT > 10 else (200,)
    for provider, name in (
        ("custom", "chat-toolcall-stream"), ("custom", "chat-toolcall"),
        ("anthropic", "messages-toolcall-stream"), ("anthropic", "messages-toolcall"),
        ("openai", "responses-toolcall-stream"), ("openai", "responses-toolcall"),
    ):  # fmt: skip
        run = CallRecorder()
        agent, network = create_test_agent([], [create_write_tool(run)], provider)
        for max_size in sizes:
            network.raw_requests.clear()
            network.responses[:] = [
                random.split_randomly(read_capture(name), max_size),
                ANSWERS[provider](),
            ]
            agent.model.tokens_in = agent.model.tokens_out = 0
            assert await agent.ask("Set pin 5 high") == "Pin 5 is now HIGH."
            assert run.calls.pop() == {"pin": 5, "level": 1} and not run.calls, name
            used = (1245, 41) if provider == "openai" else (1245 + 1309, 41 + 9)
            assert (agent.model.tokens_in, agent.model.tokens_out) == used, name
        agent.client.close()


async def test_truncated_call_is_not_run():
    run = CallRecorder()
    agent, _ = create_test_agent(
        [read_capture("chat-truncated-toolcall")], [create_write_tool(run)]
    )
    with raises("cut off", "were not run", "max_tokens"):
        await agent.ask("Set pin 5 high")
    assert run.calls == []


async def test_context_overflow_drops_turns_until_history_is_empty():
    overflow = read_capture("chat-error-context")
    agent, network = create_test_agent(
        [
            build_text_response("1"),
            build_text_response("2"),
            overflow,
            build_text_response("3"),
            overflow,
            overflow,
        ]
        * 2
    )
    await agent.ask("one")
    await agent.ask("two")
    assert await agent.ask("three") == "3"
    assert [message["content"] for message in network.get_messages()[1:]] == ["two", "2", "three"]
    network.responses[:] = [overflow] * 3
    with raises("too long", "exceeds the available context size"):
        await agent.ask("four")


async def test_server_error_message_is_included_in_fault():
    for provider, name, expected_message in (
        ("custom", "chat-error-bad-json", "parse error at line 1"),
        ("anthropic", "messages-error-no-messages", "'messages' is required"),
    ):
        short_retry_response = read_capture(name).replace(
            b"Server:", b"retry-after-ms: 1\r\nServer:"
        )
        agent, network = create_test_agent([short_retry_response] * 3, provider=provider)
        with raises("(500)", expected_message):
            await agent.ask("hello")
        assert len(network.raw_requests) == 3
