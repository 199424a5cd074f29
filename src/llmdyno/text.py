"""Users' files as text. `decode` is the one place that decides what encoding bytes are in."""

import math
import os
import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from llmdyno.errors import InputError

MAX_BYTES = 4 * 2**20
# Where several encodings fit, the earlier one is taken.
UNICODE = ("utf_8", "utf_16")
ENCODINGS = (*UNICODE, "cp1252")
_CHUNK_BYTES = 2**20


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(data: bytes, encodings: tuple[str, ...] = ENCODINGS) -> Decoded | None:
    """None where none of the encodings fits."""
    from charset_normalizer import from_bytes  # here, so that a command which reads no file does not wait for it

    matches = from_bytes(data, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: encodings.index(match.encoding), default=None)
    return Decoded(str(match), match.encoding) if match else None


def decode_typed(data: bytes, source: str, first_line: int = 1) -> Decoded:
    """Of a file that a user saved. Any encoding but UTF-8 and UTF-16 is a guess, and gets a warning."""
    decoded = decode(data)
    if decoded is None:
        line = first_line + _lines_of_utf8(data)
        raise InputError(f"{source}:{line}: this is not text in UTF-8, UTF-16 or cp1252.", "Save the file as UTF-8.")
    if decoded.encoding not in UNICODE:
        warn_of_encoding(data, source, decoded.encoding, first_line)
    return decoded


def warn_of_encoding(data: bytes, source: str, taken: str, first_line: int = 1) -> None:
    line = first_line + _lines_of_utf8(data)
    _print_once(
        f"warning [encoding]: {source}:{line}: this line is not UTF-8, so the file was read as {taken}. "
        "Its accents and other scripts may be garbled. Save it as UTF-8."
    )


def _lines_of_utf8(data: bytes) -> int:
    """How many lines come before the first that is not UTF-8."""
    valid = re.split("[\udc80-\udcff]", data.decode(errors="surrogateescape"), maxsplit=1)[0]
    return valid.count("\n") or valid.count("\r")


@cache
def _print_once(warning: str) -> None:
    """Straight to standard error, since any command reads files, and most have no warnings to add this to."""
    if sys.stderr is not None:
        print(warning, file=sys.stderr)


def whole_characters(piece: bytes) -> bytes:
    """A piece of a stream, up to its last pair of ASCII bytes: a character ends there in each of the encodings."""
    end = len(piece) - len(piece) % 2
    while end and not piece[end - 2 : end].isascii():
        end -= 2
    return piece[:end]


def encoding_by_start(start: bytes) -> str:
    """Of a log or a trace, which must open however damaged it is. `start` may end within a character."""
    decoded = decode(whole_characters(start), (*ENCODINGS, "latin_1"))
    assert decoded, "Latin-1 has a character for every byte"
    return decoded.encoding


def cannot_read(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.")


def read_bytes(path: Path, limit: int) -> bytes:
    """Memory follows the file's size, not the limit. A pipe has no size, so it is counted as it comes."""
    chunks = []
    bytes_read = 0
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while size <= limit and (chunk := file.read(_CHUNK_BYTES)):
                chunks.append(chunk)
                bytes_read += len(chunk)
                size = max(size, bytes_read)
    except OSError as error:
        raise cannot_read(path, error) from error
    if size > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB.", "Is it the right file?")
    return b"".join(chunks)


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """A text file as editors save it, with any line ending."""
    return with_plain_line_ends(decode_typed(read_bytes(path, limit), str(path)).text).rstrip("\x1a")


def with_plain_line_ends(text: str) -> str:
    if "\r" not in text:
        return text
    return re.sub(r"(?<!\r)\r+\n", "\n", text).replace("\r", "\n")
