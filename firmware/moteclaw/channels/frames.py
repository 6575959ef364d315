"""JSON messages in short, checksummed frames that share a serial port with the console.

A frame is one line: 0x1E, "#", a kind, eight hex digits, a payload and 0x1F. The kind is "+" if
more frames follow and "." for a message's last; a board acknowledges each with one of kind "!".
The digits are the CRC-32 of the message so far, which also detects a lost frame. The "#" makes
a frame a comment if the Python REPL receives it. The 0x1F prevents a frame whose start was lost
from being interpreted as typed input.
"""

from binascii import crc32

from moteclaw.codec.text import iter_text_chunks, load_json
from moteclaw.dispatcher import APPROVAL_INSTRUCTIONS
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from moteclaw.channels.console import Console

_MAX_PAYLOAD_BYTES = 224  # an ESP32's serial input buffer holds 260 bytes


def encode_frames(message: "Any") -> "Iterator[bytes]":
    pending, crc = b"", 0
    for chunk in _iter_json_chunks(message):
        pending += chunk
        while len(pending) > _MAX_PAYLOAD_BYTES:
            payload, pending = pending[:_MAX_PAYLOAD_BYTES], pending[_MAX_PAYLOAD_BYTES:]
            crc = crc32(payload, crc)
            yield b"\x1e#+%08x%s\x1f\n" % (crc, payload)
    yield b"\x1e#.%08x%s\x1f\n" % (crc32(pending, crc), pending)


def _iter_json_chunks(message: "Any") -> "Iterator[bytes]":
    """Yield JSON in chunks, since a full heap has no block for a copy of a long result."""
    result = message.get("result") if isinstance(message, dict) else None
    is_long = isinstance(result, str) and len(result) > _MAX_PAYLOAD_BYTES
    if not (is_long or hasattr(result, "iter_chunks")):
        yield system.to_json(message)
        return
    yield system.to_json({k: v for k, v in message.items() if k != "result"})[:-1] + b',"result":"'
    for text in iter_text_chunks(result):
        for start in range(0, len(text), _MAX_PAYLOAD_BYTES):
            yield system.to_json(text[start : start + _MAX_PAYLOAD_BYTES])[1:-1]
    yield b'"}'


class FrameAssembler:
    """Reassembles messages. A sender that gets no acknowledgement restarts its message."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._data = b""
        self._crc = 0

    def has_partial_message(self) -> bool:
        return bool(self._data)

    def feed(self, frame: bytes) -> "tuple[bool, bytes | None]":
        """Process `frame`, without its start byte and line end. Return `(accepted, message)`.

        `message` is None until it is complete, and empty if it exceeds `max_bytes`.
        """
        kind, checksum, payload = frame[:2], frame[2:10], frame[10:-1]
        for initial_crc in (self._crc, 0):
            crc = crc32(payload, initial_crc)
            if kind in (b"#+", b"#.") and b"%08x" % crc == checksum:
                break
        else:
            return False, None
        data = self._data if initial_crc else b""
        if len(data) <= self._max_bytes:
            data += payload
        self._data, self._crc = (data, crc) if kind == b"#+" else (b"", 0)
        return True, None if kind == b"#+" else data if len(data) <= self._max_bytes else b""


class FrameEndpoint:
    """The board's side: passes requests to the dispatcher, and sends back events and replies.

    The console references it only while a message is being received or processed.
    """

    def __init__(self, console: "Console") -> None:
        self._console = console
        self._assembler = FrameAssembler(2 * console.max_text_bytes)
        self._pending_count = 0

    async def receive(self, frame: bytes) -> None:
        accepted, message = self._assembler.feed(frame)
        if accepted:
            await self._console.write((b"\x1e#!%s\n" % frame[2:10],))
        if message is not None:
            system.spawn(self._process_message(message))
        self._update_pending_count(message is not None)

    def notify(self, kind: str, text: str) -> "Any":
        """Send a notification. "instructions" is the part that a program with buttons omits."""
        message = {"kind": kind, "text": text}
        if kind == "question":
            message["instructions"] = APPROVAL_INSTRUCTIONS
        return self.send(message)

    def send(self, message: object) -> "Any":
        return self._console.write(encode_frames(message))

    def _update_pending_count(self, delta: int) -> None:
        self._pending_count += delta
        self._console.endpoint = (
            self if self._pending_count or self._assembler.has_partial_message() else None
        )

    async def _process_message(self, message: bytes) -> None:
        def send_progress(kind: str, text: str) -> "Any":
            return self.send({"id": request.get("id"), "kind": kind, "text": text})

        try:
            try:
                request: Any = load_json(message)
                request["chat"] = request.get("chat", "console:local")
            except (ValueError, AttributeError):
                error = "The request is too long, or is not a JSON object."
                await self.send({"v": 1, "id": None, "ok": False, "error": error})
                return
            del message
            dispatcher = self._console.dispatcher
            if request.get("stream") and request.get("op") == "say":
                reply = await dispatcher.handle_request(request, send_progress)
                if reply["ok"]:  # the events already contained the result
                    reply = dict(reply, result=None)
            else:
                reply = await dispatcher.handle_spooled_request(request)
            await self.send(reply)
            if hasattr(reply.get("result"), "iter_chunks"):
                reply["result"].close()
        finally:
            self._update_pending_count(-1)
