"""Reads and writes the tables of an .mpy file, in version 6 of MicroPython's format."""

import io

HEADER_BYTES = 4
_STR, _BYTES, _TUPLE = 5, 6, 10  # object types; those in between have a length and data


def read_names(stream: io.BytesIO) -> list[bytes]:
    """Return the encoded entries of the table of names, and move to the module's code."""
    stream.seek(HEADER_BYTES)
    name_count, object_count = read_uint(stream), read_uint(stream)
    entries = []
    for _ in range(name_count):
        size = read_uint(stream)  # if it is odd, the name is built in, and has no data
        entries.append(encode_uint(size) + (b"" if size & 1 else stream.read(size // 2 + 1)))
    for _ in range(object_count):
        _skip_object(stream)
    return entries


def encode_name(text: str) -> bytes:
    """Return the entry for `text` in the table of names."""
    return encode_uint(len(text.encode()) * 2) + text.encode() + b"\0"


def encode_string(text: str) -> bytes:
    """Return the entry for `text` in the table of objects."""
    return bytes([_STR]) + encode_uint(len(text.encode())) + text.encode() + b"\0"


def _skip_object(stream: io.BytesIO) -> None:
    (object_type,) = stream.read(1)
    if object_type == _TUPLE:
        for _ in range(read_uint(stream)):
            _skip_object(stream)
    elif object_type >= _STR:
        stream.read(read_uint(stream) + (object_type in (_STR, _BYTES)))


def read_group(stream: io.BytesIO) -> bytes:
    """Read bytes up to the first whose top bit is clear."""
    group = stream.read(1)
    while group[-1] & 0x80:
        group += stream.read(1)
    return group


def read_uint(stream: io.BytesIO) -> int:
    return sum((byte & 127) << 7 * index for index, byte in enumerate(read_group(stream)[::-1]))


def encode_uint(value: int, continuation: int = 0) -> bytes:
    prefix = encode_uint(value >> 7, 0x80) if value >> 7 else b""
    return prefix + bytes([value & 127 | continuation])
