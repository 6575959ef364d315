"""Calls to the simulator, as lines of JSON over an inherited socket.

Replies are padded to blocks of 64 bytes, because `readline` makes a system call for each byte.
"""

import builtins
import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_socket = open(int(os.getenv("SIM_FD") or ""), "r+b")  # noqa: SIM115
_serial = 0
# A real board's event loop allocates nothing, so a short reply must fit in a fragmented heap.
_buffer = memoryview(bytearray(256))


def call(name: str, *arguments: object) -> "Any":
    global _serial
    _serial += 1
    tag = b"@%d " % _serial
    _socket.write(tag + json.dumps((name, arguments)).encode() + b"\n")
    while not (line := _socket.read(64)).startswith(tag):  # Ctrl-C may have orphaned an answer
        if not line:
            raise SystemExit
    _buffer[:64], size = line, 64
    while _buffer[size - 1] != 10 and size < len(_buffer):
        size += _socket.readinto(_buffer[size : size + 64])
    reply: Any = _buffer[len(tag) : size]
    while reply[-1] != 10:
        reply = bytes(reply) + _socket.read(64)
    error, result = json.loads(reply)
    if error:
        raise getattr(builtins, error)(result)
    return result


board = call("describe")
