"""The scripted model validates requests, and the vendors' SDKs parse its responses."""

import http.client
import json

import anthropic
import openai
import pytest

from moteclaw_host.sim.scripted import Reply, ScriptedModel, ToolCall

REPLY = Reply("On it 🌱", [ToolCall("set", {"pin": 4})], reasoning="sealed")
USER_MESSAGE = {"role": "user", "content": "go"}
TOOL_CALL = {"id": "c", "type": "function", "function": {"name": "set", "arguments": "{}"}}
CALL_MESSAGE = {"role": "assistant", "content": "", "tool_calls": [TOOL_CALL]}
RESULT_MESSAGE = {"role": "tool", "tool_call_id": "c", "content": "OK"}


@pytest.fixture
def server():
    with ScriptedModel(lambda exchange: REPLY, tls=False) as model:
        yield model


def post_messages(server, messages):
    body = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
    connection = http.client.HTTPConnection(server.url.split("/")[2])
    headers = {"authorization": f"Bearer {server.key}", "content-type": "application/json"}
    connection.request("POST", "/v1/chat/completions", body.replace(b"@", b"\xed\xa0\xbc"), headers)
    with connection.getresponse() as response:
        response.read()
    connection.close()
    return response.status


def test_invalid_messages_return_400(server):
    assert post_messages(server, [USER_MESSAGE, CALL_MESSAGE, RESULT_MESSAGE]) == 200
    for messages in (
        [{"role": "user", "content": "@"}],
        [{"role": "user", "content": "\ud83c"}],
        [USER_MESSAGE, RESULT_MESSAGE],
        [USER_MESSAGE, CALL_MESSAGE, USER_MESSAGE],
        [USER_MESSAGE, CALL_MESSAGE, RESULT_MESSAGE, CALL_MESSAGE, RESULT_MESSAGE],
        [USER_MESSAGE, {"role": "assistant", "content": ""}, USER_MESSAGE],
    ):
        assert post_messages(server, messages) == 400


def test_missing_or_altered_reasoning_returns_400(server):
    post_messages(server, [USER_MESSAGE])
    call_message = CALL_MESSAGE | {"tool_calls": [TOOL_CALL | {"id": "call_1"}]}
    result = RESULT_MESSAGE | {"tool_call_id": "call_1"}
    assert post_messages(server, [USER_MESSAGE, call_message, result]) == 400
    assert (
        post_messages(server, [USER_MESSAGE, call_message | {"reasoning_content": "seal"}, result])
        == 400
    )
    assert (
        post_messages(
            server, [USER_MESSAGE, call_message | {"reasoning_content": "sealed"}, result]
        )
        == 200
    )


def test_openai_sdk_parses_chat_and_responses_streams(server):
    client = openai.OpenAI(base_url=server.url, api_key=server.key)
    with client.chat.completions.stream(model="m", messages=[USER_MESSAGE]) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == ("On it 🌱", '{"pin": 4}')
    with client.responses.stream(model="m", input=[USER_MESSAGE]) as stream:
        response = stream.get_final_response()
    assert response.output_text == "On it 🌱"
    assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]


def test_anthropic_sdk_parses_messages_stream(server):
    client = anthropic.Anthropic(base_url=server.url.removesuffix("/v1"), api_key=server.key)
    with client.messages.stream(model="m", max_tokens=99, messages=[USER_MESSAGE]) as stream:
        thinking, text, call = stream.get_final_message().content
    assert (thinking.signature, text.text, call.input) == ("sealed", "On it 🌱", {"pin": 4})
