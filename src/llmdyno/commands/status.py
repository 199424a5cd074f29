"""`status`, which reads no more than the batches that it shows."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError, Unreachable
from llmdyno.execute.batch import SUMMARY, Batch, batch_ids
from llmdyno.execute.journal import Handle
from llmdyno.execute.launch_events import LaunchEvents
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.sites.here import Here
from llmdyno.orchestrator.drivers import DRIVERS, driver_of, title_of
from llmdyno.orchestrator.outcome import Outcome, outcome_of
from llmdyno.plan.job import Job
from llmdyno.report.console import console, json_wanted, print_json, say, table, warn
from llmdyno.worker import protocol
from llmdyno.worker.redaction import Redactor

if TYPE_CHECKING:
    from llmdyno.commands.gpus import ListedCard

_SUMMARY_KEYS = {"batch", "command", "label", "state", "runs"}


@dataclass(frozen=True)
class JobRow:
    job: str
    gpu: str
    model: str
    side: str | None
    state: str
    dir: str


@dataclass(frozen=True)
class Entry:
    """One batch."""

    summary: dict[str, Any]
    outcome: Outcome
    jobs: list[JobRow] = field(default_factory=list)
    details: dict[str, Any] | None = None  # None: the batch was not opened

    @property
    def title(self) -> str | None:
        command = self.summary["command"]
        return title_of(command) if command else None

    def to_json(self) -> dict[str, Any]:
        answer = self.summary | {
            "exit_code": self.outcome.exit_code,
            "verdicts": [verdict.to_json() for verdict in self.outcome.verdicts],
            "warnings": self.outcome.warnings,
            "jobs": [asdict(job) for job in self.jobs],
        }
        if self.details is not None:
            answer |= {"details": self.details, **self.details}
        return answer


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


def describe(batch: Batch, every_job: bool) -> Entry:
    summary = batch.summary()  # first, so that a batch shown as over is shown with all that it wrote
    runtimes = Runtimes(batch.plan.folders)
    jobs = []
    for job in batch.jobs:
        if every_job or batch.history[job.id].open:
            jobs.append(_job_row(batch, job, runtimes))
    outcome = outcome_of(batch.folder, summary, batch if every_job else None)
    return Entry(summary, outcome, jobs, _details(batch))


def _job_row(batch: Batch, job: Job, runtimes: Runtimes) -> JobRow:
    history = batch.history[job.id]
    if history.open:
        state = _doing(batch, job, history.open.handle, runtimes)
    else:
        state = ", ".join(dict.fromkeys(history.statuses or [])) or "to do"
    folder = batch.run_folder(job, job.points[0])
    return JobRow(job=job.id, gpu=job.gpu.name, model=job.model, side=job.side, state=state, dir=str(folder))


def _details(batch: Batch) -> dict[str, Any]:
    """What the batch's own command says of it, such as an endpoint's URL."""
    driver = DRIVERS.get(batch.plan.command)
    if driver is None or driver.only_prints or driver.judges:
        return {}
    status_of = getattr(driver_of(batch.plan.command), "status_of", None)
    return status_of(batch) if status_of else {}


def _listed(logs: Path, batch_id: str) -> Entry:
    """From its summary, which saves replaying its journal."""
    folder = logs / ".batches" / batch_id
    with suppress(OSError, ValueError, AttributeError, TypeError):
        summary = json.loads((folder / SUMMARY).read_text())
        if summary.keys() >= _SUMMARY_KEYS:
            return Entry(summary, outcome_of(folder, summary))
    try:
        return describe(Batch.open(logs, batch_id), every_job=False)
    except InputError:
        return Entry({"batch": batch_id, "command": None, "label": None, "state": "damaged", "runs": {}}, Outcome())


def _live_and_latest(logs: Path, limit: int) -> list[Entry]:
    """Newest first."""
    entries = {batch.id: describe(batch, every_job=False) for batch in open_batches(logs)}
    for batch_id in batch_ids(logs)[-limit:]:
        if batch_id not in entries:
            entries[batch_id] = _listed(logs, batch_id)
    return [entries[batch_id] for batch_id in sorted(entries, reverse=True)]


def _held_cards(workspace: Workspace) -> list["ListedCard"]:
    """By a launch of any workspace. Finding the cards takes a while, so the leases are asked first."""
    if sys.platform != "linux":
        return []
    with suppress(OSError):  # the survey gives the reason
        if not Here(workspace.cache).holders_now():
            return []
    from llmdyno.commands.gpus import survey_cards

    cards, _ = survey_cards(workspace, other_hosts=False)
    return [card for card in cards if card.use.holder or card.use.use_unknown]


def status(name: str | None, limit: int) -> None:
    workspace = Workspace.find()
    if name:
        entries = [describe(Batch.open(workspace.logs, name), every_job=True)]
    else:
        entries = _live_and_latest(workspace.logs, limit)
    cards = []
    if not name or entries[0].summary["state"] != "finished":  # a job may be waiting for one
        cards = _held_cards(workspace)
    if json_wanted():
        batches = [entry.to_json() for entry in entries]
        answer = {"batches": batches, "held_cards": [card.as_json() for card in cards]}
        print_json(answer | batches[0] if name else answer)
        return
    if entries:
        _show_list(entries)
    else:
        say(f"There is no batch in {workspace.logs} yet.")
    for entry in entries:
        _show_jobs(entry)
    if name:
        _show_verdicts(entries[0])
    if cards:
        from llmdyno.commands.gpus import show_cards_in_use

        show_cards_in_use(cards)


def _show_list(entries: list[Entry]) -> None:
    rows = []
    for entry in entries:
        summary, outcome = entry.summary, entry.outcome
        verdict = outcome.in_words()
        if verdict is None and outcome.warnings:
            verdict = "see 'show'"
        rows.append(
            {
                "Batch": summary["batch"],
                "Command": entry.title,
                "State": summary["state"],
                "Runs": ", ".join(f"{count} {status}" for status, count in summary["runs"].items()),
                "Verdict": verdict,
                "Exit": outcome.exit_code,
                "Label": summary["label"],
            }
        )
    _print_table(rows, optional="Verdict")


def _show_jobs(entry: Entry) -> None:
    if not entry.jobs and not entry.details:
        return
    say(f"\n{entry.summary['batch']}")
    for name, value in (entry.details or {}).items():
        say(f"  {name}: {'-' if value is None else value}")
    rows = [
        {"Job": job.job, "GPU": job.gpu, "Model": job.model, "Side": job.side, "State": job.state} for job in entry.jobs
    ]
    if rows:
        _print_table(rows, optional="Side")


def _show_verdicts(entry: Entry) -> None:
    if entry.outcome.verdicts:
        from llmdyno.report.comparison import print_verdicts

        say()
        print_verdicts(entry.outcome.verdicts)
    warn(entry.outcome.warnings)


def _print_table(rows: list[dict[str, Any]], optional: str) -> None:
    """The optional column is left out where it is empty."""
    headers = list(rows[0])
    if all(row[optional] is None for row in rows):
        headers.remove(optional)
    console().print(table(headers, ([row[header] for header in headers] for row in rows)))
