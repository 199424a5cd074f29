"""Turns what a launch left into its record: how it ended, and why."""

import msgspec

from llmdyno.causes.diagnose import Failure as Diagnosis
from llmdyno.causes.diagnose import JobFacts, diagnose, is_transient
from llmdyno.errors import Failure, Notice, notice
from llmdyno.execute.follow import Follower
from llmdyno.execute.journal import Record, Step
from llmdyno.execute.launch_events import describe_holder
from llmdyno.execute.runtimes.base import Ending
from llmdyno.plan.job import Job
from llmdyno.results import engine_log
from llmdyno.worker import protocol

DIAGNOSED_BYTES = 2**20  # of a log's start, and of its end


def explain(job: Job, log: str, ended: str | None = None, code: int | None = None) -> Failure:
    facts = JobFacts(
        model=job.model,
        gpu=job.gpu.name,
        arch=job.gpu.arch,
        memory_bytes=job.gpu.memory_bytes,
        integrated=job.gpu.integrated,
        image=job.image,
        runtime=job.runtime,
        engine=job.engine,
        env=job.env,
        args=list(job.args),
        settings=job.settings,
        devices=job.devices,
        timeout_s=job.timeout_s or job.launch_timeout_s,
        stall_s=job.stall_s,
        exit_code=code,
        ended=ended,
    )
    failure = diagnose(log, facts)
    assert failure is not None
    return Failure(cause=failure.cause, evidence=failure.evidence, advice=failure.advice)


def card_in_use(evidence: str) -> Failure:
    advice = "End that work or wait for it. --wait bounds the wait for a lease, and --require-idle refuses a busy card."
    return Failure(cause="gpu-memory-in-use", evidence=evidence, advice=advice)


def excerpt(log: bytes) -> str:
    if len(log) > 2 * DIAGNOSED_BYTES:
        log = log[:DIAGNOSED_BYTES] + b"\n" + log[-DIAGNOSED_BYTES:]
    return log.decode(errors="replace")


def blank_record(step: Step, failure: Failure | None = None) -> Record:
    record = Record(**step.step_fields())
    if failure:
        record.status = "failed"
        record.failure = failure
        if is_transient(Diagnosis(**failure)):
            record.again = "transient"
    return record


def make_record(step: Step, follower: Follower, ending: Ending, log: str, unwatched: bool) -> Record:
    """All but its points. `unwatched` is a launch that had ended by the time we came back to it."""
    events = follower.events
    record = blank_record(step, _failure(follower, ending, log))
    if _was_cut_off(ending) and not follower.refused:
        _excuse(record, follower, unwatched)
    elif ending.ended == "timeout":
        record.status = "timeout"
    record.began = events.began
    record.startup = dict(events.stages)
    if not follower.job.script:
        record.startup |= engine_log.stages(log)
    record.setup = events.setup
    record.warnings = events.warnings + _warnings(follower, ending, log)
    record.beside = sorted(follower.beside)
    record.seconds = ending.record.get("seconds", 0.0)
    record.waited_s = events.waited_s
    record.exit_code = ending.code
    return msgspec.structs.replace(record, **ending.verdict)


def _was_cut_off(ending: Ending) -> bool:
    if ending.ended == "interrupted":
        return True
    return ending.is_unrecorded and ending.ended != "host-out-of-memory"


def _excuse(record: Record, follower: Follower, unwatched: bool) -> None:
    """A launch that was cut off has failed only if nothing that we know of explains it."""
    if follower.job.publish and follower.events.ready and follower.stops:
        record.status = "ok"
        record.failure = None
    elif follower.stops or unwatched:
        record.status = "interrupted"
        record.failure = None
        record.again = "interrupted"
    elif follower.lost_contact:
        record.again = "transient"  # Docker was restarted, and took its containers with it


def _failure(follower: Follower, ending: Ending, log: str) -> Failure | None:
    job, ended = follower.job, ending.ended
    if not ended and not ending.code:
        return None
    if follower.refused:
        return card_in_use(f"{job.gpu.name} is in use by {', '.join(sorted(follower.other_processes))}.")
    if ended == "busy":
        return card_in_use(f"{job.gpu.name} is still held by {describe_holder(ending.record.get('holder', {}))}.")
    if follower.events.failure and not ended:
        return follower.events.failure
    if ended == "interrupted":
        ended = "killed"
    elif ended == "error":
        ended = "disk-full" if "No space left on device" in ending.output else None
    return explain(job, log, ended, ending.code)


def _warnings(follower: Follower, ending: Ending, log: str) -> list[Notice]:
    warnings = []
    if follower.other_processes:
        others = ", ".join(sorted(follower.other_processes))
        warnings.append(notice("gpu-shared", f"Another process was using {follower.job.gpu.name}: {others}."))
    if ending.record.get("library_logs_cut"):
        message = f"A library log was cut at {protocol.LIBRARY_LOG_BYTES // 2**20} MiB, so its counts are the start's."
        warnings.append(notice("library-log-cut", message))
    unknown = engine_log.unknown_variables(log)
    if unknown:
        warnings.append(notice("unknown-variable", f"This vLLM ignores {', '.join(unknown)}."))
    return warnings
