"""Replaces the line tables in an .mpy file with one number per function.

Line tables take about 3 KB of a full board's heap. A function's number takes two bytes, and a
traceback shows it in place of the line. A merged function has a number for each of its members.
"""

import io
from collections.abc import Callable

from moteclaw_host.bundle.mpy_format import encode_uint, read_group, read_names, read_uint

_MAX_LINE_DELTA, _MAX_OFFSET_DELTA = 2047, 31  # of one entry in a line table

# Returns a number for each of a function's lines. The numbers must not decrease.
NumberLines = Callable[[list[int]], list[int]]


def replace_line_tables(code: bytes, number_lines: NumberLines) -> bytes:
    """Return `code` with the lines of each function replaced by `number_lines(lines)`."""
    stream = io.BytesIO(code)
    read_names(stream)
    return code[: stream.tell()] + _rewrite_function(stream, number_lines)


def _rewrite_function(stream: io.BytesIO, number_lines: NumberLines) -> bytes:
    """Read a function and those nested in it, and return them rewritten."""
    size, flags = divmod(read_uint(stream), 8)
    bytecode = _rewrite_prelude(io.BytesIO(stream.read(size)), number_lines)
    output = encode_uint(len(bytecode) * 8 + flags) + bytecode
    if flags & 4:
        output += encode_uint(child_count := read_uint(stream))
        output += b"".join(_rewrite_function(stream, number_lines) for _ in range(child_count))
    return output


def _rewrite_prelude(stream: io.BytesIO, number_lines: NumberLines) -> bytes:
    signature = read_group(stream)  # the bits are xSSSSEAA, and then xFSSKAED
    extension = list(enumerate(signature[1:]))
    positional_count = (signature[0] & 3) + sum((byte & 4) << shift for shift, byte in extension)
    keyword_count = sum((byte >> 3 & 1) << shift for shift, byte in extension)
    sizes = list(enumerate(read_group(stream)))  # each is xIIIIIIC
    cell_count = sum((byte & 1) << index for index, byte in sizes)
    info = io.BytesIO(stream.read(sum((byte >> 1 & 63) << 6 * index for index, byte in sizes)))
    names = b"".join(read_group(info) for _ in range(1 + positional_count + keyword_count))
    lines = _read_line_table(info)
    numbers = zip(lines, number_lines([*lines.values()]), strict=True)
    new_info = names + _encode_line_table(dict(numbers))
    return signature + _encode_sizes(len(new_info), cell_count) + new_info + stream.read()


def _read_line_table(table: io.BytesIO) -> dict[int, int]:
    """Return each line by the offset at which its bytecode starts."""
    offset, line, lines = 0, 1, dict[int, int]()
    while entry := table.read(1):
        if entry[0] & 0x80:
            offset_delta, line_delta = entry[0] & 15, (entry[0] & 0x70) << 4 | table.read(1)[0]
        else:
            offset_delta, line_delta = entry[0] & 31, entry[0] >> 5
        offset, line = offset + offset_delta, line + line_delta
        if line_delta:
            lines[offset] = line
    return lines


def _encode_line_table(lines: dict[int, int]) -> bytes:
    """Return the table for `lines`, which are by offset. The first one starts at offset 0."""
    table, offset, line = bytearray(), 0, 1
    for next_offset, next_line in lines.items():
        while line < next_line:
            remaining_bytes = next_offset - offset if table else 0
            offset_delta = min(remaining_bytes, _MAX_OFFSET_DELTA)
            if remaining_bytes or next_line - line <= 3:
                line_delta = min(next_line - line, 3) * (offset_delta == remaining_bytes)
                table.append(line_delta << 5 | offset_delta)
            else:
                line_delta = min(next_line - line, _MAX_LINE_DELTA)
                table += bytes([0x80 | line_delta >> 4 & 0x70, line_delta & 0xFF])
            offset, line = offset + offset_delta, line + line_delta
    return bytes(table)


def _encode_sizes(info_size: int, cell_count: int) -> bytes:
    byte = (info_size & 63) << 1 | cell_count & 1
    remaining = info_size >> 6, cell_count >> 1
    return bytes([byte | 0x80]) + _encode_sizes(*remaining) if any(remaining) else bytes([byte])
