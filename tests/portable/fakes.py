"""An in-memory network and other helpers, for both interpreters."""

import asyncio
import json
import sys

from moteclaw import Agent, Fault
from moteclaw.codec.text import load_json

# Iterations of each property test; fewer on a real or emulated microcontroller.
ITERATION_COUNT = 3 if sys.platform in ("rp2", "esp32") else 150
HANG = object()  # in a response: send nothing more, and stay open
CLOSE = object()  # in a response: close the connection


class DeterministicRandom:
    """Generates the same sequence on every interpreter."""

    def __init__(self, seed):
        self._state = seed % 65537 or 1

    def randrange(self, limit):
        self._state = self._state * 75 % 65537
        return self._state % limit

    def choice(self, options):
        return options[self.randrange(len(options))]

    def split_randomly(self, data, max_size):
        start = 0
        while start < len(data):
            size = 1 + self.randrange(max_size)
            yield data[start : start + size]
            start += size


class raises:
    """Like `pytest.raises`. The message must contain each of `fragments`."""

    def __init__(self, *fragments, kind=Fault):
        self._fragments, self._kind = fragments, kind

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        assert kind is not None, "nothing was raised"
        if not issubclass(kind, self._kind):
            return False
        self.message = str(error)
        for fragment in self._fragments:
            assert fragment in self.message, self.message
        return True


class FakeNetwork:
    """Answers each request with the next response: bytes, or an iterable of chunks and markers."""

    def __init__(self, responses):
        self.responses = list(responses)
        self.raw_requests = []  # each request as it was sent
        self.connection_count = self.open_connection_count = 0

    def get_request(self, index):
        return load_json(self.raw_requests[index].split(b"\r\n\r\n", 1)[1])

    def get_messages(self, index=-1):
        return self.get_request(index)["messages"]

    def log(self, text):
        pass

    async def wait_until_ready(self, use_tls):
        pass

    async def connect(self, use_tls, host, port):
        self.connection_count += 1
        self.open_connection_count += 1
        return _FakeConnection(self)


class _FakeConnection:
    def __init__(self, network):
        self._network, self._sent, self._chunks, self._unread = network, b"", iter(()), b""

    async def send(self, data):
        self._sent += bytes(data)
        head, separator, body = self._sent.partition(b"\r\n\r\n")
        if separator and len(body) == int(head.rsplit(b"Content-Length: ", 1)[1]):
            body.decode()  # a provider refuses invalid UTF-8, surrogates included
            assert b"\xed\xa0" not in body and b"\xed\xb8" not in body
            self._network.raw_requests.append(self._sent)
            response = self._network.responses.pop(0)
            self._chunks = iter((response,) if isinstance(response, bytes) else response)
            self._sent = b""

    async def receive(self, size):
        await asyncio.sleep(0)
        while not self._unread:
            try:
                chunk_data = next(self._chunks)
            except StopIteration:
                chunk_data = HANG
            if chunk_data is CLOSE:
                return b""
            if chunk_data is HANG:
                await asyncio.sleep(3600)
            self._unread = chunk_data
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def close(self):
        self._network.open_connection_count -= 1


def create_test_agent(responses, tools=(), provider="custom", **settings):
    network = FakeNetwork(responses)
    all_settings = {"model": "m", "api_key": "secret-key", "base_url": "https://model.test/v1"}
    # as on a board
    all_settings["limits.text_bytes"], all_settings["limits.history_bytes"] = 4096, 3072
    all_settings.update(settings)
    return Agent(tools, network=network, provider=provider, **all_settings), network


def encode_json(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def build_json_response(body, status=200, headers=""):
    data = encode_json(body)
    head = f"HTTP/1.1 {status} X\r\nContent-Type: application/json\r\n{headers}"
    return (head + f"Content-Length: {len(data)}\r\n\r\n").encode() + data


def build_error_response(status, message, code=None, headers="retry-after-ms: 1\r\n"):
    return build_json_response({"error": {"message": message, "code": code}}, status, headers)


STREAM_HEADERS = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
LAST_CHUNK = b"0\r\n\r\n"


def encode_chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def encode_event(value):
    name = value.get("type") if isinstance(value, dict) else None
    return encode_chunk(
        (f"event: {name}\n".encode() if name else b"") + b"data: %s\n\n" % encode_json(value)
    )


def build_event_stream(*events):
    return [STREAM_HEADERS] + [encode_event(value) for value in events] + [LAST_CHUNK]


def build_delta(finish_reason=None, **members):
    return {"choices": [{"delta": members, "finish_reason": finish_reason}]}


def build_text_response(text):
    return build_event_stream(build_delta(content=text), build_delta("stop"), b"[DONE]")


def build_call_delta(name, arguments="{}", call_id="c1", index=0):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": text}}


def build_call_response(name, arguments="{}", finish_reason="tool_calls"):
    return build_event_stream(
        build_delta(tool_calls=[build_call_delta(name, arguments)]),
        build_delta(finish_reason),
        b"[DONE]",
    )


class CallRecorder:
    """A tool function that records the arguments of each call."""

    def __init__(self, result=None):
        self.calls, self._result = [], result

    def __call__(self, **arguments):
        self.calls.append(arguments)
        return self._result


def read_capture(name):
    directory = __file__.rsplit("/", 1)[0] if "/" in __file__ else "."
    with open(f"{directory}/captures/llamacpp-{name}.response.http", "rb") as file:
        return file.read()
