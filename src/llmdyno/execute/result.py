"""Builds a run's result.json from its job's records."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from llmdyno import __version__
from llmdyno.errors import Notice, notice
from llmdyno.execute.batch import Batch, now_text
from llmdyno.execute.collect import LIBRARIES
from llmdyno.execute.prepare import image_key
from llmdyno.execute.record import Record
from llmdyno.execute.runtimes.staging import describe_gpu
from llmdyno.execute.steps import Standing
from llmdyno.files import regular_files
from llmdyno.plan.job import Job
from llmdyno.results.doubts import with_doubts
from llmdyno.results.result import FORMAT, Result
from llmdyno.results.review import review
from llmdyno.results.store import parse_result
from llmdyno.workloads.base import Point

_TRACE_ENDINGS = (".json", ".json.gz", "kernel_trace.csv", ".db")
_EMPTY = {
    "hipblaslt": "No GEMM went through hipBLASLt: rocBLAS, vLLM's skinny GEMMs, Triton and AITER all bypass it.",
    "rocblas": "No GEMM went through rocBLAS.",
    "miopen": "No convolution went through MIOpen, as is usual for a text model.",
}


def build_result(batch: Batch, job: Job, point: Point, standing: Standing) -> Result:
    name, folder = point.id, batch.run_folder(job, point)
    records = [record for record in batch.history[job.id].records if name in record["asked"]]
    measured = [record["points"][name] for record in standing.timed]
    status = "interrupted" if standing.status == "ok" and len(measured) < job.repeat else standing.status
    metrics, unmeasured = _medians(measured)
    traces = _traces(folder)
    logs = _library_logs(job, folder) if any(record["library_logs"] for record in records) else {}
    counted = [record for record in records if not record["again"] or record in standing.timed]
    warnings = [
        *job.warnings,
        *(warning for record in counted for warning in record["warnings"]),
        *(warning for record in records for warning in record["points"].get(name, {}).get("warnings", ())),
        *(_profile_warnings(job, name, records, traces, logs) if status == "ok" else ()),
    ]
    placed: Record = next((record["placement"] for record in (*standing.timed, *records) if "placement" in record), {})
    result: dict[str, Any] = {
        "format": FORMAT,
        "id": folder.name,
        "batch": batch.id,
        "job": job.id,
        "label": job.label,
        "created": now_text(),
        "gpu": job.gpu.name,
        "model": job.model,
        "engine": job.engine,
        "status": status,
        "failure": standing.failure,
        "point": point.recorded().to_json(),
        "metrics": metrics,
        "unmeasured": unmeasured,
        "warnings": warnings,
        "launches": [_launch(record, name, record in standing.timed) for record in records],
        "outputs": [],
        "traces": traces,
        "library_logs": logs,
        "setup": _setup(batch, job, records) | placed.get("setup", {}),
        "hardware": {"gpus": list(map(describe_gpu, job.gpus)), **job.hardware, **placed.get("hardware", {})},
    }
    result |= {
        key: value for extra in (job.annotations(), *(m["extra"] for m in measured[:1])) for key, value in extra.items()
    }
    review(result, folder)
    for part in (result, *result["launches"]):
        part["warnings"] = with_doubts(_distinct(part["warnings"]))
    return parse_result(result, folder)


def _medians(measured: list[Record]) -> tuple[dict[str, Any], dict[str, str]]:
    metrics: dict[str, Any] = {}
    unmeasured = {}
    for name in dict.fromkeys(name for point in measured for name in point["metrics"]):
        values = sorted(value for point in measured if type(value := point["metrics"].get(name)) in (int, float))
        low, high = (values[(len(values) - 1) // 2], values[len(values) // 2]) if values else (None, None)
        metrics[name] = low if low is None or high is None or low == high else (low + high) / 2
        if not values:
            reasons = (point["unmeasured"].get(name) for point in measured)
            unmeasured[name] = next(filter(None, reasons), "it was not a finite number")
    return metrics, unmeasured


def _launch(record: Record, name: str, counts: bool) -> dict[str, Any]:
    """Only the launches behind the medians are `ok` and `timed`."""
    point = record["points"].get(name, {})
    shown = {key: record.get(key) for key in ("index", "kind", "dir", "startup", "beside", "seconds", "waited_s")}
    own = "void" if point.get("void") else "failed" if point.get("failure") else "ok"
    return shown | {
        "status": own if point else record["status"],
        "exit_code": record.get("exit_code"),
        "failure": point["failure"] if counts else record["failure"],
        "metrics": point.get("metrics", {}),
        "unmeasured": point.get("unmeasured", {}),
        "warnings": [*record["warnings"], *point.get("warnings", ())],
        "window": point.get("window"),
        "cache_files": point.get("cache_files"),
        "placement": record.get("placement"),
    }


def _setup(batch: Batch, job: Job, records: list[Record]) -> dict[str, Any]:
    image: Mapping[str, Any] = batch.images.get(image_key(job), {})
    telling = sorted(records, key=lambda record: (not record["points"], not record["setup"]))
    told = telling[0]["setup"] if telling else {}
    return {
        **told,
        "runtime": job.runtime,
        "image": job.image,
        "image_digest": image.get("digest"),
        "image_id": image.get("id") if job.image else None,
        "python": image.get("python"),
        "revision": job.weights and job.weights.revision,
        "random_weights": any(warning["code"] == "random-weights" for warning in job.warnings),
        "env": job.env,
        "args": list(job.args),
        "settings": job.settings,
        "seed": job.settings.get("seed"),
        "script": [job.inputs.get(word, word) for word in job.script],
        "mounts": [f"{mount.source}:{mount.target}" for mount in job.mounts],
        "profile": job.profile,
        "versions": {"llmdyno": __version__, **told.get("versions", {})},
        "command": batch.plan.command_line,
    }


def _traces(folder: Path) -> list[dict[str, str]]:
    files = [
        file.relative_to(folder) for file in regular_files(folder / "traces") if file.name.endswith(_TRACE_ENDINGS)
    ]
    # vLLM's front end writes a trace too, with no kernels in it.
    kept = [file for file in files if ".async_llm." not in file.name]
    kinds = {file: file.parts[1] if len(file.parts) > 2 else "script" for file in kept}
    return [{"path": str(file), "kind": kinds[file]} for file in sorted(kept, key=lambda file: kinds[file] != "timed")]


def _library_logs(job: Job, folder: Path) -> dict[str, dict[str, Any]]:
    logs = {}
    for library in LIBRARIES:
        if (file := folder / f"{library}.log").exists():
            with file.open("rb") as opened:
                lines = sum(chunk.count(b"\n") for chunk in iter(lambda: opened.read(2**20), b""))
            why = _EMPTY[library] if job.gpu.vendor == "amd" else "This library runs on AMD GPUs alone."
            if library == "hipblaslt" and "HIPBLASLT_LOG_LEVEL" in job.env:
                why = "HIPBLASLT_LOG_LEVEL is set, and hipBLASLt then ignores the mask that logs its calls."
            logs[library] = {"path": file.name, "lines": lines, "note": None if lines else why}
    return logs


def _profile_warnings(
    job: Job, name: str, records: list[Record], traces: list[dict[str, str]], logs: dict[str, dict[str, Any]]
) -> Iterator[Notice]:
    """The timed figures stand, whatever happened after them."""
    for record in records:
        last = record["began"] == name and name in record["points"] and not record["again"]
        if record["failure"] and (last or record["kind"] == "profile"):
            when = (
                "The profile launch failed"
                if record["kind"] == "profile"
                else "After its timed window the launch failed"
            )
            failure = record["failure"]
            yield notice("profile-failed", f"{when} ({failure['cause']}): {failure['evidence']}")
        elif record["trace"] and record["status"] == "ok" and all(t["kind"] != record["trace"] for t in traces):
            yield notice("profile-failed", f"The profiler wrote no {record['trace']} trace. cmd.log may say why.")
        elif record["trace"] and name in record["points"] and all(t["kind"] != record["trace"] for t in traces):
            yield notice("not-traced", f"The launch ended before this point's {record['trace']} trace was taken.")
    if job.gpu.vendor == "amd" and (note := logs.get("hipblaslt", {}).get("note")):
        yield notice("empty-hipblaslt-log", f"hipblaslt.log is empty. {note}")


def _distinct(warnings: Iterable[Notice]) -> list[Notice]:
    return list({(warning["code"], warning["message"]): warning for warning in warnings}.values())
