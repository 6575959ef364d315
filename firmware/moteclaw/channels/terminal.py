"""The interactive line editor of the console."""

from moteclaw.channels.channel import Channel
from moteclaw.channels.console import CONSOLE_USER, PROMPT, Console
from moteclaw.runtime import system

_FRAME_END = 0x1F
_LABELS = {"call": "  -> ", "result": "  <- ", "note": "  .. ", "error": "Error: "}


class Terminal(Channel):
    name = "console"
    is_streaming = True

    def __init__(self, console: Console) -> None:
        super().__init__(console.dispatcher, (CONSOLE_USER,))
        self.pending_count = 0
        self._console = console
        self._line = bytearray()
        self._escape_sequence = b""  # the escape sequence being skipped
        self._previous_byte = 0
        self._is_mid_line = False

    async def handle_key(self, byte: int) -> None:
        echo = self._edit_line(byte)
        if echo and self._console.raw:
            await self._console.write((echo,))
        if echo == b"\n" and not await self.submit_line():
            await self._console.write((PROMPT,))

    async def submit_line(self) -> bool:
        """Submit the typed line, and return whether it was non-empty."""
        line, self._line = self._line, bytearray()
        if not line.strip():
            return False
        self.pending_count += 1
        if len(line) > self._console.max_text_bytes:
            await self.send(
                CONSOLE_USER, "error", "That is too long (limits.text_bytes). Shorten it."
            )
            return True
        try:
            text = line.decode().strip()
            await system.sleep_ms(0)  # so that an earlier command in pasted input runs first
            self.dispatcher.apply_safe_command(text)
            self.receive(CONSOLE_USER, CONSOLE_USER, text)
        except UnicodeError:
            await self.send(CONSOLE_USER, "error", "That is not UTF-8. Set the terminal to UTF-8.")
        return True

    async def send(self, chat: str, kind: str, text: str) -> None:
        data = b"" if kind == "reply" else text.encode()
        if data and min(data) < 32:  # strip control characters, which could forge a frame
            data = bytes(byte for byte in data if byte >= 32 or byte in (9, 10))
        if kind != "text":
            start = b"\n" if self._is_mid_line else b""
            data = start + (data and _LABELS.get(kind, "").encode() + data + b"\n")
        self._is_mid_line = kind == "text" and not data.endswith(b"\n")
        is_last = kind in ("reply", "error")
        await self._console.write((data, PROMPT) if is_last else (data,))
        self.pending_count -= is_last

    def _edit_line(self, byte: int) -> bytes:
        """Handle one byte and return its echo, which is a line feed when the line is ready."""
        previous, self._previous_byte = self._previous_byte, byte
        if byte in (10, 13):
            self._escape_sequence = b""
            return b"" if (previous, byte) == (13, 10) else b"\n"
        if byte == _FRAME_END:  # the buffered line is the rest of a damaged frame
            self._line = bytearray()
        elif byte == 27 or self._escape_sequence:  # arrow keys and the like
            self._escape_sequence = (self._escape_sequence + bytes((byte,)))[:3]
            if byte >= 64 and self._escape_sequence not in (b"\x1b[", b"\x1bO"):
                self._escape_sequence = b""
        elif len(self._line) > self._console.max_text_bytes:
            pass
        elif byte in (8, 127) and self._line:
            end = len(self._line) - 1
            while end and self._line[end] >> 6 == 2:  # a character may be several bytes
                end -= 1
            self._line = self._line[:end]
            return b"\b \b"
        elif byte == 9 or (byte >= 32 and byte != 127):
            self._line.append(byte)
            return bytes((byte,))
        return b""
