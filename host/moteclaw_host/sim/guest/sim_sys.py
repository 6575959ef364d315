"""`sys` on a board with USB CDC, whose `stdout.buffer` blocks while the host does not read."""

import io
import sys as _sys

import sim_host
import sim_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FIFO_BYTES, _TIMEOUT_MS = 256, 500
_POLL_REQUEST, _POLLOUT, _EINVAL = 3, 4, 22


class _UsbOutput(io.IOBase):
    def __init__(self) -> None:
        self._queued_bytes = 0

    def write(self, data: "Any") -> int:
        if not sim_host.call("serial_reader_stopped"):
            self._queued_bytes = 0
            return _sys.stdout.buffer.write(data)
        size = min(len(data), _FIFO_BYTES - self._queued_bytes)
        self._queued_bytes += size
        if size < len(data):  # after a partial write, the stream layer tries once more
            sim_time.sleep_ms(_TIMEOUT_MS * (2 if size else 1))
        return len(data) if sim_host.board["chip"].startswith("ESP") else size

    def ioctl(self, request: int, flags: int) -> int:
        if request != _POLL_REQUEST:
            return -_EINVAL
        is_full = self._queued_bytes == _FIFO_BYTES and sim_host.call("serial_reader_stopped")
        is_writable = not is_full or sim_host.board["chip"].startswith("ESP")  # which never says no
        return flags & _POLLOUT * is_writable


class _TextOutput(io.IOBase):
    buffer = _UsbOutput()

    def write(self, data: "Any") -> int:
        return _sys.stdout.write(data)


stdout = _TextOutput()


def __getattr__(name: str) -> object:
    return getattr(_sys, name)
