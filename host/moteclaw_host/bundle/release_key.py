"""This computer's key for signing releases, and the file that makes a board trust it."""

import base64
import contextlib
import json
import os
import time
from pathlib import Path

lazy from cryptography.exceptions import UnsupportedAlgorithm
lazy from cryptography.hazmat.primitives import hashes, serialization
lazy from cryptography.hazmat.primitives.asymmetric import padding, rsa

from moteclaw import Fault
from moteclaw.runtime.cpython import get_settings_path
from moteclaw.update.release import MAX_SIGNATURE_BYTES
from moteclaw_host.bundle import image

_KEY_BITS = 2048
_PUBLIC_EXPONENT = 65537  # the only one that a board verifies


def get_key_path() -> Path:
    return Path(get_settings_path()).with_name("release_key.pem")


def load_or_create_key() -> rsa.RSAPrivateKey:
    """Return the key. Its file, which is created if it is missing, gets the mode 0600."""
    path = get_key_path()
    try:
        if not path.exists():
            _create_key_file(path)
        if path.stat().st_mode & 0o077:  # as after a restore from a backup
            path.chmod(0o600)
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except OSError as error:
        raise Fault(f"Cannot use the release key {path}: {error.strerror}.") from None
    except ValueError, TypeError, UnsupportedAlgorithm:
        key = None
    if not (
        isinstance(key, rsa.RSAPrivateKey)
        and _KEY_BITS <= key.key_size <= MAX_SIGNATURE_BYTES * 8
        and key.public_key().public_numbers().e == _PUBLIC_EXPONENT
    ):
        raise Fault(
            f"{path} is not an unencrypted RSA key of 2048 to 4096 bits. Restore its backup, or "
            "delete it and run `moteclaw deploy` for each board by USB."
        )
    return key


def sign_manifest(manifest: bytes) -> bytes:
    return load_or_create_key().sign(manifest, padding.PKCS1v15(), hashes.SHA256())


def create_counter() -> int:
    """Return the counter of a new release: the Unix time in milliseconds."""
    return time.time_ns() // 1_000_000


def build_signing_file(existing_file: bytes = b"") -> bytes:
    """Return a board's signing.json for this computer's key, in place of `existing_file`.

    Its counter refuses every release from before the deployed firmware was installed here.
    """
    modulus = load_or_create_key().public_key().public_numbers().n
    document = {
        "modulus": base64.b64encode(modulus.to_bytes(-(-modulus.bit_length() // 8))).decode()
    }
    counter = max(path.stat().st_mtime_ns for path in image.find_sources().values()) // 1_000_000
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if has_same_key(existing_file, json.dumps(document).encode()):
            counter = max(counter, json.loads(existing_file)["counter"])
    counter = min(counter, create_counter())  # a later one came from a wrong clock
    return json.dumps({"version": 1, "counter": counter} | document).encode()


def has_same_key(first_file: bytes, second_file: bytes) -> bool:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return bool(json.loads(first_file)["modulus"] == json.loads(second_file)["modulus"])
    return False


def _create_key_file(path: Path) -> None:
    pem = rsa.generate_private_key(_PUBLIC_EXPONENT, _KEY_BITS).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with (
        contextlib.suppress(FileExistsError),  # another process has just created one
        open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        file.write(pem)
        file.flush()
        os.fsync(file.fileno())
