"""Each set-up at its best load within the limits, and their order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llmdyno.analysis.statistics import MIN_LAUNCHES, THRESHOLD, Comparison, compare_figures, mean_interval
from llmdyno.config.prices import Prices
from llmdyno.errors import notice
from llmdyno.metrics import direction
from llmdyno.pick.answer import PER_GPU, Answer, Candidate
from llmdyno.pick.limits import Judgement, Limits, judge, longest_context
from llmdyno.pick.setups import MeasuredSetup, setups_of
from llmdyno.pick.wording import listed, sentence
from llmdyno.pick.works import Work
from llmdyno.plan.checks import rounds_the_model
from llmdyno.results.cost import COST, SPEED, Cost, cost_of, launch_costs
from llmdyno.results.doubts import doubting_codes
from llmdyno.results.result import Result
from llmdyno.results.store import Run
from llmdyno.worker.load.spec import LIMITS


@dataclass(frozen=True)
class Entry:
    """A set-up at one load."""

    setup: MeasuredSetup
    run: Run
    judgement: Judgement
    cost: Cost


@dataclass(frozen=True)
class Scoring:
    """What makes one entry better than another."""

    metric: str  # COST, or a metric of the runs
    prices: Prices

    @property
    def higher_is_better(self) -> bool:
        return direction(self.metric) is not False

    def figures(self, entry: Entry) -> list[float]:
        """One for each launch."""
        result = entry.run.result
        if self.metric == COST:
            return launch_costs(result, self.prices)
        return [figure / self._sharers(result) for figure in result.figures(self.metric)]

    def merit(self, entry: Entry) -> float:
        """Greater is better."""
        result = entry.run.result
        figure = entry.cost.per_million_tokens if self.metric == COST else result.figure(self.metric)
        if figure is None:
            return -math.inf
        return figure / self._sharers(result) if self.higher_is_better else -figure

    def _sharers(self, result: Result) -> int:
        return result.gpu_count if self.metric in PER_GPU else 1


def speed_metric_of(runs: Sequence[Run]) -> str:
    if any(run.result.figure(SPEED) for run in runs):
        return SPEED
    return next(filter(None, (run.result.headline() for run in runs)), SPEED)


def rank(
    work: Work,
    limits: Limits,
    prices: Prices,
    checks: Sequence[Run] = (),
    by: str | None = None,
    threshold: float = THRESHOLD,
) -> Answer:
    """`checks` are further runs that may hold their quality. `by` is a metric to rank by, whatever the prices."""
    return rank_setups(setups_of(work.runs, checks), work, limits, prices, by, threshold)


def rank_setups(
    setups: Sequence[MeasuredSetup],
    work: Work,
    limits: Limits,
    prices: Prices,
    by: str | None = None,
    threshold: float = THRESHOLD,
) -> Answer:
    """For a caller that gathers and names the set-ups itself."""
    speed_metric = by if by and by != COST else speed_metric_of(work.runs)
    answer = Answer(
        limits=limits, speed_metric=speed_metric, model=work.model, work=work.text, currency=prices.currency
    )
    entries = [[entry_of(setup, run, limits, prices, speed_metric) for run in setup.loads] for setup in setups]
    answer.ranked_by = by or _basis(entries, prices, answer)
    scoring = Scoring(answer.ranked_by, prices)

    def standing(entry: Entry) -> tuple[int, float, float, float]:
        return _standing(entry, scoring, speed_metric)

    best = sorted((max(loads, key=standing) for loads in entries), key=standing, reverse=True)
    answer.candidates = [candidate_of(entry, limits, prices, speed_metric) for entry in best]
    passing = [entry for entry in best if entry.judgement.meets_limits]
    lead = _place(passing, answer, scoring, threshold)
    answer.sentence = sentence(answer, lead, _unequal_loads(passing[0], entries) if passing else ())
    return answer


def fixed_load(result: Result) -> int | None:
    """Its streams or its batch. None for a rate, and for a search, which finds its own top."""
    point = result.point
    if getattr(point, "search", None) or getattr(point, "rate", None):
        return None
    return getattr(point, "conc", None) or getattr(point, "batch_size", None)


def _unequal_loads(choice: Entry, entries: list[list[Entry]]) -> list[str]:
    """A caveat for rivals that were still within the limits at their highest load, which is under the choice's."""
    chosen, names = fixed_load(choice.run.result) or 0, []
    for loads in entries:
        top = max(loads, key=lambda entry: fixed_load(entry.run.result) or math.inf)
        if top.judgement.meets_limits and (fixed_load(top.run.result) or math.inf) < chosen:
            names.append(top.setup.name)
    if not names:
        return []
    return [f"{listed(names)} ran only at lighter loads, and may do better"]


def entry_of(setup: MeasuredSetup, run: Run, limits: Limits, prices: Prices, speed_metric: str) -> Entry:
    return Entry(setup, run, judge(run.result, setup.quality, limits, speed_metric), cost_of(run.result, prices))


def _basis(entries: list[list[Entry]], prices: Prices, answer: Answer) -> str:
    """Cost, if every set-up that meets the limits has one. An unknown cost may be the least."""
    passing = [[entry for entry in loads if entry.judgement.meets_limits] for loads in entries]
    lacking = [loads[0].cost for loads in passing if loads and all(e.cost.per_million_tokens is None for e in loads)]
    if not prices:
        return answer.speed_metric
    if lacking:
        reasons = "; ".join(dict.fromkeys(cost.reason or "" for cost in lacking))
        answer.warnings.append(notice("not-ranked-by-cost", f"They are ranked by speed and not by cost: {reasons}."))
        return answer.speed_metric
    return COST


def _standing(entry: Entry, scoring: Scoring, speed_metric: str) -> tuple[int, float, float, float]:
    """Within the limits, then perhaps within them, then the nearest miss, and last what does not count at all."""
    judgement = entry.judgement
    speed = Scoring(speed_metric, scoring.prices).merit(entry)  # decides between cards that cost nothing
    if judgement.faults:
        return 0, 0, 0, speed
    if judgement.misses:
        return 1, -judgement.excess, scoring.merit(entry), speed
    return 3 if judgement.meets_limits else 2, 0, scoring.merit(entry), speed


def _place(passing: list[Entry], answer: Answer, scoring: Scoring, threshold: float) -> Comparison | None:
    def gap(other: int, ahead: int) -> Comparison | None:
        comparison = _compare(passing[other], passing[ahead], scoring, answer.speed_metric, threshold)
        return None if _is_tie(comparison) else comparison

    return set_places(answer, len(passing), gap)


def set_places(answer: Answer, count: int, gap: Callable[[int, int], Comparison | None]) -> Comparison | None:
    """Set the choice, the ranks and the ties among the first `count` candidates, which stand with the best first.

    `gap` takes the indexes of a candidate and of one before it, and gives None for a tie. The result is the choice's
    lead over the first that it is not tied with.
    """
    candidates, waiting = answer.candidates, list(range(count))
    placed: list[Candidate] = []
    leads: list[Comparison] = []
    while waiting:
        first, *others = waiting
        gaps = {other: gap(other, first) for other in others}
        sharing = [candidates[first], *(candidates[other] for other in others if gaps[other] is None)]
        for candidate in sharing:
            candidate.rank = len(placed) + 1
        placed += sharing
        waiting = [other for other in others if gaps[other]]
        leads += filter(None, gaps.values())
    candidates[:count] = placed
    answer.choice = next(iter(placed), None)
    answer.tied_with = [candidate.name for candidate in placed[1:] if candidate.rank == 1]
    return next(iter(leads), None)


def _compare(other: Entry, leader: Entry, scoring: Scoring, speed_metric: str, threshold: float) -> Comparison:
    if scoring.metric == COST and scoring.merit(other) == scoring.merit(leader) == 0:
        scoring = Scoring(speed_metric, scoring.prices)
    return compare_figures(
        scoring.figures(other) or [abs(scoring.merit(other))],
        scoring.figures(leader) or [abs(scoring.merit(leader))],
        threshold,
        higher_is_better=scoring.higher_is_better,
    )


def is_tied(other: Entry, leader: Entry, scoring: Scoring, speed_metric: str) -> bool:
    return _is_tie(_compare(other, leader, scoring, speed_metric, THRESHOLD))


def _is_tie(comparison: Comparison) -> bool:
    """With too few launches for an interval, only a gap within the threshold is one."""
    if min(comparison.launches) < MIN_LAUNCHES:
        return abs(comparison.ratio - 1) <= comparison.threshold
    return comparison.verdict != "faster"


def latency_metrics(limits: Limits) -> dict[str, str]:
    """For each latency, the metric that holds it at the limits' share."""
    return {name: f"{limits.percentile}_{name}_ms".replace("p50_", "median_") for name in LIMITS}


def candidate_of(entry: Entry, limits: Limits, prices: Prices, speed_metric: str) -> Candidate:
    result, quality = entry.run.result, entry.setup.quality
    latencies = latency_metrics(limits)
    shown = [speed_metric, *(latencies[name] for name in limits.slo)]
    if entry.cost.electricity is not None:
        shown.append("joules_per_output_token")
    power = result.figure("avg_power_w")
    candidate = Candidate(
        name=entry.setup.name,
        gpu=result.gpu,
        run=result.id or str(entry.run.dir),
        meets_limits=entry.judgement.meets_limits,
        cost_per_million_tokens=entry.cost.per_million_tokens,
        reasons=entry.judgement.reasons,
        model=result.model,
        engine=result.engine,
        is_rounded=rounds_the_model(result.engine, result.setup.settings, result.setup.args),
        gpu_count=result.gpu_count,
        load=_load_text(result),
        dir=str(entry.run.dir),
        speed=result.figure(speed_metric) if result.is_ok else None,
        speed_interval=mean_interval(result.figures(speed_metric)),
        launches=len(result.figures(speed_metric)),
        ttft_ms=result.figure(latencies["ttft"]),
        tpot_ms=result.figure(latencies["tpot"]),
        e2el_ms=result.figure(latencies["e2el"]),
        longest_context=longest_context(result),
        watts=power and power * result.gpu_count,
        price_per_hour=entry.cost.price_per_hour,
        cost_interval=mean_interval(launch_costs(result, prices)),
        doubts=doubting_codes(result.warnings, shown),
    )
    if result.tally(speed_metric).faults and result.is_ok and "launches-left-out" not in candidate.doubts:
        candidate.doubts.append("launches-left-out")
    if quality:
        candidate.quality = "reference" if quality.is_reference and not quality.is_faulty else quality.verdict
        candidate.kl = quality.kl
    reasons = {
        COST: entry.cost.reason,
        "quality": "it was not checked",
        "longest_context": "the run has no estimate of its memory",
        "watts": result.unmeasured.get("avg_power_w"),
        **{f"{name}_ms": result.unmeasured.get(metric) for name, metric in latencies.items()},
    }
    for name, reason in reasons.items():
        if getattr(candidate, name) is None:
            candidate.unmeasured[name] = reason or "the run did not record it"
    return candidate


def _load_text(result: Result) -> str:
    found = result.figure("slo_concurrency")
    batch = getattr(result.point, "batch_size", None)
    if found:
        return f"{found:g} stream{'s' * (found != 1)}"
    return result.workload.describe_load(result.point) or (f"batch {batch}" if batch else "")
