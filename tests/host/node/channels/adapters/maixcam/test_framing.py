"""Splitting a stream of concatenated JSON objects."""

import json
import random

import pytest

from moteclaw import Fault
from moteclaw_host.node.channels.adapters.maixcam.framing import (
    MAX_DEPTH,
    MAX_OBJECT_BYTES,
    JsonStreamSplitter,
)


def generate_value(rng, depth):
    def generate_text():
        return "".join(rng.choices('{}[]"\\\\ \n:,a人\U0001f4f7', k=rng.randrange(6)))

    kind = rng.randrange(5 if depth < 5 else 3) if depth else 4
    if kind < 3:
        return (generate_text(), rng.random(), None)[kind]
    members = [generate_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return members if kind == 3 else {generate_text(): member for member in members}


def generate_stream(rng):
    objects = [generate_value(rng, 0) for _ in range(rng.randrange(1, 6))]
    style = {"ensure_ascii": rng.random() < 0.5, "indent": rng.choice([None, 1])}
    texts = [json.dumps(each, **style) + rng.choice(["", "", "\r\n", " \t"]) for each in objects]
    return objects, "".join(texts).encode()


def split_in_random_chunks(data, rng):
    """Return the parsed objects, and the `Fault` that ended the stream, if any."""
    splitter, objects, max_chunk_bytes = JsonStreamSplitter(), [], rng.choice([1, 3, 50, 100_000])
    try:
        while data:
            size = rng.randint(1, max_chunk_bytes)
            objects.extend(splitter.feed(data[:size]))
            data = data[size:]
    except Fault as fault:
        return objects, str(fault)
    return objects, ""


def test_objects_round_trip_for_any_chunking():
    for rng in map(random.Random, range(400)):
        objects, data = generate_stream(rng)
        assert split_in_random_chunks(data, rng) == (objects, "")


def test_corrupt_stream_yields_same_prefix_as_json_decoder():
    for rng in map(random.Random, range(600)):
        data = bytearray(generate_stream(rng)[1])
        data[rng.randrange(len(data))] = rng.choice(b'{}[]"\\ x\0')
        expected, rest = [], data.decode(errors="surrogateescape").lstrip(" \t\r\n")
        while rest.startswith("{"):
            try:
                found, end = json.JSONDecoder().raw_decode(rest)
                rest[:end].encode()
            except ValueError:
                break
            expected, rest = [*expected, found], rest[end:].lstrip(" \t\r\n")
        assert split_in_random_chunks(bytes(data), rng)[0] == expected


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b'{"a":"' + b"x" * (MAX_OBJECT_BYTES - 8) + b'"}', ""),
        (b'{"a":"' + b"x" * (MAX_OBJECT_BYTES - 7) + b'"}', "bytes"),
        (b'{"a":"' + b"\\" * MAX_OBJECT_BYTES, "bytes"),
        (b'{"a":' + b"[" * (MAX_DEPTH - 1) + b"]" * (MAX_DEPTH - 1) + b"}", ""),
        (b'{"a":' + b"[" * MAX_DEPTH, "levels"),
        (b" " * 2 * MAX_OBJECT_BYTES + b"{}", ""),
        (b'{"a":' + b"9" * 5000 + b"}", "not JSON"),
        (b'{"a":"\xff"}', "UTF-8"),
        (b"[]", "not a JSON object"),
        (b"POST / HTTP/1.1\r\n\r\n{}", "not a JSON object"),
    ],
    ids=range(10),
)
def test_size_and_depth_limits_are_exact(data, why):
    for rng in map(random.Random, (0, 5)):
        found, fault = split_in_random_chunks(data, rng)
        assert why in fault and len(found) == (0 if why else 1)
