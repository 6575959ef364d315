"""Builds MIME messages, and extracts the text from untrusted ones."""

import base64
import re
import unicodedata
from collections.abc import Iterator
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import getaddresses
from typing import Any

from moteclaw import Fault
from moteclaw_host.node.tools.web import html_text

_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_ADDRESS_PATTERN = re.compile(
    rf"{_ATOM}(\.{_ATOM})*@[a-z0-9-]+(\.[a-z0-9-]+)+", re.ASCII | re.IGNORECASE
)
_MAX_RECIPIENTS, _MAX_HEADER_LENGTH, _MAX_BODY_LENGTH = 50, 2000, 100_000


def build_message(
    sender: str, recipients: dict[str, str], subject: str, body: str, parent: str
) -> bytes:
    """Build a message. `recipients` is keyed by header; `parent` is the Message-ID replied to."""
    addresses_by_header = {
        name: _parse_addresses(name.lower(), text) for name, text in recipients.items()
    }
    if not (addresses_by_header["To"] and subject.strip() and body.strip()):
        raise Fault("To send, give to, subject and body.")
    if len(body) > _MAX_BODY_LENGTH:
        raise Fault(f"The body may have {_MAX_BODY_LENGTH} characters.")
    if sum(map(len, addresses_by_header.values())) > _MAX_RECIPIENTS:
        raise Fault(f"A mail may have {_MAX_RECIPIENTS} recipients.")
    message = EmailMessage(_POLICY)
    message["From"] = sender
    for name, addresses in addresses_by_header.items():
        if addresses:
            message[name] = ", ".join(addresses)
    message["Subject"] = _validate_header_value("subject", subject)
    if re.fullmatch(r"<[!-;=?-~]+>", parent):
        for name in ("In-Reply-To", "References"):
            message.set_raw(name, parent)  # a long id would otherwise be encoded
    message.set_content(body)
    return message.as_bytes()


def format_message(data: bytes) -> str:
    """Format the bytes from `build_message`, so that the user approves exactly what is sent."""
    message = message_from_bytes(data, policy=policy.default)
    names = ("From", "To", "Cc", "Bcc", "Subject")
    headers = [f"{name}: {value.strip()}" for name, value in message.items() if name in names]
    return "\n".join([*headers, "", message.get_content().replace("\r\n", "\n").rstrip()])


def parse_message(raw: bytes) -> tuple[str, list[str]]:
    """Return the text and the attachment names from base64url data, which may be truncated."""
    data = base64.urlsafe_b64decode(raw[: len(raw) - (len(raw) % 4 == 1)] + b"==")
    message = message_from_bytes(data, policy=policy.default)
    text = "\n\n".join(_iter_text_parts(message)).replace("\r\n", "\n")
    return text, [name for part in message.walk() if (name := part.get_filename())]


def _iter_text_parts(part: Any) -> Iterator[str]:
    content_type = part.get_content_type()
    if part.is_multipart():
        children = part.get_payload()
        if content_type == "multipart/alternative":  # the first non-empty alternative
            yield from next(filter(None, (list(_iter_text_parts(child)) for child in children)), [])
            return
        for child in children:
            if content_type == "message/rfc822":
                yield f"Forwarded from {child['From']}: {child['Subject']}"
            yield from _iter_text_parts(child)
    elif content_type in ("text/plain", "text/html") and not part.is_attachment():
        data, charset = part.get_payload(decode=True), part.get_content_charset()
        if (
            text := html_text.html_to_markdown(data, charset, "")
            if content_type == "text/html"
            else _decode_plain_text(data, charset)
        ):
            yield text


def _decode_plain_text(data: bytes, charset: str | None) -> str:
    try:
        return data.decode(charset or "utf-8", "replace").strip()
    except LookupError:
        return f"[This part is in the unknown character set {charset}.]"


def _parse_addresses(name: str, text: str) -> list[str]:
    """Return the addresses without display names, which could be used to spoof a recipient."""
    if not (text := _validate_header_value(name, text).replace(";", ",").strip(", ")):
        return []
    addresses = [address for _, address in getaddresses([text])]
    if len(addresses) != text.count("@") or not all(map(_ADDRESS_PATTERN.fullmatch, addresses)):
        raise Fault(f"{name} must be addresses in ASCII, such as ann@example.com, with commas.")
    return addresses


def _validate_header_value(name: str, text: str) -> str:
    """Require one plain line. An encoded word is rejected, since it could hold a line break."""
    has_control_characters = any(
        unicodedata.category(character) in ("Cc", "Zl", "Zp") for character in text
    )
    if (
        has_control_characters
        or re.search(r"=\?.*\?=", text[:_MAX_HEADER_LENGTH])
        or len(text) > _MAX_HEADER_LENGTH
    ):
        raise Fault(f"{name} must be one plain line, of up to {_MAX_HEADER_LENGTH} characters.")
    return text.strip()
