"""The trials so far, and what they say of each variant: its scores, its failures, and its faults."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from llmdyno.analysis.soundness import conducts_of, find_fault, left_out_text
from llmdyno.results.result import Result
from llmdyno.tune.measurements import TIMEOUT, Measurement, TrialSpec
from llmdyno.tune.space import Variant
from llmdyno.workloads import work_differences

# These say nothing of the variant that met them.
HOST_CAUSES = frozenset(("disk-full", "gpu-memory-in-use", "host-unreachable", "port-in-use"))
MOST_CRASHES = 1  # a second rejects a variant, however often the other side fails
HANG = 1.5  # times a variant's longest good launch. One that timed out sooner only met the budget's end.


@dataclass
class Trial:
    spec: TrialSpec
    measured: Measurement
    partner: Measurement | None = None  # the other side of its pair
    is_paired_with_baseline: bool = False  # or is the baseline, in a pair
    met_budgets_end: bool = False  # as its variant's first launch, which may have been compiling

    @property
    def variant(self) -> Variant:
        return self.spec.variant

    @property
    def role(self) -> str:
        return self.spec.role

    @property
    def score(self) -> float | None:
        return self.measured.score

    @property
    def is_whole(self) -> bool:
        """It gave a figure of the whole work."""
        return bool(self.score) and not self.measured.ended_early


class History:
    def __init__(self, metric: str) -> None:
        self.metric = metric
        self.trials: list[Trial] = []
        self.dropped: dict[int, str | None] = {}  # card groups on which the baseline fails, with the cause

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.trials)

    def of(self, variant: Variant, role: str | None = None) -> list[Trial]:
        return [trial for trial in self.trials if trial.variant == variant and role in (None, trial.role)]

    def whole(self, variant: Variant, role: str | None = None) -> list[Trial]:
        return [trial for trial in self.of(variant, role) if trial.is_whole]

    def scores(self, variant: Variant, role: str | None = None) -> list[float]:
        return scores_in(self.whole(variant, role), variant)

    def ratio(self, variant: Variant, reference: Variant) -> float | None:
        """Over all of their launches, as the table of trials shows them."""
        own, others = self.scores(variant), self.scores(reference)
        return statistics.geometric_mean(own) / statistics.geometric_mean(others) if own and others else None

    def misses_limits(self, variant: Variant) -> bool:
        misses = [trial.measured.over_limit for trial in self.whole(variant)]
        return bool(misses and statistics.median_high(misses))

    def crashes(self, variant: Variant) -> list[str]:
        """The causes of the failures that are its own."""
        causes = []
        for trial in self.of(variant):
            if trial.measured.failure and not self._is_excused(trial):
                causes.append(trial.measured.failure)
        return causes

    def fault(self, variant: Variant, reference: Variant) -> str | None:
        """How it did worse than the reference in something other than speed, over all of their launches."""
        own, others = self._results_held_against(variant), self._results_held_against(reference)
        if variant == reference or not (own and others):
            return None
        name = "the best so far" if reference != Variant() else str(reference)
        fault = find_fault(*conducts_of(others, own, self.metric), names=(name, "it"))
        if fault and fault.side == "B":
            return fault.text.removesuffix(".")
        differences = _work_differences(others, own)
        if differences:
            return f"it did other work than {name}: {differences[0]}"
        return None

    def left_out(self, variant: Variant) -> str:
        """A sentence on its launches and requests that gave no figure, or nothing."""
        results = [trial.measured.result for trial in self.of(variant)]
        _, conduct = conducts_of([], results, self.metric)
        return left_out_text(str(variant), conduct)

    def _results_held_against(self, variant: Variant) -> list[Result]:
        return [trial.measured.result for trial in self.of(variant) if not self._is_excused(trial)]

    def _is_excused(self, trial: Trial) -> bool:
        """Whether it failed for a reason that is not its variant's."""
        measured = trial.measured
        if measured.failure is None:
            return False
        if measured.failure in HOST_CAUSES or trial.met_budgets_end or trial.spec.card_group in self.dropped:
            return True
        if all(launch.is_excused for launch in measured.result.timed_launches()):
            return True
        if measured.failure == TIMEOUT and measured.met_own_limit:
            return False
        if measured.failure == TIMEOUT:
            good_launches = self.whole(trial.variant) or self.whole(Variant())
            longest = max((good.measured.seconds for good in good_launches), default=0)
            return measured.seconds < HANG * longest
        # What strikes the baseline alike is the host's doing. Two variants may share the setting that crashes.
        struck_both = trial.partner is not None and trial.partner.failure == measured.failure
        return struck_both and trial.is_paired_with_baseline


def scores_in(trials: Sequence[Trial], variant: Variant) -> list[float]:
    return [trial.score for trial in trials if trial.variant == variant and trial.score]


def _work_differences(reference: Sequence[Result], own: Sequence[Result]) -> list[str]:
    differences = []
    for result in own:
        differences += work_differences(reference[0].point, result.point)
    if _counts_other_prompts(own) and not _counts_other_prompts(reference):
        differences.append("the server counted prompts of another length")
    return differences


def _counts_other_prompts(results: Sequence[Result]) -> bool:
    return any(result.has_warning("input-length") for result in results)
