"""From a job's records so far: which launch comes next, and what has become of each point. Pure, so it replays."""

from dataclasses import dataclass, field
from typing import Any

from llmdyno.errors import Failure
from llmdyno.execute.record import Record
from llmdyno.plan.job import Job

MAX_RETRIES = 2
_SILENT: Failure = {
    "cause": "unknown",
    "evidence": "The worker ended without reporting this point.",
    "advice": "Read cmd.log, and report it with 'llmdyno bundle'.",
}


@dataclass
class Standing:
    """One point's progress."""

    timed: list[Record] = field(default_factory=list)  # the launches that measured it
    status: str = "ok"
    failure: Failure | None = None
    retries: int = 0


def standings(job: Job, records: list[Record]) -> dict[str, Standing]:
    points = {point.id: Standing() for point in job.points}
    for record in (record for record in records if record["kind"] != "profile"):
        for name in record["asked"]:
            _count(points[name], record, name)
    return points


def _count(standing: Standing, record: Record, name: str) -> None:
    point = record["points"].get(name)
    passing = point.get("void") if point else record["again"] == "transient"
    if passing and standing.retries < MAX_RETRIES:
        standing.retries += 1
    elif point:
        standing.timed.append(record)
        if point["failure"]:
            standing.status, standing.failure = "failed", point["failure"]
    elif record["again"] == "interrupted":
        pass
    elif record["status"] == "ok":
        standing.status, standing.failure = "failed", _SILENT
    # A point that a crash never reached gets a launch of its own.
    elif record["began"] in (None, name) or record["status"] == "timeout":
        standing.status, standing.failure = record["status"], record["failure"]


def next_launch(job: Job, records: list[Record]) -> dict[str, Any] | None:
    points = standings(job, records)
    alive = {name: len(standing.timed) for name, standing in points.items() if standing.status == "ok"}
    repeat = min(alive.values(), default=job.repeat)
    profiles = job.workload.profiling == "after" and job.profile in ("full", "rocprof")
    launch: dict[str, Any] = {"index": len(records), "repeat": repeat, "library_logs": False, "trace": None}
    launch["dir"] = f"launches/{len(records)}" if records or profiles or job.repeat > 1 else ""
    if repeat < job.repeat:
        launch |= {"kind": "serve" if job.publish else "timed", "asked": [n for n in alive if alive[n] == repeat]}
        if job.workload.profiling == "during":
            launch |= {"library_logs": job.profile != "none", "trace": "rocprof" if job.profile == "rocprof" else None}
        elif job.profile in ("trace", "full") and repeat == 0:
            launch["trace"] = "timed"
        return launch
    profiled = any(record["kind"] == "profile" and record["again"] != "interrupted" for record in records)
    if alive and profiles and not profiled:
        full = job.profile == "full"
        return launch | {
            "kind": "profile",
            "asked": list(alive),
            "trace": "eager" if full else "rocprof",
            "library_logs": full,
        }
    return None


def time_left(job: Job, records: list[Record]) -> float | None:
    if job.timeout_s is None:
        return job.launch_timeout_s
    return max(0.1, job.timeout_s - sum(record["seconds"] for record in records if not record["again"]))
