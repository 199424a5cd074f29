"""The course of a tuning run: the baseline, the phases with their changes, and the last comparison.

The same measurements give the same course, so a run can be replayed.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from llmdyno.analysis.statistics import Comparison
from llmdyno.analysis.two_speeds import USUAL_GAP
from llmdyno.tune.budget import Budget
from llmdyno.tune.comparisons import MISSES_LIMITS, Confirmation, LastComparison
from llmdyno.tune.earlier_trials import keep_what_was_confirmed
from llmdyno.tune.first_trials import measure_baseline
from llmdyno.tune.history import MOST_CRASHES, History, Trial
from llmdyno.tune.leads import Lead, Leads
from llmdyno.tune.measurements import BASELINE, FINAL, Launcher, TrialSpec
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.quality import QualityCheck
from llmdyno.tune.space import Variant
from llmdyno.tune.state import INTERRUPTED
from llmdyno.tune.turns import Phase, run_phases

TARGET_REACHED = "target-reached"
_WAS_INTERRUPTED = "the run was stopped before its last comparison"


@dataclass
class Change:
    phase: str
    name: str
    kept: bool
    reason: str
    comparison: Comparison | None = None
    parts: dict[str, float] = field(default_factory=dict)  # each setting's estimated effect, as a logarithm
    variant: Variant | None = None  # the best so far, once it was kept


class Tuner:
    def __init__(
        self,
        launcher: Launcher,
        options: TuneOptions,
        on_progress: "Callable[[Tuner], None]" = lambda _: None,
        two_speeds: float = USUAL_GAP,
    ) -> None:
        self.launcher, self.options, self.on_progress = launcher, options, on_progress
        self.history = History(options.metric)
        self.budget = Budget(options, launcher, self.history, two_speeds)
        self.card_groups = list(range(launcher.card_groups))
        self.best = Variant()
        self.changes: list[Change] = []
        self.leads = Leads()
        self.on_trial: Confirmation | LastComparison | None = None
        self.quality = QualityCheck()
        self.random_weights = False
        self.final: Comparison | None = None
        self.final_trials: list[Trial] = []  # the launches behind it
        self.is_over = False  # the last comparison was made
        self.phase = BASELINE
        self.stop_reason: str | None = None
        self.problem: str | None = None
        self.short_of_time = False

    def run(self, phases: Mapping[str, Phase], earlier: Sequence[Trial] = ()) -> None:
        """`earlier` are the trials of a run that another release began."""
        self.history.trials += earlier
        stop_reason = measure_baseline(self)
        if stop_reason is None:
            keep_what_was_confirmed(self, earlier)
            phases_left = [] if self.final_trials else run_phases(self, phases)
            seeming_gain = self.gain
            self._compare_with_baseline()
            stop_reason = self._why_stopped()
            if self.reaches_target(seeming_gain) and stop_reason != TARGET_REACHED:
                self._tell_of_missed_target(seeming_gain, phases_left)
        self.phase, self.stop_reason = "done", stop_reason
        self.on_progress(self)

    def interrupt(self) -> None:
        """A candidate on trial is the lead, unless its launches so far speak against it."""
        self.stop_reason = INTERRUPTED
        if self.on_trial:
            lead = self.lead_by_all_launches(self.on_trial.candidate, self.best)
            is_ahead = lead.ratio is None or lead.ratio > 1 + self.options.threshold
            self.leads.of_search = lead if is_ahead else None

    def _why_stopped(self) -> str:
        if self.final and self.confirmed and self.reaches_target(self.final.ratio):
            return TARGET_REACHED
        return "budget" if self.short_of_time else "exhausted"

    def _tell_of_missed_target(self, seeming_gain: float, phases_left: Sequence[str]) -> None:
        """The run cannot go on: another last comparison would be a second try at the same verdict."""
        name = "what was left to try"
        if phases_left:
            name += f" (not begun: {', '.join(phases_left)})"
        self.reject(
            name,
            f"the target looked reached, at {seeming_gain:.2f}x, but the last comparison does not confirm that. "
            "To try more, raise --target-gain or leave it out",
        )

    def measure(self, specs: Sequence[TrialSpec], seconds: float, paired: bool = False) -> list[Trial]:
        if self.quality.unmeasured:  # the check would take its time, and could find nothing
            specs = [replace(spec, check=False) for spec in specs]
        spent_before = self.launcher.spent
        measured = self.launcher.measure(specs, seconds)
        trials = [Trial(spec, measurement) for spec, measurement in zip(specs, measured, strict=True)]
        if paired:
            for first, second in zip(trials[::2], trials[1::2], strict=True):
                first.partner, second.partner = second.measured, first.measured
                holds_baseline = Variant() in (first.variant, second.variant)
                first.is_paired_with_baseline = second.is_paired_with_baseline = holds_baseline
        if self.history.trials:  # the first step may hold downloads
            self.budget.note_step(trials, self.launcher.spent - spent_before)
        self.history.trials += trials
        self.on_progress(self)
        return trials

    # Where it stands

    @property
    def gain(self) -> float:
        """By the confirmations. It is a little flattered by their choice, and so is not the one reported."""
        return math.prod(change.comparison.ratio for change in self.changes if change.kept and change.comparison)

    def reaches_target(self, ratio: float) -> bool:
        return self.options.target is not None and ratio >= 1 + self.options.target

    @property
    def why_unconfirmed(self) -> str | None:
        """Why the best variant is not handed over."""
        unreliable = self._unreliability_of_best()
        if unreliable:
            return unreliable
        if self.final is None:
            return _WAS_INTERRUPTED if self.stop_reason == INTERRUPTED else "the last comparison got no figures"
        if self.history.misses_limits(self.best):
            return MISSES_LIMITS
        if self.final.verdict != "faster":
            return f"the last comparison calls it {self.final.verdict}"
        return None

    @property
    def confirmed(self) -> bool:
        return self.best != Variant() and self.why_unconfirmed is None

    @property
    def lead(self) -> Lead | None:
        for lead in self.leads.likeliest_first():
            if lead.over == self.best and not self.unreliability(lead.variant):
                return replace(lead, reason=_WAS_INTERRUPTED) if self.stop_reason == INTERRUPTED else lead
        return None

    def lead_by_all_launches(self, variant: Variant, over: Variant) -> Lead:
        return Lead(variant, over, self.history.ratio(variant, over), len(self.history.whole(variant)), self.phase)

    def _unreliability_of_best(self) -> str | None:
        """A change may show its fault only after it was kept. What is built on it has that fault too."""
        reason = self.unreliability(self.best)
        if reason:
            return reason
        for change in self.changes:
            if change.variant and self.best.includes(change.variant):
                reason = self.unreliability(change.variant)
                if reason:
                    return f"it rests on {change.variant}, and with that alone {reason}"
        return None

    def unreliability(self, variant: Variant) -> str | None:
        crashes = self.history.crashes(variant)
        if len(crashes) > MOST_CRASHES:
            return f"{len(crashes)} of its launches failed ({crashes[-1]})"
        return self.history.fault(variant, Variant())

    def objection(self, trial: Trial) -> str | None:
        """Why this launch alone bars its variant, however fast it is."""
        measured = trial.measured
        if measured.score is None:
            return f"a launch failed ({measured.failure})"
        was_not_judged = not trial.spec.evaluate if self.quality.evaluated else not trial.spec.check
        if measured.ended_early or was_not_judged:
            return None
        return self.quality.objection(measured.quality)

    def fault(self, candidate: Variant) -> str | None:
        """Why its launches, taken together, bar a candidate."""
        return self.history.fault(candidate, Variant()) or self.history.fault(candidate, self.best)

    # Time. With no candidate, these are for the best so far.

    def cost(self, candidate: Variant | None = None) -> float:
        """Of one more launch."""
        return self.budget.launch_cost(candidate or self.best, self.best)

    def unreserved(self, candidate: Variant | None = None) -> float:
        return self.budget.unreserved(candidate or self.best, self.best)

    def spare(self, candidate: Variant | None = None) -> float:
        return self.budget.spare(candidate or self.best, self.best)

    def can_confirm(self, candidate: Variant) -> bool:
        return self.budget.fits_two_comparisons(candidate, self.best) or self.can_confirm_at_last(candidate)

    def can_confirm_at_last(self, candidate: Variant) -> bool:
        """Once a change is kept, a comparison with the baseline says nothing of the next one."""
        return self.best == Variant() and not self.is_over and self.budget.fits_last_comparison(candidate)

    @property
    def has_one_comparison(self) -> bool:
        """Whether the budget is so short that a change's confirmation will be the last comparison."""
        return not self.budget.holds_two_comparisons(self.best, self.best)

    def affords(self, seconds: float, candidate: Variant | None = None) -> bool:
        enough = self.spare(candidate) >= seconds
        if not enough:
            self.short_of_time = True
        return enough

    def time_to_prepare(self, least_s: float) -> float | None:
        """For a phase to make its candidate in. Where it must, it gives up the comparison and settles for a lead."""
        offers = [self.spare()]
        if self.has_nothing_to_save_for:
            offers += [self.unreserved(), self.budget.remaining - self.cost(), self.budget.remaining]
        for seconds in offers:
            if seconds >= least_s:
                return seconds
        self.short_of_time = True
        return None

    def time_to_check(self) -> float:
        """For the launch that checks a candidate, which may go beyond the phase's share."""
        if self.unreserved() < self.cost() and self.has_nothing_to_save_for:
            return self.budget.remaining
        return self.unreserved()

    def can_check(self) -> bool:
        enough = self.time_to_check() >= self.cost()
        if not enough:
            self.short_of_time = True
        return enough

    @property
    def has_nothing_to_save_for(self) -> bool:
        """No change waits for the last comparison, and no later phase can bring one."""
        return self.best == Variant() and self.budget.is_last_phase

    # Changes

    def reject(self, name: str, reason: str, comparison: Comparison | None = None) -> bool:
        self.changes.append(Change(self.phase, name, False, reason, comparison))
        self.on_progress(self)
        return False

    def keep(self, name: str, candidate: Variant, comparison: Comparison, reason: str) -> None:
        self.best = candidate
        self.changes.append(Change(self.phase, name, True, reason, comparison, variant=candidate))
        self.on_progress(self)

    @property
    def can_shed(self) -> bool:
        """Not once another phase has built on the settings, or the last comparison has judged them."""
        phases = [change.phase for change in self.changes if change.kept]
        return phases[-1:] == [self.phase] and not self.is_over

    def shed(self, lean: Variant) -> None:
        """Take idle settings from the last change that was kept. The last comparison then judges what is left."""
        last = [change for change in self.changes if change.kept][-1]
        idle = [f"{name}={label}" for name, label in self.best.choices if (name, label) not in lean.choices]
        last.name, last.variant = str(replace(lean, files=())), lean
        last.parts = {name: effect for name, effect in last.parts.items() if name not in idle}
        self.best = lean
        self.reject(", ".join(idle), "the best set-up is as fast without")

    # The last comparison

    def _compare_with_baseline(self) -> None:
        """By launches that had no part in any choice."""
        if self.best == Variant() or self.is_over:
            return
        self.phase = FINAL
        last = LastComparison(self, Variant(), self.best, is_on_trial=False, trials=self.final_trials)
        self.final = last.decide()
        self.final_trials, self.is_over = last.trials, True
        self._withdraw_if_unreliable()

    def _withdraw_if_unreliable(self) -> None:
        reason = self._unreliability_of_best()
        if not reason:
            return
        *earlier, last = [change for change in self.changes if change.kept]
        last.kept, last.reason = False, reason
        for change in earlier:
            own_reason = change.variant and self.unreliability(change.variant)
            if own_reason:
                change.kept, change.reason = False, own_reason
