"""The shipped root certificates. A board has memory only for the few that its hosts need.

The file starts with a line of JSON, {host or "*": [offset, ...]}. Records follow, as a zlib stream
if that line has "zlib", and offsets are relative to the first. A record has three big-endian
16-bit numbers, the offset and size of the subject and the size of the DER, and then the DER.
"""

import json
import struct
import sys
from binascii import a2b_base64

import deflate
import tls

from moteclaw.net import errors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from moteclaw.net.micro.network import Network

_ROOTS_PATH = f"{sys.modules['moteclaw'].__path__}/roots.bin"
_HEADER_SIZE = 6  # of a record in that file
_MAX_LOADED_ROOTS = 6  # about 2.5 KB each


def load_host_roots(network: "Network", host: str) -> None:
    """Make the network's TLS context trust `ca_file`, and the roots that `host` is known to use."""
    ca_file = network.settings["ca_file"]
    if not network.tls_context:
        context = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
        context.verify_mode = tls.CERT_REQUIRED  # type: ignore[attr-defined]
        try:
            for certificate in _read_pem_certificates(ca_file) if ca_file else ():
                context.load_verify_locations(certificate)
        except (OSError, ValueError):
            raise errors.create_ca_file_error(ca_file)
        network.tls_context, network.loaded_root_offsets, network.prepared_hosts = context, [], []
    with open(_ROOTS_PATH, "rb") as file:
        offsets_by_host = json.loads(file.readline())
    _load_roots(network, offsets_by_host.get(host, () if ca_file else offsets_by_host["*"]))
    network.prepared_hosts.append(host)


def load_chain_roots(network: "Network", chain: "list[bytes]") -> bool:
    """Load the roots that `chain` names as issuers, and return whether any was new.

    The TLS handshake still verifies the signatures.
    """
    new_offsets = []
    with open(_ROOTS_PATH, "rb") as file:
        for offset, subject, _ in _iter_roots(file):
            if offset not in network.loaded_root_offsets and any(
                subject in certificate_prefix for certificate_prefix in chain
            ):
                new_offsets.append(offset)
    if len(network.loaded_root_offsets) + len(new_offsets) > _MAX_LOADED_ROOTS:
        network.tls_context, network.prepared_hosts = None, []  # the next connection rebuilds it
        return False
    _load_roots(network, new_offsets)
    return bool(new_offsets)


def _load_roots(network: "Network", offsets: "list[int]") -> None:
    if offsets := [offset for offset in offsets if offset not in network.loaded_root_offsets]:
        with open(_ROOTS_PATH, "rb") as file:
            for offset, _, certificate in _iter_roots(file):
                if offset in offsets:
                    network.tls_context.load_verify_locations(certificate)
                    network.loaded_root_offsets.append(offset)
                if offset == max(offsets):
                    break


def _iter_roots(file: "Any") -> "Iterator[tuple[int, bytes, bytes]]":
    """Yield the offset, the subject and the DER of each root in `file`."""
    stream, offset = deflate.DeflateIO(file) if b'"zlib"' in file.readline() else file, 0
    while header := stream.read(_HEADER_SIZE):
        subject_offset, subject_size, size = struct.unpack(">HHH", header)
        certificate = stream.read(size)
        yield offset, certificate[subject_offset : subject_offset + subject_size], certificate
        offset += _HEADER_SIZE + size


def _read_pem_certificates(path: str) -> "list[bytes]":
    """Return the certificates of a PEM file as DER, the only format that a Pico's TLS accepts."""
    certificates: list[bytes] = []
    is_in_certificate = False
    with open(path, "rb") as file:
        for line in file:
            if b"-----" in line:
                is_in_certificate = b"BEGIN CERTIFICATE" in line
                certificates += [b""] * is_in_certificate
            elif is_in_certificate:
                certificates[-1] += a2b_base64(line)
    if not certificates:
        raise ValueError
    return certificates
