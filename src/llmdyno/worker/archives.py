"""Finds and masks secrets in a file, and in what it holds if it is compressed or an archive."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from .redaction import Redactor

CHUNK = 2**20
MAX_DEPTH = 4
MAX_UNPACKED_BYTES = 2**35  # several times the largest trace; an archive bomb must not hold the launch for good

# By their first bytes, since a job names its files as it likes. The first three are also the modules that open them.
_KINDS = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9]1AY&SY",
    "lzma": rb"\xfd7zXZ\x00",
    "zip": rb"PK\x03\x04",
    "tar": rb".{257}ustar(\x0000|  \x00)",
    "unreadable": rb"\x28\xb5\x2f\xfd|7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|\x04\x22\x4d\x18",  # zstd, 7z, RAR and LZ4
}
_COMPRESSED = ("gzip", "bz2", "lzma")


class CannotLookInside(Exception):
    pass


def holds_a_secret(path: Path, redactor: Redactor) -> bool:
    """Raises where it cannot tell."""
    with path.open("rb") as file:
        return _Search(redactor).finds(file, depth=0)


def copy_masked(source: Path, target: Path, redactor: Redactor) -> None:
    """One layer of packing is opened. What lies deeper is copied as it is."""
    with source.open("rb") as file:
        kind = _kind(file)
        if kind == "zip":
            _copy_zip(file, target, redactor)
        elif kind in _COMPRESSED:
            packer = import_module(kind)
            quickly = {"preset": 0} if kind == "lzma" else {"compresslevel": 1}
            with packer.open(file) as content, packer.open(target, "wb", **quickly) as output:
                _copy_stream(content, output, redactor)
        else:
            with target.open("wb") as output:
                _copy_stream(file, output, redactor)


def _kind(file: Any) -> str | None:
    start = b""
    with suppress(EOFError):
        start = file.peek(512)[:512]
    for kind, opening in _KINDS.items():
        if re.match(opening, start, re.DOTALL):
            return kind
    return None


def _chunks(file: Any) -> Iterator[bytes]:
    """Of a compressed file that is cut short, as much as there is."""
    with suppress(EOFError):
        while chunk := file.read1(CHUNK):
            yield chunk


class _Search:
    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self.unpacked = 0

    def finds(self, file: Any, depth: int) -> bool:
        kind = _kind(file)
        if kind == "unreadable" or depth > MAX_DEPTH:
            raise CannotLookInside
        if self._finds_in_bytes(file, depth):
            return True
        if kind is None:
            return False
        file.seek(0)
        return any(self.finds(member, depth + 1) for member in _members(file, kind))

    def _finds_in_bytes(self, file: Any, depth: int) -> bool:
        overlap = 2 * len(self.redactor.needles[0])
        tail = b""
        for chunk in _chunks(file):
            if depth:
                self.unpacked += len(chunk)
            if self.unpacked > MAX_UNPACKED_BYTES:
                raise CannotLookInside
            data = tail + chunk
            if self.redactor.finds(data):
                return True
            tail = data[-overlap:]
        return False


def _members(file: IO[bytes], kind: str) -> Iterator[IO[bytes]]:
    if kind == "zip":
        import zipfile

        with zipfile.ZipFile(file) as zipped:
            for entry in zipped.infolist():
                with zipped.open(entry) as member:
                    yield member
    elif kind == "tar":
        import tarfile

        with tarfile.open(fileobj=file, mode="r:") as tar:
            for header in tar:
                content = tar.extractfile(header) if header.isfile() else None
                if content and _kind(content):  # a plain member was searched with the archive's own bytes
                    yield content
    else:
        with import_module(kind).open(file) as member:
            yield member


def _copy_stream(source: IO[bytes], output: IO[bytes], redactor: Redactor) -> None:
    stream = redactor.fresh()
    for chunk in _chunks(source):
        output.write(stream.feed(chunk, keep_length=True))
    output.write(stream.flush(keep_length=True))


def _copy_zip(file: IO[bytes], target: Path, redactor: Redactor) -> None:
    import zipfile

    with zipfile.ZipFile(file) as old, zipfile.ZipFile(target, "w") as new:
        for entry in old.infolist():
            copy = zipfile.ZipInfo(redactor.text(entry.filename), entry.date_time)
            copy.compress_type = entry.compress_type
            copy.external_attr = entry.external_attr
            copy.file_size = entry.file_size
            with old.open(entry) as content, new.open(copy, "w") as output:
                _copy_stream(content, output, redactor)
