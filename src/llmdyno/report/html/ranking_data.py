"""A ranking, for a page whose reader moves the limits.

The page judges nothing and knows no statistics. `pick`'s own rules are asked here, at each value of a limit where
their answer can change and for each pair that may tie, and the page looks the answers up.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from llmdyno.config.prices import Prices
from llmdyno.pick.answer import PER_GPU
from llmdyno.pick.limits import Judgement, Limits, RunJudge, longest_context
from llmdyno.pick.ranking import (
    Entry,
    Scoring,
    candidate_of,
    entry_of,
    fixed_load,
    is_tied,
    latency_metrics,
    speed_metric_of,
)
from llmdyno.report.answers.opening import Ranking
from llmdyno.results.cost import COST
from llmdyno.stored import Json
from llmdyno.worker.load.spec import LIMITS

SHARES = (0.5, 0.9, 0.99)
_LEAST = 1e-9  # a limit that no figure meets


class Step(NamedTuple):
    """The outcome of a limit, from the value `start` up to the next step's."""

    start: float
    meets: bool | None
    figure: float  # of a latency that misses


@dataclass(frozen=True)
class _RememberingScoring(Scoring):
    """Each entry meets every other, so its figures are worked out once."""

    known_figures: dict[int, list[float]] = field(default_factory=dict)
    known_merits: dict[int, float] = field(default_factory=dict)

    def figures(self, entry: Entry) -> list[float]:
        if id(entry) not in self.known_figures:
            self.known_figures[id(entry)] = super().figures(entry)
        return self.known_figures[id(entry)]

    def merit(self, entry: Entry) -> float:
        if id(entry) not in self.known_merits:
            self.known_merits[id(entry)] = super().merit(entry)
        return self.known_merits[id(entry)]


def ranking_data(ranking: Ranking, prices: Prices, rows: Mapping[str | None, int]) -> Json:
    """`rows` has the place of each run in the page, by its id."""
    metric = speed_metric_of(ranking.work.runs)
    entries = [entry_of(setup, run, Limits(), prices, metric) for setup in ranking.setups for run in setup.loads]
    shares = sorted({*SHARES, ranking.limits.share})
    scorings = {"speed": _RememberingScoring(metric, prices)}
    if prices:
        scorings["cost"] = _RememberingScoring(COST, prices)
    ties = {name: _ties(entries, scoring, metric) for name, scoring in scorings.items()}
    loads = []
    for index, entry in enumerate(entries):
        load = _figures(entry, prices, metric, shares) | _outcomes(entry, metric, shares)
        load["row"] = rows.get(entry.run.result.id)
        load["merit"] = {name: _finite(scoring.merit(entry)) for name, scoring in scorings.items()}
        load["ties"] = {name: ties[name][index] for name in scorings}
        loads.append(load)
    return {
        "model": ranking.work.model,
        "work": ranking.work.text,
        "number": ranking.number,
        "metric": metric,
        "perGpu": metric in PER_GPU,
        "lessIsBetter": not scorings["speed"].higher_is_better,
        "shares": shares,
        "limits": msgspec.to_builtins(ranking.limits),
        "loads": loads,
    }


def _finite(merit: float) -> float | None:
    return merit if math.isfinite(merit) else None


def _figures(entry: Entry, prices: Prices, metric: str, shares: Sequence[float]) -> Json:
    result = entry.run.result
    candidate = candidate_of(entry, Limits(dict.fromkeys(LIMITS, 1.0), shares[0]), prices, metric)
    latencies = []
    for share in shares:
        metrics = latency_metrics(Limits(share=share))
        latencies.append({name: result.figure(metrics[name]) for name in LIMITS})
    shown = ["name", "model", "is_rounded", "run", "gpu", "gpu_count", "load", "speed", "speed_interval", "launches"]
    shown += ["longest_context", "quality", "kl", "watts", "cost_per_million_tokens", "cost_interval", "doubts"]
    return {key: getattr(candidate, key) for key in shown} | {
        "latencies": latencies,
        "level": fixed_load(result),
        "noCost": entry.cost.reason,
        "faults": entry.judgement.faults,
    }


def _steps(starts: Iterable[float], judged: Callable[[float], Judgement]) -> list[Step]:
    steps: list[Step] = []
    for start in sorted({_LEAST, *(start for start in starts if start > _LEAST)}):
        judgement = judged(start)
        steps.append(Step(start, judgement.meets_limits, float(f"{judgement.excess * start:.12g}")))
        if len(steps) > 1 and steps[-1][1:] == steps[-2][1:]:
            steps.pop()
    return steps


def _outcomes(entry: Entry, metric: str, shares: Sequence[float]) -> Json:
    result, quality = entry.run.result, entry.setup.quality
    run = RunJudge(result, metric)

    def latency_steps(name: str, share: float) -> list[Step]:
        figures = run.percentiles[name].values()
        return _steps(figures, lambda most: run.judge(None, Limits({name: most}, share)))

    contexts = (0, getattr(result.point, "tokens", 0), longest_context(result) or 0)
    outcomes: Json = {
        "slo": [{name: latency_steps(name, share) for name in LIMITS} for share in shares],
        "context": _steps(
            (tokens + 1 for tokens in contexts),
            lambda least: run.judge(None, Limits(min_context=math.ceil(least))),
        ),
        "klSteps": _steps([(quality and quality.kl) or 0], lambda most: run.judge(quality, Limits(max_kl=most))),
        "isSound": entry.judgement.meets_limits,  # with no limit on its quality
    }
    # A run that was given limits counted the requests that met all of them at once.
    if own := getattr(result.point, "limits", None):
        judgements = [run.judge(None, Limits(own, share)) for share in shares]
        outcomes["own"] = {"slo": own, "outcomes": [(each.meets_limits, each.excess) for each in judgements]}
    return outcomes


def _ties(entries: Sequence[Entry], scoring: Scoring, metric: str) -> list[list[int]]:
    """For each load, those of other set-ups that could not be told from it, were it the leader."""
    merits = [-math.inf if entry.judgement.faults else scoring.merit(entry) for entry in entries]
    ties = []
    for leader, merit in zip(entries, merits, strict=True):
        own = []
        for index, other in enumerate(entries):
            is_rival = other.setup is not leader.setup and -math.inf < merits[index] <= merit
            if is_rival and is_tied(other, leader, scoring, metric):
                own.append(index)
        ties.append(own)
    return ties
