"""The board's signature check, on both interpreters, against `cryptography`."""

import asyncio
import hashlib
import json
import random
import subprocess

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from moteclaw.update import release
from moteclaw_host.common import conda

MICROPYTHON_SCRIPT = """
import json, sys
exec(open(sys.argv[1]).read())
cases = json.load(open(sys.argv[2]))
print(json.dumps([asyncio.run(is_valid_signature(*map(bytes.fromhex, case))) for case in cases]))
"""
DIGEST_INFO = bytes.fromhex("3031300d060960864801650304020105000420")


def generate_signatures(key, message, rng):
    """Yield a valid signature, altered ones, and ones of encodings that lenient parsers accept."""
    numbers, size = key.private_numbers(), key.key_size // 8
    modulus, digest = numbers.public_numbers.n, hashlib.sha256(message).digest()
    yield (signature := key.sign(message, padding.PKCS1v15(), hashes.SHA256()))
    yield key.sign(message + b"!", padding.PKCS1v15(), hashes.SHA256())
    yield key.sign(message, padding.PKCS1v15(), hashes.SHA3_256())
    yield key.sign(message, padding.PSS(padding.MGF1(hashes.SHA256()), 32), hashes.SHA256())
    yield from (b"", signature[1:], b"\0" + signature, signature + b"\0", bytes(size))
    yield from (number.to_bytes(size) for number in (1, modulus - 1, modulus))
    yield (int.from_bytes(signature) + modulus).to_bytes(size + 1).removeprefix(b"\0")
    for _ in range(5):
        yield (int.from_bytes(signature) ^ 1 << rng.randrange(size * 8)).to_bytes(size)
    suffix = b"\0" + DIGEST_INFO + digest
    for encoding in (
        (b"\0\1" + b"\xff" * 8 + suffix).ljust(size, b"x"),
        b"\0\2" + suffix.rjust(size - 2, b"\xff"),
        b"\0\1\xfe" + suffix.rjust(size - 3, b"\xff"),
    ):
        yield pow(int.from_bytes(encoding), numbers.d, modulus).to_bytes(size)


def is_accepted_by_cryptography(key, signature, message):
    try:
        key.public_key().verify(signature, message, padding.PKCS1v15(), hashes.SHA256())
    except InvalidSignature:
        return False
    return True


def test_verdicts_equal_those_of_cryptography(tmp_path):
    rng, cases, expected = random.Random(1), [], []
    for key in (rsa.generate_private_key(65537, bits) for bits in (2048, 3072)):
        modulus = key.public_key().public_numbers().n.to_bytes(key.key_size // 8)
        for message in (b"", rng.randbytes(3000)):
            for signature in generate_signatures(key, message, rng):
                cases.append([modulus, signature, hashlib.sha256(message).digest()])
                expected.append(is_accepted_by_cryptography(key, signature, message))
    assert expected.count(True) == 4
    assert [asyncio.run(release.is_valid_signature(*case)) for case in cases] == expected
    (path := tmp_path / "cases.json").write_text(json.dumps(cases, default=bytes.hex))
    command = [conda.find_micropython()[0], "-c", MICROPYTHON_SCRIPT, release.__file__, path]
    assert json.loads(subprocess.check_output(command)) == expected
