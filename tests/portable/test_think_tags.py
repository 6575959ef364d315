"""Reasoning in a reply's text, with no opening tag."""

from fakes import (
    ITERATION_COUNT,
    CallRecorder,
    DeterministicRandom,
    build_call_delta,
    build_delta,
    build_event_stream,
    build_text_response,
    create_test_agent,
    raises,
)
from moteclaw import Tool

ANSWER = "The bed is moist."


def stream_chunks(chunks, finish="stop"):
    return build_event_stream(
        *[build_delta(content=chunk) for chunk in chunks] + [build_delta(finish)]
    )


async def ask_and_watch(agent):
    """Return the answer, and the streamed text split at each note."""
    segments = [""]

    def record_event(kind, text):
        if kind == "note":
            segments.append("")
        elif kind == "text":
            segments[-1] += text

    return await agent.ask("go", record_event), segments


async def test_only_the_answer_is_delivered_and_stored_for_any_split():
    random = DeterministicRandom(3)
    for text in (
        "reasoning...</think>" + ANSWER,
        "1 < 2, so </thin\n</think>\n\n" + ANSWER,
        "</think>" + ANSWER,
        "<think>a</think>reasoning</think>" + ANSWER,
        "reasoning</thinking> " + ANSWER,
        "<thinking>reasoning</thinking>" + ANSWER,
    ):
        for _ in range(ITERATION_COUNT // 30 + 1):
            agent, network = create_test_agent(
                [stream_chunks(random.split_randomly(text, 9)), build_text_response("ok")]
            )
            answer, segments = await ask_and_watch(agent)
            assert (answer, segments[-1]) == (ANSWER, ANSWER), text
            await agent.ask("next")
            assert network.get_messages()[2]["content"] == ANSWER


async def test_reasoning_that_arrives_with_its_closing_tag_is_never_streamed():
    agent, _ = create_test_agent([build_text_response("reasoning...</think>" + ANSWER)])
    assert await ask_and_watch(agent) == (ANSWER, [ANSWER])


async def test_later_replies_are_buffered_until_one_has_no_closing_tag():
    reasoning = ["reason", "ing", "</think>", ANSWER]
    replies = [reasoning, reasoning, ["No ", "reasoning"], reasoning]
    agent, _ = create_test_agent([stream_chunks(chunks) for chunks in replies])
    assert await ask_and_watch(agent) == (ANSWER, ["reasoning", ANSWER])
    assert await ask_and_watch(agent) == (ANSWER, [ANSWER])
    assert await ask_and_watch(agent) == ("No reasoning", ["No reasoning"])
    assert await ask_and_watch(agent) == (ANSWER, ["reasoning", ANSWER])


async def test_buffered_reasoning_that_reaches_max_tokens_is_not_an_answer():
    agent, _ = create_test_agent(
        [build_text_response("a</think>b"), stream_chunks(["reasoning"], "length")]
    )
    await agent.ask("go")
    with raises("Raise max_tokens"):
        await agent.ask("go")


async def test_reasoning_does_not_count_toward_text_bytes():
    agent, _ = create_test_agent([stream_chunks(["r" * 500] * 10 + ["</think>", ANSWER])])
    assert await agent.ask("go") == ANSWER


async def test_reasoning_before_a_call_is_not_sent_back():
    step = build_event_stream(
        build_delta(content="reasoning</think>"),
        build_delta("stop", tool_calls=[build_call_delta("t")]),
    )
    agent, network = create_test_agent(
        [step, build_text_response("Done")], [Tool("t", "", CallRecorder())]
    )
    assert await ask_and_watch(agent) == ("Done", ["Done"])
    assert network.get_messages()[2]["content"] == ""


async def test_answer_that_mentions_a_tag_is_kept():
    for chunks in (
        ["It ends with `", "</think>", "`."],
        ["Use <think>", " and </think> around it."],
        ["1 <", " 2 <"],
    ):
        agent, _ = create_test_agent([stream_chunks(chunks)])
        assert await ask_and_watch(agent) == ("".join(chunks), ["".join(chunks)])
