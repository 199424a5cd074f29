"""Slurm's own commands, and one view of the queue that all of a batch's jobs share."""

import os
import re
import shutil
import subprocess
import threading
import time
from typing import NamedTuple

from llmdyno.errors import HostError, Unreachable
from llmdyno.plan.env import VISIBILITY
from llmdyno.worker.secret_shapes import holds_a_secret, is_secret_name

CALL_TIMEOUT_S = 90
SLOWEST_POLL_S = 30  # the controller serves the whole cluster
_SILENT = re.compile(r"Unable to contact slurm controller|timed out|Zero Bytes|Connection re|in standby mode")
# These would filter or reformat an answer, or carry an enclosing job's allocation into ours.
_MEDDLING = re.compile(
    r"(SQUEUE|SCANCEL|SACCT|SCONTROL)_.*|SLURM_(?!CONF|JWT).*"
    r"|SBATCH_(WAIT|ARRAY_INX|CLUSTERS|ERROR|EXPORT|REQUEUE|GRES|GPUS.*|MEM_PER_.*|CPUS_PER_GPU)"
)
_ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")


class Refused(HostError):
    """Slurm answered, and said no."""


class Entry(NamedTuple):
    """What Slurm says of a job."""

    id: str
    state: str
    reason: str = ""
    node: str = ""
    start: str = ""  # expected, while it is pending

    @property
    def ended(self) -> bool:
        return self.state in (*_ENDED, "OUT_OF_MEMORY", "REVOKED")


def _environment() -> dict[str, str]:
    """A job inherits it, and Slurm stores it, so it holds no secret of the user's."""
    return {
        name: value
        for name, value in os.environ.items()
        if not (_MEDDLING.fullmatch(name) or name in VISIBILITY or is_secret_name(name) or holds_a_secret(name, value))
    }


def call(*command: str, script: str = "") -> str:
    if not shutil.which(command[0]):
        hint = "Run llmdyno on the cluster's login node, with Slurm's commands on PATH."
        raise HostError(f"--runtime slurm needs '{command[0]}', which is not installed here.", hint)
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            env=_environment(),
            timeout=CALL_TIMEOUT_S,
            start_new_session=True,  # Ctrl-C must not cut a submission short
        )
    except subprocess.TimeoutExpired:
        raise Unreachable(f"Slurm did not answer {command[0]} in {CALL_TIMEOUT_S} s") from None
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).replace(f"{command[0]}: ", "").split())
        raise Unreachable(f"Slurm does not answer: {said}") if _SILENT.search(said) else Refused(f"Slurm: {said}")
    return done.stdout


def cancel(name: str) -> None:
    call("scancel", f"--user={os.getuid()}", f"--name={name}")


def accounted(job_id: str) -> Entry | None:
    """The controller forgets a job some minutes after its end. Accounting, where there is any, does not."""
    try:
        lines = call("sacct", "--noheader", "--parsable2", "--allocations", "--jobs", job_id, "-o", "State,NodeList")
    except (HostError, Unreachable):
        return None
    state, _, node = (lines.splitlines() or [""])[-1].partition("|")
    entry = Entry(job_id, state.partition(" ")[0], node=node.replace("None assigned", ""))  # "CANCELLED by 1000"
    return entry if entry.ended else None


class Queue:
    """The user's jobs by name. It is asked for less and less often while nothing changes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[str, Entry] = {}
        self._asked: float | None = None
        self._changed = time.monotonic()
        self._silence: str | None = None

    def outdate(self) -> None:
        with self._lock:
            self._asked, self._changed = None, time.monotonic()

    def entries(self, soon: bool = False) -> dict[str, Entry]:
        """`soon` is for a job that is known to be ending."""
        with self._lock:
            now = time.monotonic()
            pause = min(0.5 + (now - self._changed) / 10, 2 if soon else SLOWEST_POLL_S)
            if self._asked is None or now - self._asked >= pause:
                self._refresh()
            if self._silence:
                raise Unreachable(self._silence)
            return self._entries

    def _refresh(self) -> None:
        try:
            text = call("squeue", f"--user={os.getuid()}", "--all", "--states=all", "-h", "-o", "%i|%T|%N|%S|%j|%r")
        except (Refused, Unreachable) as error:  # neither says anything about the jobs
            self._asked, self._silence = time.monotonic(), str(error)
            return
        rows = [row for line in text.splitlines() if len(row := line.split("|", 5)) == 6 and row[0].isdigit()]
        rows.sort(key=lambda row: int(row[0]))
        entries = {
            name: Entry(number, state, reason, node, start)
            for number, state, node, start, name, reason in rows
            if name.startswith("llmdyno-")
        }
        if {entry[:2] for entry in entries.values()} != {entry[:2] for entry in self._entries.values()}:
            self._changed = time.monotonic()
        self._entries, self._asked, self._silence = entries, time.monotonic(), None
