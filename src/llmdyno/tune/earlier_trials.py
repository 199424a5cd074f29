"""The trials of a run that another release began."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from llmdyno.tune.history import Trial, scores_in
from llmdyno.tune.measurements import CONFIRMATION, FINAL
from llmdyno.tune.options import SETTINGS
from llmdyno.tune.space import Variant

if TYPE_CHECKING:
    from llmdyno.tune.tuner import Tuner


def keep_what_was_confirmed(tuner: "Tuner", earlier: Sequence[Trial]) -> None:
    """Today's rules judge another release's confirmations, and go on with its last comparison."""
    for role, group in groupby(earlier, key=lambda trial: trial.role):
        trials = list(group)
        if role == FINAL and any(trial.variant == tuner.best != Variant() for trial in trials):
            tuner.final_trials = trials
        if role == CONFIRMATION:
            for candidate in dict.fromkeys(trial.variant for trial in trials):
                _keep_if_confirmed(tuner, candidate, trials)


def _keep_if_confirmed(tuner: "Tuner", candidate: Variant, trials: Sequence[Trial]) -> None:
    old, new = scores_in(trials, tuner.best), scores_in(trials, candidate)
    objections = [tuner.objection(trial) for trial in trials if trial.variant == candidate and trial.score]
    if candidate == tuner.best or not (old and new) or any(objections) or tuner.fault(candidate):
        return
    comparison = tuner.budget.stopping_rule.judge(old, new)
    if comparison.verdict == "faster" and not tuner.history.misses_limits(candidate):
        tuner.phase = SETTINGS if candidate.files == tuner.best.files else "tuned files"
        tuner.keep(str(candidate), candidate, comparison, "fresh launches call it faster")
