"""The verdicts of batches that have ended, found from their runs."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from llmdyno.analysis.comparison import Criteria, Method
from llmdyno.analysis.judging import overall
from llmdyno.analysis.rejudging import Judgement, against_baseline, judge_sequential, sides_of, with_criteria
from llmdyno.errors import EXIT_BAD_INPUT, InputError, Notice, notice
from llmdyno.files import open_untrusted, safe_name
from llmdyno.results.store import Run
from llmdyno.results.verdicts import (
    MERGED_BATCHES,
    StoredConclusion,
    Verdict,
    comparison_exit_code,
    gate_exit_code,
    hold_to_baseline,
    read_conclusion,
)
from llmdyno.stored import Json


class StoredPlan(msgspec.Struct):
    """As much of a batch's plan as its verdicts depend on."""

    command: str
    state: Json = {}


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


def stored_plan(run: Run) -> StoredPlan | None:
    """Of the run's batch, if it is still there and can be read."""
    for folder in _batch_folders(run):
        try:
            with open_untrusted(folder / "plan.json") as opened:
                return msgspec.json.decode(opened.read(), type=StoredPlan)
        except (OSError, ValueError, RecursionError):
            continue
    return None


def judge_batch(runs: Sequence[Run], plan: StoredPlan, asked: Criteria, with_kernels: bool = True) -> Judgement | None:
    """Judge the runs of one A/B or gate again. None for a batch of another kind."""
    if plan.command == "compare_setups":
        pairs = sides_of(runs)
    elif plan.command == "gate":
        pairs = against_baseline(runs, plan.state)
    else:
        return None
    if not pairs:
        return None
    method = with_criteria(Method.from_json(plan.state["method"]), asked)
    judgement = judge_sequential(pairs, method, with_kernels)
    for verdict in judgement.verdicts:
        verdict.batch = runs[0].result.batch
        if plan.command == "gate":
            hold_to_baseline(verdict, plan.state["baseline"])
    return judgement


def _batch_folders(run: Run) -> list[Path]:
    """Where a batch's own files may lie: below the logs, at the top of a copy that --artifacts made, or in a bundle."""
    top = run.dir.parent.parent.parent
    name = safe_name(run.result.batch or "")
    return [top / ".batches" / name, top / MERGED_BATCHES / name, top, run.dir]


def _conclusion(batch: str, runs: list[Run]) -> StoredConclusion | None:
    for folder in _batch_folders(runs[0]):
        conclusion = read_conclusion(folder)
        if conclusion and conclusion.batch == batch:
            return conclusion
    return _judged_anew(batch, runs[0])


def _judged_anew(batch_id: str, run: Run) -> StoredConclusion | None:
    """The first release stored no verdicts, but all that they follow from."""
    plan, folder = stored_plan(run), _batch_folders(run)[0]
    if plan is None or plan.command not in ("compare_setups", "gate") or not folder.is_dir():
        return None
    from llmdyno.execute.batch import Batch

    batch = Batch.open(folder.parent.parent, batch_id)
    if not batch.concluded:
        return None
    try:
        judgement = judge_batch(batch.runs(), plan, Criteria(), with_kernels=False)
    except InputError:  # a side has no figures, or the baseline is gone: the runs still show all that there is
        return None
    if judgement is None:
        return None
    verdicts = judgement.verdicts
    if plan.command == "gate":
        answer = {"baseline": plan.state["baseline"], "verdicts": [verdict.to_json() for verdict in verdicts]}
        exit_code = gate_exit_code(verdicts, plan.state["strict"])
        if any(isinstance(reference, str) for reference in plan.state["references"]):
            exit_code = exit_code or EXIT_BAD_INPUT  # the baseline lacked a job
    else:
        answer = overall(verdicts, judgement.warnings)
        exit_code = comparison_exit_code(verdicts, plan.state["fail_if_slower"])
    return StoredConclusion(batch=batch_id, exit_code=exit_code, verdicts=verdicts, answer=answer)
