"""Set-ups that did well on this card before, which the search tries first."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from llmdyno.execute.batch import batch_ids
from llmdyno.plan.job import Job
from llmdyno.results.store import scan_runs
from llmdyno.tune.folder import read_state
from llmdyno.tune.order import Order
from llmdyno.tune.space import Knob, Setup

MOST = 3
BATCHES = 500


def known_setups(logs: Path, job: Job, knobs: Sequence[Knob], order: Order) -> list[Setup]:
    """Only the values that this run's knobs have are taken over."""
    values = {knob.name: knob.choices for knob in knobs}
    setups = (
        Setup.of({name: str(value) for name, value in settings.items() if str(value) in values.get(name, ())})
        for settings in (*_winners(logs, job), *_best_run(logs, job, order))
    )
    return [setup for setup in dict.fromkeys(setups) if setup.choices][:MOST]


def _winners(logs: Path, job: Job) -> Iterator[Mapping[str, Any]]:
    """This model's first, and then the newest."""
    states = [read_state(logs / ".batches" / batch) for batch in reversed(batch_ids(logs)[-BATCHES:])]
    for state in sorted(states, key=lambda state: state.get("model") != job.model):
        if state.get("confirmed") and (state.get("card"), state.get("engine")) == (job.gpu.product, job.engine):
            yield state.get("best_settings") or {}


def _best_run(logs: Path, job: Job, order: Order) -> Iterator[Mapping[str, Any]]:
    """Of a sweep at this load. Its axes are named as the knobs are."""
    results = [
        result
        for result in (run.result for run in scan_runs(logs / job.folder)[0])
        if result.engine == job.engine and not result.tune and result.figure(order.metric)
        if all(getattr(result.point, name, None) == getattr(order, name) for name in ("conc", "isl", "osl"))
    ]
    if results:
        best = max(results, key=lambda result: order.score(result.figure(order.metric) or 1))
        yield best.setup.settings
