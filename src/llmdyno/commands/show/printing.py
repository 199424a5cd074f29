"""Each batch under a heading: its runs, its verdicts, and how it ended."""

from dataclasses import dataclass, field

from llmdyno.commands.show.endings import show_ending
from llmdyno.commands.show.finding import Part, find
from llmdyno.config.workspace import Workspace
from llmdyno.errors import Notice, notice
from llmdyno.execute.batch import Batch
from llmdyno.orchestrator.concluded import verdicts_of
from llmdyno.orchestrator.drivers import DRIVERS, title_of
from llmdyno.orchestrator.outcome import Outcome, outcome_of
from llmdyno.report.bench_text import show_bench
from llmdyno.report.comparison import print_stored, print_verdicts
from llmdyno.report.console import json_wanted, print_json, say, warn
from llmdyno.report.run_table import show_problems, show_runs
from llmdyno.report.serving_tables import show_sweep
from llmdyno.results.pooling import pooled
from llmdyno.results.store import Run
from llmdyno.results.verdicts import Verdict
from llmdyno.stored import Json
from llmdyno.traces.stored import without_keeping
from llmdyno.workloads.serving import ServingPoint


@dataclass
class Shown:
    """One part, for --json."""

    verdicts: list[Verdict] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    batch: Json | None = None
    answer: Json = field(default_factory=dict)  # what the command added to its own JSON


def show(name: str | None) -> None:
    found = find(Workspace.find(), name)
    shown: list[Shown] = []
    with without_keeping():
        for part in found.parts:
            if shown:
                say()
            shown.append(_show_batch(part, part.batch) if part.batch else _show_loose_runs(part))
    warn(found.warnings)
    if json_wanted():
        print_json(_as_json(found.parts, shown, found.warnings))


def _as_json(parts: list[Part], shown: list[Shown], warnings: list[Notice]) -> Json:
    """The lists cover every batch. The other keys are the newest one's."""
    newest = shown[-1]
    no_batch = dict.fromkeys(("batch", "command", "label", "state", "exit_code", "conclusion"))
    return {
        **no_batch,
        **(newest.batch or {}),
        **newest.answer,
        "runs": [run.to_json() for part in parts for run in part.runs],
        "verdicts": [verdict.to_json() for each in shown for verdict in each.verdicts],
        "batches": [each.batch for each in shown if each.batch],
        "warnings": [*warnings, *(warning for each in shown for warning in each.warnings)],
    }


def _show_loose_runs(part: Part) -> Shown:
    """Those of `bench`, of a baseline, or of a batch whose own folder is not here."""
    shown = Shown(warnings=list(part.warnings))
    say(part.title or _title_of_runs(part.runs), style="bold")
    results = [run.result for run in part.runs]
    if len(results) == 1 and results[0].setup.url:
        show_bench(results[0])
        say(f"Run {results[0].id} is in {part.runs[0].dir}")
    elif results and all(isinstance(result.point, ServingPoint) and not result.side for result in results):
        show_sweep(results)
        show_problems(part.runs)
    else:
        show_runs(pooled(part.runs))
    shown.verdicts = verdicts_of(part.runs, shown.warnings)
    if shown.verdicts:
        print_verdicts(shown.verdicts)
    elif not part.title and any(result.series is not None for result in results):
        message = "These runs were judged, but their batch's folder, which holds the verdict, is not here."
        shown.warnings.append(notice("no-verdict", message))
    warn(shown.warnings)
    return shown


def _title_of_runs(runs: list[Run]) -> str:
    result = runs[0].result
    label = f", labelled '{result.label}'" if result.label else ""
    if result.batch:
        return f"Runs of batch {result.batch}{label}"
    return f"{result.model} on {result.setup.url or result.gpu}{label}"


def _show_batch(part: Part, batch: Batch) -> Shown:
    summary = batch.summary()
    outcome = outcome_of(batch.folder, summary, batch)
    shown = Shown(warnings=[*batch.plan.warnings, *part.warnings, *outcome.warnings])
    _show_heading(part, batch)
    if part.is_whole:
        shown.answer = show_ending(batch, part.runs)
        shown.verdicts = outcome.verdicts
        for skip in batch.plan.skipped:
            say(f"Skipped {skip.model} on {skip.gpu}: {skip.reason}")
        if outcome.conclusion:
            say()
            print_stored(outcome.conclusion)
            shown.answer |= outcome.conclusion.answer
    else:
        show_runs(part.runs)
        shown.verdicts = [verdict for verdict in outcome.verdicts if _rests_on(verdict, part.runs)]
        if shown.verdicts:
            say("\nFrom all launches of the batch:", style="bold")
            print_verdicts(shown.verdicts)
    shown.warnings += [warning for warning in shown.answer.get("warnings", []) if warning not in shown.warnings]
    printed = []
    if part.is_whole:
        printed = [remark for verdict in shown.verdicts for remark in (*verdict.warnings, *verdict.notes)]
    else:
        shown.warnings += [warning for verdict in shown.verdicts for warning in verdict.warnings]
    warn(warning for warning in shown.warnings if warning not in printed)
    _show_state(batch, summary["state"], outcome)
    shown.batch = _batch_json(batch, summary["state"], outcome)
    return shown


def _show_heading(part: Part, batch: Batch) -> None:
    plan = batch.plan
    heading = f"Batch {batch.id} ({title_of(plan.command)})"
    if plan.label:
        heading += f", labelled '{plan.label}'"
    say(heading, style="bold")
    if plan.command_line:
        say(plan.command_line, style="dim")
    if not part.is_whole:
        say(f"This is a part of it. For the whole: llmdyno show {batch.id}", style="dim")


def _rests_on(verdict: Verdict, runs: list[Run]) -> bool:
    behind = {run_id for side in (verdict.a, verdict.b) if side for run_id in side.runs}
    for run in runs:
        result = run.result
        if result.id in behind:
            return True
        if (result.gpu, result.model, result.point.id) == (verdict.gpu, verdict.model, verdict.point):
            return True
    return False


def _show_state(batch: Batch, state: str, outcome: Outcome) -> None:
    progress = f"{len(batch.unfinished())} of its {len(batch.jobs)} jobs so far are unfinished"
    driver = DRIVERS.get(batch.plan.command)
    if driver and driver.judges and not outcome.conclusion:
        progress += ", and it has no verdict yet"
    if state == "running":
        say(f"\nThe batch is still running: {progress}.", style="yellow")
    elif state == "interrupted":
        say(f"\nThe batch was cut short: {progress}. To finish it: llmdyno resume {batch.id}", style="yellow")
    elif state == "serving":
        say(f"\nIts endpoint has not been stopped. 'llmdyno status {batch.id}' says whether it still runs.")
    elif outcome.exit_code is not None:
        say(f"\nThe batch is finished, with exit code {outcome.exit_code}.")
    else:
        say("\nThe batch is finished.")


def _batch_json(batch: Batch, state: str, outcome: Outcome) -> Json:
    plan = batch.plan
    return {
        "batch": batch.id,
        "command": plan.command,
        "label": plan.label,
        "state": state,
        "exit_code": outcome.exit_code,
        "conclusion": outcome.conclusion.to_json() if outcome.conclusion else None,
        "skipped": [{"gpu": skip.gpu, "model": skip.model, "reason": skip.reason} for skip in plan.skipped],
        "unfinished": [{"gpu": job.gpu.name, "model": job.model} for job in batch.unfinished()],
    }
