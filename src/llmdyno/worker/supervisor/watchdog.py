"""Ends a launch whose supervisor was killed, since nothing else would hold it to its deadline.

A shell waits on a pipe that the supervisor alone holds open, which costs a launch next to nothing. Only when the pipe
closes does it start a Python, to find and kill the launch's processes.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import processes

MARK = "LLMDYNO_WATCHED"  # every process of a launch inherits this variable, with a value of that launch's own
_SUPERVISOR = "WATCHED_PID"
# It runs in the launch's input folder, which it so finds again even if the workspace has moved.
_SCRIPT = 'read -r line || exec "$WATCHDOG_PYTHON" . reap'
_ROUNDS = 5  # a process may fork while it is being killed


@contextmanager
def watching(launch: Path) -> Iterator[dict[str, str]]:
    """Gives the variable that the watched processes must have."""
    mark = {MARK: os.urandom(8).hex()}
    watchdog = None
    if os.getpid() != 1:  # a container's other processes end with its first
        with suppress(OSError):
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT],
                cwd=launch / "in",
                env={**os.environ, **mark, "WATCHDOG_PYTHON": sys.executable, _SUPERVISOR: str(os.getpid())},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    try:
        yield mark
    finally:
        if watchdog:
            with watchdog:
                watchdog.kill()


def reap() -> None:
    """Kill what has the launch's mark, what descends from that, and what is in a session that one of them began."""
    mark = os.fsencode(f"{MARK}={os.environ[MARK]}")
    supervisor = int(os.environ[_SUPERVISOR])
    doomed: set[int] = set()
    for _ in range(_ROUNDS):
        table = [process for process in processes.living() if process.pid != os.getpid()]
        doomed |= {process.pid for process in table if _has_variable(process.pid, mark)}
        while more := _related(table, doomed | {supervisor}) - doomed:
            doomed |= more
        for process in table:
            if process.pid in doomed:
                processes.send(process.pid, signal.SIGKILL)


def _related(table: list[processes.Process], pids: set[int]) -> set[int]:
    return {process.pid for process in table if process.parent in pids or process.session in pids}


def _has_variable(pid: int, assignment: bytes) -> bool:
    try:
        return assignment in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return False
