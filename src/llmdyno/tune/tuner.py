"""The budget, the gates and the last comparison. The same measurements give the same course, so it replays."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from llmdyno.analysis.statistics import (
    MIN_LAUNCHES,
    THRESHOLD,
    Comparison,
    Samples,
    StoppingRule,
    compare_samples,
    interleaved,
)
from llmdyno.tune.measurements import Bench, Measurement, Request, baseline_requests
from llmdyno.tune.quality import QualityGate
from llmdyno.tune.space import Setup

MARGIN = 1.1  # on every estimate of time
PHASE_WEIGHTS = {"settings": 2, "gemms": 1, "kernels": 2}
FORGIVEN_CRASHES = 1  # of one set-up; a second is no accident
REPLACED_PAIRS = 3
# These say nothing of the set-up that met them.
HOST_CAUSES = frozenset(("disk-full", "gpu-memory-in-use", "host-unreachable", "port-in-use"))
Trial = tuple[Request, Measurement]


@dataclass(frozen=True)
class Terms:
    budget_s: float
    target: float | None = None  # a gain, as a fraction, at which to stop
    threshold: float = THRESHOLD
    tolerance: float | None = None


@dataclass
class Change:
    phase: str
    name: str
    kept: bool
    reason: str
    comparison: Comparison | None = None
    parts: dict[str, float] = field(default_factory=dict)  # each setting's estimated effect, as a logarithm


class Tuner:
    def __init__(self, bench: Bench, terms: Terms, watch: "Callable[[Tuner], None]" = lambda _: None) -> None:
        self.bench, self.terms, self.watch = bench, terms, watch
        self.lanes = list(range(bench.lanes))
        self.dropped: dict[int, str | None] = {}  # lanes on which the baseline fails, with the cause
        self.best = Setup()
        self.trials: list[Trial] = []
        self.changes: list[Change] = []
        self.quality = QualityGate()
        self.final: Comparison | None = None
        self.phase = "baseline"
        self.stop_reason: str | None = None
        self.problem: str | None = None
        self.short_of_time = False
        self._share = 1.0
        self._phase_start = 0.0
        self._slack: list[float] = []
        self._excused: set[int] = set()  # trials whose pair failed too

    def run(self, phases: "Mapping[str, Callable[[Tuner], None]]") -> None:
        if not (reason := self._measure_baseline()):
            names = list(phases)
            for index, name in enumerate(names):
                if not self.reached(self.gain):
                    self._share = PHASE_WEIGHTS[name] / sum(PHASE_WEIGHTS[later] for later in names[index:])
                    self.phase, self._phase_start = name, self.bench.spent
                    phases[name](self)
            self._compare_at_last()
            reached = self.final and self.confirmed and self.reached(self.final.ratio)
            reason = "target-reached" if reached else "budget" if self.short_of_time else "exhausted"
        self.phase, self.stop_reason = "done", reason
        self.watch(self)

    def _measure_baseline(self) -> str | None:
        measured = self.measure(baseline_requests(self.lanes), self.terms.budget_s)
        if not self.scores(Setup()):
            self.problem = f"The baseline gave no figure: {measured[0].failure}."
            return "budget" if measured[0].failure == "timeout" else "baseline-failed"
        if failed := [request for request, found in self.trials if not found.score]:
            self._second_chance(failed)
        gate = QualityGate.measured_on([m.quality for _, m in self.trials if m.quality], self.terms.tolerance)
        if isinstance(gate, str):
            self.problem = f"No change could be kept, since quality cannot be checked: {gate}."
            return "quality-unmeasured"
        self.quality = gate
        return None

    def _second_chance(self, failed: Sequence[Request]) -> None:
        """A card on which the baseline fails twice would get every change blamed, so the others go on without it."""
        again = self.measure(failed, self.terms.budget_s - self.bench.spent)
        working = {request.lane for request, measured in self.trials if measured.score}
        lost = [(r, m) for r, m in zip(failed, again, strict=True) if r.lane not in working]
        self.dropped = {request.lane: measured.failure for request, measured in lost}
        self.lanes = sorted(working)
        if owed := [replace(request, lane=self.lanes[0]) for request, _ in lost if request.evaluate]:
            self.measure(owed, self.terms.budget_s - self.bench.spent)

    def measure(self, requests: Sequence[Request], seconds: float) -> list[Measurement]:
        before = self.bench.spent
        measured = self.bench.measure(requests, seconds)
        trials = list(zip(requests, measured, strict=True))
        busiest = max(sum(m.seconds for r, m in trials if r.lane == lane) for lane in range(self.bench.lanes))
        if self.trials and busiest:  # the first step may hold downloads
            self._slack.append((self.bench.spent - before) / busiest)
        self.trials += trials
        self.watch(self)
        return measured

    def scores(self, setup: Setup, role: str | None = None) -> list[float]:
        whole = [(r, m) for r, m in self.trials if r.setup == setup and not m.ended_early]
        return [m.score for r, m in whole if m.score and role in (None, r.role)]

    @property
    def gain(self) -> float:
        """By the gates. It is a little flattered by their choice, and so is not the one reported."""
        return math.prod(change.comparison.ratio for change in self.changes if change.kept and change.comparison)

    def crashes(self, setup: Setup) -> list[str]:
        """The causes of its own failures. A timeout in the last comparison is the budget's end."""
        own = ((r, m) for n, (r, m) in enumerate(self.trials) if r.setup == setup and n not in self._excused)
        return [
            m.failure
            for r, m in own
            if m.failure and m.failure not in HOST_CAUSES and (r.role, m.failure) != ("final", "timeout")
        ]

    def misses_limits(self, setup: Setup) -> bool:
        misses = [m.over_limit for r, m in self.trials if r.setup == setup and m.score and not m.ended_early]
        return bool(misses and statistics.median_high(misses))

    @property
    def doubt(self) -> str | None:
        """Why the best set-up is not handed over."""
        if len(crashes := self.crashes(self.best)) > FORGIVEN_CRASHES:
            return f"{len(crashes)} of its launches failed ({crashes[-1]})"
        if self.final is None:
            return "the last comparison got no figures"
        if self.misses_limits(self.best):
            return "it misses the latency limits"
        return None if self.final.verdict == "faster" else f"the last comparison calls it {self.final.verdict}"

    @property
    def confirmed(self) -> bool:
        return self.doubt is None

    def reached(self, ratio: float) -> bool:
        return self.terms.target is not None and ratio >= 1 + self.terms.target

    def cost(self, setup: Setup) -> float:
        """Of one more launch. The first of a set-up fills the compile caches, so the lower median is taken."""
        good = [(r, m) for r, m in self.trials if m.score and not m.ended_early]
        own = [m.seconds for r, m in good if r.setup == setup]
        seconds = own or [m.seconds for r, m in good if r.setup == self.best]
        return statistics.median_low(seconds) * max(1.0, statistics.median(self._slack or [1.0])) * MARGIN

    def _launches(self) -> int:
        first = min(m.seconds for r, m in self.trials if r.role == "baseline" and m.score)
        return int(self.terms.budget_s * len(self.lanes) / max(first, 1e-3))

    @property
    def rule(self) -> StoppingRule:
        return StoppingRule(self.terms.threshold, min(max(self._launches() // 12, MIN_LAUNCHES), 20))

    @property
    def final_rounds(self) -> int:
        return min(max(self._launches() // 24, MIN_LAUNCHES), 10)

    def _pairs_cost(self, rounds: int, one: Setup, other: Setup) -> float:
        return math.ceil(rounds / len(self.lanes)) * (self.cost(one) + self.cost(other))

    def left(self, candidate: Setup | None = None) -> float:
        """Seconds that are not reserved for the last comparison."""
        reserve = self._pairs_cost(self.final_rounds, Setup(), candidate or self.best)
        return self.terms.budget_s - self.bench.spent - reserve

    def gate_cost(self, candidate: Setup) -> float:
        return self._pairs_cost(self.rule.looks[0], self.best, candidate)

    def can_gate(self, candidate: Setup) -> bool:
        return self.left(candidate) >= self.gate_cost(candidate) / MARGIN

    def spare(self, candidate: Setup | None = None) -> float:
        """Seconds that this phase may spend and still afford a gate. Its share never bars it from a first one."""
        used, gate = self.bench.spent - self._phase_start, self.gate_cost(candidate or self.best)
        whole = self.left(candidate) + used
        return min(whole, max(whole * self._share, gate + 3 * self.cost(self.best))) - used - gate

    def affords(self, seconds: float, candidate: Setup | None = None) -> bool:
        enough = self.spare(candidate) >= seconds
        self.short_of_time |= not enough
        return enough

    def objection(self, measured: Measurement, evaluated: bool = False) -> str | None:
        """Why a launch's set-up could not be kept, however fast it is."""
        if measured.score is None:
            return f"a launch failed ({measured.failure})"
        if measured.ended_early or (self.quality.evaluated and not evaluated):
            return None
        return self.quality.objection(measured.quality)

    def reject(self, name: str, reason: str, comparison: Comparison | None = None) -> bool:
        self.changes.append(Change(self.phase, name, False, reason, comparison))
        self.watch(self)
        return False

    def gate(self, name: str, candidate: Setup, seen: Callable[[Measurement], str | None] | None = None) -> bool:
        """Keep a change if fresh launches, in turn with the best so far, call it faster, and all else holds.

        `seen` is handed a traced launch, and says what it misses there.
        """
        if not self.can_gate(candidate):
            self.short_of_time = True
            return self.reject(name, "no time was left to confirm it")
        trials: list[Trial] = []
        objections: list[str] = []

        def measure(count: int) -> Samples:
            while not objections and (lacking := self._lacking(trials, count)):
                if len(trials) >= 2 * MIN_LAUNCHES and self.left(candidate) < self._pairs_cost(1, self.best, candidate):
                    break
                probed = any(request.evaluate and measured.score for request, measured in trials)
                probe = {} if probed else {"evaluate": True, "trace": bool(seen)}
                new = self._round(self.best, candidate, "gate", len(trials) // 2, lacking, self.left(candidate), probe)
                trials.extend(new)
                for request, measured in (trial for trial in new if trial[0].setup == candidate and trial[1].score):
                    found = self.objection(measured, request.evaluate)
                    objections.extend(filter(None, [found or (seen(measured) if seen and request.trace else None)]))
                if len(crashes := self.crashes(candidate)) > FORGIVEN_CRASHES:
                    objections.append(f"{len(crashes)} launches failed ({crashes[-1]})")
            return _scores(trials, self.best), _scores(trials, candidate)

        comparison = self.rule.decide(measure)
        if objections or comparison is None:
            return self.reject(name, objections[0] if objections else "its gate's launches failed")
        if self.misses_limits(candidate):
            return self.reject(name, "it misses the latency limits", comparison)
        if comparison.verdict != "faster":
            return self.reject(name, f"fresh launches call it {comparison.verdict}", comparison)
        self.best = candidate
        self.changes.append(Change(self.phase, name, True, "fresh launches call it faster", comparison))
        self.watch(self)
        return True

    def _lacking(self, trials: Sequence[Trial], count: int) -> int:
        """Pairs still to launch for `count` figures a side. A few that failed are replaced."""
        pairs = len(trials) // 2
        failed = Counter(request.setup for request, measured in trials if not measured.score)
        return max(0, count + min(max(failed.values(), default=0), REPLACED_PAIRS) - pairs)

    def _round(
        self, one: Setup, other: Setup, role: str, done: int, count: int, seconds: float, probe: dict[str, Any]
    ) -> list[Trial]:
        """A pair on each card, so that no difference between cards can pass for one between set-ups.

        `probe` is what the first launch of `other` does besides.
        """
        requests = [
            Request((one, other)[side], role, lane, **(probe if side and index == done else {}))
            for index, lane in enumerate(self.lanes[:count], done)
            for side in interleaved(index, index + 1)
        ]
        first, measured = len(self.trials), self.measure(requests, seconds)
        for index in range(0, len(measured), 2):
            if not (measured[index].score or measured[index + 1].score):
                self._excused |= {first + index, first + index + 1}
        return list(zip(requests, measured, strict=True))

    def _compare_at_last(self) -> None:
        """One look, at launches that had no part in any choice."""
        if self.best == Setup():
            return
        self.phase = "final"
        trials: list[Trial] = []
        while lacking := self._lacking(trials, self.final_rounds):
            left, done = self.terms.budget_s - self.bench.spent, len(trials) // 2
            if left < self._pairs_cost(1, Setup(), self.best) / (1 if done >= MIN_LAUNCHES else 2):
                self.short_of_time = True
                break
            trials += self._round(Setup(), self.best, "final", done, lacking, left, {})
        old, new = _scores(trials, Setup()), _scores(trials, self.best)
        self.final = compare_samples(old, new, self.terms.threshold) if old and new else None


def _scores(trials: Sequence[Trial], setup: Setup) -> list[float]:
    return [measured.score for request, measured in trials if request.setup == setup and measured.score]
