"""Where a tuning run stands, as the JSON of `state.json`, `status` and `tune`. A ratio above 1 is always a gain."""

import math
import statistics
from typing import Any

from llmdyno.tune.order import Order
from llmdyno.tune.space import Setup
from llmdyno.tune.tuner import Change, Trial, Tuner

SHOWN_METRICS = (
    *("output_throughput", "median_ttft_ms", "median_tpot_ms", "goodput_share"),
    *("joules_per_output_token", "decode_bandwidth_share"),
)


def winner(tuner: Tuner) -> Setup:
    """What the last comparison did not confirm is not handed over."""
    return tuner.best if tuner.confirmed or not tuner.stop_reason else Setup()


def summarise(tuner: Tuner, order: Order) -> dict[str, Any]:
    final, best = tuner.final if tuner.confirmed else None, winner(tuner)
    sides = {"baseline": Setup(), "best": best}
    role = "final" if final else None
    scores = {side: tuner.scores(setup, role) for side, setup in sides.items()}
    ratio = final.ratio if final else 1.0 if tuner.stop_reason else tuner.gain
    measured = bool(scores["baseline"])
    return {
        "metric": order.metric,
        **{side: order.score(statistics.geometric_mean(own)) if own else None for side, own in scores.items()},
        "ratio": ratio if measured else None,
        "interval": final and final.interval and list(final.interval),
        "cumulative_gain": ratio - 1 if measured else None,
        "confirmed": bool(final),
        "unconfirmed": {"setup": str(tuner.best), "reason": tuner.doubt} if best != tuner.best else None,
        "crashes": tuner.crashes(best),
        "limits_met": not tuner.misses_limits(best) if order.limits and measured else None,
        "within_limits": _within_limits(tuner) if tuner.misses_limits(best) else None,
        "stop_reason": tuner.stop_reason,
        "problem": tuner.problem,
        "phase": tuner.phase,
        "spent_s": round(tuner.bench.spent, 1),
        "budget_s": order.budget_s,
        "best_setup": str(best),
        "best_settings": dict(best.choices),
        "final": tuner.final and tuner.final.to_json(),
        "figures": {side: _figures(tuner, setup, role) for side, setup in sides.items()},
        "quality": {
            "noise": tuner.quality.noise,
            "tolerance": tuner.quality.tolerance if measured else None,
            "least_score": tuner.quality.least_score,
            "by_exit_code_alone": tuner.quality.evaluated and tuner.quality.least_score is None,
        },
        "changes": [_change(change, tuner.gain) for change in tuner.changes],
        "trials": [_trial(tuner, trial, order) for trial in tuner.trials],
    }


def _within_limits(tuner: Tuner) -> str | None:
    """The fastest trial that met the limits, for when nothing that meets them is a gain."""
    sound = (t for t in tuner.trials if not (t[1].ended_early or tuner.objection(t[1], t[0].evaluate)))
    found = max((t for t in sound if not t[1].over_limit), key=lambda t: t[1].score or 0, default=None)
    return str(found[0].setup) if found else None


def _figures(tuner: Tuner, setup: Setup, role: str | None) -> dict[str, float]:
    own = [m.metrics for r, m in tuner.trials if r.setup == setup and role in (None, r.role) and not m.ended_early]
    found = {name: [metrics[name] for metrics in own if metrics.get(name) is not None] for name in SHOWN_METRICS}
    return {name: statistics.median(values) for name, values in found.items() if values}


def _change(change: Change, gain: float) -> dict[str, Any]:
    """Gains multiply, so shares are of the logarithm."""
    comparison = change.comparison
    share = math.log(comparison.ratio) / math.log(gain) if change.kept and comparison else None
    whole = sum(max(effect, 0) for effect in change.parts.values())
    return {
        **{name: getattr(change, name) for name in ("phase", "name", "kept", "reason")},
        "ratio": comparison and comparison.ratio,
        "interval": comparison and comparison.interval and list(comparison.interval),
        "share": share,
        "parts": {name: share * max(effect, 0) / whole for name, effect in change.parts.items() if share and whole},
    }


def _trial(tuner: Tuner, trial: Trial, order: Order) -> dict[str, Any]:
    request, measured = trial
    judged = request.setup != Setup() or measured.score is None
    objection = tuner.objection(measured, request.evaluate) if judged else None
    remark = "it ended early, far behind" if measured.ended_early else measured.over_limit and "it misses the limits"
    return {
        "role": request.role,
        "setup": str(request.setup),
        "figure": measured.score and order.score(measured.score),
        "seconds": round(measured.seconds, 1),
        "cause": measured.failure,
        "remark": objection or remark or None,
        "run": measured.run,
    }
