"""Turns what a launch left into its record: how it ended, why, and each point's figures."""

from pathlib import Path
from typing import Any

from llmdyno.causes.diagnose import Failure as Diagnosis
from llmdyno.causes.diagnose import JobFacts, diagnose, is_transient
from llmdyno.errors import Failure, notice
from llmdyno.execute.follow import Follower
from llmdyno.execute.launch_events import LaunchEvents, describe_holder, parse_json
from llmdyno.execute.runtimes.base import Ending
from llmdyno.execute.runtimes.staging import describe_gpu
from llmdyno.files import open_untrusted
from llmdyno.plan.job import Job
from llmdyno.results import engine_log, telemetry
from llmdyno.units import format_duration
from llmdyno.worker import protocol

DIAGNOSED_BYTES = 2**20  # of a log's start, and of its end
Record = dict[str, Any]


def explain(job: Job, log: str, ended: str | None = None, code: int | None = None, **facts: Any) -> Failure:
    gpu = job.gpu
    about = JobFacts(
        **{name: getattr(job, name) for name in ("model", "image", "runtime", "engine", "env", "settings", "devices")},
        **{"timeout_s": job.timeout_s or job.launch_timeout_s, "stall_s": job.stall_s, "args": list(job.args), **facts},
        gpu=gpu.name,
        arch=gpu.arch,
        memory_bytes=gpu.memory_bytes,
        integrated=gpu.integrated,
        exit_code=code,
        ended=ended,
    )
    failure = diagnose(log, about)
    assert failure is not None
    return Failure(cause=failure.cause, evidence=failure.evidence, advice=failure.advice)


def card_in_use(evidence: str) -> Failure:
    advice = "End that work or wait for it. --wait bounds the wait for a lease, and --require-idle refuses a busy card."
    return {"cause": "gpu-memory-in-use", "evidence": evidence, "advice": advice}


def excerpt(log: bytes) -> str:
    kept = log if len(log) <= 2 * DIAGNOSED_BYTES else log[:DIAGNOSED_BYTES] + b"\n" + log[-DIAGNOSED_BYTES:]
    return kept.decode(errors="replace")


def blank_record(launch: dict[str, Any], failure: Failure | None = None) -> Record:
    """`again` says why the launch does not count, and its points are still to do."""
    known = {name: launch[name] for name in ("index", "kind", "repeat", "asked", "dir", "trace", "library_logs")}
    again = "transient" if failure and is_transient(Diagnosis(**failure)) else None
    state = {"status": "failed" if failure else "ok", "failure": failure, "again": again, "began": None}
    return known | state | {"points": {}, "startup": {}, "setup": {}, "warnings": [], "beside": [], "seconds": 0.0}


def make_record(launch: dict[str, Any], follower: Follower, ending: Ending, log: str, unwatched: bool) -> Record:
    """`unwatched` is a launch that had ended by the time we came back to it."""
    job, events, exit_record = follower.job, follower.events, ending.record
    ended, code = exit_record.get("ended"), exit_record.get("code")
    record = blank_record(launch, _failure(follower, ending, log) if ended or code else None)
    cut_off = ended == "interrupted" or (exit_record.get("unrecorded") and ended != "host-out-of-memory")
    if cut_off and not follower.refused:
        if job.publish and events.ready and follower.stops:
            record |= {"status": "ok", "failure": None}
        elif follower.stops or unwatched:
            record |= {"status": "interrupted", "failure": None, "again": "interrupted"}
        elif follower.lost_contact:
            record["again"] = "transient"  # Docker was restarted, and took its containers with it
    elif ended == "timeout":
        record["status"] = "timeout"
    strangers = ", ".join(sorted(follower.strangers))
    warnings = [notice("gpu-shared", f"Another process was using {job.gpu.name}: {strangers}.")] if strangers else []
    if exit_record.get("library_logs_cut"):
        message = f"A library log was cut at {protocol.LIBRARY_LOG_BYTES // 2**20} MiB, so its counts are the start's."
        warnings.append(notice("library-log-cut", message))
    if unknown := engine_log.unknown_variables(log):
        warnings.append(notice("unknown-variable", f"This vLLM ignores {', '.join(unknown)}."))
    return record | {
        "began": events.began,
        "startup": events.stages | (engine_log.stages(log) if job.task != "script" else {}),
        "setup": events.setup,
        "warnings": events.warnings + warnings,
        "beside": sorted(follower.beside),
        "seconds": exit_record.get("seconds") or 0.0,
        "waited_s": events.waited_s,
        "exit_code": code,
        **ending.verdict,
    }


def _failure(follower: Follower, ending: Ending, log: str) -> Failure:
    job, ended = follower.job, ending.record.get("ended")
    if follower.refused:
        return card_in_use(f"{job.gpu.name} is in use by {', '.join(sorted(follower.strangers))}.")
    if ended == "busy":
        return card_in_use(f"{job.gpu.name} is still held by {describe_holder(ending.record.get('holder') or {})}.")
    if follower.events.failure and not ended:
        return follower.events.failure
    if ended == "interrupted":
        ended = "killed"
    if ended == "error" and "No space left on device" in ending.output:
        ended = "disk-full"
    return explain(job, log, None if ended == "error" else ended, ending.record.get("code"))


def measured_points(job: Job, record: Record, events: LaunchEvents, ending: Ending, out: Path, log: str) -> Record:
    reported, windows = dict(events.points), dict(events.windows)
    if record["status"] == "ok" and job.task == "script":
        window = {name: ending.record.get(name) for name in ("start", "end", "seconds")}
        reported["script"], windows["script"] = _script_report(job, record, out, events), {"window": window}
    elif record["status"] == "ok" and job.publish:
        nothing: Record = {"metrics": {}, "unmeasured": {}, "warnings": [], "extra": {}}
        reported = dict.fromkeys(record["asked"], nothing) | reported
    points = {}
    for name in filter(reported.__contains__, record["asked"]):
        point: Record = {
            key: reported[name].get(key) for key in ("metrics", "unmeasured", "warnings", "extra", "failure")
        }
        timing = windows.get(name, {})
        point |= {"window": timing.get("window"), "cache_files": timing.get("cache_files")}
        if job.task in ("offline", "serving", "serve", "trial"):
            _add_start_up(point, record["startup"], log)
        if point["window"]:
            gpus = (
                record["placement"]["hardware"]["gpus"] if "placement" in record else list(map(describe_gpu, job.gpus))
            )
            more, why, warnings = telemetry.summarize(out / protocol.TELEMETRY, point["window"], point["metrics"], gpus)
            point |= {"metrics": more | point["metrics"], "unmeasured": why | point["unmeasured"]}
            point["warnings"] = [*point["warnings"], *warnings]
            _void_if_suspended(point, events.suspends)
        points[name] = point
    return points


def _add_start_up(point: Record, startup: dict[str, float], log: str) -> None:
    stages = [seconds for name, seconds in startup.items() if ":" not in name and name != "warm-up"]
    own = {"startup_s": sum(stages) if stages else None, "warmup_s": startup.get("warm-up")}
    point["metrics"] = dict.fromkeys(engine_log.MEMORY_METRICS) | own | engine_log.memory(log) | point["metrics"]
    absent = [name for name in (*engine_log.MEMORY_METRICS, *own) if point["metrics"][name] is None]
    point["unmeasured"] = dict.fromkeys(absent, "the engine did not report it") | point["unmeasured"]


def _void_if_suspended(point: Record, suspends: list[tuple[float, float]]) -> None:
    window = point["window"]
    if any(start <= window["end"] and end >= window["start"] for start, end in suspends):
        reason = "the machine was suspended or the job was frozen during the timed window"
        point |= {"metrics": dict.fromkeys(point["metrics"]), "unmeasured": dict.fromkeys(point["metrics"], reason)}
        message = f"A timed window of {format_duration(window['seconds'])} is void: {reason}."
        point |= {"warnings": [notice("suspended", message)], "void": True}


def _script_report(job: Job, record: Record, out: Path, events: LaunchEvents) -> Record:
    metrics: dict[str, Any] = {}
    warnings = []
    try:
        with open_untrusted(out / protocol.SCRIPT_METRICS) as file:
            written = events.redactor.within(parse_json(file.read(2**20)))
        metrics = dict(written.get("metrics", written).items())
    except FileNotFoundError:
        pass
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        warnings.append(
            notice("bad-metrics-file", f"The script's metrics file is not a JSON object of numbers: {error}")
        )
    bad = [name for name, value in metrics.items() if type(value) not in (int, float) or abs(value) > 1e300]
    unmeasured = dict.fromkeys(bad, "the script gave no finite number")
    if metrics and record["library_logs"] and job.gpu.vendor == "amd":
        message = "The script ran with the library logs on, which slows it. Use --profile none for clean figures."
        warnings.append(notice("library-logging", message))
    if "output_throughput" not in metrics:
        unmeasured["output_throughput"] = "the script wrote none to $LLMDYNO_METRICS_FILE"
    metrics = {"script_s": record["seconds"]} | metrics | dict.fromkeys(unmeasured)
    return {"metrics": metrics, "unmeasured": unmeasured, "warnings": warnings, "extra": {}}
