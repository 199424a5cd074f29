"""What launches cost, and how many of them the budget holds. The last comparison's time is reserved from the start."""

import math
import statistics
from collections.abc import Sequence

from llmdyno.analysis.statistics import MIN_LAUNCHES, StoppingRule
from llmdyno.analysis.two_speeds import USUAL_GAP
from llmdyno.tune.history import History, Trial
from llmdyno.tune.measurements import BASELINE, SEARCH, Launcher
from llmdyno.tune.options import SETTINGS, TuneOptions
from llmdyno.tune.space import Variant

MARGIN = 1.1  # on every estimate of time
PHASE_WEIGHTS = {"settings": 2, "triton": 1, "gemms": 1, "kernels": 2}
LEAST_TRIALS = 3  # that a phase gets besides one confirmation, however small its share
WARM = 1 / 3  # of a variant's first launch, which fills the compile caches: what its later ones may take
# The most of the budget that two comparisons may take. Several phases need the first, to build on each other.
TWO_COMPARISONS_ALONE, TWO_COMPARISONS_AMONG_PHASES = 0.5, 0.75


def least_launches_in_a_row(card_groups: int) -> int:
    """For a confirmed gain: two of the baseline, a trial and a comparison, each spread over the cards."""
    return math.ceil(2 / card_groups) + 1 + 2 * math.ceil(MIN_LAUNCHES / card_groups)


class Budget:
    def __init__(
        self, options: TuneOptions, launcher: Launcher, history: History, two_speeds: float = USUAL_GAP
    ) -> None:
        self.options, self.launcher, self.history = options, launcher, history
        self.two_speeds = two_speeds  # the factor by which one set-up's launches may differ on this card
        self.is_last_phase = True
        self._phase = SETTINGS
        self._phase_share = 1.0
        self._phase_start = 0.0
        self._overheads: list[float] = []  # each step's time, over that of its launches alone

    @property
    def remaining(self) -> float:
        return self.options.budget_s - self.launcher.spent

    def begin_phase(self, phase: str, later_phases: Sequence[str]) -> None:
        weights = [PHASE_WEIGHTS[name] for name in (phase, *later_phases)]
        self._phase, self.is_last_phase = phase, not later_phases
        self._phase_share = weights[0] / sum(weights)
        self._phase_start = self.launcher.spent

    def note_step(self, trials: Sequence[Trial], seconds: float) -> None:
        by_card_group = [0.0] * self.launcher.card_groups
        for trial in trials:
            by_card_group[trial.spec.card_group] += trial.measured.seconds
        if max(by_card_group):
            self._overheads.append(seconds / max(by_card_group))

    # Launches

    def launch_cost(self, variant: Variant, best: Variant) -> float:
        """A variant's first launch fills the compile caches, so the lower median is taken."""
        trials = self.history.whole(variant) or self.history.whole(best)
        seconds = statistics.median_low(trial.measured.seconds for trial in trials)
        overhead = statistics.median(self._overheads or [1.0])
        return seconds * max(1.0, overhead) * MARGIN

    def least_launch_cost(self, variant: Variant, best: Variant) -> float:
        """With no margin, and in the hope that a variant's only launch was slow from compiling."""
        cost = self.launch_cost(variant, best)
        if len(self.history.whole(variant)) == 1:
            cost = min(cost, max(WARM * cost, self.launch_cost(best, best)))
        return cost / MARGIN

    def pairs_cost(self, pairs: int, one: Variant, other: Variant, best: Variant) -> float:
        return self._steps(pairs) * (self.launch_cost(one, best) + self.launch_cost(other, best))

    # Comparisons

    @property
    def stopping_rule(self) -> StoppingRule:
        """Of a confirmation."""
        most = _within(self.launches_held // 12, MIN_LAUNCHES, 20)
        return StoppingRule(self.options.threshold, most, early_beyond=self.two_speeds)

    @property
    def final_pairs(self) -> int:
        """That are reserved. It gets more where time is left over."""
        return _within(self.launches_held // 24, MIN_LAUNCHES, 10)

    def confirmation_cost(self, candidate: Variant, best: Variant) -> float:
        return self.pairs_cost(self.stopping_rule.looks[0], best, candidate, best)

    def holds_two_comparisons(self, candidate: Variant, best: Variant) -> bool:
        """A confirmation and the last one. Otherwise the last one is the candidate's confirmation."""
        if best != Variant():
            return True
        most = TWO_COMPARISONS_ALONE if self.is_last_phase else TWO_COMPARISONS_AMONG_PHASES
        both = self.confirmation_cost(candidate, best) + self.pairs_cost(self.final_pairs, best, candidate, best)
        return both <= most * self.options.budget_s

    def fits_two_comparisons(self, candidate: Variant, best: Variant) -> bool:
        """In the time that is left."""
        last = self.pairs_cost(self.final_pairs, Variant(), candidate, best)
        return self.remaining - last >= self.confirmation_cost(candidate, best) / MARGIN

    def fits_last_comparison(self, candidate: Variant) -> bool:
        """In the time that is left, if all goes well."""
        baseline = Variant()
        baseline_launches = self._steps(MIN_LAUNCHES) - len(self.first_launches_that_count(candidate))
        needed = self._steps(MIN_LAUNCHES) * self.least_launch_cost(candidate, baseline)
        return self.remaining >= needed + baseline_launches * self.least_launch_cost(baseline, baseline)

    def first_launches_that_count(self, candidate: Variant) -> list[Trial]:
        """Those of the baseline that the last comparison may take in, should it lack the time for its own.

        Their luck must have had no part in the choice: no search was made, or the gain is beyond all luck. One fresh
        launch is always among them, so that a drift since then widens the interval.
        """
        baseline = Variant()
        first = self.history.whole(baseline, BASELINE)[: MIN_LAUNCHES - 1]
        if self._card_groups > 1 or self.history.of(baseline, SEARCH):
            return []
        if not any(trial.role == SEARCH for trial in self.history):
            return first
        scores = self.history.scores(candidate)
        is_beyond_luck = scores and min(scores) > self.two_speeds * max(self.history.scores(baseline))
        return first if is_beyond_luck else []

    # What may be spent

    def unreserved(self, candidate: Variant, best: Variant) -> float:
        """Seconds that are left, less those for the last comparison, should the candidate get that far."""
        baseline = Variant()
        reserve = self.pairs_cost(self.final_pairs, baseline, candidate, best)
        if self._phase != SETTINGS and not self.holds_two_comparisons(candidate, best):
            reserve -= len(self.first_launches_that_count(candidate)) * self.launch_cost(baseline, best)
        return self.remaining - reserve

    def spare(self, candidate: Variant, best: Variant) -> float:
        """Seconds that this phase may spend, and still afford to confirm the candidate."""
        if not self.holds_two_comparisons(candidate, best):  # then only one phase can have its change confirmed
            return self.unreserved(candidate, best)
        used = self.launcher.spent - self._phase_start
        confirmation = self.confirmation_cost(candidate, best)
        for_all_phases = self.unreserved(candidate, best) + used
        least = confirmation + LEAST_TRIALS * self.launch_cost(best, best)
        for_this_phase = min(for_all_phases, max(for_all_phases * self._phase_share, least))
        return for_this_phase - used - confirmation

    @property
    def launches_held(self) -> int:
        quickest = min(trial.measured.seconds for trial in self.history.whole(Variant(), BASELINE))
        return int(self.options.budget_s * self._card_groups / max(quickest, 1e-3))

    def _steps(self, pairs: int) -> int:
        return math.ceil(pairs / self._card_groups)

    @property
    def _card_groups(self) -> int:
        return self.launcher.card_groups - len(self.history.dropped)


def _within(count: int, least: int, most: int) -> int:
    return min(max(count, least), most)
