"""Decides on a change with the best evidence that there is time for: a comparison, one launch, or none."""

from llmdyno.analysis.statistics import Comparison
from llmdyno.tune.comparisons import MISSES_LIMITS, Confirmation, FirstLook, LastComparison, LaunchCheck, Proof
from llmdyno.tune.leads import NO_TIME_TO_CONFIRM, Lead
from llmdyno.tune.space import Variant
from llmdyno.tune.tuner import Tuner


def confirm(
    tuner: Tuner,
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
    if tuner.budget.fits_two_comparisons(candidate, tuner.best) and not tuner.is_over:
        confirmation = Confirmation(tuner, tuner.best, candidate, proof, name=name)
        return _settle(tuner, confirmation, _decide(tuner, confirmation), "fresh launches call it")
    tuner.short_of_time = True
    if not tuner.can_confirm_at_last(candidate):
        return _leave_unconfirmed(tuner, name, candidate, proof)
    last = LastComparison(tuner, tuner.best, candidate, proof, name=name)
    comparison = _decide(tuner, last)
    if not last.objections:  # a candidate that was barred early leaves time for another
        tuner.final, tuner.final_trials, tuner.is_over = comparison, last.trials, True
    return _settle(tuner, last, comparison, "the last comparison calls it")


def leave_untimed(tuner: Tuner, name: str, candidate: Variant) -> bool:
    """For lack of time. It stays a lead."""
    tuner.short_of_time = True
    tuner.leads.unsettled.append(_untimed_lead(tuner, candidate))
    return tuner.reject(name, NO_TIME_TO_CONFIRM)


def _leave_unconfirmed(tuner: Tuner, name: str, candidate: Variant, proof: Proof | None) -> bool:
    """Time that nothing else needs goes to one launch of it, which shows whether it is worth a comparison."""
    is_new = not tuner.history.of(candidate)
    fits = tuner.budget.remaining >= tuner.budget.least_launch_cost(candidate, tuner.best)
    if not (is_new and fits and tuner.has_nothing_to_save_for):
        return leave_untimed(tuner, name, candidate)
    look = FirstLook(tuner, tuner.best, candidate, proof, name=name)
    tuner.leads.unsettled.append(_untimed_lead(tuner, candidate))  # for a run that is stopped in this launch
    ratio = look.time_it()
    tuner.leads.unsettled.pop()
    name, candidate = look.name, look.candidate
    if look.objections:
        return tuner.reject(name, look.objections[0])
    if ratio is None:
        return leave_untimed(tuner, name, candidate)
    if ratio <= 1 + tuner.options.threshold:
        return tuner.reject(name, f"it had {ratio:.2f}x the speed in the one launch that there was time for")
    tuner.leads.looked_at.append(Lead(candidate, tuner.best, ratio, 1, tuner.phase))
    return tuner.reject(name, NO_TIME_TO_CONFIRM)


def _untimed_lead(tuner: Tuner, candidate: Variant) -> Lead:
    return Lead(candidate, tuner.best, None, 0, tuner.phase)


def _decide(tuner: Tuner, series: Confirmation | LastComparison) -> Comparison | None:
    tuner.on_trial = series
    comparison = series.decide()
    tuner.on_trial = None
    return comparison


def _settle(tuner: Tuner, series: Confirmation | LastComparison, comparison: Comparison | None, calls_it: str) -> bool:
    name, candidate = series.name, series.candidate
    if series.objections:
        return tuner.reject(name, series.objections[0])
    if comparison is None and any(trial.met_budgets_end for trial in series.trials):
        return leave_untimed(tuner, name, candidate)
    if comparison is None:
        return tuner.reject(name, "the launches that were to confirm it failed")
    if tuner.history.misses_limits(candidate):
        return tuner.reject(name, MISSES_LIMITS, comparison)
    reason = f"{calls_it} {comparison.verdict}"
    if comparison.verdict == "faster":
        tuner.keep(name, candidate, comparison, reason)
        return True
    if comparison.interval is None:
        reason = "too few of its launches gave a figure in the time that was left"
    if comparison.verdict == "inconclusive" and comparison.ratio > 1 + tuner.options.threshold:
        lead = Lead(candidate, tuner.best, comparison.ratio, comparison.launches[1], tuner.phase, reason)
        tuner.leads.unsettled.append(lead)
    return tuner.reject(name, reason, comparison)
