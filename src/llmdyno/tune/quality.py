"""Does a variant still compute what the baseline does?"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from llmdyno.metrics import number

NOISE_MULTIPLE = 3
LEAST_TOLERANCE = 0.01  # nats a token; a deterministic baseline has no noise to measure

LogProbability = float | None


class Evaluation(TypedDict):
    """What the user's own command gave."""

    code: int
    score: float | None


class Quality(TypedDict, total=False):
    """A launch's quality.json."""

    forced: list[LogProbability]  # of fixed texts' tokens
    regrouped: list[LogProbability]  # the same from other batches, which round otherwise
    greedy: list[list[tuple[str, LogProbability]]]  # tokens that it decoded itself
    evaluation: Evaluation
    error: str


class Unmeasurable(Exception):
    """Why the baseline gives no standard of quality."""


def distance(reference: Quality, other: Quality) -> float:
    """The mean absolute difference of log-probabilities, of the forced tokens or the decoded ones if that is more."""
    if len(reference["forced"]) != len(other.get("forced") or ()):
        return math.inf
    forced = zip(reference["forced"], other["forced"], strict=True)
    decoded = []
    for old_text, new_text in zip(reference["greedy"], other["greedy"], strict=False):
        for (old_token, old), (new_token, new) in zip(old_text, new_text, strict=False):
            decoded.append((old, new))
            if old_token != new_token:  # up to here both had the same context
                break
    return max(_mean_gap(forced), _mean_gap(decoded))


def _mean_gap(pairs: Iterable[tuple[LogProbability, LogProbability]]) -> float:
    gaps = []
    for pair in pairs:
        old, new = map(number, pair)
        if old is None or new is None:
            return math.inf
        gaps.append(abs(old - new))
    return statistics.fmean(gaps) if gaps else 0.0


@dataclass(frozen=True)
class QualityCheck:
    reference: Quality | None = None
    noise: float | None = None
    tolerance: float = 0.0
    evaluated: bool = False  # the user's command decides, in place of the log-probabilities
    least_score: float | None = None

    @classmethod
    def measured_on(cls, baseline: Sequence[Quality], tolerance: float | None = None) -> "QualityCheck":
        """Raises Unmeasurable."""
        evaluations = [quality["evaluation"] for quality in baseline if "evaluation" in quality]
        if evaluations:
            return _by_evaluation(evaluations, tolerance)
        return _by_log_probabilities(baseline, tolerance)

    def objection(self, quality: Quality | None) -> str | None:
        quality = quality or Quality()
        if self.reference is None:
            return self._evaluation_objection(quality.get("evaluation"))
        if not quality.get("forced"):
            return f"its quality could not be measured: {quality.get('error', 'it scored no text')}"
        moved = distance(self.reference, quality)
        if moved > self.tolerance:
            return f"its log-probabilities move by {moved:.3g} a token, and {self.tolerance:.3g} is allowed"
        return None

    def _evaluation_objection(self, evaluation: Evaluation | None) -> str | None:
        if evaluation is None:
            return "the evaluation command did not run"
        if evaluation["code"]:
            return f"the evaluation command ends with code {evaluation['code']}"
        score = number(evaluation["score"])
        if self.least_score is not None and (score is None or score < self.least_score):
            return f"the evaluation gives {evaluation['score']}, and {self.least_score:.4g} is needed"
        return None


def _by_evaluation(evaluations: Sequence[Evaluation], tolerance: float | None) -> QualityCheck:
    for evaluation in evaluations:
        if evaluation["code"]:
            ending = f"the evaluation command ends with code {evaluation['code']} on the baseline"
            raise Unmeasurable(f"{ending} (it starts in an empty folder)")
    scores = [evaluation["score"] for evaluation in evaluations if evaluation["score"] is not None]
    if not scores:
        return QualityCheck(tolerance=tolerance or 0.0, evaluated=True)
    noise = max(scores) - min(scores)
    if tolerance is None:
        tolerance = noise
    return QualityCheck(noise=noise, tolerance=tolerance, evaluated=True, least_score=min(scores) - tolerance)


def _by_log_probabilities(baseline: Sequence[Quality], tolerance: float | None) -> QualityCheck:
    scored = [quality for quality in baseline if quality.get("forced")]
    if not scored:
        errors = [quality["error"] for quality in baseline if "error" in quality]
        raise Unmeasurable(errors[0] if errors else "the engine scored no text")
    first = scored[0]
    if first.get("regrouped"):
        scored.append(Quality(forced=first["regrouped"], greedy=first["greedy"]))
    noise = max(distance(first, other) for other in scored)
    if math.isinf(noise):
        raise Unmeasurable("the baseline's own log-probabilities are not finite")
    if tolerance is None:
        tolerance = max(NOISE_MULTIPLE * noise, LEAST_TOLERANCE)
    return QualityCheck(reference=first, noise=noise, tolerance=tolerance)
