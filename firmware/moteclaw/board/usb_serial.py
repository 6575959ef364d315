"""The serial port of a board with USB CDC, where a write can block for a second."""

import select
import sys

from moteclaw.runtime import micro

_MIN_STALL_MS = 450  # MicroPython waits 500 ms for a host that holds DTR and does not read
_UART_BYTES_PER_MS = 11  # an ESP32-S3 also writes to its UART


class UsbSerial(micro.Stdio):
    """Drops output from a write that times out until the host reads again, or sends input.

    `can_poll` is false on an ESP32, whose port always polls as writable.
    """

    _is_stalled = False

    def __init__(self, can_poll: bool) -> None:
        super().__init__()
        self._output_poller = select.poll()
        if can_poll:
            self._output_poller.register(sys.stdout.buffer, select.POLLOUT)
        self.write = self._write_unless_stalled  # type: ignore[assignment]

    async def read(self, size: int) -> bytes:
        data = await micro.Stdio.read(self, size)
        self._is_stalled = False
        return data

    def _write_unless_stalled(self, data: bytes) -> None:
        if not self._is_stalled or self._output_poller.poll(0):
            start = micro.ticks_ms()
            sys.stdout.buffer.write(data)
            duration_ms = micro.ticks_diff(micro.ticks_ms(), start)
            self._is_stalled = duration_ms > _MIN_STALL_MS + len(data) // _UART_BYTES_PER_MS
