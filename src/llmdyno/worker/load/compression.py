"""Bodies that come compressed, although the request asked for none."""

import zlib

MAX_INFLATED = 64 * 2**20  # from one read
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_RAW_DEFLATE = -zlib.MAX_WBITS


class Undecodable(ValueError):
    pass


class Inflater:
    """Takes a body in pieces, and gives each piece's text as soon as it can be had."""

    def __init__(self, encoding: str) -> None:
        self.encoding = encoding
        self._start = b""  # until there is enough to tell the format
        self._stream: zlib._Decompress | None = None

    def feed(self, data: bytes) -> bytes:
        if data and self.encoding not in ("gzip", "x-gzip", "deflate"):
            raise Undecodable(
                f"the answer is compressed with {self.encoding[:40]}, which was not asked for and cannot be read; "
                "switch off compression in the server or its proxy"
            )
        text = b""
        while data:
            if self._stream is None:
                data, self._start = self._start + data, b""
                if len(data) < 2:
                    self._start = data
                    break
                self._stream = zlib.decompressobj(self._format(data))
            try:
                text += self._stream.decompress(data, MAX_INFLATED + 1 - len(text))
            except zlib.error:
                raise Undecodable(f"the answer is marked as {self.encoding}, but cannot be unpacked") from None
            if len(text) > MAX_INFLATED:
                raise Undecodable(f"the answer unpacks to more than {MAX_INFLATED // 2**20} MiB")
            data = self._stream.unused_data
            if self._stream.eof:  # some proxies pack each event by itself
                self._stream = None
        return text

    def _format(self, start: bytes) -> int:
        """Servers disagree on whether `deflate` has zlib's header."""
        has_header = start[0] & 0x0F == 8 and int.from_bytes(start[:2], "big") % 31 == 0
        if self.encoding == "deflate" and not has_header:
            return _RAW_DEFLATE
        return _GZIP_OR_ZLIB


def inflater_for(encoding: str) -> Inflater | None:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity", "none", "utf-8"):
        return None
    return Inflater(encoding)
