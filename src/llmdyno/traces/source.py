"""A file's bytes as UTF-8, inflated as they are read, so that memory does not grow with the file."""

import codecs
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from llmdyno.errors import InputError
from llmdyno.files import open_untrusted
from llmdyno.text import encoding_by_start, warn_of_encoding
from llmdyno.units import format_bytes

CHUNK_BYTES = 2**18  # small enough to stay in the processor's cache from inflating to decoding
MAX_INFLATED_BYTES = 100 * 10**9
MAX_EVENT_BYTES = 64 * 10**6
MAX_INFLATION = 500  # real traces inflate 10 to 30 times
_ANY_INFLATION_BYTES = 256 * 10**6
_TRAILER_BYTES = 8
_START_BYTES = 16  # the least by which to tell the encoding
GZIP_MAGIC = b"\x1f\x8b"


def too_large(path: Path, what: str) -> InputError:
    return InputError(f"{path}: {what}.", "No profiler writes such a file; record it again, with fewer steps.")


def open_file(path: Path) -> BinaryIO:
    try:
        return open_untrusted(path.resolve())
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {reason}.", "Check the path and its permissions.") from None


class Source:
    def __init__(self, path: Path, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.path = path
        self.chunk_bytes = chunk_bytes
        self.damaged = False  # the compressed stream ended early, or failed its check

    def chunks(self) -> Iterator[bytes]:
        with open_file(self.path) as file:
            compressed = file.read(2) == GZIP_MAGIC
            file.seek(0)
            size = os.fstat(file.fileno()).st_size
            if size > MAX_INFLATED_BYTES:
                raise too_large(self.path, f"it is over the limit of {format_bytes(MAX_INFLATED_BYTES)}")
            if compressed:
                yield from _as_utf8(self._inflate(file, size), self.path)
            else:
                yield from _as_utf8(iter(lambda: file.read(self.chunk_bytes), b""), self.path)

    def lines(self) -> Iterator[list[bytes]]:
        """Lines in batches, each with its line end; only the file's last line can lack one."""
        pending: list[bytes] = []
        for chunk in self.chunks():
            lines = chunk.splitlines(keepends=True)
            tail = [] if lines[-1].endswith((b"\n", b"\r")) else [lines.pop()]
            if lines:
                lines[0], pending = b"".join([*pending, lines[0]]), []
                yield lines
            pending += tail
            if len(pending) * self.chunk_bytes > MAX_EVENT_BYTES:
                raise too_large(self.path, f"a line is over the limit of {format_bytes(MAX_EVENT_BYTES)}")
        if pending:
            yield [b"".join(pending)]

    def _inflate(self, file: BinaryIO, size: int) -> Iterator[bytes]:
        inflater, data, total = isal_zlib.decompressobj(31), b"", 0
        while True:
            # A call that fails gives nothing, so the final checksum goes in apart from the data.
            data = data or file.read(min(self.chunk_bytes // 16 + 1, max(1, size - _TRAILER_BYTES - file.tell())))
            if inflater.eof:  # another member may follow, or padding
                if not data.strip(b"\0\r\n"):
                    return
                inflater = isal_zlib.decompressobj(31)
            try:
                chunk = inflater.decompress(data, self.chunk_bytes)
            except isal_zlib.error:  # type: ignore[misc]
                self.damaged = True
                return
            if not (data or chunk or inflater.eof):
                self.damaged = True
                return
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            total += len(chunk)
            if total > MAX_INFLATED_BYTES:
                raise too_large(self.path, f"it inflates past the limit of {format_bytes(MAX_INFLATED_BYTES)}")
            if total > _ANY_INFLATION_BYTES and total > MAX_INFLATION * file.tell():
                raise too_large(self.path, f"it inflates past the limit of {MAX_INFLATION} times its size")
            if chunk:
                yield chunk


def _as_utf8(chunks: Iterator[bytes], path: Path) -> Iterator[bytes]:
    """Undo what Windows tools do on saving. UTF-8 is passed on as it is, since decoding it would only cost time."""
    start = b""
    while len(start) < _START_BYTES and (chunk := next(chunks, b"")):
        start += chunk
    encoding = encoding_by_start(start)
    chunks = chain([start.removeprefix(codecs.BOM_UTF8)], chunks)
    if encoding == "utf_16":
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
    elif encoding != "utf_8" and b"\0" not in start:  # a database or an archive is only being looked at
        # Profilers write stray bytes into kernels' names, and another encoding would garble the good names too.
        warn_of_encoding(start, str(path), "UTF-8, with its bad bytes replaced")
    yield from filter(None, chunks)
