"""The `web_fetch` and `http_request_json` tools."""

import contextlib
import json
from typing import Any

from moteclaw import Fault
from moteclaw_host.common import offload
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools.documents.extraction import extract_pdf_text
from moteclaw_host.node.tools.web import client, html_text

_DEFAULT_MAX_CHARS = 20_000
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


async def fetch_page(
    profile: Profile, url: str, maxChars: int = _DEFAULT_MAX_CHARS
) -> dict[str, Any]:
    if maxChars < 1:
        raise Fault("maxChars must be at least 1.")
    response = await client.send_request(profile, url if "://" in url else f"https://{url.strip()}")
    extractor, text = await _extract_text(response)
    return {
        "url": str(response.url.with_user(None)),
        "status": response.status,
        "extractor": extractor,
        "truncated": response.is_truncated or len(text) > maxChars,
        "length": len(text),
        "text": text[:maxChars],
    }


async def request_json(
    profile: Profile,
    url: str,
    method: str = "",
    headers: dict[str, Any] | None = None,
    json_body: dict[str, Any] | None = None,
) -> dict[str, Any]:
    method = method.strip().upper() or ("GET" if json_body is None else "POST")
    if method not in _METHODS:
        raise Fault(f"method must be one of {', '.join(_METHODS)}.")
    request_headers, body = {"accept": client.JSON_CONTENT_TYPE}, None
    if json_body is not None:
        request_headers["content-type"] = client.JSON_CONTENT_TYPE
        body = json.dumps(json_body).encode()
    request_headers |= {name.lower(): str(value) for name, value in (headers or {}).items()}
    response = await client.send_request(profile, url, method, request_headers, body)
    text = response.decode_body()
    if len(text) <= 2 * _DEFAULT_MAX_CHARS and not response.is_truncated:
        with contextlib.suppress(ValueError, RecursionError):
            return {"status": response.status, "json": json.loads(text)}
    is_truncated = response.is_truncated or len(text) > _DEFAULT_MAX_CHARS
    return {"status": response.status, "truncated": is_truncated, "text": text[:_DEFAULT_MAX_CHARS]}


async def _extract_text(response: client.Response) -> tuple[str, str]:
    """Return `(extractor_name, text)` for a PDF, HTML, JSON or plain text response."""
    first_bytes = response.body[:4096].lstrip().lower()
    if first_bytes.startswith(b"%pdf-"):
        if response.is_truncated:
            raise Fault("The PDF is over web.max_bytes, and a part of one cannot be read.")
        return "pdf", await extract_pdf_text(response.body)
    if "html" in response.content_type or first_bytes.startswith((b"<!doctype html", b"<html")):
        page = response.body, response.charset, str(response.url.with_user(None))
        return "html", await offload.run_in_subprocess(
            html_text.html_to_markdown, *page, description="Reading the page", timeout_s=30
        )
    if "\0" in (text := response.decode_body()):
        raise Fault(f"The response is not text, but {response.content_type}.")
    return "json" if "json" in response.content_type else "raw", text
