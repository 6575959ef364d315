"""The portal's protocols: its HTTP requests and page, its form, and its DNS replies."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

NOT_TRIED, JOINING, JOIN_FAILED, INVALID_FORM = 0, 1, 2, 3
_MAX_REQUEST_BYTES = 4096
_MAX_BODY_BYTES = 512
_MAX_LINE_BYTES = 100  # a longer line is truncated; no header that the portal reads needs more
_MAX_SSID_BYTES, _MIN_PASSWORD_BYTES, _MAX_PASSWORD_BYTES = 32, 8, 64


async def read_request(connection: "Any") -> "tuple[dict[str, str], bytes]":
    """Return the headers that the portal reads, in lower case, and the body.

    Raises ValueError if the request is too large or incomplete.
    """
    headers: dict[str, str] = {}
    buffer, size, body_size = b"", 0, -1
    while not 0 <= body_size <= len(buffer):
        if body_size < 0 and b"\n" in buffer:
            line, _, buffer = buffer.partition(b"\n")
            name, _, value = line[:_MAX_LINE_BYTES].strip().lower().partition(b":")
            if name in b"host origin content-length".split():
                headers[name.decode()] = value.strip().decode()
            elif not line.strip():
                body_size = int(headers.get("content-length", 0))
                if not 0 <= body_size <= _MAX_BODY_BYTES:
                    raise ValueError
        else:
            data = await connection.receive(256)
            if not data or (size := size + len(data)) > _MAX_REQUEST_BYTES:
                raise ValueError
            buffer = (buffer if body_size >= 0 else buffer[:_MAX_LINE_BYTES]) + data
    return headers, buffer[:body_size]


def parse_form(body: bytes, ssids: "list[str]") -> "tuple[str, str]":
    """Return the chosen SSID and password. Raise ValueError unless WiFi allows their lengths."""
    fields = {}
    for pair in body.replace(b"+", b" ").split(b"&"):
        name, _, value = pair.partition(b"=")
        value, *escaped_parts = value.split(b"%")
        for part in escaped_parts:
            value += bytes.fromhex(part[:2].decode()) + part[2:]
        fields[name.decode()] = value.decode()
    ssid, password = fields.get("ssid", ""), fields.get("password", "")
    if not ssid and 0 <= (index := int(fields.get("network", -1))) < len(ssids):
        ssid = ssids[index]
    is_valid_password = _MIN_PASSWORD_BYTES <= len(password.encode()) <= _MAX_PASSWORD_BYTES
    if not 0 < len(ssid.encode()) <= _MAX_SSID_BYTES or (password and not is_valid_password):
        raise ValueError
    return ssid, password


def iter_redirect(origin: str) -> "Iterator[str]":
    """An iPhone shows the portal only if the redirect has a body."""
    yield _build_head(f"302 Found\r\nLocation: {origin}/")
    yield f'<a href="{origin}/">Choose a WiFi network</a>'


def iter_page(ssids: "list[str]", state: int) -> "Iterator[str]":
    """Yield the response. It has nothing from the settings."""
    yield _build_head("200 OK")
    yield (
        '<!doctype html><html lang=en><meta name=viewport content="width=device-width">'
        "<title>moteclaw WiFi</title><style>:root{color-scheme:light dark}"
        "body{font:18px system-ui;max-width:26em;margin:auto;padding:1em;overflow-wrap:anywhere}"
    )
    yield (
        "label{display:block;margin:1em 0}bdi{white-space:pre-wrap}input:not([type=radio]),button"
        "{box-sizing:border-box;width:100%;padding:.5em;font:inherit}</style><h1>Choose WiFi</h1>"
    )
    if state == JOINING:
        yield (
            "<meta http-equiv=refresh content=5><p role=status>Joining. If the board's own "
            "network disappears, it has joined, and you can close this page."
        )
        return
    if state == JOIN_FAILED:
        yield "<p role=alert>Could not join. Check the password, and that the network is 2.4 GHz."
    elif state == INVALID_FORM:
        yield "<p role=alert>Choose a network. A password is empty, or has 8 to 63 characters."
    yield "<form method=post>"
    for index, ssid in enumerate(ssids):
        text = ssid.replace("&", "&amp;").replace("<", "&lt;")
        yield f"<label><input type=radio name=network value={index}> <bdi>{text}</bdi></label>"
    yield (
        "<label>Or another network<input name=ssid maxlength=32 autocapitalize=off></label><label>"
        "Password<input type=password name=password maxlength=64></label>"
        "<button>Join</button></form>"
    )


def _build_head(status: str) -> str:
    return (
        f"HTTP/1.1 {status}\r\nContent-Type: text/html; charset=utf-8\r\nConnection: close\r\n"
        "Cache-Control: no-store\r\nContent-Security-Policy: default-src 'none'; "
        "style-src 'unsafe-inline'; frame-ancestors 'none'\r\n\r\n"
    )


def build_dns_reply(query: bytes, address: str) -> bytes:
    """Answer a query for an A record with `address`, and any other with no record.

    Return b"" if `query` is not a standard query with one question.
    """
    end = query.find(b"\0", 12) + 5
    if not 12 < end <= len(query) or query[2] & 0xF8 or query[4:6] != b"\0\1":
        return b""
    answer_count = query[end - 4 : end] == b"\0\1\0\1"
    answer = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + bytes(map(int, address.split(".")))
    header = bytes((0x84 | query[2] & 1, 0, 0, 1, 0, answer_count, 0, 0, 0, 0))
    return query[:2] + header + query[12:end] + answer * answer_count
