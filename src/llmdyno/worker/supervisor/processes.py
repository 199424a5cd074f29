"""The processes below the supervisor, read from /proc."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    cpu_ticks: int


def adopt_orphans() -> None:
    """Keep processes that daemonise below us. In a container, as process 1, we have that already."""
    if os.getpid() != 1:
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def living() -> list[Process]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            is_zombie = fields[0] == b"Z" and fields[17] == b"1"  # with more threads, only its first has ended
            if not is_zombie:
                ticks = sum(map(int, fields[11:15]))
                found.append(Process(pid=int(name), parent=int(fields[1]), session=int(fields[3]), cpu_ticks=ticks))
    return found


def descendants() -> list[Process]:
    """The living ones, parents first."""
    children: dict[int, list[Process]] = {}
    for process in living():
        children.setdefault(process.parent, []).append(process)
    found = list(children.get(os.getpid(), []))
    for process in found:
        found += children.get(process.pid, [])
    return found


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def is_python(pid: int) -> bool:
    try:
        return "python" in os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return False


def bytes_stored(pid: int) -> int:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/io").read_text().splitlines():
            if line.startswith("write_bytes:"):
                return int(line.split()[1])
    return 0


def out_of_memory_kills() -> int:
    """The kernel's count for our control group, of either version."""
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            name = "memory.oom_control" if controllers else "memory.events"
            # A container sees its own group at the root.
            for file in (Path(f"/sys/fs/cgroup/{controllers}{part}/{name}") for part in (group, "")):
                if file.exists():
                    return int(dict(row.split() for row in file.read_text().splitlines()).get("oom_kill", 0))
    return 0
