"""HTTP/1.1 response framing.

A general client costs more for each streamed token than everything else here together, and httptools is not in every
engine's image. Responses need little: a status, and a body that is chunked, counted, or ended by the close.
"""

from .compression import Inflater, Undecodable, inflater_for

MAX_LINE = 65536
_TLS_ALERT = b"\x15\x03"


class Malformed(ValueError):
    pass


class Response:
    def __init__(self) -> None:
        self.status = 0  # until the head is whole
        self.location = ""
        self.chunked = False
        self.reusable = False
        self.complete = False
        self._left: int | None = None  # bytes of the body, or of the current chunk and its line end
        self._in_trailer = False
        self._held = b""
        self._inflater: Inflater | None = None

    @property
    def ends_with_close(self) -> bool:
        return bool(self.status) and not self.chunked and self._left is None

    @property
    def between_chunks(self) -> bool:
        """Whether the next read starts a chunk, whose bytes mean what they say."""
        return self.chunked and not (self._left or self._held or self._in_trailer or self._inflater)

    def feed(self, data: bytes) -> bytes:
        """The body's bytes among `data`, unpacked."""
        body = self._unframe(data)
        if self._inflater is None:
            return body
        try:
            return self._inflater.feed(body)
        except Undecodable as error:
            raise Malformed(str(error)) from None

    def _unframe(self, data: bytes) -> bytes:
        if self._held:
            data, self._held = self._held + data, b""
        if not self.status:
            data = self._read_head(data)
            if not self.status:
                return b""
        if self.chunked:
            return self._read_chunks(data)
        if self._left is not None:
            data = data[: self._left]
            self._left -= len(data)
            self.complete = self._left == 0
        return data

    def _read_head(self, data: bytes) -> bytes:
        if data.startswith(_TLS_ALERT):
            raise Malformed("the server speaks TLS, so its URL must start with https://")
        if not b"HTTP/1.".startswith(data[:7]):
            raise Malformed("the answer is not HTTP/1.1")
        head, whole, rest = data.partition(b"\r\n\r\n")
        if not whole:
            return self._hold(data)
        first, *lines = head.decode("latin-1").split("\r\n")
        status = _number(first[9:12], 10)
        if status < 200:
            return self._read_head(rest)
        headers = {name.strip().lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        self.status = status
        self.location = headers.get("location", "")
        transfer = headers.get("transfer-encoding", "").lower()
        self.chunked = "chunked" in transfer
        self._inflater = inflater_for(headers.get("content-encoding") or transfer.replace("chunked", "").strip(", "))
        if not self.chunked and (status in (204, 304) or "content-length" in headers):
            self._left = _number(headers.get("content-length", "0"), 10)
        closing = "close" in headers.get("connection", "").lower() or first.startswith("HTTP/1.0")
        self.reusable = not closing and not self.ends_with_close
        return rest

    def _read_chunks(self, data: bytes) -> bytes:
        body = b""
        at, end = 0, len(data)
        while at < end:
            if left := self._left:
                body += data[at : at + max(left - 2, 0)]
                self._left = max(left - (end - at), 0)
                at += left
                continue
            line_end = data.find(b"\r\n", at)
            if line_end < 0:
                self._hold(data[at:])
                break
            if self._in_trailer:
                self.complete = line_end == at
            elif size := _number(data[at:line_end].partition(b";")[0], 16):
                self._left = size + 2
            else:
                self._in_trailer = True
            at = line_end + 2
        return body

    def _hold(self, data: bytes) -> bytes:
        if len(data) > MAX_LINE:
            raise Malformed("a line of the HTTP framing does not end")
        self._held = data
        return b""


def _number(digits: bytes | str, base: int) -> int:
    try:
        if (number := int(digits, base)) >= 0:
            return number
    except ValueError:
        pass
    raise Malformed("the HTTP framing is broken")
