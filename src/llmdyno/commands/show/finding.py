"""From a name to the batches and runs that it stands for."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from llmdyno.analysis.selection import require_runs
from llmdyno.commands.known_names import label_of
from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError, Notice, nearest, notice
from llmdyno.execute.batch import PLAN, Batch, batch_ids, read_plan
from llmdyno.files import safe_name
from llmdyno.results.baselines import Baselines
from llmdyno.results.store import LATEST, RESULT, Run, UnreadableRun, read_run, scan_named, scan_runs


@dataclass
class Part:
    """What is shown under one heading: a batch, some of its runs, or runs whose batch is not here."""

    runs: list[Run]
    batch: Batch | None = None
    is_whole: bool = True  # these are all of the batch's runs
    title: str | None = None  # where there is no batch to name
    warnings: list[Notice] = field(default_factory=list)


@dataclass
class Found:
    parts: list[Part]  # oldest first
    warnings: list[Notice] = field(default_factory=list)


class _CopiedBatch(Batch):
    """--artifacts puts a batch's own files at the top of its copy, beside the runs."""

    def __init__(self, top: Path, batch_id: str) -> None:
        super().__init__(top, batch_id, read_plan(top / PLAN))
        self.folder = top
        self._replay()


def find(workspace: Workspace, name: str | None) -> Found:
    logs = workspace.logs
    if name is None:
        return _latest(logs)
    if name in batch_ids(logs):
        return _batches_and_runs(logs, [name], [])
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        found = _at_path(path.resolve())
        if found.parts:
            return found
    labelled = [batch_id for batch_id in batch_ids(logs) if label_of(logs / ".batches" / batch_id) == name]
    try:
        runs, unreadable = scan_named(logs, name)
    except InputError as error:
        if labelled:
            return _batches_and_runs(logs, labelled, [])
        return _latest(logs) if name == LATEST else _otherwise_named(workspace, name, error)
    if name == LATEST and not labelled and runs[0].result.label != LATEST:
        return _latest(logs)
    found = _batches_and_runs(logs, labelled, runs)
    _add_unreadable(found, unreadable)
    if name in Baselines(workspace).names():
        message = f"'{name}' is also a baseline, which 'llmdyno baseline show {name}' prints."
        found.warnings.append(notice("also-a-baseline", message))
    return found


def _latest(logs: Path) -> Found:
    """Ids sort by time. `bench` and `merge` leave runs that have no batch here."""
    newest_batch = max(batch_ids(logs), default="")
    newest_run = max(logs.glob("[!.]*/*/[0-9]*-*"), key=lambda folder: folder.name, default=None)
    if newest_run and (not newest_batch or newest_run.name[: len(newest_batch)] > newest_batch):
        runs, unreadable = scan_named(logs, read_run(newest_run).result.batch or str(newest_run))
        found = _batches_and_runs(logs, [], runs)
        _add_unreadable(found, unreadable)
        return found
    if not newest_batch:
        raise InputError(f"There is nothing to show in {logs} yet.", "Start a batch with 'llmdyno run'.")
    return _batches_and_runs(logs, [newest_batch], [])


def _at_path(path: Path) -> Found:
    if path.is_file() and path.name != RESULT:  # another tool's result
        selection = require_runs([str(path)])
        return Found([Part(selection.runs, title=str(path))], selection.warnings)
    if path.parent.name == ".batches":
        return _batches_and_runs(path.parent.parent, [path.name], [])
    if (path / ".logs").is_dir():
        path = path / ".logs"
    own_batches = batch_ids(path) if path.is_dir() else []
    runs, unreadable = scan_runs(path)
    if unreadable and not runs and not own_batches:
        raise unreadable[0]
    found = _batches_and_runs(path, own_batches, runs)
    _add_unreadable(found, unreadable)
    return found


def _otherwise_named(workspace: Workspace, name: str, no_run: InputError) -> Found:
    """By a baseline's name, or by the start or the end of a batch's id."""
    baselines = Baselines(workspace)
    if name in baselines.names():
        saves = baselines.history(name)
        return Found([Part(save.runs, title=f"Baseline '{name}', save {int(save.path.name[:6])}") for save in saves])
    ids = batch_ids(workspace.logs)
    if name and any(batch_id.startswith(name) or batch_id.endswith(name) for batch_id in ids):
        return Found([_whole(Batch.open(workspace.logs, name))])
    if isinstance(no_run, UnreadableRun):
        raise no_run
    near = nearest(name, baselines.names())
    hint = f"Did you mean '{near}'?" if near else no_run.hint
    raise InputError(f"'{name}' names no run, batch, label or baseline in {workspace.logs}.", hint)


def _batches_and_runs(logs: Path, ids: list[str], runs: list[Run]) -> Found:
    """These batches whole, and these runs, each with its batch where that is at hand."""
    groups: dict[str, list[Run]] = {batch_id: [] for batch_id in ids}
    for run in runs:
        groups.setdefault(run.result.batch or run.result.id or str(run.dir), []).append(run)
    parts = []
    for key, own in sorted(groups.items()):
        try:
            batch = Batch.open(logs, key) if key in ids else _batch_of(own[0])
        except InputError as error:
            own = own or _runs_of_damaged_batch(logs, key)
            parts.append(Part(own, title=f"Batch {key}", warnings=[notice("damaged-batch", error.message)]))
            continue
        if batch is None:
            parts.append(Part(own))
            continue
        whole = _whole(batch)
        named = {run.result.id for run in own}
        if key in ids or all(run.result.id in named for run in whole.runs):
            parts.append(whole if len(whole.runs) >= len(own) else Part(own, batch))
        else:
            parts.append(Part(own, batch, is_whole=False))
    return Found(parts)


def _runs_of_damaged_batch(logs: Path, batch_id: str) -> list[Run]:
    with suppress(InputError):
        return scan_named(logs, batch_id)[0]
    return []


def _batch_of(run: Run) -> Batch | None:
    batch_id, top = run.result.batch, run.dir.parent.parent.parent
    if not batch_id or batch_id != safe_name(batch_id):
        return None
    if (top / ".batches" / batch_id).is_dir():
        return Batch.open(top, batch_id)
    # Several batches may have been copied to one folder, and then its plan is only the last one's.
    if (top / PLAN).is_file() and all(folder.name.startswith(batch_id) for folder in top.glob("*/*/[0-9]*-*")):
        return _CopiedBatch(top, batch_id)
    return None


def _whole(batch: Batch) -> Part:
    part = Part([], batch)
    batch.running()  # which reads all that an owner wrote before it ended
    for job in batch.jobs:
        for point in job.points:
            folder = batch.run_folder(job, point)
            if not (folder / RESULT).exists():
                if batch.history[job.id].statuses is not None and not job.publish:
                    part.warnings.append(notice("missing-run", f"The result in {folder} is gone."))
                continue
            try:
                part.runs.append(read_run(folder))
            except UnreadableRun as error:
                part.warnings.append(error.to_notice())
    return part


def _add_unreadable(found: Found, unreadable: list[UnreadableRun]) -> None:
    told = [warning for part in found.parts for warning in part.warnings]
    found.warnings += [error.to_notice() for error in unreadable if error.to_notice() not in told]
