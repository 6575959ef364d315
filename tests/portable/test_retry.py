"""Failed model requests: retries, request adjustments and error messages."""

from fakes import (
    HANG,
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
from moteclaw import Tool

HTML = (
    b"HTTP/1.1 %d X\r\ncontent-type: text/html\r\nretry-after: 0\r\ncontent-length: 6\r\n\r\n<html>"
)


async def test_permanent_errors_are_reported_and_not_retried():
    wrapped = [{"error": {"message": "API key not valid.", "code": 400}}]
    upstream = {"message": "Provider returned error", "code": 402, "metadata": {"raw": "Pay up"}}
    for reply, expected_message in (
        (
            build_error_response(401, "Incorrect API key provided: secret-key"),
            ("api_key", "provided: ***"),
        ),
        (build_json_response(wrapped, 400), ("api_key",)),
        (
            build_error_response(404, "The model `m` does not exist", "model_not_found"),
            ("no model m",),
        ),
        (build_error_response(404, "Unknown request URL"), ("base_url",)),
        (HTML % 404, ("base_url",)),
        (HTML % 200, ("base_url",)),
        (build_json_response({"hello": 1}, 307, "Location: https://b.test/\r\n"), ("base_url",)),
        (build_error_response(429, "Quota", "insufficient_quota"), ("out of credit",)),
        (build_event_stream({"error": upstream}), ("out of credit", "Pay up")),
        (build_error_response(403, "Input was flagged by moderation"), ("content filter",)),
        (
            build_error_response(429, "Slow down", headers="Retry-After: 600\r\n"),
            ("rate", "again in 601 s"),
        ),
        (
            build_error_response(400, "prompt is too long: 213014 tokens"),
            ("too long for the model",),
        ),
        (build_error_response(400, "Unsafe", "1301"), ("content filter",)),
        (
            build_json_response(wrapped, 400).replace(b"application/json", b"text/event-stream"),
            ("api_key",),
        ),
        (build_error_response(400, "x" * 3000), ("(400)", "xxx...")),
    ):
        agent, network = create_test_agent([reply])
        with raises(*expected_message) as caught:
            await agent.ask("go")
        assert "secret-key" not in caught.message and len(caught.message) < 500
        assert len(network.raw_requests) == 1


async def test_transient_errors_are_retried():
    for reply in (
        build_error_response(429, "Slow down"), build_error_response(529, "Overloaded"), HTML % 502,
        build_error_response(400, "Failed to call a function", "tool_use_failed"),
        build_event_stream(build_delta(content="Hal"), {"error": {"code": 502, "message": "Down"}}),
        build_event_stream(build_delta("error")),
        build_event_stream(
            {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        ),
        build_event_stream(build_delta(content="Ends with no finish reason")),
        build_event_stream(b'{"choices":[{"delta":7}]}'),
    ):  # fmt: skip
        agent, _ = create_test_agent([reply, build_text_response("Fine")])
        progress_events = []
        assert await agent.ask("go", lambda kind, text: progress_events.append(kind)) == "Fine"  # noqa: B023
        assert progress_events[-2:] == ["note", "text"]


async def test_retry_after_is_parsed_in_every_format():
    date = "Date: Wed, 31 Dec 2025 23:59:50 GMT\r\nRetry-After: Thu, 01 Jan 2026 00:00:10 GMT\r\n"
    for headers, wait in (
        ("Retry-After: 7\r\n", "7.0"), ("Retry-After: 1.5\r\n", "1.5"), (date, "20.0"),
        ("retry-after-ms: 2500\r\nRetry-After: 9\r\n", "2.5"), ("Retry-After: soon\r\n", "0.5"),
    ):  # fmt: skip
        agent, _ = create_test_agent([build_error_response(429, "Slow down", headers=headers)])
        notes = []
        with raises("Stopped"):
            await agent.ask("go", lambda kind, text: (notes.append(text), agent.stop()))  # noqa: B023
        assert notes[0].endswith(f"Trying again in {wait} s."), notes


async def test_partial_header_times_out_and_is_retried():
    half = [b"HTTP/1.1 200 OK\r\nContent-Ty", HANG]
    agent, network = create_test_agent([half, half], limits={"silence_s": 1})
    with raises("model.test timed out"):
        await agent.ask("go")
    assert (len(network.raw_requests), network.open_connection_count) == (2, 0)


async def test_rejected_parameter_is_adjusted_for_later_requests():
    for error_message, key, value in (
        ("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'", "max_tokens", None),
        ("'temperature' does not support 0.5", "temperature", None),
        ("Unknown field stream_options", "stream_options", None),
        ("Function tools with reasoning_effort are not supported", "reasoning_effort", "none"),
        ("max_tokens is too large: 4096", "max_tokens", 2048),
        (
            "'max_tokens' or 'max_completion_tokens' is too large: maximum context length",
            "max_tokens",
            2048,
        ),
    ):
        agent, network = create_test_agent(
            [
                build_error_response(400, error_message),
                build_text_response("a"),
                build_text_response("b"),
            ],
            temperature=0.5,
        )
        assert [await agent.ask("go"), await agent.ask("go")] == ["a", "b"]
        assert network.get_request(0).get(key) != value == network.get_request(2).get(key)


async def test_rate_limit_413_keeps_history_and_reports_rate_limit():
    limited = build_error_response(
        413, "Request too large: reduce your message size", "rate_limit_exceeded"
    )
    agent, network = create_test_agent(
        [build_text_response("a")] + [limited] * 4 + [build_text_response("b")], provider="groq"
    )
    await agent.ask("first")
    with raises("rate limit", "Request too large"):
        await agent.ask("second")
    await agent.ask("third")
    assert network.get_messages()[1]["content"] == "first"
    assert network.get_request(2)["max_completion_tokens"] == 2048
    assert network.get_request(-1)["max_completion_tokens"] == 4096


async def test_rejected_reasoning_is_dropped_without_rerunning_tool():
    for error_message in ("Invalid signature", "property 'reasoning_content' is unsupported"):
        run = CallRecorder()
        step = build_event_stream(
            build_delta("stop", reasoning_content="hm", tool_calls=[build_call_delta("t")])
        )
        agent, network = create_test_agent(
            [step, build_error_response(400, error_message), build_text_response("a")],
            [Tool("t", "", run)],
        )
        assert await agent.ask("go") == "a"
        assert (
            b"hm" in network.raw_requests[1] and b"reasoning_content" not in network.raw_requests[2]
        )
        assert len(run.calls) == 1
