"""Ollama's own chat API, with responses in the form that Ollama 0.24 sends."""

from fakes import (
    LAST_CHUNK,
    STREAM_HEADERS,
    CallRecorder,
    DeterministicRandom,
    build_error_response,
    build_json_response,
    build_text_response,
    create_test_agent,
    encode_chunk,
    encode_json,
    raises,
)
from moteclaw import Tool, param

OVERFLOW = build_json_response({"error": "the input length exceeds the context length"}, 400)


def stream_lines(*messages, done_reason="stop", eval_count=3):
    events = [{"message": message, "done": False} for message in messages]
    events.append({"done": True, "done_reason": done_reason, "eval_count": eval_count})
    body = b"".join([encode_json(event) + b"\n" for event in events])
    head = STREAM_HEADERS.replace(b"text/event-stream", b"application/x-ndjson")
    return (
        [head]
        + [encode_chunk(data) for data in DeterministicRandom(5).split_randomly(body, 200)]
        + [LAST_CHUNK]
    )


def stream_text(text, **final_fields):
    return stream_lines({"content": text}, **final_fields)


def get_context_sizes(network):
    return [
        network.get_request(index)["options"].get("num_ctx")
        for index in range(len(network.raw_requests))
    ]


async def test_call_and_thinking_are_sent_back():
    recorder = CallRecorder("high")
    call = {"id": "call_1", "function": {"name": "set", "arguments": {"pin": 4}}}
    step = stream_lines({"thinking": "h" * 1500}, {"thinking": "m"}, {"tool_calls": [call]})
    tools = [Tool("set", "", recorder, param("pin", int))]
    agent, network = create_test_agent([step, stream_text("25°C")], tools, "ollama", temperature=0)
    assert await agent.ask("go") == "25°C"
    assert recorder.calls == [{"pin": 4}]
    assert network.raw_requests[0].startswith(b"POST /api/chat ")
    request = network.get_request(1)
    assert (request["truncate"], request["shift"]) == (False, False)
    assert request["options"] == {"num_predict": 4096, "temperature": 0}
    assert request["messages"][2:] == [
        {"role": "assistant", "content": "", "thinking": "h" * 1500 + "m", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "tool_name": "set", "content": "high"},
    ]


async def test_custom_provider_on_port_11434_uses_ollama_api():
    agent, network = create_test_agent([stream_text("ok")], base_url="http://192.168.1.20:11434/v1")
    assert await agent.ask("go") == "ok"
    assert network.raw_requests[0].startswith(b"POST /api/chat ")


async def test_overflow_increases_num_ctx_and_keeps_history():
    responses = [stream_text("a"), OVERFLOW, stream_text("b"), stream_text("c")]
    agent, network = create_test_agent(responses, provider="ollama")
    for prompt in ("first", "second", "third"):
        await agent.ask(prompt)
    assert get_context_sizes(network) == [None, None, 8192, 8192]
    assert network.get_messages()[1]["content"] == "first"


async def test_full_context_increases_num_ctx_but_max_tokens_does_not():
    responses = [
        stream_text("Hal", done_reason="length", eval_count=10),
        stream_text("Half", done_reason="length", eval_count=4096),
    ]
    agent, network = create_test_agent(responses, provider="ollama")
    assert await agent.ask("go") == "Half [cut: the model reached max_tokens]"
    assert get_context_sizes(network) == [None, 8192]


async def test_overflow_at_max_num_ctx_drops_history_then_fails():
    agent, network = create_test_agent([stream_text("a")] + [OVERFLOW] * 5, provider="ollama")
    await agent.ask("first")
    with raises("too long for the model's context"):
        await agent.ask("second")
    assert get_context_sizes(network) == [None, None, 8192, 16384, 32768, 32768]
    assert len(network.get_messages()) == 2


async def test_server_without_ollama_api_falls_back_to_chat_completions():
    for response in (
        build_error_response(404, "Unknown request URL"),
        build_text_response("ignored"),
    ):
        agent, network = create_test_agent(
            [response, build_text_response("a"), build_text_response("b")], provider="ollama"
        )
        assert [await agent.ask("go"), await agent.ask("go")] == ["a", "b"]
        assert network.raw_requests[2].startswith(b"POST /v1/chat/completions ")


async def test_missing_model_is_named_in_error():
    agent, _ = create_test_agent(
        [build_json_response({"error": "model 'm' not found"}, 404)], provider="ollama"
    )
    with raises("has no model m"):
        await agent.ask("go")


async def test_rejected_reasoning_effort_is_dropped():
    error_response = build_json_response({"error": '"m" does not support thinking'}, 400)
    responses = [error_response, stream_text("ok")]
    agent, network = create_test_agent(responses, provider="ollama", reasoning_effort="low")
    assert await agent.ask("go") == "ok"
    assert [network.get_request(index).get("think") for index in (0, 1)] == ["low", None]
