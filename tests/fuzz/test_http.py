"""Fuzzes the HTTP parser against h11, and the URL parser against urllib."""

import re
import string
from urllib.parse import quote, urlsplit

import h11

from fuzz.harness import REJECTED, fuzz_target, mutate_input, split_chunks


def generate_response(rng):
    status = rng.choice((200, 200, 200, 204, 304, 404, 429, 503))
    body = rng.choice((b"", b"0\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n", rng.randbytes(40)))
    body = b"" if status in (204, 304) else body
    optional = [
        (b"Set-Cookie", b"\xfe" * rng.choice((1, 700))),
        (b"Content-Type", rng.choice((b"text/plain", b"text/html; title=caf\xe9"))),
        (b"X-Note", b"content-length: 3"),
        (b"Retry-After", b"%d" % rng.randrange(99)),
        (b"Connection", rng.choice((b"close", b"keep-alive, Close"))),
        (b"Connection", b"keep-alive"),
    ]
    headers = rng.sample(optional, rng.randrange(4))
    framing = rng.choice(("length", "chunks", "both", "close"))
    if framing in ("length", "both"):
        headers += [(b"Content-Length", b"%0*d" % (rng.randrange(4), len(body)))]
        headers += headers[-1:] * (rng.random() < 0.1)
    if framing in ("chunks", "both"):
        headers += [(b"Transfer-Encoding", rng.choice((b"chunked", b"Chunked")))]
        size = rng.choice((b"%x", b"%X", b"%04x", b"%x;a=b", b"%x "))
        chunks = [size % len(part) + b"\r\n" + part + b"\r\n" for part in split_chunks(rng, body)]
        trailer = rng.choice((b"", b"Content-Length-Was: 9\r\n"))
        body = b"" if status in (204, 304) else b"".join(chunks) + b"0\r\n" + trailer + b"\r\n"
    rng.shuffle(headers)
    end, case = rng.choice((b"\r\n", b"\r\n", b"\n")), rng.choice((bytes, bytes.upper))
    reason = rng.choice((b"", b" ", b" OK", b" " + b"long " * 50))
    lines = [b"HTTP/1.%d %d%s" % (rng.random() < 0.9, status, reason)]
    lines += [case(name) + rng.choice((b":", b": ", b":\t ")) + value for name, value in headers]
    interim_response = rng.choice((b"", b"", b"HTTP/1.1 103 Early\r\nRetry-After: 1\r\n\r\n"))
    return interim_response + end.join(lines) + end * 2 + body


def parse_with_h11(data):
    client, body = h11.Connection(h11.CLIENT), b""
    client.send(h11.Request(method="POST", target="/", headers=[("Host", "a")]))
    client.send(h11.EndOfMessage())
    client.receive_data(data)
    try:
        while not isinstance(event := client.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                client.receive_data(b"")
            elif isinstance(event, h11.Response):
                status, retry_after = event.status_code, dict(event.headers).get(b"retry-after")
            elif isinstance(event, h11.Data):
                body += event.data
    except h11.RemoteProtocolError:
        return REJECTED
    reusable = client.our_state is h11.DONE and client.trailing_data == (b"", False)
    return [status, body, reusable, retry_after and retry_after.decode(errors="replace")]


def test_valid_response_matches_h11():
    def generate_valid(rng):
        return (split_chunks(rng, generate_response(rng)),)

    def check_outcome(actual, chunks):
        assert actual == (expected := parse_with_h11(b"".join(chunks))) != REJECTED, expected

    fuzz_target("parse_http", generate_valid, check_outcome, 600)


def test_mutated_response_framing_matches_h11():
    """The parser skips lines that h11 rejects, and does not support folded or list values."""

    def generate_mutated(rng):
        tokens = ("Content-Length: 2\r\n", ";", ":", "\r\n")
        return (split_chunks(rng, mutate_input(rng, generate_response(rng), *tokens)),)

    def check_outcome(actual, chunks):
        expected = parse_with_h11(data := b"".join(chunks))
        if REJECTED not in (actual, expected) and not re.search(rb"\n[ \t]|\n\r\r|x{200}", data):
            assert actual[:2] == expected[:2], expected

    fuzz_target("parse_http", generate_mutated, check_outcome, 1500)


def generate_url(rng):
    parts = (
        ("http://", "https://", "HTTPS://", "Http://"),
        ("a.test", "API.b-c.test", "10.0.0.1", "[::1]", "[fe80::1:2]", "my_host"),
        ("", "", ":80", ":8443", ":65535"),
        ("", "/", "/v1/chat", "/a:b@c", "/a%20b//", "/café"),
        ("", "", "?q=1", "?next=http://b/c"),
        ("", "", "#top"),
    )
    return "".join(rng.choice(options) for options in parts)


def parse_with_urllib(text):
    try:
        parts = urlsplit(text)
        origin = [parts.scheme == "https", parts.hostname, parts.port]
    except ValueError:
        return REJECTED
    origin[2] = origin[2] or (443 if origin[0] else 80)
    path = (parts.path or "/") + "?" * ("?" in text.partition("#")[0]) + parts.query
    return [origin, parts.netloc.lower(), quote(path, string.punctuation)]


def test_url_matches_urllib_or_is_rejected():
    def generate_valid(rng):
        return (generate_url(rng),)

    def generate_mutated(rng):
        return (mutate_input(rng, generate_url(rng), *"@:[]/?#\\"),)

    def assert_matches(actual, text):
        assert actual == parse_with_urllib(text), parse_with_urllib(text)

    def assert_matches_or_rejected(actual, text):
        if actual != REJECTED:
            # connecting checks an address
            if parse_with_urllib(text) != REJECTED or "[" not in actual[1]:
                assert_matches(actual, text)
            assert re.fullmatch("[!-~]+", actual[1] + actual[2]), "it is not fit for a request"
            assert len(actual[0][1]) < 254, "it is not fit for a DNS question"

    fuzz_target("parse_url", generate_valid, assert_matches, 200)
    fuzz_target("parse_url", generate_mutated, assert_matches_or_rejected, 1500)
