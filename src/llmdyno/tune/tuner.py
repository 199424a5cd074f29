"""The course of a tuning run: the baseline, each change's confirmation, and the last comparison.

The same measurements give the same course, so a run can be replayed.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from llmdyno.analysis.statistics import Comparison
from llmdyno.analysis.two_speeds import USUAL_GAP
from llmdyno.tune.budget import Budget
from llmdyno.tune.comparisons import MISSES_LIMITS, Confirmation, FirstLook, LastComparison, LaunchCheck, Proof
from llmdyno.tune.history import MOST_CRASHES, History, Trial, scores_in
from llmdyno.tune.measurements import BASELINE, CONFIRMATION, FINAL, TIMEOUT, Launcher, TrialSpec, baseline_specs
from llmdyno.tune.options import SETTINGS, TuneOptions
from llmdyno.tune.quality import QualityCheck, Unmeasurable
from llmdyno.tune.space import Variant
from llmdyno.tune.state import INTERRUPTED

NO_TIME_TO_CONFIRM = "no time was left to confirm it"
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


@dataclass(frozen=True)
class Lead:
    """A variant that may be faster than the best so far, and that no launch has spoken against."""

    variant: Variant
    over: Variant
    ratio: float | None  # None where it was never timed
    reason: str = NO_TIME_TO_CONFIRM  # why it is not confirmed
    phase: str | None = None  # that made it, where no other had a part


def _fastest_first(leads: Sequence[Lead | None]) -> list[Lead]:
    """Those that were timed."""
    return sorted((lead for lead in leads if lead and lead.ratio), key=lambda lead: -(lead.ratio or 0))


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
        self.search_lead: Lead | None = None
        self._unsettled: list[Lead] = []  # of confirmations that gave no answer
        self._looked_at: list[Lead] = []  # of single launches
        self._on_trial: Confirmation | LastComparison | None = None
        self.quality = QualityCheck()
        self.random_weights = False
        self.final: Comparison | None = None
        self.final_trials: list[Trial] = []  # the launches behind it
        self.is_over = False  # the last comparison was made
        self.phase = BASELINE
        self.stop_reason: str | None = None
        self.problem: str | None = None
        self.short_of_time = False

    def run(self, phases: "Mapping[str, Callable[[Tuner], None]]", earlier: Sequence[Trial] = ()) -> None:
        """`earlier` are the trials of a run that another release began."""
        self.history.trials += earlier
        stop_reason = self._measure_baseline()
        if stop_reason is None:
            self._keep_what_was_confirmed(earlier)
            if not self.final_trials:
                self._run_phases(phases)
            self._compare_with_baseline()
            stop_reason = self._why_stopped()
        self.phase, self.stop_reason = "done", stop_reason
        self.on_progress(self)

    def interrupt(self) -> None:
        """A candidate on trial is the lead, unless its launches so far speak against it."""
        self.stop_reason = INTERRUPTED
        if self._on_trial:
            candidate = self._on_trial.candidate
            ratio = self.history.ratio(candidate, self.best)
            is_ahead = ratio is None or ratio > 1 + self.options.threshold
            self.search_lead = Lead(candidate, self.best, ratio) if is_ahead else None

    def _run_phases(self, phases: "Mapping[str, Callable[[Tuner], None]]") -> None:
        names = list(phases)
        for index, name in enumerate(names):
            if self.reaches_target(self.gain):
                return
            self.phase = name
            if self.is_over:
                self.reject(f"the phase {name}", "the budget held one comparison, which went to an earlier phase")
                continue
            self.budget.begin_phase(name, names[index + 1 :])
            phases[name](self)

    def _why_stopped(self) -> str:
        if self.final and self.confirmed and self.reaches_target(self.final.ratio):
            return "target-reached"
        return "budget" if self.short_of_time else "exhausted"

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

    # The baseline

    def _measure_baseline(self) -> str | None:
        """Gives the reason to stop, if there is one."""
        trials = self.history.of(Variant(), BASELINE)
        trials = trials or self.measure(baseline_specs(self.card_groups), self.options.budget_s)
        failed = [trial.spec for trial in trials if not trial.score]
        if len(failed) == len(trials):
            cause = trials[0].measured.failure
            self.problem = f"The baseline gave no figure: {cause}."
            return "budget" if cause == TIMEOUT else "baseline-failed"
        if failed:
            self._retry_baseline(failed)
        first = self.history.of(Variant(), BASELINE)
        qualities = [trial.measured.quality for trial in first if trial.measured.quality]
        try:
            self.quality = QualityCheck.measured_on(qualities, self.options.tolerance, self.random_weights)
        except Unmeasurable as reason:
            self.problem = f"No change could be kept, since quality cannot be checked: {reason}."
            return "quality-unmeasured"
        return None

    def _retry_baseline(self, failed: Sequence[TrialSpec]) -> None:
        """A card on which the baseline fails twice would get every change blamed, so the others go on without it."""
        retries = self.measure(failed, self.budget.remaining)
        self.card_groups = sorted({trial.spec.card_group for trial in self.history if trial.score})
        evaluations_owed = []
        for trial in retries:
            if trial.spec.card_group in self.card_groups:
                continue
            self.history.dropped[trial.spec.card_group] = trial.measured.failure
            if trial.spec.evaluate:
                evaluations_owed.append(replace(trial.spec, card_group=self.card_groups[0]))
        if evaluations_owed:
            self.measure(evaluations_owed, self.budget.remaining)

    def _keep_what_was_confirmed(self, earlier: Sequence[Trial]) -> None:
        """Today's rules judge another release's confirmations, and go on with its last comparison."""
        for role, group in groupby(earlier, key=lambda trial: trial.role):
            trials = list(group)
            if role == FINAL and any(trial.variant == self.best != Variant() for trial in trials):
                self.final_trials = trials
            if role == CONFIRMATION:
                for candidate in dict.fromkeys(trial.variant for trial in trials):
                    self._keep_if_confirmed(candidate, trials)

    def _keep_if_confirmed(self, candidate: Variant, trials: Sequence[Trial]) -> None:
        old, new = scores_in(trials, self.best), scores_in(trials, candidate)
        objections = [self.objection(trial) for trial in trials if trial.variant == candidate and trial.score]
        if candidate == self.best or not (old and new) or any(objections) or self.fault(candidate):
            return
        comparison = self.budget.stopping_rule.judge(old, new)
        if comparison.verdict == "faster" and not self.history.misses_limits(candidate):
            self.phase = SETTINGS if candidate.files == self.best.files else "tuned files"
            self._keep(str(candidate), candidate, comparison, "fresh launches call it faster")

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
        """A comparison says more than single launches, and those more than none."""
        single = _fastest_first([self.search_lead, *self._looked_at])
        for lead in (*_fastest_first(self._unsettled), *single, self.search_lead, *self._unsettled):
            if lead and lead.over == self.best and not self.unreliability(lead.variant):
                return replace(lead, reason=_WAS_INTERRUPTED) if self.stop_reason == INTERRUPTED else lead
        return None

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
        return self.budget.fits_two_comparisons(candidate, self.best) or self._can_confirm_at_last(candidate)

    def _can_confirm_at_last(self, candidate: Variant) -> bool:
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
        if self._has_nothing_to_save_for:
            offers += [self.unreserved(), self.budget.remaining - self.cost(), self.budget.remaining]
        for seconds in offers:
            if seconds >= least_s:
                return seconds
        self.short_of_time = True
        return None

    def time_to_check(self) -> float:
        """For the launch that checks a candidate, which may go beyond the phase's share."""
        if self.unreserved() < self.cost() and self._has_nothing_to_save_for:
            return self.budget.remaining
        return self.unreserved()

    def can_check(self) -> bool:
        enough = self.time_to_check() >= self.cost()
        if not enough:
            self.short_of_time = True
        return enough

    @property
    def _has_nothing_to_save_for(self) -> bool:
        """No change waits for the last comparison, and no later phase can bring one."""
        return self.best == Variant() and self.budget.is_last_phase

    # Confirming a change

    def reject(self, name: str, reason: str, comparison: Comparison | None = None) -> bool:
        self.changes.append(Change(self.phase, name, False, reason, comparison))
        self.on_progress(self)
        return False

    def confirm(
        self,
        name: str,
        candidate: Variant,
        check_trace: LaunchCheck | None = None,
        check_log: LaunchCheck | None = None,
    ) -> bool:
        """Keep a change if fresh launches, in turn with the best so far, call it faster, and all else holds.

        Either check is handed the candidate's first launch, which is traced for `check_trace`.
        """
        check = check_trace or check_log
        proof = Proof(check, needs_trace=check_trace is not None) if check else None
        if self.budget.fits_two_comparisons(candidate, self.best) and not self.is_over:
            confirmation = Confirmation(self, self.best, candidate, proof, name=name)
            return self._settle(confirmation, self._decide(confirmation), "fresh launches call it")
        self.short_of_time = True
        if not self._can_confirm_at_last(candidate):
            return self._leave_unconfirmed(name, candidate, proof)
        last = LastComparison(self, self.best, candidate, proof, name=name)
        comparison = self._decide(last)
        if not last.objections:  # a candidate that was barred early leaves time for another
            self.final, self.final_trials, self.is_over = comparison, last.trials, True
        return self._settle(last, comparison, "the last comparison calls it")

    def leave_untimed(self, name: str, candidate: Variant) -> bool:
        """For lack of time. It stays a lead."""
        self.short_of_time = True
        self._unsettled.append(self._lead_of(candidate, None))
        return self.reject(name, NO_TIME_TO_CONFIRM)

    def _leave_unconfirmed(self, name: str, candidate: Variant, proof: Proof | None) -> bool:
        """Time that nothing else needs goes to one launch of it, which shows whether it is worth a comparison."""
        is_new = not self.history.of(candidate)
        fits = self.budget.remaining >= self.budget.least_launch_cost(candidate, self.best)
        if not (is_new and fits and self._has_nothing_to_save_for):
            return self.leave_untimed(name, candidate)
        look = FirstLook(self, self.best, candidate, proof, name=name)
        self._unsettled.append(self._lead_of(candidate, None))  # for a run that is stopped in this launch
        ratio = look.time_it()
        self._unsettled.pop()
        name, candidate = look.name, look.candidate
        if look.objections:
            return self.reject(name, look.objections[0])
        if ratio is None:
            return self.leave_untimed(name, candidate)
        if ratio <= 1 + self.options.threshold:
            return self.reject(name, f"it had {ratio:.2f}x the speed in the one launch that there was time for")
        self._looked_at.append(self._lead_of(candidate, ratio))
        return self.reject(name, NO_TIME_TO_CONFIRM)

    def _lead_of(self, candidate: Variant, ratio: float | None, reason: str = NO_TIME_TO_CONFIRM) -> Lead:
        return Lead(candidate, self.best, ratio, reason, self.phase if self.best == Variant() else None)

    def _decide(self, series: Confirmation | LastComparison) -> Comparison | None:
        self._on_trial = series
        comparison = series.decide()
        self._on_trial = None
        return comparison

    def _settle(self, series: Confirmation | LastComparison, comparison: Comparison | None, calls_it: str) -> bool:
        name, candidate = series.name, series.candidate
        if series.objections:
            return self.reject(name, series.objections[0])
        if comparison is None and any(trial.met_budgets_end for trial in series.trials):
            return self.leave_untimed(name, candidate)
        if comparison is None:
            return self.reject(name, "the launches that were to confirm it failed")
        if self.history.misses_limits(candidate):
            return self.reject(name, MISSES_LIMITS, comparison)
        reason = f"{calls_it} {comparison.verdict}"
        if comparison.verdict == "faster":
            self._keep(name, candidate, comparison, reason)
            return True
        if comparison.interval is None:
            reason = "too few of its launches gave a figure in the time that was left"
        if comparison.verdict == "inconclusive" and comparison.ratio > 1 + self.options.threshold:
            self._unsettled.append(self._lead_of(candidate, comparison.ratio, reason))
        return self.reject(name, reason, comparison)

    def _keep(self, name: str, candidate: Variant, comparison: Comparison, reason: str) -> None:
        self.best = candidate
        self.changes.append(Change(self.phase, name, True, reason, comparison, variant=candidate))
        self.on_progress(self)

    def shed(self, lean: Variant) -> None:
        """Take idle settings from the last change that was kept. The last comparison then judges what is left."""
        last = [change for change in self.changes if change.kept][-1]
        if last.phase != self.phase:
            return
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
