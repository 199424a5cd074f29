"""Read a log of any size, in any encoding."""

import gzip
import os
import zlib
from collections import deque
from pathlib import Path
from typing import IO

from llmdyno.text import UNICODE, encoding_by_start, warn_of_encoding

HEAD_BYTES = 1 << 20
TAIL_BYTES = 3 << 20
MAX_STREAM_BYTES = 1 << 30  # a pipe or an archive has no end to seek to
_CHUNK = 1 << 18


def read_log(path: Path | str) -> str:
    """The log's start and its end, where causes are. It may be gzipped."""
    with open(path, "rb") as file:
        if file.peek(2)[:2] != b"\x1f\x8b":
            return read_stream(file, source=str(path), seekable=os.path.isfile(path))
        with gzip.open(file) as unpacked:
            return read_stream(unpacked, source=str(path))


def read_stream(file: "IO[bytes] | gzip.GzipFile", seekable: bool = False, source: str = "standard input") -> str:
    head = bytearray()
    tail: deque[bytes] = deque(maxlen=TAIL_BYTES // _CHUNK + 1)
    total = 0
    try:
        while total < MAX_STREAM_BYTES and (chunk := file.read(_CHUNK if len(head) >= HEAD_BYTES else 1 << 12)):
            total += len(chunk)
            if len(head) >= HEAD_BYTES:
                tail.append(chunk)
                continue
            head += chunk
            if seekable and len(head) >= HEAD_BYTES:
                size = file.seek(0, os.SEEK_END)
                total = file.seek(max(len(head), (size - TAIL_BYTES) & ~1))
                seekable = False
                total = len(head) + (total > len(head))  # only marks the gap: a seek costs nothing
    except (EOFError, zlib.error, gzip.BadGzipFile):
        pass  # an archive that was cut short still has its start
    end = b"".join(tail)
    if total == len(head) + len(end):
        data = bytes(head) + end
    else:
        # Joined at a newline's byte, which keeps the pairs of UTF-16 in step.
        data = bytes(head).rpartition(b"\n")[0] + end[max(end.find(b"\n"), 0) :]
        source += " (without its middle)"
    encoding = encoding_by_start(data)
    if encoding not in UNICODE:
        warn_of_encoding(data, source, encoding)
    return data.decode(encoding, "replace").lstrip("\ufeff")
