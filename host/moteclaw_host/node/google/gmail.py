"""The `gmail` tool."""

import asyncio
import base64
import html
import re
from email import policy

from moteclaw import Fault
from moteclaw_host.common import offload
from moteclaw_host.node.google import mime
from moteclaw_host.node.google.api import (
    MAX_RESPONSE_BYTES,
    UNTRUSTED_NOTICE,
    GoogleClient,
    Json,
    NotFoundError,
    shorten_text,
)

_MESSAGES_PER_PAGE, _CHARACTERS_PER_PAGE = 10, 8000
_MAX_CONCURRENT_REQUESTS = 5  # Gmail limits concurrency per user
_HEADERS = ("From", "To", "Cc", "Reply-To", "Subject", "Message-ID")


async def run_tool(
    client: GoogleClient,
    action: str,
    query: str = "",
    id: str = "",
    page: str = "",
    **message_fields: str,
) -> Json | str:
    if action == "list":
        if any(message_fields.values()):
            raise Fault("To search, use query, as in: from:ann subject:tea is:unread")
        return await _list_messages(client, query, page)
    if action == "get":
        return await _get_message(client, id, page)
    return await _send_message(client, id, **message_fields)


async def _list_messages(client: GoogleClient, query: str, page: str) -> Json:
    response = await client.get_json(
        _build_messages_url(client), q=query, pageToken=page, maxResults=_MESSAGES_PER_PAGE
    )
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)

    async def fetch_summary(message_id: str) -> Json:
        async with semaphore:
            metadata, headers = await _fetch_metadata(client, message_id)
        summary = _summarize_message(client, metadata, headers, "From", "Subject")
        return summary | {"snippet": shorten_text(html.unescape(metadata.get("snippet", "")))}

    requests = [fetch_summary(message["id"]) for message in response.get("messages", [])]
    result: Json = {"note": UNTRUSTED_NOTICE, "messages": []}
    for outcome in await asyncio.gather(*requests, return_exceptions=True):
        if not isinstance(outcome, BaseException):
            result["messages"].append(outcome)
        elif not isinstance(outcome, NotFoundError):  # deleted since it was listed
            raise outcome
    return result | (
        {"next_page": response["nextPageToken"]} if "nextPageToken" in response else {}
    )


async def _get_message(client: GoogleClient, message_id: str, page: str) -> Json:
    if not re.fullmatch(r"([1-9][0-9]{0,5})?", page):
        raise Fault("For get, page is a number from 1.")
    metadata, headers = await _fetch_metadata(client, message_id)
    # Attachments may total 25 MB. The text precedes them, so a truncated response is enough.
    data = await client.get_bytes(
        _build_messages_url(client, message_id), format="raw", fields="raw"
    )
    if not (raw := re.search(rb'"raw"\s*:\s*"([\w-]*)', data)):
        raise Fault("Google did not give that message's text.")
    text, attachments = await offload.run_in_subprocess(
        mime.parse_message, raw[1], description="Reading the mail", timeout_s=30
    )
    page_number = int(page or 1)
    end = page_number * _CHARACTERS_PER_PAGE
    result = {"note": UNTRUSTED_NOTICE} | _summarize_message(
        client, metadata, headers, *_HEADERS[:-1]
    )
    optional_fields = {
        "attachments": [shorten_text(name, 80) for name in attachments[:20]],
        "cut": len(data) > MAX_RESPONSE_BYTES and "Only its first 3 MB were read.",
        "next_page": len(text) > end and str(page_number + 1),
    }
    result["text"] = text[end - _CHARACTERS_PER_PAGE : end]
    return result | {key: value for key, value in optional_fields.items() if value}


async def _send_message(
    client: GoogleClient,
    reply_to_id: str,
    to: str = "",
    cc: str = "",
    bcc: str = "",
    subject: str = "",
    body: str = "",
) -> str:
    request, parent = {}, ""
    if reply_to_id:
        metadata, headers = await _fetch_metadata(client, reply_to_id)
        request["threadId"], parent = metadata["threadId"], headers.get("message-id", "")
        subject = subject or "Re: " + re.sub(r"(?i)^(re: *)+", "", headers.get("subject", ""))
    recipients = {"To": to, "Cc": cc, "Bcc": bcc}
    data = mime.build_message(client.account.email, recipients, subject, body, parent)
    request["raw"] = base64.urlsafe_b64encode(data).decode()
    await client.post_with_approval(
        f"Send this mail?\n{mime.format_message(data)}",
        _build_messages_url(client, "send"),
        request,
    )
    return "Sent."


async def _fetch_metadata(client: GoogleClient, message_id: str) -> tuple[Json, dict[str, str]]:
    """Return a message's metadata, and its decoded headers by lower-case name."""
    if not re.fullmatch(r"[0-9a-f]{1,32}", message_id):
        raise Fault("id must be one that list gave.")
    metadata = await client.get_json(
        _build_messages_url(client, message_id), format="metadata", metadataHeaders=_HEADERS
    )
    return metadata, {
        header["name"].lower(): shorten_text(
            policy.default.header_factory("Text", header["value"][:2000])
        )
        for header in metadata.get("payload", {}).get("headers", [])[:50]
    }


def _summarize_message(
    client: GoogleClient, metadata: Json, headers: dict[str, str], *names: str
) -> Json:
    summary: Json = {
        "id": metadata["id"],
        "date": client.zone.format_short(int(metadata["internalDate"]) // 1000),
    }
    summary |= {name: headers[name] for name in map(str.lower, names) if name in headers}
    return summary | ({"unread": True} if "UNREAD" in metadata.get("labelIds", []) else {})


def _build_messages_url(client: GoogleClient, *segments: str) -> str:
    return "/".join(
        [client.build_url("gmail.googleapis.com", "/gmail/v1/users/me/messages"), *segments]
    )
