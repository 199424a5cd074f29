"""Fresh launches of two variants in turn: a change's confirmation, and the last comparison with the baseline."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from llmdyno.analysis.statistics import MAX_LAUNCHES, MIN_LAUNCHES, Comparison, Samples, compare_samples, interleaved
from llmdyno.tune.history import MOST_CRASHES, Trial, scores_in
from llmdyno.tune.measurements import CONFIRMATION, FINAL, TIMEOUT, Measurement, TrialSpec
from llmdyno.tune.space import Variant

if TYPE_CHECKING:
    from llmdyno.tune.tuner import Tuner

REPLACED_PAIRS = 3
MISSES_LIMITS = "it misses the latency limits"


@dataclass(frozen=True)
class PartlyUsed:
    """A launch ran with only a part of the change. That part goes on as the candidate, and the launch counts for it."""

    name: str
    variant: Variant


# It is handed a launch of the candidate, and says what it misses there.
LaunchCheck = Callable[[Measurement], str | PartlyUsed | None]


@dataclass(frozen=True)
class Proof:
    """How to see that a launch really ran with the change."""

    check: LaunchCheck
    needs_trace: bool


@dataclass
class _Series:
    tuner: "Tuner"
    reference: Variant
    candidate: Variant
    proof: Proof | None = None
    is_on_trial: bool = True  # its quality is still to be judged
    trials: list[Trial] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    name: str = ""  # of the change

    @property
    def samples(self) -> Samples:
        return scores_in(self.trials, self.reference), scores_in(self.trials, self.candidate)

    @property
    def _pairs_done(self) -> int:
        return sum(trial.variant == self.candidate for trial in self.trials)

    def _pairs_lacking(self, count: int) -> int:
        """For `count` figures a side. A few launches that failed are replaced."""
        failures = Counter(trial.variant for trial in self.trials if not trial.score)
        replacements = min(max(failures.values(), default=0), REPLACED_PAIRS)
        return max(0, count + replacements - self._pairs_done)

    def _pairs(self, role: str, count: int, candidate_first: bool = False) -> list[TrialSpec]:
        """A pair on each card, so that no difference between cards can pass for one between variants."""
        sides = (self.candidate, self.reference) if candidate_first else (self.reference, self.candidate)
        specs = []
        for index, card_group in enumerate(self.tuner.card_groups[:count], self._pairs_done):
            specs += [TrialSpec(sides[side], role, card_group) for side in interleaved(index, index + 1)]
        return specs

    def _measure(self, specs: Sequence[TrialSpec], seconds: float) -> None:
        tuner = self.tuner
        specs = [replace(spec, check=self.is_on_trial and spec.variant == self.candidate) for spec in specs]
        if self.is_on_trial and not any(trial.spec.evaluate and trial.score for trial in self.trials):
            first = [spec.variant for spec in specs].index(self.candidate)
            specs[first] = replace(specs[first], evaluate=True, trace=bool(self.proof and self.proof.needs_trace))
        new = tuner.measure(specs, seconds, paired=len({spec.variant for spec in specs}) > 1)
        self.trials += new
        if self.is_on_trial:
            self._excuse_a_cold_start()
            self._judge(new)

    def _excuse_a_cold_start(self) -> None:
        """A first launch may compile for long, so the budget's end in it is no sign of a hang."""
        first = self.tuner.history.of(self.candidate)[0]
        was_cut_off = first.measured.failure == TIMEOUT and not first.measured.met_own_limit
        if was_cut_off and self.tuner.budget.remaining < self.tuner.cost():
            first.met_budgets_end = True

    def _judge(self, new: Sequence[Trial]) -> None:
        for trial in new:
            if trial.variant == self.candidate and trial.score:
                self._object(self.tuner.objection(trial) or self._take_proof(trial))
        crashes = self.tuner.history.crashes(self.candidate)
        if len(crashes) > MOST_CRASHES:
            self._object(f"{len(crashes)} launches failed ({crashes[-1]})")

    def _take_proof(self, trial: Trial) -> str | None:
        """Once, from the first launch that ends well and can give it. Says what that launch misses."""
        if self.proof is None or (self.proof.needs_trace and not trial.spec.trace):
            return None
        found = self.proof.check(trial.measured)
        self.proof = None
        if isinstance(found, PartlyUsed):
            self._narrow_to(found)
            return None
        return found

    def _narrow_to(self, part: PartlyUsed) -> None:
        for trial in self.trials:
            if trial.variant == self.candidate:
                trial.spec = replace(trial.spec, variant=part.variant)
        self.name, self.candidate = part.name, part.variant

    def _object(self, objection: str | None) -> None:
        if objection:
            self.objections.append(objection)


class Confirmation(_Series):
    """Of a candidate, against the best so far. It launches until the answer is clear."""

    def decide(self) -> Comparison | None:
        return self.tuner.budget.stopping_rule.decide(self._measure_until)

    def _measure_until(self, count: int) -> Samples:
        """Launch until each side has this many figures, unless time runs out or something bars the candidate."""
        while not self.objections:
            lacking = self._pairs_lacking(count)
            if not lacking or self._is_out_of_time():
                break
            self._measure(self._pairs(CONFIRMATION, lacking), self.tuner.unreserved(self.candidate))
        self._object(self.tuner.fault(self.candidate))
        return self.samples

    def _is_out_of_time(self) -> bool:
        if self._pairs_done < MIN_LAUNCHES:
            return False
        pair = self.tuner.budget.pairs_cost(1, self.reference, self.candidate, self.reference)
        return self.tuner.unreserved(self.candidate) < pair


class FirstLook(_Series):
    """One launch of a candidate that there is no time to confirm. It can bar the candidate, but gives no verdict."""

    def time_it(self) -> float | None:
        """Its speed over that of the reference on the same card."""
        tuner, card_group = self.tuner, self.tuner.card_groups[0]
        self._measure([TrialSpec(self.candidate, CONFIRMATION, card_group)], tuner.budget.remaining)
        [trial] = self.trials
        if not trial.score:
            if tuner.history.crashes(self.candidate):
                self._object(tuner.objection(trial))
            return None
        self._object(tuner.fault(self.candidate))
        if trial.measured.over_limit:
            self._object(MISSES_LIMITS)
        on_its_card = [each for each in tuner.history if each.spec.card_group == card_group]
        return trial.score / statistics.geometric_mean(scores_in(on_its_card, self.reference))


class LastComparison(_Series):
    """Against the baseline. The clock sets its length, so it is one look, but for a gain beyond all doubt."""

    def decide(self) -> Comparison | None:
        tuner = self.tuner
        has_ample_time = tuner.budget.remaining >= 2 * self._cost(MIN_LAUNCHES)
        first_launches = [] if has_ample_time else tuner.budget.first_launches_that_count(self.candidate)
        self._measure_until(MIN_LAUNCHES, has_first_launches=bool(first_launches))
        self._close_with_baseline(first_launches)
        self._measure_until(tuner.budget.final_pairs)  # even for a clear gain, since fewer would show fewer crashes
        if tuner.short_of_time and not self._is_beyond_doubt():
            self._measure_until(MAX_LAUNCHES)
        lacking = max(0, MIN_LAUNCHES - len(self.samples[0]))
        self.trials += first_launches[::-1][:lacking]  # the very first was the coldest
        if self.is_on_trial:
            self._object(tuner.fault(self.candidate))
        old, new = self.samples
        return compare_samples(old, new, tuner.options.threshold) if old and new else None

    def _measure_until(self, count: int, has_first_launches: bool = False) -> None:
        budget = self.tuner.budget
        while not self.objections and (lacking := self._pairs_lacking(count)):
            specs = self._pairs(FINAL, lacking, candidate_first=has_first_launches)
            needed = self._cost(1)
            if has_first_launches and budget.remaining < self._cost(lacking):
                specs = [spec for spec in specs if spec.variant == self.candidate]
                needed = budget.launch_cost(self.candidate, self.tuner.best)
            if self._pairs_done < MIN_LAUNCHES:  # there is no verdict without them, so they are tried if at all likely
                needed /= 2
            if budget.remaining < needed:
                self.tuner.short_of_time = True
                return
            self._measure(specs, budget.remaining)

    def _close_with_baseline(self, first_launches: Sequence[Trial]) -> None:
        """Where its first launches count, a fresh one comes last. With all before the candidate's, drift is a gain."""
        budget, (old, new) = self.tuner.budget, self.samples
        if not first_launches or self.objections or len(new) < MIN_LAUNCHES or len(old) >= MIN_LAUNCHES:
            return
        lacking = MIN_LAUNCHES - len(old) - len(first_launches)
        cost = budget.launch_cost(self.reference, self.tuner.best)
        if lacking <= 0 and self.trials[-1].variant == self.candidate and budget.remaining >= cost:
            lacking = 1
        if lacking > 0 and budget.remaining >= cost / 2:
            self._measure([TrialSpec(self.reference, FINAL, self.tuner.card_groups[0])] * lacking, budget.remaining)

    def _cost(self, pairs: int) -> float:
        return self.tuner.budget.pairs_cost(pairs, self.reference, self.candidate, self.tuner.best)

    def _is_beyond_doubt(self) -> bool:
        old, new = self.samples
        return bool(old and new) and self.tuner.budget.stopping_rule.is_large(old, new)
