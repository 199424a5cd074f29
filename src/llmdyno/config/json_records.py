"""The records of a JSON file of any layout, gzipped or not, read as a stream."""

import io
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from llmdyno.errors import InputError
from llmdyno.text import cannot_read, decode_typed, whole_characters, with_plain_line_ends

MAX_BYTES = 2**30  # unpacked; ShareGPT's usual file has 673 MB
MAX_RECORD_CHARACTERS = 64 * 2**20
_CHUNK = 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1a]*")
_DECODER = json.JSONDecoder(strict=False)
_LONGEST_TOKEN = 16  # an error this near to the end of what was read may only mean that more must be read


class JsonFile:
    """An open file whose records can be gone through more than once."""

    def __init__(self, file: IO[bytes], path: Path, hint: str) -> None:
        self.path = path
        self.hint = hint
        self.text = io.TextIOWrapper(file, _encoding(file, path), newline="")

    def records(self) -> Iterator[tuple[str, Any]]:
        """Where each value is, and the value. A list gives its items, unless it is a list of chat messages."""
        self.text.seek(0)
        scanner = _Scanner(self.text, self.path, self.hint)
        while mark := scanner.next_mark():
            where = f"{self.path}:{scanner.line}"
            if mark != "[":
                yield where, scanner.value()
                continue
            items = scanner.items()
            for number, item in enumerate(items, 1):
                if number == 1 and isinstance(item, dict) and "role" in item:
                    yield where, {"messages": [item, *items]}
                else:
                    yield f"{self.path}:{scanner.line}: record {number}", item


@contextmanager
def open_json(path: Path, hint: str) -> Iterator[JsonFile]:
    """`hint` goes with the errors in the file's JSON."""
    from isal import igzip, isal_zlib

    try:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not path.is_file():
                file = _copy_of_pipe(file, stack.enter_context(tempfile.TemporaryFile()), path)
            if file.seek(0, os.SEEK_END) > MAX_BYTES:
                raise _too_large(path)
            file.seek(0)
            if file.read(2) == _GZIP_MAGIC:
                _check_stated_size(file, path)
                file.seek(0)
                file = stack.enter_context(igzip.open(file))
                _check_unpacked_size(file, path)
            file.seek(0)
            yield JsonFile(file, path, hint)
    except (EOFError, isal_zlib.error, igzip.BadGzipFile) as error:  # type: ignore[misc]
        raise InputError(f"{path} is damaged, or was cut short: {error}.", "Get the file again.") from None
    except UnicodeError:
        raise InputError(f"{path} is damaged, or is in two encodings.", "Save it as UTF-8.") from None
    except OSError as error:
        raise cannot_read(path, error) from None


def json_problem(error: json.JSONDecodeError) -> str:
    """Python's own words do not name the usual slips of a file that was pasted or edited."""
    here = error.doc[error.pos : error.pos + _LONGEST_TOKEN]
    before = error.doc[max(error.pos - 200, 0) : error.pos].rstrip()
    cause = error.msg
    if here.startswith("```"):
        cause = "remove this Markdown fence"
    elif here.startswith(("#", "//", "/*")):
        cause = "it cannot hold comments"
    elif here.startswith(("}", "]")) and before.endswith(","):
        cause = "remove the trailing comma"
    return f"not valid JSON: {cause}"


def _too_large(path: Path, what: str = "is") -> InputError:
    return InputError(f"{path} {what} larger than the limit of {MAX_BYTES // 2**20} MiB.", "Take a part of it.")


def _copy_of_pipe(pipe: IO[bytes], copy: IO[bytes], path: Path) -> IO[bytes]:
    while chunk := pipe.read(_CHUNK):
        copy.write(chunk)
        if copy.tell() > MAX_BYTES:
            raise _too_large(path)
    return copy


def _check_stated_size(packed: IO[bytes], path: Path) -> None:
    """A gzip file ends with its unpacked size. One that was cut short ends with any four bytes."""
    size = packed.seek(0, os.SEEK_END)
    packed.seek(max(size - 4, 0))
    if int.from_bytes(packed.read(4), "little") > MAX_BYTES:
        raise _too_large(path, "was cut short, or is, unpacked,")


def _check_unpacked_size(unpacked: IO[bytes], path: Path) -> None:
    """The stated size is that of the last member alone, and wraps at 4 GiB."""
    while unpacked.read(_CHUNK):
        if unpacked.tell() > MAX_BYTES:
            raise _too_large(path, "is, unpacked,")


def _encoding(file: IO[bytes], path: Path) -> str:
    """The file is UTF-8 if each piece of it is."""
    line = 1
    rest = b""
    while data := rest + (chunk := file.read(_CHUNK)):
        piece = whole_characters(data) if len(chunk) == _CHUNK else data
        rest = data[len(piece) :]
        if len(rest) > 4 * _CHUNK:
            break  # megabytes with no ASCII are no JSON, as reading them will show
        encoding = decode_typed(piece, str(path), first_line=line).encoding
        if encoding != "utf_8":
            return encoding
        line += piece.count(b"\n")
    return "utf_8"


class _Scanner:
    """Holds one stretch of the text, which grows only while a single value needs it to."""

    def __init__(self, file: IO[str], path: Path, hint: str) -> None:
        self.file = file
        self.path = path
        self.hint = hint
        self.text = ""
        self.at = 0
        self.line = 1  # of the latest mark
        self.counted = 0  # where that mark is

    def next_mark(self) -> str:
        """Move to the next value or closing bracket, and give its first character. Empty at the end."""
        while True:
            gap = _BETWEEN_RECORDS.match(self.text, self.at)
            self.at = gap.end() if gap else self.at
            self.line += self.text.count("\n", self.counted, self.at)
            self.counted = self.at
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def items(self) -> Iterator[Any]:
        """Of the list that opens at the latest mark."""
        first_line = self.line
        self.at += 1
        while (mark := self.next_mark()) != "]":
            if not mark:
                problem = f"not valid JSON: the list begun on line {first_line} is never closed"
                raise InputError(f"{self.path}:{self.line}: {problem}.", "Was the file cut short?")
            yield self.value()
        self.at += 1

    def value(self) -> Any:
        """The one that starts at the latest mark."""
        while True:
            try:
                value, self.at = _DECODER.raw_decode(self.text, self.at)
                return value
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or error.pos > len(self.text) - _LONGEST_TOKEN
                line = self.line + self.text.count("\n", self.at, error.pos)
                if not ran_out or not self._read_more():
                    raise self._error(line, json_problem(error)) from None
            except (RecursionError, ValueError, MemoryError):
                raise self._error(self.line, "nested too deeply, or holds too long a number or list") from None

    def _read_more(self) -> bool:
        unread = self.text[self.at :]
        room = MAX_RECORD_CHARACTERS - len(unread)
        if room <= 0:
            raise self._error(self.line, f"a record is over the limit of {MAX_RECORD_CHARACTERS // 2**20} MiB")
        chunk = self.file.read(min(max(_CHUNK, 3 * len(unread)), room))
        if chunk.endswith("\r"):
            chunk += self.file.readline(_LONGEST_TOKEN)  # the rest of a line's end
        if chunk:
            self.text = unread + with_plain_line_ends(chunk)
            self.at = self.counted = 0
        return bool(chunk)

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}:{line}: {problem}.", self.hint)
