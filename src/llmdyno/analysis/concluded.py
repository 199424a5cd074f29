"""The verdicts of batches that have ended, found from their runs."""

from collections.abc import Sequence
from pathlib import Path

from llmdyno.errors import InputError, Notice, notice
from llmdyno.files import safe_name
from llmdyno.results.store import Run
from llmdyno.results.verdicts import StoredConclusion, Verdict, read_conclusion


def conclusions_of(runs: Sequence[Run], warnings: list[Notice] | None = None) -> list[StoredConclusion]:
    """Of the batches that made these runs, in the runs' order. One that cannot be read adds to `warnings`."""
    by_batch: dict[str, list[Run]] = {}
    for run in runs:
        if run.result.batch and run.result.series is not None:
            by_batch.setdefault(run.result.batch, []).append(run)
    conclusions = []
    for batch, own in by_batch.items():
        try:
            conclusion = _conclusion(batch, own)
        except InputError as error:
            if warnings is not None:
                warnings.append(notice("damaged-conclusion", str(error)))
            continue
        if conclusion:
            conclusions.append(conclusion)
    return conclusions


def verdicts_of(runs: Sequence[Run], warnings: list[Notice] | None = None) -> list[Verdict]:
    """The verdicts that these runs had a part in."""
    ids = {run.result.id for run in runs}
    cases = {(run.result.batch, run.result.gpu, run.result.model, run.result.point.id) for run in runs}
    verdicts = []
    for conclusion in conclusions_of(runs, warnings):
        for verdict in conclusion.verdicts:
            behind = [run for side in (verdict.a, verdict.b) if side for run in side.runs]
            if ids.intersection(behind) or (conclusion.batch, verdict.gpu, verdict.model, verdict.point) in cases:
                verdicts.append(verdict)
    return verdicts


def batch_folders(batch: str, run: Run) -> list[Path]:
    """Where a batch's own files may lie: below the logs, or at the top of a copy that --artifacts made."""
    top = run.dir.parent.parent.parent
    return [top / ".batches" / safe_name(batch), top]


def _conclusion(batch: str, runs: list[Run]) -> StoredConclusion | None:
    for folder in batch_folders(batch, runs[0]):
        conclusion = read_conclusion(folder)
        if conclusion and conclusion.batch == batch:
            return conclusion
    return None
