"""Storage for strings that exceed the heap: a small RAM buffer, then a temporary file."""

import io

from moteclaw.codec.text import TRUNCATION_MARKER, escape_json, load_json
from moteclaw.runtime import system
from moteclaw.runtime.heap import REPLY_PEAK_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MAX_RAM_BYTES = 2048 * system.MEMORY_SCALE
_CAPACITY_BYTES = 128 * 1024 * system.MEMORY_SCALE
_MAX_SPANS = 64 * system.MEMORY_SCALE
_MIN_FREE_FOR_HEAD = REPLY_PEAK_BYTES + 22_000  # bytes of heap, as a long text needs the head's
_MIN_FREE_FOR_SMALL_HEAD = REPLY_PEAK_BYTES + 12_000
_SMALL_HEAD_BYTES = 512
_CHUNK_BYTES = 512
_SMALL_CHUNK_BYTES = 128  # a full heap has only small blocks
_SLICE_LENGTH = 64 * system.MEMORY_SCALE  # characters that are escaped at a time


class Spool:
    """An append-only store that lasts for one turn."""

    def __init__(self) -> None:
        self.size = 0
        self._capacity = _CAPACITY_BYTES
        free_bytes = system.free_heap_bytes
        self._max_head_bytes = _MAX_RAM_BYTES
        if free_bytes < _MIN_FREE_FOR_HEAD:
            self._max_head_bytes = _SMALL_HEAD_BYTES * (free_bytes >= _MIN_FREE_FOR_SMALL_HEAD)
        self._head = io.BytesIO()
        self._file: Any = None  # holds what follows the head

    def write(self, data: bytes) -> bool:
        """Append `data`, or return False if it does not fit."""
        if self.size + len(data) > self._capacity:
            return False
        try:
            if self._file is None and not self._write_head(data):
                try:
                    self._file, self._head_size = system.open_temporary_file(), self.size
                except OSError:  # the flash is full
                    self._max_head_bytes = _MAX_RAM_BYTES
                    if not self._write_head(data):
                        raise
            if self._file:
                self._seek_file(self.size).write(data)
        except OSError:  # the flash is full
            self._capacity = 0
            return False
        self.size += len(data)
        return True

    def _write_head(self, data: bytes) -> bool:
        """Append `data` in RAM, or return False if that is full or has no block to grow into."""
        try:
            if fits := self.size + len(data) <= self._max_head_bytes:
                self._seek_file(self.size).write(data)
            return fits
        except MemoryError:
            return False

    def read(self, start: int, size: int) -> bytes:
        """Return up to `size` bytes from offset `start`."""
        if self._file and start < self._head_size:  # a failed write leaves unused bytes after it
            size = min(size, self._head_size - start)
        return self._seek_file(start).read(size)

    def _seek_file(self, position: int) -> "Any":
        stream = self._head
        if self._file and position >= self._head_size:
            stream, position = self._file, position - self._head_size
        if stream.tell() != position:  # a needless seek would make littlefs rewrite a block
            stream.seek(position)
        return stream

    def create_blob(self) -> "Blob":
        return Blob(self)

    def store_json(self, value: object) -> "Blob":
        """Store `value` as JSON. Blobs inside it represent strings, and are not copied."""
        blob, pending = Blob(self), [value]
        while pending:
            item = pending.pop()
            if isinstance(item, (dict, list)):
                is_object = isinstance(item, dict)
                blob.append(b"{" if is_object else b"[")
                pending.append(b"}" if is_object else b"]")
                for index, entry in enumerate(reversed(list(item))):
                    if index:
                        pending.append(b",")
                    pending += (item[entry], b":", entry) if is_object else (entry,)
            elif isinstance(item, Blob):
                for part in (b'"', item, b'"'):
                    blob.append(part)
            else:
                blob.append(item if isinstance(item, bytes) else system.to_json(item))
        return blob

    def close(self) -> None:
        if self._file:
            self._file.close()


def create_spool(request: "dict[str, Any]") -> Spool:
    """Return a new spool. Requests with one list of `spool_classes` load this code only once."""
    spool_classes = request.setdefault("spool_classes", [])
    if not spool_classes:
        spool_classes.append(Spool)
    return spool_classes[0]()


class Blob:
    """Bytes in a spool. Like `bytes`, it can be a part of a request body."""

    def __init__(self, spool: Spool) -> None:
        self.is_truncated = False
        self._spool = spool
        self._spans: list[int] = []  # start, end, start, end, ...

    def __len__(self) -> int:
        return sum(self._spans[1::2]) - sum(self._spans[::2])

    def __bool__(self) -> bool:
        """One that lost all its bytes is not an empty string, which callers would skip."""
        return self.is_truncated or len(self) > 0

    def append(self, part: "bytes | str | Blob") -> None:
        """Append `part`, escaping it first if it is a str."""
        if self.is_truncated:
            return
        if isinstance(part, Blob):
            self._spans += part._spans
            self.is_truncated = part.is_truncated
        else:
            start = self._spool.size
            if not self._spool.write(escape_json(part) if isinstance(part, str) else part):
                self.is_truncated = True
            elif self._spans and self._spans[-1] == start:
                self._spans[-1] = self._spool.size
            else:
                self._spans += (start, self._spool.size)
        self.is_truncated = self.is_truncated or len(self._spans) > 2 * _MAX_SPANS

    def append_text(self, text: str) -> None:
        """Append `text` in the form that `iter_text` decodes."""
        for start in range(0, len(text), _SLICE_LENGTH):
            escaped = system.to_json(text[start : start + _SLICE_LENGTH])[1:-1]
            self.append(escaped.replace(b"\\\\", b"\\u005c"))

    def close(self) -> None:
        self._spool.close()

    def iter_chunks(self) -> "Iterator[bytes]":
        chunk_bytes = _CHUNK_BYTES if system.has_spare_heap else _SMALL_CHUNK_BYTES
        for index in range(0, len(self._spans), 2):
            start, end = self._spans[index : index + 2]
            while start < end:
                chunk = self._spool.read(start, min(chunk_bytes, end - start))
                if not chunk:
                    raise OSError("the spool file is truncated")
                start += len(chunk)
                yield chunk

    def iter_text(self) -> "Iterator[str]":
        """Decode the stored JSON string in chunks."""
        remainder = b""
        for chunk in self.iter_chunks():
            data = remainder + chunk
            end = len(data) - 1  # hold back what may be half a character, escape or pair
            while end > 0 and data[end] >> 6 == 2 and len(data) - end < 4:
                end -= 1
            if (backslash_index := data.rfind(b"\\", max(0, end - 5), end)) >= 0:
                end = backslash_index
            if b"\\ud8" <= data[max(0, end - 6) : end - 2].lower() <= b"\\udb":
                end -= 6
            remainder = data[end:]
            yield load_json(b'"%s"' % data[:end])
        yield TRUNCATION_MARKER if self.is_truncated else load_json(b'"%s"' % remainder)
