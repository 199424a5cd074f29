"""The baseline's first launches, which show what a launch costs, which cards work, and what quality to hold to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from llmdyno.tune.measurements import BASELINE, TIMEOUT, TrialSpec, baseline_specs
from llmdyno.tune.quality import QualityCheck, Unmeasurable
from llmdyno.tune.space import Variant

if TYPE_CHECKING:
    from llmdyno.tune.tuner import Tuner


def measure_baseline(tuner: "Tuner") -> str | None:
    """Gives the reason to stop, if there is one."""
    trials = tuner.history.of(Variant(), BASELINE)
    trials = trials or tuner.measure(baseline_specs(tuner.card_groups), tuner.options.budget_s)
    failed = [trial.spec for trial in trials if not trial.score]
    if len(failed) == len(trials):
        cause = trials[0].measured.failure
        tuner.problem = f"The baseline gave no figure: {cause}."
        return "budget" if cause == TIMEOUT else "baseline-failed"
    if failed:
        _retry_baseline(tuner, failed)
    first = tuner.history.of(Variant(), BASELINE)
    qualities = [trial.measured.quality for trial in first if trial.measured.quality]
    try:
        tuner.quality = QualityCheck.measured_on(qualities, tuner.options.tolerance, tuner.random_weights)
    except Unmeasurable as reason:
        tuner.problem = f"No change could be kept, since quality cannot be checked: {reason}."
        return "quality-unmeasured"
    return None


def _retry_baseline(tuner: "Tuner", failed: Sequence[TrialSpec]) -> None:
    """A card on which the baseline fails twice would get every change blamed, so the others go on without it."""
    retries = tuner.measure(failed, tuner.budget.remaining)
    tuner.card_groups = sorted({trial.spec.card_group for trial in tuner.history if trial.score})
    evaluations_owed = []
    for trial in retries:
        if trial.spec.card_group in tuner.card_groups:
            continue
        tuner.history.dropped[trial.spec.card_group] = trial.measured.failure
        if trial.spec.evaluate:
            evaluations_owed.append(replace(trial.spec, card_group=tuner.card_groups[0]))
    if evaluations_owed:
        tuner.measure(evaluations_owed, tuner.budget.remaining)
