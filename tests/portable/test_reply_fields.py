"""Reused call ids, reasoning fields and abnormal stop reasons."""

from fakes import (
    CallRecorder,
    build_call_delta,
    build_delta,
    build_error_response,
    build_event_stream,
    build_json_response,
    build_text_response,
    create_test_agent,
    raises,
)
from moteclaw import Tool, param


def create_agent(responses, **settings):
    recorder = CallRecorder()
    tools = [Tool(name, "", recorder, param("text", str)) for name in ("set", "get")]
    agent, network = create_test_agent(responses, tools, **settings)
    return agent, network, recorder.calls


def stream_calls(call_deltas):
    return build_event_stream(
        *[build_delta(tool_calls=[each]) for each in call_deltas] + [build_delta("tool_calls")]
    )


async def test_calls_that_share_an_index_and_id_are_separate():
    first, second = '{"text": "a"}', '{"text": "b"}'
    unnamed = {"index": 0, "function": {"arguments": second}}
    for call_deltas, expected in (
        ([build_call_delta("set", first), build_call_delta("set", second)], "ab"),
        ([build_call_delta("set", first), build_call_delta("set", first)], "aa"),
        ([build_call_delta("set", first), build_call_delta("get", second)], "ab"),
        ([build_call_delta("set", first), build_call_delta("set", ""), unnamed], "ab"),
        ([build_call_delta("set", first, None), build_call_delta("set", second, None)], "ab"),
    ):
        agent, network, received = create_agent(
            [stream_calls(call_deltas), build_text_response("ok")]
        )
        await agent.ask("go")
        assert received == [{"text": text} for text in expected]
        call_ids = [each["id"] for each in network.get_messages()[2]["tool_calls"]]
        assert len(set(call_ids)) == 2
        assert [each["tool_call_id"] for each in network.get_messages()[3:]] == call_ids


async def test_fragments_that_repeat_the_id_and_name_are_one_call():
    for fragments in (
        ['{"text": "}', '{"', "}"],
        ['{"text": ', '"}{"}', ""],
        ['{"text": ', '"}{"}', '{"text": "}{"}'],
    ):
        response = stream_calls([build_call_delta("set", fragment) for fragment in fragments])
        agent, _, received = create_agent([response, build_text_response("ok")])
        await agent.ask("go")
        assert received == [{"text": "}{"}]


async def test_reasoning_is_sent_back_once_in_its_original_field():
    details = [{"type": "reasoning.text", "text": "hm"}]
    for fields, expected in (
        ({"reasoning": "hm"}, {"reasoning": "hmhm"}),
        ({"reasoning": "x" * 1500}, {"reasoning": "x" * 3000}),
        ({"reasoning": "hm", "reasoning_content": "hm"}, {"reasoning_content": "hmhm"}),
        ({"reasoning": None}, {}),
        (
            {"reasoning": "hm", "reasoning_details": details},
            {"reasoning_details": [{"type": "reasoning.text", "text": "hmhm"}]},
        ),
    ):
        last = build_delta("tool_calls", tool_calls=[build_call_delta("set", {"text": "a"})])
        step = build_event_stream(build_delta(**fields), build_delta(**fields), last)
        agent, network, _ = create_agent(
            [step, build_text_response("ok"), build_text_response("ok")], provider="vllm"
        )
        await agent.ask("go")
        message = network.get_messages()[2]
        assert {key: message[key] for key in message if "reasoning" in key} == expected
        await agent.ask("next")
        assert b'"reasoning' not in network.raw_requests[-1]


async def test_rejected_reasoning_field_is_dropped():
    detail = {"loc": ["body", "messages", 2, "reasoning"], "msg": "Extra inputs are not permitted"}
    for refusal in (
        build_json_response({"detail": [detail]}, 422),
        build_error_response(400, "property 'reasoning' is unsupported"),
    ):
        step = build_event_stream(
            build_delta("stop", reasoning="hm", tool_calls=[build_call_delta("set", {"text": "a"})])
        )
        agent, network, received = create_agent([step, refusal, build_text_response("ok")])
        assert await agent.ask("go") == "ok"
        assert "reasoning" not in network.get_messages()[2]
        assert len(received) == 1


def stream_call_with_stop_reason(provider, reason):
    if provider == "openai":
        item = {"type": "function_call", "name": "set", "arguments": '{"text": "a"}'}
        response = {"status": "incomplete", "incomplete_details": {"reason": reason}}
        return build_event_stream(
            {"type": "response.output_item.done", "item": item},
            {"type": "response.incomplete", "response": response},
        )
    if provider == "anthropic":
        block = {"type": "tool_use", "name": "set", "input": {"text": "a"}}
        return build_json_response({"type": "message", "content": [block], "stop_reason": reason})
    return build_event_stream(
        build_delta(reason, tool_calls=[build_call_delta("set", {"text": "a"})])
    )


async def test_abnormal_stop_is_reported_and_runs_no_call():
    for provider, reason in (
        ("openai", "reasoning_deadline_exceeded"),
        ("openai", "max_messages"),
        ("openai", "some_future_reason"),
        ("anthropic", "schema_enforcement_failed"),
        ("anthropic", "model_context_window_exceeded"),
        ("anthropic", "server_timeout"),
        ("anthropic", "some_future_reason"),
        ("custom", "abort"),
        ("custom", "insufficient_system_resource"),
    ):
        response = stream_call_with_stop_reason(provider, reason)
        agent, _, received = create_agent([response], provider=provider)
        with raises(reason, "calls were not run") as caught:
            await agent.ask("go")
        assert "max_tokens" not in caught.message
        assert received == []


async def test_text_is_kept_after_a_full_context_but_not_after_a_failed_schema():
    def create_response(reason):
        content = [{"type": "text", "text": "Half"}]
        return build_json_response({"type": "message", "content": content, "stop_reason": reason})

    reasons = ("model_context_window_exceeded", "schema_enforcement_failed")
    agent, _ = create_test_agent(
        [create_response(reason) for reason in reasons], provider="anthropic"
    )
    assert await agent.ask("go") == "Half [cut: the model reached its context limit]"
    with raises("schema_enforcement_failed"):
        await agent.ask("go")
