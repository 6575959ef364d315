"""Checks that unbounded input does not make a parser's heap usage grow without bound."""

from fuzz.harness import run_on_micropython

HEAD, CHUNKED = b"HTTP/1.1 200 OK\r\n", b"transfer-encoding: chunked\r\n\r\n"
FILLER = b"x" * 240
UNBOUNDED_INPUTS = [
    ("http", b"", FILLER),
    ("http", HEAD, b"x####: %s\r\n" % FILLER),
    ("http", HEAD, b"connection: %s\r\n" % FILLER),
    ("http", HEAD + CHUNKED + b"1;", FILLER),
    ("http", HEAD + CHUNKED + b"0\r\n", b"x####: %s\r\n" % FILLER),
    ("events", b":", FILLER),
    ("events", b"event: ", FILLER),
    ("events", b"data:", b" " * 240),
    ("events", b'data: {"a":"', FILLER),
    ("events", b"data: [\n", b'data: "%s",\n' % FILLER),
    ("json", b'{"', FILLER),
    ("json", b"{", b'"####%s":1,' % FILLER),
    ("json", b'{"w":{', b'"####%s":1,' % FILLER),
    ("json", b'{"w":[', b'"####%s",' % (FILLER * 2)),
    ("json", b'{"a":[', b"{}," * 80),
    ("json", b'{"x":', b"[" * 240),
    ("json", b"1", b"1" * 240),
    ("frames", b"[", FILLER[:224]),
]


def test_unbounded_input_uses_bounded_heap():
    heap_growth = dict(
        zip(
            UNBOUNDED_INPUTS,
            run_on_micropython("measure_heap_growth", UNBOUNDED_INPUTS),
            strict=True,
        )
    )
    # The 10 KB document limit assumes 32-bit objects, and this MicroPython is 64-bit.
    assert not {(*case[:2], size) for case, size in heap_growth.items() if size > 20_000}
