"""Masks secrets in the files that a job wrote. Lengths are kept, so that offsets in binary files stay valid."""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path

from . import protocol
from .redaction import Redactor

# Added to the name of a file that may still hold a secret. Bundles and artifacts leave such files out.
WITHHELD = ".withheld"
_OUR_ROWS = (protocol.EVENTS, "samples.jsonl")  # a JSON object a line
_OUR_TABLES = (
    protocol.SCRIPT_METRICS,
    protocol.TELEMETRY,
    protocol.HOST_LOAD,
    protocol.HOST_FACTS,
    protocol.EXIT,
)  # names and numbers
_TRACES = "traces"


def scrub(out: Path, redactor: Redactor) -> None:
    """Once the job has ended. A file that cannot be masked is removed."""
    if not redactor.needles:
        return
    for parent, folders, names in os.walk(out, topdown=False):
        for name in (*names, *folders):
            path = Path(parent, name)
            with suppress(OSError):
                parts = path.relative_to(out).parts
                is_clean = _mask_content(path, parts, redactor)
                name = _masked_name(path, parts, redactor)
                if not is_clean:
                    name = os.fsdecode(os.fsencode(name)[-240:]) + WITHHELD  # a name has at most 255 bytes
                if name != path.name:
                    path.rename(path.with_name(name))


def is_withheld(path: Path) -> bool:
    return path.suffix == WITHHELD


def _mask_content(path: Path, parts: tuple[str, ...], redactor: Redactor) -> bool:
    """False if a secret may be left. Our own files are read by their keys, so those stay as they are."""
    is_log = len(parts) == 1 and path.name.startswith(protocol.LOG)  # masked as it was written
    if is_log or is_withheld(path) or not stat.S_ISREG(path.lstat().st_mode):
        return True
    if parts[0] == protocol.SCRIPT_FILES:
        return _mask_file(path, redactor)
    if path.name in _OUR_TABLES or _TRACES in parts:
        return _mask_file(path, redactor.for_names())
    return _mask_file(path, redactor, by_rows=path.name in _OUR_ROWS)


def _masked_name(path: Path, parts: tuple[str, ...], redactor: Redactor) -> str:
    if parts[0] == protocol.POINTS and len(parts) == 2:
        return path.name  # a point's id
    chosen_by_a_script = parts[0] == protocol.SCRIPT_FILES and len(parts) > 1 and path.name != _TRACES
    if not chosen_by_a_script:
        redactor = redactor.for_names()
    return os.fsdecode(redactor.mask(os.fsencode(path.name)))


def _mask_file(path: Path, redactor: Redactor, by_rows: bool = False) -> bool:
    from .archives import copy_masked, holds_a_secret

    draft = path.with_name(f".{os.urandom(8).hex()}")
    try:
        if not redactor.needles or not holds_a_secret(path, redactor):
            return True
        if by_rows:
            _copy_rows_masked(path, draft, redactor)
        else:
            copy_masked(path, draft, redactor)
        draft.replace(path)
        return by_rows or not holds_a_secret(path, redactor)
    except Exception:  # a full disk, or any of the errors that the decompressors have for a damaged file
        draft.unlink(missing_ok=True)
        return False


def _copy_rows_masked(source: Path, target: Path, redactor: Redactor) -> None:
    """Each row keeps its length, since the host may be following the file."""
    with source.open("rb") as file, target.open("wb") as output:
        for line in file:
            masked = redactor.mask(line, keep_length=True)
            if masked != line:
                with suppress(ValueError, RecursionError):
                    free_text_masked = redactor.within(json.loads(line), keep_length=True)
                    row = json.dumps(free_text_masked).encode()
                    if len(row) < len(line):
                        masked = row.ljust(len(line) - 1) + b"\n"
            output.write(masked)
