"""What else the machine is doing. Each column of host.csv is a running total, so any window can be cut out."""

import os
import time
from contextlib import suppress
from pathlib import Path

COLUMNS = (
    "t",
    "cpu_s",  # of the cores that the job may use: all of their time, idle or not
    "busy_s",  # their time in any process
    "own_s",  # the job's share of that
    "steal_s",  # their time that the hypervisor gave to another guest
    "periods",  # of the CPU quota that binds the job
    "throttled_periods",
    "swapped_bytes",  # in and out, on the whole machine
)
INTERVAL_S = 0.5
_TICKS_A_SECOND = 100  # USER_HZ, the unit of /proc's times on every architecture that has a GPU

Reading = dict[str, float]


def proc_file(root: Path, name: str) -> Path:
    """A sysroot need not have a /proc of its own."""
    path = root / "proc" / name
    return path if path.exists() else Path("/proc", name)


def _counters(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) == 2}


class OwnTime:
    """The CPU time of this process and all that it starts from now on. A host's thousands of others are not read."""

    def __init__(self) -> None:
        self.ours = {os.getpid()}
        self.seen = _living()
        self.last_ticks = 0
        self.total_ticks = 0

    def seconds(self) -> float:
        self._follow_births()
        ticks = sum(sum(map(int, _stat(pid)[11:15])) for pid in self.ours)  # with the children that each has reaped
        # A process that nobody waits for takes its time with it.
        self.total_ticks += max(ticks - self.last_ticks, 0)
        self.last_ticks = ticks
        return self.total_ticks / _TICKS_A_SECOND

    def _follow_births(self) -> None:
        living = _living()
        parents = {}
        for pid in living - self.seen:
            fields = _stat(pid)
            if fields:
                parents[pid] = int(fields[1])
        self.seen = living
        self.ours &= living
        while born := {pid for pid, parent in parents.items() if parent in self.ours} - self.ours:
            self.ours |= born


def _living() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _stat(pid: int) -> list[bytes]:
    """The fields after the command's name. None are left of a process that has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _cpu_groups(root: Path) -> list[Path]:
    """Our control group and those above it, of either version. A container sees its own at the top."""
    groups = []
    for line in proc_file(root, "self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers == "" or "cpu" in controllers.split(","):
            top = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            own = Path(name.lstrip("/"))
            groups += [top / group for group in (own, *own.parents)]
    return groups


def _quota_in_cores(group: Path) -> float | None:
    with suppress(OSError, ValueError):  # no quota reads as "max"
        quota, period = (group / "cpu.max").read_text().split()
        return int(quota) / int(period)
    with suppress(OSError, ValueError):
        microseconds = int((group / "cpu.cfs_quota_us").read_text())
        if microseconds > 0:
            return microseconds / int((group / "cpu.cfs_period_us").read_text())
    return None


class HostSensors:
    """Even in a container, /proc/stat and /proc/vmstat speak of the whole machine."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.cores = {b"cpu%d" % core for core in os.sched_getaffinity(0)}
        self.own_time = OwnTime()
        self.tightest_group: Path | None = None
        with suppress(OSError, ValueError):
            quotas = [(quota, group) for group in _cpu_groups(root) if (quota := _quota_in_cores(group))]
            self.tightest_group = min(quotas)[1]

    def read(self) -> Reading:
        reading = {"t": time.monotonic()}
        for part in (self._processors, self._quota, self._swap):
            with suppress(OSError, ValueError, LookupError):
                reading.update(part())
        return reading

    def _processors(self) -> Reading:
        everything = busy = stolen = 0
        with proc_file(self.root, "stat").open("rb") as file:
            for line in file:
                if not line.startswith(b"cpu"):
                    break
                name, *words = line.split()
                if name in self.cores:
                    user, nice, system, idle, io_wait, interrupts, soft_interrupts, steal = map(int, words[:8])
                    busy += user + nice + system  # interrupts are left out, since the job's own card raises them
                    stolen += steal
                    everything += user + nice + system + idle + io_wait + interrupts + soft_interrupts + steal
        return {
            "cpu_s": everything / _TICKS_A_SECOND,
            "busy_s": busy / _TICKS_A_SECOND,
            "steal_s": stolen / _TICKS_A_SECOND,
            "own_s": self.own_time.seconds(),
        }

    def _quota(self) -> Reading:
        if self.tightest_group is None:
            return {"periods": 0, "throttled_periods": 0}
        counters = _counters(self.tightest_group / "cpu.stat")
        return {"periods": counters["nr_periods"], "throttled_periods": counters["nr_throttled"]}

    def _swap(self) -> Reading:
        counters = _counters(proc_file(self.root, "vmstat"))
        return {"swapped_bytes": (counters["pswpin"] + counters["pswpout"]) * os.sysconf("SC_PAGE_SIZE")}
