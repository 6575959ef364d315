"""A console on any stream. It carries typed lines for users, and frames for programs."""

import asyncio

from moteclaw.channels import frames
from moteclaw.codec.text import escape_json
from moteclaw.dispatcher import Dispatcher
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from moteclaw.agent.agent import Agent
    from moteclaw.channels.frames import FrameEndpoint
    from moteclaw.channels.terminal import Terminal

CONSOLE_USER = "local"  # physical access implies ownership
GREETING = "moteclaw is ready. /help lists the commands."
PROMPT = b"> "
_FRAME_START = 0x1E


class Console:
    """`await Console(agent).run()` uses standard input and output, which is a board's USB port.

    Alternatively, pass an asyncio `reader` and `writer`. With `raw`, the console acts as a terminal
    driver: it echoes input, and ends lines with CR LF.
    """

    on_open: "Any" = None  # a hook that the user program's supervisor installs
    _terminal: "Terminal | None" = None
    endpoint: "FrameEndpoint | None" = None  # set while a message is in progress
    _has_received_frame = False
    _frame: "bytearray | None" = None

    def __init__(
        self,
        target: "Agent | Dispatcher",
        reader: "Any" = None,
        writer: "Any" = None,
        raw: bool = False,
    ) -> None:
        self.dispatcher = target if isinstance(target, Dispatcher) else Dispatcher(target)
        self._reader = reader or system.Stdio()
        self._writer = writer or self._reader
        self.raw = raw if reader else self._reader.raw
        self.max_text_bytes: int = self.dispatcher.agent.settings["limits.text_bytes"]
        self._lock = asyncio.Lock()

    def start(self) -> "Any":
        """Run in the background. A program without asyncio then keeps calling `agent.loop()`."""
        return system.spawn(self.run())

    async def run(self) -> None:
        """Serve until the input ends and every typed line has been answered."""
        self.dispatcher.channels.append(self)
        if self.on_open:
            self.on_open()
        try:
            await self.write((GREETING.encode(), b"\n", PROMPT))
            while data := await self._reader.read(256):
                for byte in data:
                    await self._process_byte(byte)
            if self._terminal:
                await self._terminal.submit_line()
                while self._terminal.pending_count:
                    await asyncio.sleep(0.01)
        finally:
            self.dispatcher.channels.remove(self)

    async def notify(self, kind: str, text: str) -> None:
        if self._has_received_frame:
            await self._get_endpoint().notify(kind, text)
        if self._terminal:
            await self._terminal.notify(kind, text)
        elif not self._has_received_frame:
            await self.write((escape_json(text), b"\n", PROMPT))

    async def write(self, chunks: "Iterable[bytes]") -> None:
        """Write `chunks` without interleaving other output."""
        await self._lock.acquire()
        try:
            try:
                for data in chunks:
                    self._writer.write(data.replace(b"\n", b"\r\n") if self.raw else data)
                    await self._writer.drain()
            except OSError:  # a disconnected reader must not abort the turn
                pass
        finally:
            self._lock.release()

    async def _process_byte(self, byte: int) -> None:
        if byte == _FRAME_START:
            self._frame = bytearray()
        elif self._frame is None:
            await self._get_terminal().handle_key(byte)
        elif byte in (10, 13):
            frame, self._frame, self._has_received_frame = self._frame, None, True
            try:
                await self._get_endpoint().receive(bytes(frame))
            except MemoryError:  # the sender retries without an acknowledgement
                pass
        elif len(self._frame) < 256:
            self._frame.append(byte)

    def _get_endpoint(self) -> "FrameEndpoint":
        return self.endpoint or frames.FrameEndpoint(self)

    def _get_terminal(self) -> "Terminal":
        if not self._terminal:
            from moteclaw.channels.terminal import Terminal

            self._terminal = Terminal(self)
        return self._terminal
