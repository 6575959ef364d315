from fakes import ITERATION_COUNT, DeterministicRandom, raises
from moteclaw.codec.json_parser import JsonParser, parse_json
from moteclaw.codec.spool import Spool
from moteclaw.codec.text import (
    TRUNCATION_MARKER,
    escape_json,
    iter_text_chunks,
    load_json,
    unescape_json,
)
from moteclaw.runtime import system

# Pairs of a character and one of its JSON encodings.
CHARACTER_ENCODINGS = (
    ("a", b"a"), ("°", "°".encode()), ("°", b"\\u00B0"), ("🌱", "🌱".encode()),
    ("🌱", b"\\ud83c\\udf31"), ("🌱", b"\\uD83C\\uDF31"), ('"', b'\\"'), ("\\", b"\\\\"),
    ("\n", b"\\n"), ("/", b"\\/"), ("\\ud83c", b"\\\\ud83c"), ("한", b"\\ud55c"), ("}", b"}"),
)  # fmt: skip


def generate_string(random, length):
    chosen = [random.choice(CHARACTER_ENCODINGS) for _ in range(length)]
    return "".join([pair[0] for pair in chosen]), b'"%s"' % b"".join([pair[1] for pair in chosen])


def test_invalid_json_accepted_by_micropython_is_rejected():
    for text in (
        b'{"a" 1}', b"[1 2]", b'{"a":1]', b'{"a":1,}', b"[1,]", b"{1:2}", b'{"a":1} x', b"",
        b'{"a":', b'"abc', b"nan", b"01", b"1.", b"tru", b'"\\x"', b'"\\u12zz"', b'"a\nb"',
        b'"\xff"', b'{"a":1,"a":2}', b"[" * 40 + b"]" * 40, b"9" * 50, b'{"a":1}{}', b"\x01 1",
    ):  # fmt: skip
        with raises(kind=ValueError):
            parse_json(text)


def test_deep_nesting_raises_value_error():
    with raises(kind=ValueError):
        load_json(b"[" * (ITERATION_COUNT * 8))


def test_lone_surrogate_becomes_replacement_character():
    assert load_json(b'"\\ud83cx\\udf31\\ud83c\\ud83c\\udf31"') == "\ufffdx\ufffd\ufffd🌱"


def test_surrogates_in_tool_result_are_not_sent():
    import json

    data = escape_json(json.loads('"a\\ud83c"'))
    assert data.startswith(b"a") and b"\xed" not in data and b"\\ud" not in data


def test_unselected_members_of_any_size_are_skipped():
    parser = JsonParser(keys="a b", unfiltered_keys="w")
    parser.feed(b'{"junk":[')
    for _ in range(ITERATION_COUNT * 10):
        parser.feed(b'{"a":"]}\\"","n":[1,2]},')
    parser.feed(b'0],"a":[{"w":0},{"b":1,"c":2},3],"w":{"x":{"y":1}}}')
    assert parser.close() == {"a": [{"w": 0}, {"b": 1}, 3], "w": {"x": {"y": 1}}}


def test_document_over_heap_budget_is_rejected():
    parser = JsonParser()
    parser.feed(b"[")
    with raises("too many", kind=ValueError):
        for _ in range(1000):
            parser.feed(b"1,2,3,4,5,")


def test_long_strings_round_trip_through_spool():
    random = DeterministicRandom(2)
    for _ in range(ITERATION_COUNT // 3):
        value, text = generate_string(random, 150 + random.randrange(500))
        spool = Spool()
        parser = JsonParser(lambda: spool)  # noqa: B023
        for part in random.split_randomly(b'{"s":%s}' % text, 300):
            parser.feed(part)
        parsed = parser.close()
        assert not isinstance(parsed["s"], str)
        assert "".join(list(iter_text_chunks(parsed["s"]))) == value
        stored = spool.store_json({"deep": [parsed, 1, None], "empty": {}})
        expected = {"deep": [{"s": value}, 1, None], "empty": {}}
        assert load_json(b"".join(list(stored.iter_chunks()))) == expected
        spool.close()


def test_full_spool_adds_truncation_marker():
    spool = Spool()
    blob, part = spool.create_blob(), b"x" * 4096
    for _ in range(33 * system.MEMORY_SCALE):
        blob.append(part)
    for text in blob.iter_text():
        last = text
    assert blob.is_truncated and last == TRUNCATION_MARKER
    spool.close()


def test_escape_truncates_at_max_bytes_with_marker():
    text = 'a"\\\n\x01°🌱' * 60
    assert unescape_json(escape_json(text)) == text
    cut = escape_json(text, 400)
    assert len(cut) <= 400 + len(TRUNCATION_MARKER)
    assert text.startswith(unescape_json(cut)[: -len(TRUNCATION_MARKER)]) and unescape_json(
        cut
    ).endswith(TRUNCATION_MARKER)
