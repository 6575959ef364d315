"""Splits a byte stream of concatenated JSON objects that has no delimiters."""

import json
import re
from collections.abc import Iterator
from typing import Any

from moteclaw import Fault

MAX_OBJECT_BYTES = 16_384
MAX_DEPTH = 16

_STRUCTURAL_BYTES = re.compile(rb'[{}\[\]"\\]')


class JsonStreamSplitter:
    """Scans each byte once, however the stream is chunked. Unusable after it raises `Fault`."""

    def __init__(self) -> None:
        self._buffer = bytearray()  # from the start of the next object
        self._offset = self._depth = 0
        self._in_string = False

    def feed(self, data: bytes) -> Iterator[dict[str, Any]]:
        self._buffer += data
        while end := self._find_object_end():
            try:
                yield json.loads(self._buffer[:end].decode())
            except ValueError:
                raise Fault("what is not JSON in UTF-8") from None
            del self._buffer[:end]

    def _find_object_end(self) -> int:
        """Return the end offset of the first object, or 0 if it is incomplete."""
        if not self._depth:
            self._buffer, self._offset = self._buffer.lstrip(b" \t\r\n"), 0
            if self._buffer and not self._buffer.startswith(b"{"):
                raise Fault("what is not a JSON object")
        while match := _STRUCTURAL_BYTES.search(self._buffer, self._offset, MAX_OBJECT_BYTES):
            self._offset = match.end()
            if match[0] == b'"':
                self._in_string = not self._in_string
            elif match[0] == b"\\":
                self._offset += 1
            elif not self._in_string:
                self._depth += 1 if match[0] in b"{[" else -1
                if self._depth > MAX_DEPTH:
                    raise Fault(f"an object over {MAX_DEPTH} levels deep")
                if not self._depth:
                    return self._offset
        if len(self._buffer) > MAX_OBJECT_BYTES:
            raise Fault(f"an object over {MAX_OBJECT_BYTES} bytes")
        self._offset = max(self._offset, len(self._buffer))
        return 0
