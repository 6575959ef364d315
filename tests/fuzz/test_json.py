"""Fuzzes JSON against the standard library, and event streams against the OpenAI SDK."""

import json
import re

from fuzz.harness import REJECTED, fuzz_target, is_utf8, mutate_input, split_chunks
from moteclaw.codec.text import TRUNCATION_MARKER

CHARACTERS = (
    "a", " ", "}", ",", "°", "🌱", "한", "\x7f", "\u2028", "ud83c", r"\u00B0", r"\ud83c\udf31",
    r"\uD83C\uDF31", r"\ud83c", r"\udf31", r"\ud55c", r"\"", r"\\", r"\/", r"\n", r"\b", r"\u0000",
    r"\u0022", r"\u005C",
)  # fmt: skip
LITERALS = ("true", "false", "null", "0", "-0", "-12", "2.5", "1E2", "25e-2", "9007199254740993")
MUTATION_TOKENS = (*'{}[]:,"\\', "\\u", "\\ud8", "NaN", "Infinity", "[" * 40)


def generate_string(rng, max_length=5):
    return '"' + "".join(rng.choices(CHARACTERS, k=rng.randint(0, max_length))) + '"'


def generate_value(rng, depth=0, gaps=("", "", " ", "\r\n\t")):
    kind, gap = rng.randrange(2 if depth > 3 else 5), rng.choice(gaps)
    if kind == 0:
        return generate_string(rng, rng.choice((5,) * 9 + (400,)))
    if kind == 1:
        return rng.choice(LITERALS) + gap
    items = [generate_value(rng, depth + 1, gaps) for _ in range(rng.randrange(4))]
    if kind == 2:
        return f"[{gap}{','.join(items)}]"
    keys = rng.sample(('"a"', '"b"', '"w"', '"x"', '""', '"a b"', r'"\u00e9"'), len(items))
    return "{" + gap + ",".join(f"{k}{gap}:{v}" for k, v in zip(keys, items, strict=True)) + "}"


def parse_with_json(data, **options):
    """Parse `data` strictly, and replace each lone surrogate with U+FFFD."""
    try:
        parsed = json.loads(data.decode(), parse_constant=int, **options)
    except ValueError, RecursionError:
        return REJECTED
    return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(parsed, ensure_ascii=False)))


def filter_keys(parsed, keys, whole):
    if isinstance(parsed, list):
        return [filter_keys(item, keys, whole) for item in parsed]
    if not (keys and isinstance(parsed, dict)):
        return parsed
    kept = {key: filter_keys(parsed[key], keys, whole) for key in parsed if key in keys}
    return kept | {key: parsed[key] for key in parsed if key in whole}


def reject_duplicate_keys(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError
    return dict(pairs)


def has_imprecise_float(data):
    """Return whether `data` has a float whose last bit MicroPython may round differently."""
    return bool(re.search(rb"\d[eE][-+]?\d\d|\d{15}[.eE]|\.\d{14}", data))


def test_streaming_parser_matches_json_for_selected_keys():
    def generate_valid(rng):
        keys, whole = rng.choice((((), ()), (("a", "b"), ("w",))))
        return split_chunks(rng, generate_value(rng).encode()), keys, whole, rng.random() < 0.5

    def check_outcome(actual, chunks, keys, whole, spooled):
        assert actual == (
            expected := filter_keys(parse_with_json(b"".join(chunks)), keys, whole)
        ), expected

    fuzz_target("parse_json_stream", generate_valid, check_outcome, 600)


def test_streaming_parser_rejects_invalid_json():
    """It also rejects duplicate keys, over 32 levels, and numbers of over 40 characters."""

    def generate_mutated(rng):
        return (
            split_chunks(rng, mutate_input(rng, generate_value(rng).encode(), *MUTATION_TOKENS)),
            (),
            (),
            False,
        )

    def may_differ(chunks, *_):
        return not is_utf8(data := b"".join(chunks)) or has_imprecise_float(data)

    def check_outcome(actual, chunks, *_):
        expected = parse_with_json(
            data := b"".join(chunks), object_pairs_hook=reject_duplicate_keys
        )
        past_limit = actual == REJECTED and re.search(rb"\[{33}|[-+.\deE]{41}", data)
        assert actual == expected or past_limit or may_differ(chunks), expected

    fuzz_target("parse_json_stream", generate_mutated, check_outcome, 1500, may_differ)


def test_loads_matches_json_for_valid_documents():
    """MicroPython's parser also accepts much invalid JSON, such as a missing comma."""

    def generate_document(rng):
        data = generate_value(rng).encode()
        deep = b"[" * 3000
        return (
            rng.choices((data, mutate_input(rng, data, *MUTATION_TOKENS), deep), (50, 100, 1))[0],
        )

    def may_differ(data):
        return parse_with_json(data) == REJECTED or has_imprecise_float(data)

    def check_outcome(actual, data):
        assert actual == parse_with_json(data) or may_differ(data), parse_with_json(data)

    fuzz_target("parse_json", generate_document, check_outcome, 1500, may_differ)


def test_escaped_text_is_valid_json_within_limit():
    def generate_text(rng):
        characters = rng.choices('a"\\\n\x01\x7f°\ud7ff\ue000🌱', k=rng.randrange(400))
        return "".join(characters), rng.randrange(2000)

    def check_outcome(actual, text, limit):
        escaped, read_back = actual
        assert json.loads(b'"%s"' % escaped) == read_back
        assert len(escaped.removesuffix(TRUNCATION_MARKER.encode())) <= limit
        assert read_back == text or text.startswith(read_back[: -len(TRUNCATION_MARKER)])
        assert read_back == text or len(json.dumps(text, ensure_ascii=False).encode()) > limit

    fuzz_target("escape_text", generate_text, check_outcome, 200)


def generate_event_stream(rng):
    """Return a stream with LF or CR LF line ends. A lone CR is not supported."""
    lines = []
    for _ in range(rng.randint(1, 4)):
        name = rng.choice(("", "", "delta", "ping"))
        data = '{"a":' + generate_value(rng, 1, ("", "", " ", "\n")) + "}"
        data = rng.choice((data,) * 6 + ("[DONE]", "not JSON" if name == "ping" else "{}"))
        event = [rng.choice(("data:", "data: ")) + line for line in data.split("\n")]
        others = (": data: {", ":" + "data: " * 40, "id: 7", "retry: 10", "database: x", "dat")
        for line in rng.sample(others, rng.randrange(3)) + [f"event: {name}"] * bool(name):
            event.insert(rng.randint(0, len(event)), line)
        lines += event + [""] * rng.randint(1, 2)
    return "".join(line + rng.choice(("\n", "\r\n")) for line in lines).encode()


def test_event_stream_matches_openai_sdk():
    from openai._streaming import SSEDecoder

    def generate_valid(rng):
        return (split_chunks(rng, generate_event_stream(rng)),)

    def check_outcome(actual, chunks):
        events = SSEDecoder().iter_bytes(iter(chunks))
        payloads = [event.data for event in events if event.data and event.event != "ping"]
        expected = [
            {"type": "done"} if data == "[DONE]" else parse_with_json(data.encode())
            for data in payloads
        ]
        assert actual == expected, expected

    fuzz_target("parse_event_stream", generate_valid, check_outcome, 400)


def test_mutated_event_stream_is_parsed_or_rejected():
    def generate_mutated(rng):
        return (
            split_chunks(
                rng,
                mutate_input(rng, generate_event_stream(rng), *MUTATION_TOKENS, "data:", "\n\n"),
            ),
        )

    def check_outcome(actual, chunks):
        assert actual == REJECTED or len(actual) <= b"".join(chunks).count(b"data:")

    # as `loads` does
    fuzz_target(
        "parse_event_stream", generate_mutated, check_outcome, 600, may_differ=lambda chunks: True
    )
