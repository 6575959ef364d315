"""The virtual board's serial port: two connected pseudo-terminals.

Clients open the outer one, which persists across resets. MicroPython uses the inner one.
"""

import contextlib
import os
import re
import select
import termios
import tty
from collections.abc import Callable

_RAW_BANNER = b"raw REPL; CTRL-B to exit\r\n"


class Uart:
    def __init__(self, interrupt: Callable[[], None]) -> None:
        self.inner_fd, self.guest_fd = os.openpty()
        self.outer_fd, self._client_fd = os.openpty()
        self.port = os.ttyname(self._client_fd)
        self.is_binary = False  # the guest has turned Ctrl-C off to move binary data
        self.is_reader_stopped = False  # on USB CDC, the host holds DTR and does not read
        self.pending_input = b""  # input that did not fit in the guest's buffer
        self.sent_byte_count = 0
        self._interrupt = interrupt
        self._output_tail = b""
        self._suppressed_output: bytes | None = None
        tty.setraw(self._client_fd)
        os.set_blocking(self.inner_fd, False)
        os.set_blocking(self.outer_fd, False)

    def close(self) -> None:
        for fd in (self.inner_fd, self.guest_fd, self.outer_fd, self._client_fd):
            os.close(fd)

    def reset(self) -> None:
        """Prepare for a new MicroPython.

        Its REPL clears ISIG while it reads and restores it while code runs, so that flag tells
        whether Ctrl-C is a byte or an interrupt. The terminal itself acts on no character.
        """
        tty.setraw(self.guest_fd)
        mode = termios.tcgetattr(self.guest_fd)
        mode[tty.LFLAG] |= termios.ISIG
        disabled = os.fpathconf(self.guest_fd, "PC_VDISABLE")
        for character in (termios.VINTR, termios.VQUIT, termios.VSUSP):
            mode[tty.CC][character] = bytes([disabled])
        termios.tcsetattr(self.guest_fd, termios.TCSAFLUSH, mode)
        self.is_binary, self.pending_input, self._suppressed_output = False, b"", None

    def is_at_prompt(self) -> bool:
        return not termios.tcgetattr(self.guest_fd)[tty.LFLAG] & termios.ISIG

    def has_unread_input(self) -> bool:
        return bool(select.select([self.guest_fd], [], [], 0)[0])

    def has_exited_from_raw_repl(self) -> bool:
        """Whether the Ctrl-D that ended MicroPython was typed in the raw REPL."""
        return self._output_tail.endswith(b">OK\r\n")

    def enter_raw_repl(self) -> None:
        """Enter the raw REPL without the normal banner, as a board does after a raw soft reset."""
        self.forward_output()
        self._suppressed_output = b""
        os.write(self.inner_fd, b"\x01")

    def forward_input(self) -> bool:
        """Return whether the guest got any input. It gets none while its buffer is full."""
        written_count = 0
        with contextlib.suppress(BlockingIOError):
            self.pending_input += os.read(self.outer_fd, 4096)
        if not self.is_at_prompt() and not self.is_binary and b"\x03" in self.pending_input:
            self.pending_input = self.pending_input.rpartition(b"\x03")[2]
            self._interrupt()
            written_count = 1
        with contextlib.suppress(BlockingIOError):
            size = os.write(self.inner_fd, self.pending_input)
            self.pending_input, written_count = self.pending_input[size:], written_count + size
        return written_count > 0

    def forward_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(64):  # bounded, so that an endless printer can still be interrupted
                data = os.read(self.inner_fd, 4096)
                if self._suppressed_output is not None:
                    self._suppressed_output += data
                    _, banner, after = self._suppressed_output.partition(_RAW_BANNER)
                    data, self._suppressed_output = (
                        banner + after,
                        None if banner else self._suppressed_output,
                    )
                if not self.is_binary:  # a board's print() ends lines with CR LF
                    previous = self._output_tail[-1:] or b" "
                    data = re.sub(rb"(?<=[^\r])\n", b"\r\n", previous + data)[1:]
                self.transmit(data)

    def inject_line(self, line: bytes) -> None:
        """Write `line` and repeat any REPL prompt, which clients detect only as the last output."""
        self.forward_output()
        self.transmit(line + b"\r\n" + b">>> " * self._output_tail.endswith(b">>> "))

    def transmit(self, data: bytes) -> None:
        self._output_tail = (self._output_tail + data)[-8:]
        self.sent_byte_count += len(data)
        while data:
            try:
                data = data[os.write(self.outer_fd, data) :]
            except BlockingIOError:
                if not select.select([], [self.outer_fd], [], 1)[1]:  # the terminal has no reader
                    termios.tcflush(self._client_fd, termios.TCIFLUSH)
