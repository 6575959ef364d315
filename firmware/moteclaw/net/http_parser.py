"""An incremental HTTP/1.1 response parser without I/O."""

_MAX_LINE_BYTES = 200  # longer lines are truncated; no retained header needs more
_RETAINED_HEADERS = (
    b" content-encoding content-length content-type date retry-after retry-after-ms "
    b"transfer-encoding "
)


class HttpResponse:
    """Parses the received bytes into status, headers and body. Invalid input raises ValueError."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}  # only those above; names and values in lower case
        self.has_headers = False
        self.is_complete = False
        self.keep_alive = True
        self._line = b""
        self._remaining_bytes = 0  # until the next line or the end; -1 reads until EOF
        self._is_chunked = self._in_trailer = False

    def feed(self, data: bytes) -> bytes:
        """Parse `data` and return the body bytes in it. Empty `data` means that the peer closed."""
        if not data:
            self.is_complete, self.keep_alive = self._remaining_bytes < 0, False
        body, start = b"", 0
        while start < len(data):
            if self.is_complete:  # stray bytes would be taken for the next response
                self.keep_alive = False
                break
            if self._remaining_bytes < 0:
                return body + data[start:]
            if self._remaining_bytes:
                chunk = data[start : start + self._remaining_bytes]
                body += chunk
                start += len(chunk)
                self._remaining_bytes -= len(chunk)
                self.is_complete = not (self._remaining_bytes or self._is_chunked)
                continue
            end = data.find(b"\n", start)
            line = (self._line + data[start : len(data) if end < 0 else end])[:_MAX_LINE_BYTES]
            if end < 0:
                self._line = line
                break
            self._line, start = b"", end + 1
            (self._parse_chunk_line if self.has_headers else self._parse_header_line)(
                line.strip().lower()
            )
        return body

    def _parse_header_line(self, line: bytes) -> None:
        if not self.status:
            if not line.startswith(b"http/1."):
                raise ValueError("not HTTP")
            self.status = _parse_length(line[9:12], 10)
            self.keep_alive = line.startswith(b"http/1.1")
        elif line:
            name, _, value = line.partition(b":")
            if b" %s " % name in _RETAINED_HEADERS:
                value = bytes([byte for byte in value if byte < 128])  # the rest may be Latin-1
                self.headers[name.decode()] = value.strip().decode()
            elif name == b"connection" and b"close" in value:
                self.keep_alive = False
        elif self.status < 200:
            self.status, self.headers = 0, {}
        else:
            self.has_headers, self.is_complete = True, self.status in (204, 304)
            self._is_chunked = "chunked" in self.headers.get("transfer-encoding", "")
            if not (self._is_chunked or self.is_complete):
                length = self.headers.get("content-length")
                self._remaining_bytes = -1 if length is None else _parse_length(length.encode(), 10)
                self.is_complete = not self._remaining_bytes

    def _parse_chunk_line(self, line: bytes) -> None:
        if self._in_trailer:
            self.is_complete = not line
        elif line:
            self._remaining_bytes = _parse_length(line.split(b";")[0].strip(), 16)
            self._in_trailer = not self._remaining_bytes


def _parse_length(digits: bytes, base: int) -> int:
    if digits.strip(b"0123456789abcdef") or (count := int(digits, base)) >> 29:
        raise ValueError("bad length")
    return count
