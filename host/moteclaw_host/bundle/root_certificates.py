"""Packs certifi's root certificates into the roots.bin file that a board reads."""

import json
import struct
import warnings
import zlib

lazy from cryptography import x509
lazy from cryptography.hazmat.primitives.serialization import Encoding

ROOTS_PATH = "lib/moteclaw/roots.bin"
_WINDOW_BITS = 12
_GTS, _ISRG = ("GTS Root R4", "GTS Root R1"), ("ISRG Root X1",)
# A wrong entry costs one extra handshake, during which the board finds the correct root.
EXPECTED_ROOTS_BY_HOST = {
    "api.openai.com": _GTS[:1] + _ISRG,
    "api.anthropic.com": _GTS[:1],
    "openrouter.ai": _GTS[:1],
    "generativelanguage.googleapis.com": _GTS,
    "api.groq.com": _GTS[:1] + _ISRG,
    "integrate.api.nvidia.com": ("Amazon Root CA 1",),
    "api.telegram.org": ("Go Daddy Root Certificate Authority - G2",),
    "*": _ISRG,
}


def pack_roots(pem: bytes) -> bytes:
    """Return a JSON line of root offsets by host, followed by one record per root in `pem`.

    A record has the offset and size of the subject in the certificate, its size, and its DER.
    """
    records, offsets = bytearray(), {}
    expected_names = {name for names in EXPECTED_ROOTS_BY_HOST.values() for name in names}
    with warnings.catch_warnings(action="ignore"):  # some old roots have a serial number of 0
        roots = x509.load_pem_x509_certificates(pem)
        # A board reads from the start, so the expected roots are first.
        for root in sorted(roots, key=lambda root: _get_common_name(root) not in expected_names):
            offsets[_get_common_name(root)] = len(records)
            subject = root.subject.public_bytes()
            der = _blank_signature(root.public_bytes(Encoding.DER), root.tbs_certificate_bytes)
            records += struct.pack(">HHH", der.index(subject), len(subject), len(der)) + der
    hosts = {
        host: [offsets[name] for name in names if name in offsets] or [0]
        for host, names in EXPECTED_ROOTS_BY_HOST.items()
    }
    return json.dumps(hosts, separators=(",", ":")).encode() + b"\n" + records


def compress_roots(packed: bytes) -> bytes:
    """Return the result of `pack_roots` with its records as a zlib stream."""
    header, _, records = packed.partition(b"\n")
    header = json.dumps(json.loads(header) | {"zlib": True}, separators=(",", ":")).encode()
    return header + b"\n" + zlib.compress(records, 9, _WINDOW_BITS)


def _get_common_name(root: x509.Certificate) -> str:
    names = root.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(names[0].value) if names else ""


def _blank_signature(der: bytes, signed_part: bytes) -> bytes:
    """Return the certificate with a one-byte signature, which saves a third of its flash and RAM.

    A root is trusted for being in this file, so mbedTLS never verifies its own signature.
    """
    algorithm = der.partition(signed_part)[2]
    body = signed_part + algorithm[: 2 + algorithm[1]] + b"\x03\x02\x00\x00"
    return struct.pack(">BBH", 0x30, 0x82, len(body)) + body
