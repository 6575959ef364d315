"""The credentials of a board's fallback portal."""

import contextlib
import io
import json
import secrets

lazy import segno.helpers

PORTAL_FILE = "portal.json"
_ALPHABET = "23456789abcdefghjkmnpqrstuvwxyz"  # without look-alikes
_PASSWORD_LENGTH = 12
_ADDRESS = "192.168.4.1"  # MicroPython's default on both ports


def build_portal_file(existing_file: bytes = b"") -> bytes:
    """Return `existing_file` if it is valid, so that a printed code stays so, or else a new one."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        document = json.loads(existing_file)
        if document["version"] == 1 and document["ssid"] and len(document["password"]) >= 8:
            return existing_file
    ssid, password = f"moteclaw-{_create_word(4)}", _create_word(_PASSWORD_LENGTH)
    return json.dumps({"version": 1, "ssid": ssid, "password": password}).encode()


def format_credentials(portal_file: bytes, encoding: str) -> str:
    """Return instructions, with a QR code that joins the access point if `encoding` can show it."""
    document, qr_code = json.loads(portal_file), io.StringIO()
    segno.helpers.make_wifi(document["ssid"], document["password"], "WPA").terminal(
        qr_code, compact=True
    )
    text = (
        f"If it cannot join WiFi, the board opens the network {document['ssid']}, with the "
        f"password {document['password']}.\nJoin that, and open http://{_ADDRESS}/. Keep this."
    )
    try:
        qr_code.getvalue().encode(encoding)
    except UnicodeError:
        return text
    return qr_code.getvalue() + text


def _create_word(length: int) -> str:
    return "".join(secrets.choice(_ALPHABET) for _ in range(length))
