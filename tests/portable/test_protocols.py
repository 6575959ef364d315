"""Provider-specific behaviour of the wire protocols."""

from fakes import (
    HANG,
    ITERATION_COUNT,
    LAST_CHUNK,
    STREAM_HEADERS,
    CallRecorder,
    DeterministicRandom,
    build_call_delta,
    build_call_response,
    build_delta,
    build_event_stream,
    build_json_response,
    build_text_response,
    create_test_agent,
    encode_chunk,
    raises,
)
from moteclaw import Tool, param


def create_tool(run):
    return Tool("set", "", run, param("pin", int))


def build_item_event(**members):
    return {"type": "response.output_item.done", "item": members}


def build_final_event(status="completed", **members):
    return {"type": "response." + status, "response": dict(members, status=status)}


def build_block_events(index, *deltas, **content):
    start = {"type": "content_block_start", "index": index, "content_block": content}
    return [start] + [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]


def build_stop_event(reason):
    return [{"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"}]


def build_anthropic_text_response(text):
    return build_event_stream(
        *build_block_events(0, {"text": text}, type="text") + build_stop_event("end_turn")
    )


async def test_request_omits_unset_temperature_and_has_protocol_headers():
    for provider, reply, path, header, limit in (
        (
            "custom",
            build_text_response("a"),
            b"chat/completions",
            b"Authorization: Bearer ",
            "max_tokens",
        ),
        (
            "groq",
            build_text_response("a"),
            b"chat/completions",
            b"Authorization: Bearer ",
            "max_completion_tokens",
        ),
        (
            "anthropic",
            build_anthropic_text_response("a"),
            b"messages",
            b"x-api-key: ",
            "max_tokens",
        ),
        (
            "openai",
            build_event_stream(
                {"type": "response.output_text.delta", "delta": "a"}, build_final_event()
            ),
            b"responses",
            b"Authorization: Bearer ",
            "max_output_tokens",
        ),
    ):
        for settings in ({}, {"temperature": 0}):
            agent, network = create_test_agent([reply], provider=provider, **settings)
            assert await agent.ask("hi") == "a"
            assert network.raw_requests[0].startswith(b"POST /v1/" + path)
            assert header + b"secret-key\r\n" in network.raw_requests[0]
            body = network.get_request(0)
            assert body.get("temperature") == settings.get("temperature")
            assert body[limit] == 4096 and "tools" not in body


async def test_gemini_calls_without_index_or_id_keep_their_signature():
    run, extra = CallRecorder(), {"google": {"thought_signature": "s/+=" * 800}}
    first, second = [
        {"id": "", "function": {"name": "set", "arguments": {"pin": n}}} for n in (1, 2)
    ]
    deltas = [build_delta(tool_calls=[call]) for call in (first, {"extra_content": extra}, second)]
    replies = [
        build_event_stream(*deltas + [build_delta("stop")]),
        build_text_response("Done"),
        build_text_response("ok"),
    ]
    agent, network = create_test_agent(replies, [create_tool(run)], "gemini")
    await agent.ask("go")
    sent_calls = network.get_messages()[2]["tool_calls"]
    assert run.calls == [{"pin": 1}, {"pin": 2}] and sent_calls[0]["id"] != sent_calls[1]["id"]
    assert sent_calls[0]["extra_content"] == extra and "extra_content" not in sent_calls[1]
    await agent.ask("next")
    assert b"extra_content" not in network.raw_requests[-1]


async def test_interleaved_and_repeated_deltas_form_parallel_calls():
    run = CallRecorder()
    parts = (
        build_call_delta("set", '{"pin"'),
        build_call_delta("set", "{", "c2", 1),
        build_call_delta("set", ":1}"),
    )
    parts += ({"index": 1, "function": {"arguments": '"pin":2}'}},)
    deltas = [build_delta(tool_calls=[part]) for part in parts]
    agent, _ = create_test_agent(
        [build_event_stream(*deltas + [build_delta("tool_calls")]), build_text_response("Done")],
        [create_tool(run)],
    )
    await agent.ask("go")
    assert run.calls == [{"pin": 1}, {"pin": 2}]


async def test_reasoning_content_is_sent_back_even_if_empty_except_to_groq():
    for provider, fragments, expected in (
        ("custom", ['a"\n', "🌱"], 'a"\n🌱'), ("custom", [""], ""), ("groq", ["a"], None),
    ):  # fmt: skip
        deltas = [build_delta(reasoning_content=fragment) for fragment in fragments]
        step = build_event_stream(
            *deltas + [build_delta("tool_calls", tool_calls=[build_call_delta("set", {"pin": 1})])]
        )
        agent, network = create_test_agent(
            [step, build_text_response("Done")], [create_tool(CallRecorder())], provider
        )
        assert await agent.ask("go") == "Done"
        assert network.get_messages()[2].get("reasoning_content") == expected


async def test_openrouter_reasoning_details_are_merged_and_sent_back():
    text, encrypted_reasoning = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "data": "z"},
    )
    details = (
        dict(text, text="a"),
        dict(text, text="b"),
        dict(text, signature="s"),
        encrypted_reasoning,
    )
    deltas = [build_delta(reasoning_details=[detail]) for detail in details]
    step = build_event_stream(
        *deltas + [build_delta("tool_calls", tool_calls=[build_call_delta("set", {"pin": 1})])]
    )
    agent, network = create_test_agent(
        [step, build_text_response("Done")], [create_tool(CallRecorder())], "openrouter"
    )
    await agent.ask("go")
    expected = [dict(text, text="ab", signature="s"), encrypted_reasoning]
    assert network.get_messages()[2]["reasoning_details"] == expected


async def test_anthropic_blocks_are_sent_back_in_order_with_one_result_message():
    events = build_block_events(0, {"signature": "sig"}, type="thinking", thinking="", signature="")
    events += build_block_events(1, {"text": "On it"}, type="text", text="")
    events += build_block_events(2, type="redacted_thinking", data="d" * 1500)
    events += build_block_events(
        3, {"partial_json": '{"pin":1}'}, type="tool_use", id="a", name="set", input={}
    )
    events += build_block_events(4, type="text", text="") + build_block_events(
        5, type="tool_use", id="b", name="set"
    )
    replies = [
        build_event_stream(*events + build_stop_event("tool_use")),
        build_anthropic_text_response("Done"),
        build_anthropic_text_response("ok"),
    ]
    agent, network = create_test_agent(replies, [create_tool(CallRecorder())], "anthropic")
    await agent.ask("go")
    assert network.get_messages()[1]["content"] == [
        {"type": "thinking", "thinking": "", "signature": "sig"},
        {"type": "text", "text": "On it"},
        {"type": "redacted_thinking", "data": "d" * 1500},
        {"type": "tool_use", "id": "a", "name": "set", "input": {"pin": 1}},
        {"type": "tool_use", "id": "b", "name": "set", "input": {}},
    ]
    assert [result.get("is_error") for result in network.get_messages()[2]["content"]] == [
        None,
        True,
    ]
    await agent.ask("next")
    assert b"thinking" not in network.raw_requests[-1]


async def test_responses_api_keeps_phase_of_a_long_streamed_message():
    text = '"phase":"wrong" ' + "x" * 1200
    step = build_event_stream(
        {"type": "response.output_text.delta", "delta": text},
        {"type": "response.output_text.done", "text": text},
        build_item_event(type="message", phase="commentary", content=[{"text": text}]),
        build_item_event(type="function_call", call_id="c", name="set", arguments='{"pin":1}'),
        build_final_event(),
    )
    answer = build_event_stream(
        build_final_event(output=[{"type": "message", "content": [{"text": "Done"}]}])
    )
    agent, network = create_test_agent([step, answer], [create_tool(CallRecorder())], "openai")
    assert await agent.ask("go") == "Done"
    message, call = network.get_request(1)["input"][2:4]
    assert (message["content"], message["phase"], call["name"]) == (text, "commentary", "set")


async def test_responses_api_sends_back_reasoning_and_phase_and_counts_tokens():
    reasoning = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "e" * 1500}
    echo = [{"name": 'x","input_tokens":9', "input_tokens": {"type": "integer"}}] * 20
    step = build_event_stream(
        build_item_event(**reasoning),
        build_item_event(type="message", phase="commentary", content=[{"text": "On it"}]),
        build_item_event(
            type="function_call", id="fc", call_id="c", name="set", arguments='{"pin":1}'
        ),
        build_final_event(usage={"input_tokens": 1234, "output_tokens": 56}, tools=echo),
    )
    answer = build_event_stream(
        build_final_event(output=[{"type": "message", "content": [{"text": "Done"}]}])
    )
    agent, network = create_test_agent([step, answer], [create_tool(CallRecorder())], "openai")
    assert await agent.ask("go") == "Done"
    assert network.get_request(1)["store"] is False
    assert network.get_request(1)["input"][2:] == [
        reasoning,
        {"type": "message", "role": "assistant", "content": "On it", "phase": "commentary"},
        {"type": "function_call", "call_id": "c", "name": "set", "arguments": '{"pin":1}'},
        {"type": "function_call_output", "call_id": "c", "output": "OK"},
    ]
    assert (agent.model.tokens_in, agent.model.tokens_out) == (1234, 56)


async def test_calls_in_truncated_or_refused_reply_are_not_run():
    call_event = build_item_event(
        type="function_call", call_id="c", name="set", arguments='{"pin":1}'
    )
    filtered = {"reason": "content_filter"}
    use = build_block_events(0, {"partial_json": '{"pin":1}'}, type="tool_use", id="a", name="set")
    for provider, reply, cause in (
        ("custom", build_call_response("set", {"pin": 1}, "length"), "cut off"),
        ("custom", build_call_response("set", {"pin": 1}, "content_filter"), "content filter"),
        ("custom", build_call_response("set", '{"pin":1%s}' % (" " * 5000)), "too large"),
        ("anthropic", build_event_stream(*use + build_stop_event("max_tokens")), "cut off"),
        ("anthropic", build_event_stream(*use + build_stop_event("refusal")), "content filter"),
        ("openai", build_event_stream(call_event, build_final_event("incomplete")), "cut off"),
        ("openai", build_event_stream(
            call_event, build_final_event("incomplete", incomplete_details=filtered)), "filter"),
    ):  # fmt: skip
        run = CallRecorder()
        agent, _ = create_test_agent([reply], [create_tool(run)], provider)
        with raises(cause, "were not run"):
            await agent.ask("go")
        assert run.calls == [] and agent.history.size == 0


async def test_truncated_text_is_marked_and_refusal_is_quoted():
    replies = [
        build_event_stream(build_delta("length", content="Half")),
        build_event_stream(build_delta("length")),
    ]
    agent, _ = create_test_agent(
        replies + [build_event_stream(build_delta(refusal="Not that."), build_delta("stop"))]
    )
    assert await agent.ask("go") == "Half [cut: the model reached max_tokens]"
    with raises("Raise max_tokens"):
        await agent.ask("go")
    with raises("refused", "Its message: Not that."):
        await agent.ask("go")


async def test_think_section_is_removed_for_any_split():
    random = DeterministicRandom(7)
    for text, answer in (
        (" <think>a </thin> b</think>\n\nYes <think>", "Yes <think>"), ("<thin", "<thin"),
        ("<b>bold", "<b>bold"),
    ):  # fmt: skip
        for _ in range(ITERATION_COUNT // 15 + 1):
            deltas = [build_delta(content=fragment) for fragment in random.split_randomly(text, 9)]
            agent, _ = create_test_agent([build_event_stream(*deltas + [build_delta("stop")])])
            assert await agent.ask("go") == answer


async def test_oversized_event_is_streamed():
    def build_response(key, count):
        yield STREAM_HEADERS + encode_chunk(b'data: {"choices":[{"delta":{"%s":"' % key)
        for _ in range(count):
            yield encode_chunk(b"\\u00b0\\ud83c\\udf31" + b"x" * 982)
        yield encode_chunk(
            b'"}}]}\n\ndata: {"choices":[{"delta":{"content":"!"},"finish_reason":"stop"}]}'
        )
        yield LAST_CHUNK

    count, progress_events = 100 if ITERATION_COUNT > 10 else 12, [0]

    def record_event(kind, text):
        progress_events[0] += len(text)

    agent, _ = create_test_agent([build_response(key, count) for key in (b"content", b"padding")])
    answer = await agent.ask("go", record_event)
    assert progress_events[0] == count * 984 + 1
    assert answer.startswith("°🌱xxx") and answer.endswith("[cut: too long]")
    assert await agent.ask("go") == "!"


async def test_leading_padding_and_unclosed_stream_are_tolerated():
    padded = build_json_response(b" \n" * 2000 + b'{"choices":[{"message":{"content":"a"}}]}')
    agent, network = create_test_agent([padded, build_text_response("b")[:-1] + [HANG]])
    assert [await agent.ask("go"), await agent.ask("go")] == ["a", "b"]
    assert len(network.raw_requests) == 2


async def test_repeated_name_adds_no_call_and_bare_done_completes_no_call():
    run, closing = CallRecorder(), {"index": 0, "function": {"name": "feed", "arguments": ""}}
    unfinished = build_event_stream(
        build_delta(tool_calls=[build_call_delta("feed", "")]), b"[DONE]"
    )
    repeated = build_event_stream(
        build_delta(tool_calls=[build_call_delta("feed")]),
        build_delta("tool_calls", tool_calls=[closing]),
    )
    cut = build_event_stream(
        build_delta("length", tool_calls=[build_call_delta("feed", "")]), build_delta("stop")
    )
    agent, _ = create_test_agent(
        [unfinished, repeated, build_text_response("Fed"), cut], [Tool("feed", "", run)]
    )
    assert await agent.ask("go") == "Fed"
    with raises("cut off"):
        await agent.ask("go")
    assert run.calls == [{}]
