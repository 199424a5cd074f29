"""Takes a share in the compile cache, and makes AITER's part of it fit to use."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from .protocol import AITER_JIT, BYTECODE
from .supervisor.lease import try_lock

_JIT_VARIABLE = "AITER_JIT_DIR"
_JIT_SOURCE = "jit-source"  # beside that folder: which AITER its modules are for
_AITER_TREES = ("aiter", AITER_JIT, "home/.aiter", "home/.aiter/jit")
_BUILD_LOCKS = ("build/lock*", "build/*/lock", "build/*/build/lock")


def enter_cache(cache: Path) -> int:
    """Gives a descriptor. While that is open, other launches know that a build's lock may be a live one."""
    descriptor = os.open(cache, os.O_RDONLY)
    with suppress(OSError):
        if try_lock(descriptor):
            _sweep_locks(cache)
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    if os.environ.get(_JIT_VARIABLE) == str(cache / AITER_JIT):
        try:
            _link_prebuilt_modules(cache / AITER_JIT)
        except OSError:  # as on a disk with no links. AITER's own folder is better than one that hides its modules.
            del os.environ[_JIT_VARIABLE]
    return descriptor


def count_compiled_files(cache: Path) -> int:
    """Without what `enter_cache` put there, so that a new cache counts as empty."""
    jit = cache / AITER_JIT
    seeded = sum(module.is_symlink() for module in jit.glob("*.so")) + jit.with_name(_JIT_SOURCE).exists()
    return sum(1 for _ in _files(cache)) - seeded


def count_files_written_since(cache: Path, moment: float) -> int:
    """`moment` is on the wall clock."""
    count = 0
    for path in _files(cache):
        with suppress(OSError):  # a compiler's draft may be gone by now
            count += os.lstat(path).st_mtime >= moment
    return count


def _files(cache: Path) -> Iterator[str]:
    """Byte code is no kernel."""
    for parent, folders, names in os.walk(cache):
        if parent == str(cache) and BYTECODE in folders:
            folders.remove(BYTECODE)
        for name in names:
            yield f"{parent}/{name}"


def _sweep_locks(cache: Path) -> None:
    """A killed build leaves a lock on which later ones wait for ever."""
    for tree in _AITER_TREES:
        for pattern in _BUILD_LOCKS:
            for stale in (cache / tree).glob(pattern):
                stale.unlink()


def _link_prebuilt_modules(folder: Path) -> None:
    """AITER then looks for its modules there alone, and would spend hours building again what the image has."""
    package = find_spec("aiter")
    if package is None or package.origin is None:
        return
    own = Path(package.origin).with_name("jit")
    if not (own / "core.py").exists():
        return
    build = f"{own} {(own / 'core.py').stat().st_mtime_ns}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(_JIT_SOURCE).open("a+") as source:
        fcntl.flock(source, fcntl.LOCK_EX)
        source.seek(0)
        # On bare metal AITER may be upgraded under the same cache, and its old modules do not fit the new one.
        if source.read() not in ("", build):
            shutil.rmtree(folder, ignore_errors=True)
        source.truncate(0)
        source.write(build)
        folder.mkdir(exist_ok=True)
        for module in own.glob("*.so"):
            with suppress(FileExistsError):
                (folder / module.name).symlink_to(module)
