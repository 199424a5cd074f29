"""Sums a tuner's course up as a `TuneState`."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from llmdyno.errors import Notice, notice
from llmdyno.results.doubts import split
from llmdyno.tune.history import Trial, scores_in
from llmdyno.tune.leads import Lead
from llmdyno.tune.measurements import BASELINE, CONFIRMATION, SEARCH
from llmdyno.tune.space import Variant
from llmdyno.tune.state import ChangeRow, Figures, QualityStandard, TrialRow, TuneState, Unconfirmed
from llmdyno.tune.tuner import Change, Tuner

SHOWN_METRICS = (
    *("output_throughput", "median_ttft_ms", "median_tpot_ms", "goodput_share"),
    *("joules_per_output_token", "share_of_limit", "decode_bandwidth_share", "e2e_norm_intvty", "cache_lost_turns"),
)


def winner(tuner: Tuner) -> Variant:
    """What the last comparison did not confirm is not handed over."""
    if tuner.stop_reason and not tuner.confirmed:
        return Variant()
    return tuner.best


def unconfirmed_lead(tuner: Tuner) -> Lead | None:
    """The best variant, where that is not handed over; or else one that may be faster still."""
    if winner(tuner) == tuner.best:
        return tuner.lead
    phase = next(change.phase for change in tuner.changes if change.variant == tuner.best)
    lead = replace(tuner.lead_by_all_launches(tuner.best, Variant()), phase=phase, reason=tuner.why_unconfirmed or "")
    if tuner.final:
        return replace(lead, ratio=tuner.final.ratio, launches=tuner.final.launches[1])
    return lead


def summarise(tuner: Tuner) -> TuneState:
    options, history = tuner.options, tuner.history
    baseline, best = Variant(), winner(tuner)
    confirmed = tuner.confirmed
    behind = tuner.final_trials if confirmed else history.trials  # a gain's figures are the last comparison's alone
    before, after = (_figures(tuner, behind, side) for side in (baseline, best))
    has_figures = bool(history.scores(baseline))
    ratio = _ratio(tuner) if has_figures else None
    misses_limits = history.misses_limits(best)
    remarks = split(_inherited_warnings(_trials_behind_outcome(tuner)), [options.metric])
    return TuneState(
        metric=options.metric,
        baseline=before.get(options.metric),
        best=after.get(options.metric),
        ratio=ratio,
        interval=tuner.final.interval if tuner.final and confirmed else None,
        cumulative_gain=None if ratio is None else ratio - 1,
        confirmed=confirmed,
        unconfirmed=_unconfirmed(tuner),
        crashes=history.crashes(best),
        limits_met=not misses_limits if options.limits and has_figures else None,
        within_limits=_fastest_within_limits(tuner) if misses_limits else None,
        stop_reason=tuner.stop_reason,
        problem=tuner.problem,
        phase=tuner.phase,
        spent_s=round(tuner.launcher.spent, 1),
        budget_s=options.budget_s,
        best_setup=str(best),
        best_settings=dict(best.choices),
        final=tuner.final,
        first_launches_counted=sum(trial.role == BASELINE for trial in tuner.final_trials),
        figures=Figures(baseline=before, best=after),
        quality=QualityStandard(
            noise=tuner.quality.noise,
            tolerance=tuner.quality.tolerance if has_figures else None,
            least_score=tuner.quality.least_score,
            by_exit_code_alone=tuner.quality.evaluated and tuner.quality.least_score is None,
            measure=tuner.quality.measure,
            verdict="unmeasured" if tuner.quality.unmeasured or tuner.stop_reason == "quality-unmeasured" else None,
            unmeasured=tuner.quality.unmeasured,
        ),
        changes=[_change_row(change, tuner.gain) for change in tuner.changes],
        trials=_trial_rows(tuner),
        launches_left_out=_left_out(tuner),
        warnings=remarks.warnings,
        other_warnings=remarks.notes,
    )


def _ratio(tuner: Tuner) -> float:
    if tuner.final and tuner.confirmed:
        return tuner.final.ratio
    return 1.0 if tuner.stop_reason else tuner.gain


def _unconfirmed(tuner: Tuner) -> Unconfirmed | None:
    lead = unconfirmed_lead(tuner)
    if lead is None:
        return None
    return Unconfirmed(
        setup=str(lead.variant),
        reason=lead.reason,
        settings=dict(lead.variant.choices),
        ratio=lead.ratio,
        launches=lead.launches,
    )


def _figures(tuner: Tuner, trials: Sequence[Trial], variant: Variant) -> dict[str, float]:
    """Medians, but for the goal's. That is a geometric mean as in the comparison, so that two give its ratio."""
    own = [trial for trial in trials if trial.variant == variant and trial.is_whole]
    if not own:
        return {}
    shown = {tuner.options.metric: tuner.options.figure(statistics.geometric_mean(scores_in(own, variant)))}
    for metric in SHOWN_METRICS:
        figures = [figure for trial in own for figure in trial.measured.result.figures(metric)]
        if figures:
            shown.setdefault(metric, statistics.median(figures))
    return shown


def _fastest_within_limits(tuner: Tuner) -> str | None:
    """For when nothing that meets the limits is a gain."""
    within = [trial for trial in tuner.history if trial.is_whole and not trial.measured.over_limit]
    for trial in sorted(within, key=lambda trial: trial.score or 0, reverse=True):
        if not (tuner.objection(trial) or tuner.history.fault(trial.variant, Variant())):
            return str(trial.variant)
    return None


def _left_out(tuner: Tuner) -> list[str]:
    """Of the two sides of the outcome. Other variants' failures are among the trials."""
    sides = dict.fromkeys((Variant(), tuner.best))
    return list(filter(None, map(tuner.history.left_out, sides)))


def _trials_behind_outcome(tuner: Tuner) -> list[Trial]:
    """A gain rests on the comparisons that confirmed it. That there is none rests on every trial."""
    whole = [trial for trial in tuner.history if trial.is_whole]
    if not tuner.confirmed:
        return whole
    sides = (Variant(), tuner.best)
    confirmations = [trial for trial in whole if trial.role == CONFIRMATION and trial.variant in sides]
    return confirmations + [trial for trial in tuner.final_trials if trial.is_whole]


def _inherited_warnings(trials: Sequence[Trial]) -> list[Notice]:
    """One for each code: the newest, with the number of launches that carried it."""
    newest: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for trial in trials:
        result = trial.measured.result
        of_launches = [warning for launch in result.timed_launches() for warning in launch.warnings]
        own = {warning["code"]: warning["message"] for warning in of_launches + result.warnings}
        newest |= own
        counts.update(own.keys())
    return [notice(code, f"In {counts[code]} of {len(trials)} launches: {text}") for code, text in newest.items()]


def _change_row(change: Change, gain: float) -> ChangeRow:
    row = ChangeRow(phase=change.phase, name=change.name, kept=change.kept, reason=change.reason)
    if change.comparison is None:
        return row
    row.ratio, row.interval = change.comparison.ratio, change.comparison.interval
    if change.kept:
        row.share = math.log(row.ratio) / math.log(gain)  # gains multiply, so shares are of the logarithm
        helpful = {name: max(effect, 0) for name, effect in change.parts.items()}
        total = sum(helpful.values())
        if total:
            row.parts = {name: row.share * effect / total for name, effect in helpful.items()}
    return row


def _trial_rows(tuner: Tuner) -> list[TrialRow]:
    searched = {trial.variant for trial in tuner.history if trial.role == SEARCH}
    faults = {variant: tuner.history.fault(variant, Variant()) for variant in searched}
    rows = []
    for trial in tuner.history:
        measured = trial.measured
        row = TrialRow(
            role=trial.role,
            setup=str(trial.variant),
            figure=tuner.options.figure(measured.score) if measured.score else None,
            seconds=round(measured.seconds, 1),
            cause=measured.failure,
            remark=_remark(tuner, trial, faults[trial.variant] if trial.role == SEARCH else None),
            run=measured.run,
        )
        rows.append(row)
    return rows


def _remark(tuner: Tuner, trial: Trial, fault: str | None) -> str | None:
    is_not_judged = trial.score and (trial.variant == Variant() or not trial.spec.check)
    objection = None if is_not_judged else tuner.objection(trial)
    if objection or fault:
        return objection or fault
    if trial.measured.ended_early:
        return "it ended early, far behind"
    return "it misses the limits" if trial.measured.over_limit else None
