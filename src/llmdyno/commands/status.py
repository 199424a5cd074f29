"""`status`, which reads no more than the batches that it shows."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError, Unreachable
from llmdyno.execute.batch import SUMMARY, Batch, batch_ids
from llmdyno.execute.journal import Handle
from llmdyno.execute.launch_events import LaunchEvents
from llmdyno.execute.runtimes import Runtimes
from llmdyno.orchestrator.drivers import driver_of
from llmdyno.plan.job import Job
from llmdyno.report.console import console, json_wanted, print_json, say, table
from llmdyno.worker import protocol
from llmdyno.worker.redaction import Redactor


def open_batches(logs: Path) -> Iterator[Batch]:
    """Those that are being run, or have launches out. Every other one has left a summary."""
    for batch_id in batch_ids(logs):
        if not os.path.exists(f"{logs}/.batches/{batch_id}/{SUMMARY}"):
            with suppress(InputError):
                batch = Batch.open(logs, batch_id)
                if batch.live():
                    yield batch


def _doing(batch: Batch, job: Job, handle: Handle, runtimes: Runtimes) -> str:
    events = LaunchEvents(Redactor(()))
    runtime = runtimes.of(job)
    try:
        if runtime.poll(handle, thorough=not batch.owner_pid()):
            return "ended; 'resume' or 'stop' collects it"
        while data := runtime.read(handle, protocol.EVENTS, events.offset):
            events.feed(data)
        if not events.offset:
            return runtime.queued(handle) or events.doing
    except Unreachable as error:
        return f"unknown: {error}"
    return events.doing


def describe(batch: Batch, every_job: bool) -> dict[str, Any]:
    summary = batch.summary()  # first, so that a batch shown as over is shown with all that it wrote
    runtimes, jobs = Runtimes(batch.plan.folders), []
    for job in batch.jobs:
        history = batch.history[job.id]
        if history.open or every_job:
            if history.open:
                state = _doing(batch, job, history.open.handle, runtimes)
            else:
                state = ", ".join(dict.fromkeys(history.statuses or []))
            folder = batch.run_folder(job, job.points[0])
            jobs.append(
                {"job": job.id, "gpu": job.gpu.name, "model": job.model, "state": state or "to do", "dir": str(folder)}
            )
    own = driver_of(batch.plan.command) if batch.plan.command != "run" else None
    details = own.status_of(batch) if own and hasattr(own, "status_of") else {}
    return summary | {"jobs": jobs, "details": details} | details


def _stored_summary(logs: Path, batch_id: str) -> dict[str, Any]:
    try:
        return json.loads((logs / ".batches" / batch_id / SUMMARY).read_text()) | {"jobs": []}
    except (OSError, ValueError, TypeError):
        try:
            return describe(Batch.open(logs, batch_id), every_job=False)
        except InputError:
            return {"batch": batch_id, "command": None, "label": None, "state": "damaged", "runs": {}, "jobs": []}


def status(name: str | None, limit: int) -> None:
    logs = Workspace.find().logs
    if name:
        shown = [describe(Batch.open(logs, name), every_job=True)]
    else:
        live = {batch.id: describe(batch, every_job=False) for batch in open_batches(logs)}
        latest = {
            batch_id: live.get(batch_id) or _stored_summary(logs, batch_id) for batch_id in batch_ids(logs)[-limit:]
        }
        shown = [entry for _, entry in sorted((live | latest).items(), reverse=True)]
    if json_wanted():
        print_json({"batches": shown} | (shown[0] if name else {}))
    elif not shown:
        say(f"There is no batch in {logs} yet.")
    else:
        _show(shown)


def _show(batches: list[dict[str, Any]]) -> None:
    def counts(entry: dict[str, Any]) -> str:
        return ", ".join(f"{count} {status}" for status, count in entry["runs"].items())

    rows = [
        (
            entry["batch"],
            entry["command"] and entry["command"].partition("_")[0],
            entry["state"],
            counts(entry),
            entry["label"],
        )
        for entry in batches
    ]
    console().print(table(("Batch", "Command", "State", "Runs", "Label"), rows))
    for entry in batches:
        if entry["jobs"] or entry.get("details"):
            say(f"\n{entry['batch']}")
            for name, value in entry.get("details", {}).items():
                say(f"  {name}: {'-' if value is None else value}")
            rows = [(job["job"], job["gpu"], job["model"], job["state"]) for job in entry["jobs"]]
            console().print(table(("Job", "GPU", "Model", "State"), rows) if rows else "")
