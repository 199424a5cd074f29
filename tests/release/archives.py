"""A sandbox's workspace as a .tar.xz, with placeholders for all that names the machine which wrote it."""

import io
import os
import platform
import sys
import tarfile

# Downloads, what a launch was given, and pages that any release makes anew.
LEFT_OUT = ("/.cache/huggingface/", "/.cache/compile/", "/in/", "/report.html", "/.reserve")
LONG_AGO = 1_700_000_000  # a batch whose owner's file is fresh counts as running on another machine


def pack(sandbox, archive):
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for path in sorted(sandbox.workspace.rglob("*")):
            entry = tarfile.TarInfo(str(path.relative_to(sandbox.workspace)))
            entry.mtime = LONG_AGO
            if any(part in f"/{entry.name}/" for part in LEFT_OUT):
                continue
            if path.is_symlink():
                entry.type, entry.linkname = tarfile.SYMTYPE, sandbox.blank_out(os.readlink(path))
                tar.addfile(entry)
            elif path.is_dir():
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(entry)
            else:
                data = _rewritten(path.read_bytes(), lambda text: _anonymous(sandbox.blank_out(text)))
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))


def unpack(archive, sandbox):
    with tarfile.open(archive) as tar:
        for entry in tar:
            path = sandbox.workspace / entry.name
            if entry.issym():
                path.symlink_to(sandbox.fill_in(entry.linkname))
            elif entry.isdir():
                path.mkdir()
            else:
                path.write_bytes(_rewritten(tar.extractfile(entry).read(), sandbox.fill_in))
                os.utime(path, (entry.mtime, entry.mtime))


def _rewritten(data, change):
    try:
        return change(data.decode()).encode()
    except UnicodeDecodeError:
        return data


def _anonymous(text):
    text = text.replace(f'"{platform.node()}"', '"bench-1"').replace(platform.release(), "6.8.0")
    return text.replace(sys.prefix, "/opt/python")
