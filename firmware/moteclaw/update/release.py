"""The format of a release, and the verification of its signature and files.

The manifest is a record file. Its header has the "board", a rising "counter", and the path
prefixes that the release "replaces". Each record has a file's "name", "size" and "sha256". A file
is served in parts, so that a board can use its one connection for other requests in between.
"""

import asyncio
from hashlib import sha256

MANIFEST_NAME, SIGNATURE_NAME = "manifest.jsonl", "manifest.sig"
MAX_MANIFEST_BYTES = 12_288
MAX_SIGNATURE_BYTES = 512
PART_BYTES = 32_768
# On a board: the "modulus" of the trusted key in Base64, and the lowest "counter" that it accepts.
SIGNING_FILE = "signing.json"
_SHA256_DIGEST_INFO = "3031300d060960864801650304020105000420"  # RFC 8017, section 9.2
_SQUARING_COUNT = 16  # for the public exponent 65537


def list_part_names(hex_digest: str, size: int) -> "list[str]":
    return [f"{hex_digest[:16]}.{index}" for index in range((size + PART_BYTES - 1) // PART_BYTES)]


async def compute_file_digest(path: str) -> bytes:
    """Return the SHA-256 of `path`. Other tasks run meanwhile."""
    digest = sha256()
    with open(path, "rb") as file:
        while data := file.read(1024):
            digest.update(data)
            await asyncio.sleep(0)
    return digest.digest()


async def is_valid_signature(modulus: bytes, signature: bytes, digest: bytes) -> bool:
    """Verify RSASSA-PKCS1-v1_5 with SHA-256, by comparing the whole expected encoding."""
    if len(signature) != len(modulus) or signature >= modulus:
        return False
    divisor, base = int.from_bytes(modulus, "big"), int.from_bytes(signature, "big")
    power = base
    for _ in range(_SQUARING_COUNT):  # `pow` would block the event loop for all of them
        power = power * power % divisor
        await asyncio.sleep(0)
    suffix = b"\0" + bytes.fromhex(_SHA256_DIGEST_INFO) + digest
    expected = b"\1" + b"\xff" * (len(modulus) - len(suffix) - 2) + suffix
    return power * base % divisor == int.from_bytes(expected, "big")
