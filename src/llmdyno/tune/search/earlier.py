"""Variants that did well on this card before, which the search tries first."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from llmdyno.errors import Notice, notice
from llmdyno.execute.batch import batch_ids
from llmdyno.plan.job import Job
from llmdyno.results.result import Result
from llmdyno.results.store import scan_runs
from llmdyno.tune.folder import MANIFEST, STATE, read_state
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.space import Knob, Variant

MOST = 3
BATCHES = 500
_SAME_LOAD = ("conc", "rate", "isl", "osl", "depth")

Settings = Mapping[str, object]


def known_variants(
    logs: Path, job: Job, knobs: Sequence[Knob], options: TuneOptions, warnings: list[Notice]
) -> list[Variant]:
    """Only the values that this run's knobs have are taken over. What cannot be read is added to `warnings`."""
    labels = {knob.name: knob.choices for knob in knobs}
    variants = []
    for settings in (*_winners(logs, job, warnings), *_best_run(logs, job, options, warnings)):
        offered = {name: str(value) for name, value in settings.items() if str(value) in labels.get(name, ())}
        if offered and Variant.of(offered) not in variants:
            variants.append(Variant.of(offered))
    return variants[:MOST]


def _winners(logs: Path, job: Job, warnings: list[Notice]) -> list[Settings]:
    """This model's first, with the leads that are still to be confirmed, and then the newest."""
    states = []
    for batch in reversed(batch_ids(logs)[-BATCHES:]):
        folder = logs / ".batches" / batch
        state = read_state(folder)
        if state is None:
            if (folder / MANIFEST).exists() and (folder / STATE).exists():
                message = f"Cannot read {folder / STATE}, so that tuning run's winner is not tried."
                warnings.append(notice("damaged-run", f"{message} 'llmdyno resume {batch}' writes it again."))
        elif state.card == job.gpu.product and state.engine == job.engine:
            states.append(state)
    states.sort(key=lambda state: state.model != job.model)
    settings: list[Settings] = []
    for state in states:
        if state.unconfirmed and not state.unconfirmed.is_refuted and state.model == job.model:
            settings.append(state.unconfirmed.settings)
        if state.confirmed:
            settings.append(state.best_settings)
    return settings


def _best_run(logs: Path, job: Job, options: TuneOptions, warnings: list[Notice]) -> list[Settings]:
    """Of a sweep at this load. Its axes are named as the knobs are."""
    runs, unreadable = scan_runs(logs / job.folder)
    warnings += [error.to_notice() for error in unreadable]
    results = [run.result for run in runs if _is_like(run.result, job) and run.result.figures(options.metric)]
    if not results:
        return []
    best = max(results, key=lambda result: options.score(statistics.median(result.figures(options.metric))))
    return [best.setup.settings]


def _is_like(result: Result, job: Job) -> bool:
    if result.tune or result.engine != job.engine:
        return False
    own, other = (job.workload.identity(job.points[0]), result.workload.identity(result.point))
    return result.workload is job.workload and all(own.get(name) == other.get(name) for name in _SAME_LOAD)
