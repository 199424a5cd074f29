"""What a user asks of a set-up, and whether a run gives it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from llmdyno.metrics import LATENCIES, format_figure
from llmdyno.results.faults import failed_share, faults_of
from llmdyno.results.quality import Quality, format_kl
from llmdyno.results.result import Result
from llmdyno.worker.load.search import SHARE

_PERCENTILE = re.compile(r"(?:median|p(?P<rank>\d+(?:\.\d+)?))_(?P<latency>\w+)_ms")


@dataclass(frozen=True)
class Limits:
    slo: dict[str, float] = field(default_factory=dict)  # milliseconds, by ttft, tpot or e2el
    share: float = SHARE  # of the requests, that must meet each
    min_context: int | None = None
    max_kl: float | None = None  # without it, a set-up passes unless its quality was found `worse` or `broken`

    @property
    def percentile(self) -> str:
        return f"p{100 * self.share:g}"

    def phrases(self) -> list[str]:
        phrases = [f"{self.percentile} {LATENCIES[name]} {most:,g} ms" for name, most in self.slo.items()]
        if self.min_context:
            phrases.append(f"a context of {self.min_context:,}")
        if self.max_kl is not None:
            phrases.append(f"KL {self.max_kl:g}")
        return phrases


@dataclass
class Judgement:
    """Each text follows a candidate's name, as in 'it failed'."""

    faults: list[str] = field(default_factory=list)  # why the run does not count, whatever the limits
    misses: list[str] = field(default_factory=list)
    unknowns: list[str] = field(default_factory=list)  # limits that the run cannot answer
    excess: float = 0.0  # the worst latency over its limit, as a ratio

    @property
    def meets_limits(self) -> bool | None:
        if self.faults or self.misses:
            return False
        return None if self.unknowns else True

    @property
    def reasons(self) -> list[str]:
        return self.faults or [*self.misses, *self.unknowns]


class RunJudge:
    """Holds one run against limits. What no limit changes is worked out once, since a report tries many."""

    def __init__(self, result: Result, speed_metric: str) -> None:
        self.result = result
        self.faults = faults_of(result, speed_metric)

    @cached_property
    def failed_share(self) -> float:
        return failed_share(self.result)

    @cached_property
    def percentiles(self) -> dict[str, dict[float, float]]:
        """For each latency, milliseconds by rank, for those that the run stored."""
        percentiles: dict[str, dict[float, float]] = defaultdict(dict)
        for name in self.result.metrics:
            found = _PERCENTILE.fullmatch(name)
            figure = self.result.figure(name) if found else None
            if found and figure is not None:
                percentiles[found["latency"]][float(found["rank"] or 50)] = figure
        return percentiles

    def judge(self, quality: Quality | None, limits: Limits) -> Judgement:
        judgement = Judgement(faults=list(self.faults))
        _judge_latency(self, limits, judgement)
        _judge_context(self.result, limits, judgement)
        _judge_quality(quality, limits, judgement)
        return judgement


def judge(result: Result, quality: Quality | None, limits: Limits, speed_metric: str) -> Judgement:
    return RunJudge(result, speed_metric).judge(quality, limits)


def longest_context(result: Result) -> int | None:
    """What the estimate of memory says would fit; or else what the engine was started with."""
    for tokens in ((result.estimate or {}).get("max_model_len"), result.setup.settings.get("max_model_len")):
        if isinstance(tokens, int) and tokens > 0:
            return tokens
    return None


def _judge_latency(run: RunJudge, limits: Limits, judgement: Judgement) -> None:
    if not limits.slo:
        return
    result = run.result
    if result.has_warning("overloaded"):
        judgement.misses.append("requests arrived faster than it answered them")
    # A run that was given these very limits counted the requests that met all of them at once.
    counted = result.figure("goodput_share") if getattr(result.point, "limits", None) == limits.slo else None
    if counted is not None and counted >= limits.share:
        return
    # A request that failed met no limit, so more of the others must.
    rank = round(100 * limits.share / (1 - min(run.failed_share, 0.5)), 6)
    for name, most in limits.slo.items():
        _judge_one_latency(run, name, most, rank, judgement)
    if counted is not None and not judgement.misses:
        judgement.misses.append(f"only {counted:.0%} of its requests met the limits")
        judgement.excess = 1.0


def _judge_one_latency(run: RunJudge, name: str, most: float, rank: float, judgement: Judgement) -> None:
    """A higher percentile that passes settles it, and so does a lower one that fails."""
    stored = run.percentiles[name]
    if any(figure <= most for at, figure in stored.items() if at >= rank):
        return
    failing = [(at, figure) for at, figure in stored.items() if at <= rank and figure > most]
    if not failing:
        why = run.result.unmeasured.get(f"median_{name}_ms")
        judgement.unknowns.append(f"it has no p{rank:.4g} {LATENCIES[name]}" + (f" ({why})" if why else ""))
        return
    at, figure = max(failing)
    judgement.misses.append(f"p{at:g} {LATENCIES[name]} is {format_figure(figure, 'ms')}, over {most:,g}")
    judgement.excess = max(judgement.excess, figure / most)


def _judge_context(result: Result, limits: Limits, judgement: Judgement) -> None:
    if not limits.min_context or getattr(result.point, "tokens", 0) >= limits.min_context:
        return
    longest = longest_context(result)
    if longest is None:
        judgement.unknowns.append("its longest context is not known")
    elif longest < limits.min_context:
        judgement.misses.append(f"its context is {longest:,}, under {limits.min_context:,}")


def _judge_quality(quality: Quality | None, limits: Limits, judgement: Judgement) -> None:
    if quality is None or (quality.is_reference and not quality.is_faulty):
        if quality is None and limits.max_kl is not None:
            judgement.unknowns.append("its quality was not checked")
        return
    # The user's own limit may allow a loss that is spread evenly, but no fault in one place, and no failed task.
    lost_task = quality.task is not None and quality.task.verdict in ("worse", "broken")
    fault = quality.fault
    is_local = fault is not None and bool(fault.past_context or fault.phase or fault.under_load)
    is_tolerable = quality.verdict == "worse" and not (lost_task or is_local or quality.kl is None)
    if quality.is_faulty and not (is_tolerable and limits.max_kl is not None):
        judgement.misses.append(f"its quality is {quality.brief}")
    elif limits.max_kl is not None and quality.kl is None:
        judgement.unknowns.append("its quality has no KL")
    elif limits.max_kl is not None and quality.kl is not None and quality.kl > limits.max_kl:
        judgement.misses.append(f"its KL is {format_kl(quality.kl)}, over {limits.max_kl:g}")
