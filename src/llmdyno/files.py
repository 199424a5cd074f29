"""Safe names, atomic writes, and reading what a job wrote."""

import errno
import hashlib
import json
import os
import re
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

MAX_NAME_BYTES = 200
# Artifact uploads refuse most of these; the rest separate paths, or cannot be typed.
_UNSAFE = re.compile(r'[\s/\\":<>|*?\x00-\x1f\x7f-\x9f\ud800-\udfff]')
_DRAFT = re.compile(r"\.(?:(?P<pid>\d+)-)?[0-9a-f]+\.tmp")


def short_hash(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]


def safe_name(name: str, suffix: str = "") -> str:
    """Any name as one path part that is not hidden, ending in `suffix`."""
    part = re.sub(r"^[.-]", "_", _UNSAFE.sub("_", name)) or "_"
    room = MAX_NAME_BYTES - len(suffix.encode())
    if len(part.encode()) > room:
        tail = "-" + short_hash(name)
        part = part.encode()[: room - len(tail)].decode(errors="ignore") + tail
    return part + suffix


def draft_beside(path: Path) -> Path:
    """A hidden name under which to make something. It says who made it, so that `resume` can clear what a kill left."""
    return path.with_name(f".{os.getpid()}-{uuid.uuid4().hex}.tmp")


def is_draft(path: Path) -> bool:
    return bool(_DRAFT.fullmatch(path.name))


def is_abandoned_draft(path: Path) -> bool:
    found = _DRAFT.fullmatch(path.name)
    if not found:
        return False
    return found["pid"] is None or not os.path.exists(f"/proc/{found['pid']}")


def write_atomically(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    """After a crash or a power cut, `path` holds the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_beside(path)
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def open_untrusted(path: str | Path) -> BinaryIO:
    """Open a file that a job wrote. A link or a special file raises OSError."""
    if not stat.S_ISREG(os.lstat(path).st_mode):
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    # The flags close the gap in which a running job could swap the file.
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0))
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    return os.fdopen(descriptor, "rb")


def regular_files(folder: Path) -> Iterator[Path]:
    """Every regular file below `folder`, in name order, following no link."""
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for name in sorted(names):
            path = Path(parent, name)
            try:
                if stat.S_ISREG(path.lstat().st_mode):
                    yield path
            except OSError:
                continue


def folder_size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in regular_files(folder))


def free_bytes(path: Path) -> int:
    """On the disk that holds `path`, or will. None are free where the inodes have run out."""
    disk = os.statvfs(next(folder for folder in (path, *path.parents) if folder.exists()))
    return 0 if disk.f_files and not disk.f_favail else disk.f_bavail * disk.f_frsize
