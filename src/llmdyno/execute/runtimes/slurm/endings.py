"""Why Slurm ended a job. To the supervisor, a time limit, a preemption and a scancel are the same SIGTERM."""

import re

from llmdyno.execute.journal import Overrides
from llmdyno.execute.runtimes.slurm.client import Entry

# What slurmstepd adds to a job's output: the only witness once the controller has forgotten the job.
_LAST_WORDS = re.compile(r"\*\*\* JOB (\d+) ON (\S+) CANCELLED AT \S+(?: DUE (?:TO|to) ([A-Z ]*[A-Z]))?")
_STATES = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL", "JOB REQUEUE": "PREEMPTED"}
_LOST_NODE = ("failed", "node-failed", "lost its node", "Tell the cluster's administrators, and run it again.")
# The run's status, its cause, what happened, and the advice.
_MEANINGS = {
    "TIMEOUT": ("timeout", "time-limit", "reached its time limit", "Raise --time-limit, or choose a longer partition."),
    "DEADLINE": ("timeout", "time-limit", "could not meet its deadline", "Move sbatch's --deadline, or leave it out."),
    "CANCELLED": ("interrupted", "cancelled", "was cancelled", "'sacct' says by whom. Run it again if it is wanted."),
    "PREEMPTED": ("interrupted", "preempted", "was preempted", "Choose a partition or QOS that is not preempted."),
    "NODE_FAIL": _LOST_NODE,
    "BOOT_FAIL": _LOST_NODE,
    "OUT_OF_MEMORY": ("failed", "host-out-of-memory", "ran out of RAM", "Ask for more with --memory-limit."),
}
_TRIED_AGAIN = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")


def from_output(output: str) -> Entry | None:
    found = _LAST_WORDS.search(output)
    return Entry(found[1], _STATES.get(found[3], "CANCELLED"), node=found[2]) if found else None


def failed(cause: str, evidence: str, advice: str, status: str = "failed") -> Overrides:
    return {"status": status, "failure": {"cause": cause, "evidence": evidence, "advice": advice}, "again": None}


def verdict(entry: Entry, ran: bool) -> Overrides:
    """Empty where the job ended by itself."""
    if entry.state not in _MEANINGS:
        return {}
    status, cause, what, advice = _MEANINGS[entry.state]
    where = f" on {entry.node}" if entry.node else "" if ran else " while it was pending"
    own = failed(cause, f"Slurm job {entry.id} {what}{where}.", advice, status)
    if entry.state == "CANCELLED":
        return own | {"began": None}  # or the points that it had not reached would be submitted again
    return own | {"again": "transient" if entry.state in _TRIED_AGAIN else None}
