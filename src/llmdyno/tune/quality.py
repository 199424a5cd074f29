"""Does a set-up still compute what the baseline does?

A launch gives `forced`, the log-probabilities of fixed texts' tokens; `regrouped`, the same from other batches, which
round otherwise; `greedy`, tokens that it decoded itself with their log-probabilities; and `evaluation`, the user's own.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Quality = dict[str, Any]
NOISE_MULTIPLE = 3
LEAST_TOLERANCE = 0.01  # nats a token; a deterministic baseline has no noise to measure


def _mean_gap(pairs: Sequence[tuple[float | None, float | None]]) -> float:
    gaps = [math.inf if old is None or new is None else abs(old - new) for old, new in pairs]
    return statistics.fmean(gaps) if gaps else 0.0


def distance(reference: Quality, other: Quality) -> float:
    """The mean absolute difference of log-probabilities, of the forced tokens or the decoded ones if that is more."""
    if len(reference["forced"]) != len(other.get("forced") or ()):
        return math.inf
    decoded = []
    for old_text, new_text in zip(reference["greedy"], other["greedy"], strict=False):
        for (old_token, old), (new_token, new) in zip(old_text, new_text, strict=False):
            decoded.append((old, new))
            if old_token != new_token:  # up to here both had the same context
                break
    return max(_mean_gap(list(zip(reference["forced"], other["forced"], strict=True))), _mean_gap(decoded))


@dataclass(frozen=True)
class QualityGate:
    reference: Quality | None = None
    noise: float | None = None
    tolerance: float = 0.0
    evaluated: bool = False  # the user's command decides, in place of the log-probabilities
    least_score: float | None = None

    @classmethod
    def measured_on(cls, baseline: Sequence[Quality], tolerance: float | None = None) -> "QualityGate | str":
        """The gate, or why there can be none."""
        if evaluations := [quality["evaluation"] for quality in baseline if "evaluation" in quality]:
            if failed := [evaluation for evaluation in evaluations if evaluation["code"]]:
                code = failed[0]["code"]
                return f"the evaluation command ends with code {code} on the baseline (it starts in an empty folder)"
            scores = [evaluation["score"] for evaluation in evaluations if evaluation["score"] is not None]
            noise = max(scores) - min(scores) if scores else None
            room = (noise or 0.0) if tolerance is None else tolerance
            return cls(None, noise, room, True, min(scores) - room if scores else None)
        if not (scored := [quality for quality in baseline if quality.get("forced")]):
            return next((quality["error"] for quality in baseline if "error" in quality), "the engine scored no text")
        first = scored[0]
        regrouped = [first | {"forced": first["regrouped"]}] if first.get("regrouped") else []
        noise = max(distance(first, other) for other in (*scored, *regrouped))
        if math.isinf(noise):
            return "the baseline's own log-probabilities are not finite"
        return cls(first, noise, max(NOISE_MULTIPLE * noise, LEAST_TOLERANCE) if tolerance is None else tolerance)

    def objection(self, quality: Quality | None) -> str | None:
        if self.reference is None:
            return self._evaluation_objection((quality or {}).get("evaluation"))
        if not quality or not quality.get("forced"):
            return f"its quality could not be measured: {(quality or {}).get('error', 'it scored no text')}"
        if (moved := distance(self.reference, quality)) > self.tolerance:
            return f"its log-probabilities move by {moved:.3g} a token, and {self.tolerance:.3g} is allowed"
        return None

    def _evaluation_objection(self, evaluation: dict[str, Any] | None) -> str | None:
        if evaluation is None:
            return "the evaluation command did not run"
        if evaluation["code"]:
            return f"the evaluation command ends with code {evaluation['code']}"
        if self.least_score is not None and (evaluation["score"] is None or evaluation["score"] < self.least_score):
            return f"the evaluation gives {evaluation['score']}, and {self.least_score:.4g} is needed"
        return None
