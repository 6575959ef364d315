"""Buffered requests through the core's HTTP client, which avoids aiohttp's import time."""

from moteclaw.net import url
from moteclaw.net.http_client import HttpClient, HttpRequest


async def fetch_url(
    client: HttpClient,
    request_url: str,
    read_timeout_s: float,
    extra_headers: str = "",
    body: bytes = b"",
    max_response_bytes: int = 1_000_000,
) -> tuple[int, bytes]:
    """Send a GET, or a POST if `body` is given, and return `(status_code, body)`.

    `extra_headers` holds raw header lines. Redirects are not followed. Reading stops once more than
    `max_response_bytes` have arrived. Raises ValueError if `request_url` is not a plain URL.
    """
    body_chunks, data = [body] if body else [], bytearray()
    request = HttpRequest(
        client,
        url.parse_url(request_url),
        lambda: (extra_headers, lambda: body_chunks),
        read_timeout_s,
    )
    with await request.open():
        while len(data) <= max_response_bytes and (chunk := await request.read()):
            data += chunk
    return request.response.status, bytes(data)
