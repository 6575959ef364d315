"""Tool logs are trimmed before any prompt or answer is dropped."""

from fakes import (
    build_call_response,
    build_error_response,
    build_json_response,
    build_text_response,
    create_test_agent,
)
from moteclaw import Tool, param

QUESTION = "Is the relay active low?"


def create_agent(result_size, **settings):
    def read(text):
        network.raw_requests.clear()  # a board has no heap for a record of every request
        return "r" * result_size

    agent, network = create_test_agent([], [Tool("read", "", read, param("text", str))], **settings)
    return agent, network


async def run_turn(agent, network, prompt, answer, call_count=0):
    network.raw_requests.clear()
    network.responses[:] = [
        build_call_response("read", {"text": str(number) * 90}) for number in range(call_count)
    ] + [build_text_response(answer)]
    await agent.ask(prompt)


def get_texts(network):
    return [message["content"] for message in network.get_messages()[1:]]


async def test_question_after_nine_calls_is_in_next_request():
    for result_size in (2, 60, 400):
        for answer in (QUESTION, 'It is 25°C, "dry".\n' * 90 + QUESTION):
            agent, network = create_agent(result_size)
            await run_turn(agent, network, "Set up the pump", answer, 9)
            await run_turn(agent, network, "yes", "Done")
            assert get_texts(network)[0] == "Set up the pump"
            assert get_texts(network)[-2].endswith(QUESTION)


async def test_condensed_turn_fits_minimum_history_bytes():
    agent, network = create_agent(400, **{"limits.history_bytes": 1024})
    await run_turn(agent, network, "é" * 1000, "é" * 1000 + QUESTION, 9)
    await run_turn(agent, network, "yes", "Done")
    assert get_texts(network)[-2].endswith(QUESTION)


async def test_large_new_tool_log_evicts_no_earlier_turn():
    agent, network = create_agent(200)
    await run_turn(agent, network, "My name is Ada. " * 50, "Noted")
    await run_turn(agent, network, "Set up the pump", QUESTION, 5)
    await run_turn(agent, network, "yes", "Done")
    assert get_texts(network)[0].startswith("My name is Ada")
    assert get_texts(network)[-2].endswith(QUESTION)


async def test_old_tool_log_is_removed_before_its_turn():
    for prompt in ("Set up the pump", 'a"},{"role":"b"},{'):
        agent, network = create_agent(200)
        await run_turn(agent, network, "Hello", "Hi")
        await run_turn(agent, network, prompt, QUESTION, 5)
        await run_turn(agent, network, "yes", "x" * 900)
        assert len(get_texts(network)) == 15
        await run_turn(agent, network, "thanks", "Done")
        marked = prompt + " [The tool calls of this turn are omitted.]"
        assert get_texts(network) == ["Hello", "Hi", marked, QUESTION, "yes", "x" * 900, "thanks"]


async def test_context_overflow_removes_tool_logs_first_in_each_protocol():
    tool_use = {"type": "tool_use", "id": "a", "name": "read", "input": {"text": "a"}}
    function_call = {"type": "function_call", "name": "read", "arguments": '{"text": "a"}'}
    text = [{"type": "text", "text": QUESTION}]
    for provider, key, call_response, text_response in (
        (
            "custom",
            "messages",
            build_call_response("read", {"text": "a"}),
            build_text_response(QUESTION),
        ),
        (
            "anthropic",
            "messages",
            build_json_response(
                {"type": "message", "content": [tool_use], "stop_reason": "tool_use"}
            ),
            build_json_response({"type": "message", "content": text, "stop_reason": "end_turn"}),
        ),
        (
            "openai",
            "input",
            build_json_response({"output": [function_call]}),
            build_json_response({"output": [{"type": "message", "content": text}]}),
        ),
    ):
        agent, network = create_agent(200, provider=provider)
        overflow = build_error_response(400, "prompt is too long")
        network.responses[:] = [call_response, text_response, overflow, text_response]
        await agent.ask("Set up the pump")
        await agent.ask("yes")
        messages = [each for each in network.get_request(-1)[key] if each["role"] != "system"]
        assert [each["role"] for each in messages] == ["user", "assistant", "user"]
        assert QUESTION in str(messages[1])
