"""Puts right what a crash, or a hand, left in a batch's folders."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from llmdyno.errors import Notice, notice
from llmdyno.execute import steps
from llmdyno.execute.batch import Batch
from llmdyno.execute.result import build_results
from llmdyno.files import is_abandoned_draft, is_draft
from llmdyno.plan.job import Job
from llmdyno.results.doubts import with_doubts
from llmdyno.results.result import Result
from llmdyno.results.store import RESULT, link_newest, write_result
from llmdyno.worker import protocol
from llmdyno.workloads.base import Point

_FILES_LOST = "This result was rebuilt from the batch's journal. Its log, samples and traces are lost."
_ABOUT_LOST_FILES = ("profile-failed", "not-traced")


def restore_result(batch: Batch, job: Job, point: Point) -> Notice | None:
    """For a result that is lost or damaged. Says what became of it."""
    history, folder = batch.history[job.id], batch.run_folder(job, point)
    if job.publish and not history.records:
        return None  # a server that was stopped before it started never had one
    about = f"The result of {job.title} on {job.gpu.name} ({folder.name}) was lost, damaged or replaced"
    try:
        batch.folder.stat()  # or a workspace that has moved would be made again in its old place
        if history.statuses is not None and steps.next_launch(job, history.records) and not job.publish:
            batch.log("reopened", job=job.id)
            _remove(folder / RESULT)
            return notice("result-lost", f"{about}, and the journal lacks its figures too. The job is run again.")
        result = build_results(batch, job)[job.points.index(point)]
        result.created = history.finished_at or result.created
        if not (folder / protocol.LOG).exists() and history.records:
            _note_lost_files(result)
        _remove(folder / RESULT)
        write_result(folder, result)
    except OSError as error:
        return notice("result-lost", f"{about}, and cannot be written again: {error}. 'resume' tries again.")
    link_newest(folder)
    return notice("result-rebuilt", f"{about}. It was rebuilt from the journal.")


def _note_lost_files(result: Result) -> None:
    kept = [warning for warning in result.warnings if warning["code"] not in _ABOUT_LOST_FILES]
    result.warnings = kept + with_doubts([notice("file-lost", _FILES_LOST)])


def clear_drafts(batch: Batch) -> None:
    """A write that a kill cut short leaves a hidden draft."""
    runs = [batch.run_folder(job, point) for job in batch.jobs for point in job.points]
    own = list(batch.folder.rglob(".*"))
    for run in runs:
        own += run.glob(".*")
    for path in own:
        if is_draft(path):
            _remove(path)
    for model_folder in {run.parent for run in runs}:
        for link in model_folder.glob(".*"):
            if link.is_symlink() and os.readlink(link).startswith(batch.id):
                _remove(link)
    for path in _hidden_in_shared_folders(batch):
        if is_abandoned_draft(path):
            _remove(path)


def _hidden_in_shared_folders(batch: Batch) -> list[Path]:
    """Other batches write in these too."""
    config, cache = Path(batch.plan.folders["config"]), Path(batch.plan.folders["cache"])
    return [*batch.folder.parent.glob(".*"), *config.glob("*/.*"), *cache.glob("*/.*"), *cache.glob("roofs/*/.*")]


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
