"""Masks secrets in the files that a job wrote. Lengths are kept, so that offsets in binary files stay valid."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from . import protocol
from .redaction import Redactor

CHUNK = 2**20
_OUR_ROWS = (protocol.EVENTS, "samples.jsonl")  # a JSON object a line
_OUR_TABLES = (protocol.SCRIPT_METRICS, protocol.TELEMETRY, protocol.EXIT)  # names and numbers
_TRACES = "traces"


def scrub(out: Path, redactor: Redactor) -> None:
    """Once the job has ended. A file that cannot be masked is removed."""
    if not redactor.needles:
        return
    for parent, folders, names in os.walk(out, topdown=False):
        for name in (*names, *folders):
            path = Path(parent, name)
            with suppress(OSError):
                _mask_content(path, path.relative_to(out).parts, redactor)
                _mask_name(path, path.relative_to(out).parts, redactor)


def _mask_content(path: Path, parts: tuple[str, ...], redactor: Redactor) -> None:
    """Our own files are read by their keys, so those stay as they are."""
    is_log = len(parts) == 1 and path.name.startswith(protocol.LOG)  # masked as it was written
    if is_log or not stat.S_ISREG(path.lstat().st_mode):
        return
    if parts[0] == protocol.SCRIPT_FILES:
        _mask_file(path, redactor)
    elif path.name in _OUR_TABLES or _TRACES in parts:
        _mask_file(path, redactor.for_names())
    else:
        _mask_file(path, redactor, by_rows=path.name in _OUR_ROWS)


def _mask_name(path: Path, parts: tuple[str, ...], redactor: Redactor) -> None:
    if parts[0] == protocol.POINTS and len(parts) == 2:
        return  # a point's id
    chosen_by_a_script = parts[0] == protocol.SCRIPT_FILES and len(parts) > 1 and path.name != _TRACES
    if not chosen_by_a_script:
        redactor = redactor.for_names()
    name = os.fsdecode(redactor.mask(os.fsencode(path.name)))
    if name != path.name:
        path.rename(path.with_name(name))


def _mask_file(path: Path, redactor: Redactor, by_rows: bool = False) -> None:
    draft = path.with_name(f".{os.urandom(8).hex()}")
    try:
        with path.open("rb") as file:
            packed = file.read(2) == b"\x1f\x8b"
        if not redactor.needles or not _holds_a_secret(_content(path, packed), redactor):
            return
        import gzip

        chunks = _masked_rows(path, redactor) if by_rows and not packed else _masked_chunks(path, packed, redactor)
        with gzip.open(draft, "wb", compresslevel=1) if packed else draft.open("wb") as output:
            for chunk in chunks:
                output.write(chunk)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        path.unlink()


def _masked_chunks(path: Path, packed: bool, redactor: Redactor) -> Iterator[bytes]:
    stream = redactor.fresh()
    for chunk in _content(path, packed):
        yield stream.feed(chunk, keep_length=True)
    yield stream.flush(keep_length=True)


def _masked_rows(path: Path, redactor: Redactor) -> Iterator[bytes]:
    """Each row keeps its length, since the host may be following the file."""
    with path.open("rb") as file:
        for line in file:
            masked = redactor.mask(line, keep_length=True)
            if masked != line:
                with suppress(ValueError, RecursionError):
                    free_text_masked = redactor.within(json.loads(line), keep_length=True)
                    row = json.dumps(free_text_masked).encode()
                    if len(row) < len(line):
                        masked = row.ljust(len(line) - 1) + b"\n"
            yield masked


def _holds_a_secret(chunks: Iterator[bytes], redactor: Redactor) -> bool:
    tail = b""
    for chunk in chunks:
        data = tail + chunk
        if any(needle in data for needle in redactor.needles):
            return True
        tail = data[-len(redactor.needles[0]) :]
    return False


def _content(path: Path, packed: bool) -> Iterator[bytes]:
    """Of a gzip file that is cut short, as much as there is."""
    if not packed:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(CHUNK), b"")
        return
    import gzip
    import zlib

    with suppress(EOFError, gzip.BadGzipFile, zlib.error), gzip.open(path) as inflated:
        yield from iter(lambda: inflated.read1(CHUNK), b"")
