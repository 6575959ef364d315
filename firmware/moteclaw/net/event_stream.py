"""Decodes a response body, of server-sent events, NDJSON or one document, into JSON values."""

from moteclaw.codec.text import load_json
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from moteclaw.codec.json_parser import JsonParser

_MAX_BUFFERED_BYTES = 1024 * system.MEMORY_SCALE  # smaller events use the faster json.loads


class EventDecoder:
    """`event_filter(name)` selects named events. `parser_factory()` is called for large ones."""

    def __init__(
        self,
        is_event_stream: bool,
        event_filter: "Callable[[bytes], bool]",
        parser_factory: "Callable[[], JsonParser]",
    ) -> None:
        self._is_event_stream = is_event_stream
        self._event_filter, self._parser_factory = event_filter, parser_factory
        self._is_selected = True
        self._line = b""
        self._chunks: list[bytes] = []
        self._size = 0
        self._parser: JsonParser | None = None

    def feed(self, data: bytes) -> "Iterator[Any]":
        """Yield each value that `data` completes. Empty `data` is the end of the body."""
        if not self._is_event_stream:
            if data:
                self._append_data(data)
            else:
                yield self._finish_event()
            return
        data, start = data or b"\n\n", 0
        while start < len(data):
            end = data.find(b"\n", start)
            stop = len(data) if end < 0 else end
            if self._line != b"data:":  # of any other line, the first bytes are enough
                missing_bytes = 5 - len(self._line)
                if (
                    missing_bytes > 0
                    and self._line + data[start : start + missing_bytes] == b"data:"
                ):
                    self._line, start = b"data:", start + missing_bytes
                else:
                    self._line = (self._line + data[start : min(stop, start + 64)])[:64]
            if self._line == b"data:":
                self._append_data(data[start:stop])
            if end < 0:
                return
            line, self._line, start = self._line, b"", end + 1
            if line.startswith(b"event:"):
                self._is_selected = self._event_filter(line[6:].strip())
            elif not line.strip() and (value := self._finish_event()) is not None:
                yield value

    def _append_data(self, chunk: bytes) -> None:
        if self._is_selected and (chunk := chunk if self._size else chunk.lstrip()):
            self._chunks.append(chunk)
            self._size += len(chunk)
            if self._size > _MAX_BUFFERED_BYTES:
                self._feed_parser()

    def _feed_parser(self) -> "JsonParser":
        self._parser = self._parser or self._parser_factory()
        while self._chunks:
            self._parser.feed(self._chunks.pop(0))
        return self._parser

    def _finish_event(self) -> "Any":
        try:
            if not (self._is_selected and self._size):
                return None
            if not self._parser:
                try:
                    return _parse_event(b"".join(self._chunks))
                except MemoryError:  # the parser needs no block of the event's size
                    pass
            return self._feed_parser().close()
        finally:
            self._is_selected, self._chunks, self._size, self._parser = True, [], 0, None


def _parse_event(data: bytes) -> "Any":
    return {"type": "done"} if data.startswith(b"[DONE]") else load_json(data)


class LineDecoder:
    """Decodes NDJSON: passes each line to a non-streaming `EventDecoder` as a separate body."""

    def __init__(self, document_decoder: EventDecoder) -> None:
        self._document_decoder = document_decoder

    def feed(self, data: bytes) -> "Iterator[Any]":
        """Yield each value that `data` completes. Empty `data` is the end of the body."""
        for index, line in enumerate((data or b"\n").split(b"\n")):
            for value in self._document_decoder.feed(b"") if index else ():
                if value is not None:
                    yield value
            if line:
                yield from self._document_decoder.feed(line)
