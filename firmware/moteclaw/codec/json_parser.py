"""A strict, incremental JSON parser that builds only the selected members."""

import re

from moteclaw.codec.text import load_json
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from moteclaw.codec.spool import Spool

_MAX_DEPTH = 32
_MAX_LITERAL_LENGTH = 40  # a number or a literal
_MAX_INLINE_STRING_BYTES = 256  # longer ones go to the spool
_HEAP_BUDGET_BYTES = 10_000  # per document
_VALUE_OVERHEAD_BYTES = 48
_VALUE_START_TOKENS = '{["w'  # w stands for a number or a literal
_LITERAL_PATTERN = re.compile(r"(true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?)$")
_ESCAPE_PATTERN = re.compile("[/bfnrt]|u" + "[0-9a-fA-F]" * 4)


class JsonParser:
    """Call `feed` with each chunk, then `close`. Both raise ValueError on invalid input.

    With `keys`, other members are skipped without allocation, except beneath `unfiltered_keys`.
    Both are separated by spaces, since as lists they would take a string object for each key.
    With `spool_factory`, long strings are returned as Blobs.
    """

    def __init__(
        self,
        spool_factory: "Callable[[], Spool] | None" = None,
        keys: str = "",
        unfiltered_keys: str = "",
    ) -> None:
        self._spool_factory = spool_factory
        self._keys, self._unfiltered_keys = f" {keys} {unfiltered_keys} ", f" {unfiltered_keys} "
        # Open containers: (list, dict or None if skipped; its closing token; whether filtered).
        self._stack: list[Any] = [([], "", bool(keys))]
        self._expected_tokens = _VALUE_START_TOKENS  # the tokens that may come next
        self._key: Any = None
        self._is_selected = True  # whether the next value is built
        self._string: Any = None  # bytes or a Blob, while inside quotes
        self._literal = ""
        self._carry = b""
        self._remaining_heap_bytes = _HEAP_BUDGET_BYTES * system.MEMORY_SCALE

    def feed(self, data: bytes) -> None:
        # After these replacements, every quote delimits a string.
        data = (self._carry + data).replace(b"\\\\", b"\\u005c").replace(b'\\"', b"\\u0022")
        start, size = 0, len(data) - data.endswith(b"\\")
        self._carry = data[size:]
        while start < size:
            quote = data.find(b'"', start)
            if self._string is None:
                for byte in data[start : size if quote < 0 else quote + 1]:
                    self._process_token(chr(min(byte, 127)))
            else:
                if self._is_selected:
                    self._extend_string(data[start : size if quote < 0 else quote])
                if quote >= 0:
                    self._end_string()
            start = size if quote < 0 else quote + 1

    def close(self) -> "Any":
        self._process_token(" ")
        if self._expected_tokens or self._string is not None or self._carry:
            raise ValueError("it ends too early")
        return self._stack[0][0][0]

    def _process_token(self, token: str) -> None:
        if token not in '{}[]:," \t\r\n':
            self._literal += token
            if len(self._literal) <= _MAX_LITERAL_LENGTH:
                return
        if literal := self._literal:
            if (
                "w" not in self._expected_tokens
                or len(literal) > _MAX_LITERAL_LENGTH
                or not _LITERAL_PATTERN.match(literal)
            ):
                is_printable = min(literal) > " " and max(literal) < "\x7f"
                literal = literal[:8] if is_printable else "curly quote, or invisible character"
                raise ValueError("unexpected " + literal)  # truncated: it may be an API key
            self._literal = ""
            self._store_value(load_json(literal.encode()) if self._is_selected else None)
        if token <= " ":
            return
        if token not in self._expected_tokens:
            raise ValueError("unexpected " + token)
        container, closing_token, is_filtered = self._stack[-1]
        if token == '"':
            self._string = b""
        elif token == ":":
            self._expected_tokens = _VALUE_START_TOKENS
        elif token == ",":
            self._is_selected, self._key = container is not None, None
            self._expected_tokens = _VALUE_START_TOKENS if closing_token == "]" else '"'
        elif token == closing_token:
            self._stack.pop()
            self._is_selected = False
            self._store_value(None)
        elif len(self._stack) > _MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        else:
            is_object = token == "{"
            child: Any = ({} if is_object else []) if self._is_selected else None
            self._store_value(child)
            self._stack.append(
                (
                    child,
                    "}" if is_object else "]",
                    is_filtered and not _contains_key(self._unfiltered_keys, self._key),
                )
            )
            self._expected_tokens = '"}' if is_object else _VALUE_START_TOKENS + "]"

    def _extend_string(self, chunk: bytes) -> None:
        if isinstance(self._string, bytes):
            size = len(self._string) + len(chunk)
            if not self._spool_factory or size <= _MAX_INLINE_STRING_BYTES:
                self._string += chunk
                return
            start, self._string = self._string, self._spool_factory().create_blob()
            self._string.append(start)
        self._string.append(chunk)

    def _end_string(self) -> None:
        value, self._string = self._string, None
        if isinstance(value, bytes):
            if self._spool_factory and (
                "w" in self._expected_tokens or len(value) > _VALUE_OVERHEAD_BYTES
            ):
                self._remaining_heap_bytes -= len(value)
            value = _decode_string(value)
        if "w" in self._expected_tokens:
            self._store_value(value)
            return
        container, _, is_filtered = self._stack[-1]
        self._key, self._expected_tokens = value, ":"
        if self._is_selected:
            self._is_selected = not is_filtered or _contains_key(self._keys, value)
            if value in container:
                raise ValueError(f"{value} is given twice")

    def _store_value(self, value: object) -> None:
        container, closing_token, _ = self._stack[-1]
        self._expected_tokens = closing_token and "," + closing_token
        if self._is_selected:
            self._remaining_heap_bytes -= _VALUE_OVERHEAD_BYTES
            if self._remaining_heap_bytes < 0:
                raise ValueError("it has too many parts")
            if closing_token == "}":
                container[self._key] = value
            else:
                container.append(value)


def _contains_key(keys: str, key: object) -> bool:
    return isinstance(key, str) and key != "" and " " not in key and " " + key + " " in keys


def _decode_string(string: bytes) -> str:
    """Decode `string` strictly. MicroPython's decoder accepts control characters and any escape."""
    text, index = string.decode(), -1
    while (index := text.find("\\", index + 1)) >= 0:
        if not _ESCAPE_PATTERN.match(text[index + 1 : index + 6]):
            raise ValueError("a string has a bad escape")
    if string and min(string) < 32:
        raise ValueError("a string has a control character")
    return load_json(b'"%s"' % string) if "\\" in text else text


def parse_json(data: bytes) -> "Any":
    """Parse a document that is already in memory."""
    parser = JsonParser()
    parser.feed(data)
    return parser.close()
