"""Is B faster than A? Verdicts with a known error rate, from one figure per launch."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from typing import Any, Literal

Verdict = Literal["faster", "slower", "same", "inconclusive"]
Interval = tuple[float, float]
Samples = tuple[Sequence[float], Sequence[float]]

THRESHOLD = 0.03
MIN_LAUNCHES = 3
FIRST_LOOK = 5  # a card with two speeds can put three launches of A on one and three of B on the other: 1 time in 32
MAX_LAUNCHES = 20
# A little over 95%, because few launches of skewed noise are covered less often than normal theory says.
CONFIDENCE = 0.96
FALSE_ALARMS = 0.05
EARLY_SLACK = 1.25  # by this factor, the interval of an early verdict may reach below the ratio that it needs
# Student's t at 97.5%, by degrees of freedom. Every batch's report needs these, and SciPy is slow to import.
_T_975 = {2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262, 11: 2.201, 14: 2.145}
_T_975 |= {19: 2.093, 29: 2.045, 59: 2.001}


@dataclass(frozen=True)
class Comparison:
    """`ratio` is candidate over baseline, by geometric means. With under three launches a side there is no interval."""

    verdict: Verdict
    ratio: float
    interval: Interval | None
    confidence: float
    threshold: float
    launches: tuple[int, int]

    @property
    def differs(self) -> bool:
        return self.verdict in ("faster", "slower")

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@lru_cache(maxsize=1024)  # in a ranking, each set-up meets hundreds of others
def _of_logarithms(values: tuple[float, ...], side: str) -> tuple[float, float]:
    """Their mean, and the variance of that mean."""
    if not values:
        raise ValueError(f"The {side} has no samples.")
    for value in values:
        if value is None or not 0 < value < math.inf:
            raise ValueError(f"The {side} holds {value!r}; each sample must be a positive, finite number.")
    return _mean_and_variance([math.log(value) for value in values])


def _mean_and_variance(logs: list[float]) -> tuple[float, float]:
    """The mean, and the variance of that mean."""
    if min(logs) == max(logs):  # rounding must not set apart two sides that have one constant figure
        return logs[0], 0.0
    count = len(logs)
    mean = math.fsum(logs) / count
    return mean, math.fsum((value - mean) ** 2 for value in logs) / max(count - 1, 1) / count


def _exp(value: float) -> float:
    return math.exp(min(value, 700))


def compare_samples(
    baseline: Iterable[float],
    candidate: Iterable[float],
    threshold: float = THRESHOLD,
    *,
    confidence: float = CONFIDENCE,
    higher_is_better: bool = True,
) -> Comparison:
    """Compare one figure per launch, by Welch's interval on the logarithms.

    The verdict is `faster` or `slower` when the interval excludes 1 and the ratio passes the threshold, `same` when
    the interval lies within the threshold of 1, and else `inconclusive`. The error rate holds for one look at a
    number of launches fixed beforehand; to launch until the answer is clear, use `StoppingRule`.
    """
    if not (0 <= threshold < 1 and 0 < confidence < 1):
        raise ValueError("The threshold and the confidence are fractions: 0.03 means 3%.")
    old, new = tuple(baseline), tuple(candidate)
    old_mean, old_variance = _of_logarithms(old, "baseline")
    new_mean, new_variance = _of_logarithms(new, "candidate")
    shift, launches = new_mean - old_mean, (len(old), len(new))
    ratio = _exp(shift)
    if min(launches) < MIN_LAUNCHES:
        return Comparison("inconclusive", ratio, None, confidence, threshold, launches)
    margin = _margin(old_variance, new_variance, launches, confidence)
    low, high = _exp(shift - margin), _exp(shift + margin)
    verdict = _verdict(ratio, (low, high), threshold, higher_is_better)
    return Comparison(verdict, ratio, (low, high), confidence, threshold, launches)


def compare_figures(
    baseline: Sequence[float],
    candidate: Sequence[float],
    threshold: float = THRESHOLD,
    *,
    confidence: float = CONFIDENCE,
    higher_is_better: bool = True,
) -> Comparison:
    """As `compare_samples`, but it also takes a count or a score, which may be 0 or less.

    Those have no logarithms, so Welch's interval is of the figures themselves, and `ratio` is 1 plus the change as a
    share of the baseline's mean. From a baseline of 0, any sure change passes the threshold.
    """
    if min(*baseline, *candidate) > 0:
        return compare_samples(baseline, candidate, threshold, confidence=confidence, higher_is_better=higher_is_better)
    largest = max(map(abs, (*baseline, *candidate))) or 1  # so that no square overflows
    old_mean, old_variance = _mean_and_variance([figure / largest for figure in baseline])
    new_mean, new_variance = _mean_and_variance([figure / largest for figure in candidate])
    scale = max(abs(old_mean) or abs(new_mean) or 1, 1e-100)
    ratio, launches = 1 + (new_mean - old_mean) / scale, (len(baseline), len(candidate))
    if min(launches) < MIN_LAUNCHES:
        return Comparison("inconclusive", ratio, None, confidence, threshold, launches)
    margin = _margin(old_variance, new_variance, launches, confidence) / scale
    interval = ratio - margin, ratio + margin
    verdict = _verdict(ratio, interval, threshold, higher_is_better)
    return Comparison(verdict, ratio, interval, confidence, threshold, launches)


def _margin(old_variance: float, new_variance: float, launches: tuple[int, int], confidence: float) -> float:
    """Half the width of Welch's interval."""
    variance = old_variance + new_variance
    if not variance:
        return 0.0
    from scipy.special import stdtrit

    old_share, new_share = old_variance / variance, new_variance / variance
    freedom = 1 / (old_share**2 / (launches[0] - 1) + new_share**2 / (launches[1] - 1))
    return float(stdtrit(freedom, (1 + confidence) / 2)) * math.sqrt(variance)


def _verdict(ratio: float, interval: Interval, threshold: float, higher_is_better: bool) -> Verdict:
    low, high = interval
    if low > 1 and ratio > 1 + threshold:
        return "faster" if higher_is_better else "slower"
    if high < 1 and ratio < 1 - threshold:
        return "slower" if higher_is_better else "faster"
    if low >= 1 - threshold and high <= 1 + threshold:
        return "same"
    return "inconclusive"


def mean_interval(samples: Sequence[float]) -> Interval | None:
    """The 95% interval of one set-up's geometric mean."""
    if len(samples) < MIN_LAUNCHES or not all(0 < value < math.inf for value in samples):
        return None
    mean, variance = _mean_and_variance([math.log(value) for value in samples])
    margin = _T_975[max(freedom for freedom in _T_975 if freedom < len(samples))] * math.sqrt(variance)
    return _exp(mean - margin), _exp(mean + margin)


@cache
def _orders(inversions: int, lows: int, highs: int) -> int:
    """The ways to order two groups with at most so many pairs the wrong way round."""
    if inversions < 0 or not lows or not highs:
        return int(inversions >= 0)
    return _orders(inversions - highs, lows - 1, highs) + _orders(inversions, lows, highs - 1)


def _rank_chance(lows: Sequence[float], highs: Sequence[float]) -> float:
    """Mann and Whitney's exact one-sided p: how often equal set-ups would be separated this well."""
    inversions = sum(low >= high for low in lows for high in highs)
    return _orders(inversions, len(lows), len(highs)) / math.comb(len(lows) + len(highs), len(lows))


@dataclass(frozen=True)
class StoppingRule:
    """Launch until the answer is clear.

    Looking after every launch calls equal set-ups different one time in five. This rule looks only at 5, 10, 20, ...
    launches a side, and divides the false alarms that it allows among those looks. `family` counts the comparisons
    that are made together, such as a gate's models: they share the allowance too.

    With `early_beyond` it also looks at 3 launches, but only for a difference beyond that factor, which a card with
    two speeds cannot fake. Equal set-ups hardly ever show one, so that look takes nothing from the others' allowance.
    """

    threshold: float = THRESHOLD
    max_launches: int = MAX_LAUNCHES
    higher_is_better: bool = True
    family: int = 1
    first_look: int = FIRST_LOOK
    early_beyond: float | None = None

    @property
    def looks(self) -> list[int]:
        doublings = (self.first_look << step for step in range(self.max_launches.bit_length()))
        return [*(count for count in doublings if count < self.max_launches), self.max_launches]

    @property
    def early_look(self) -> int | None:
        return MIN_LAUNCHES if self.early_beyond and self.looks[0] > MIN_LAUNCHES else None

    @property
    def all_looks(self) -> list[int]:
        return [self.early_look, *self.looks] if self.early_look else self.looks

    @property
    def risk(self) -> float:
        """Of a false alarm, at one look."""
        return min(FALSE_ALARMS / len(self.looks), 1 - CONFIDENCE)

    def judge_at(self, look: int, baseline: Sequence[float], candidate: Sequence[float]) -> Comparison:
        """The verdict at one of `all_looks`."""
        comparison = self.judge(baseline, candidate)
        if look == self.early_look and not self.is_large(baseline, candidate):
            return replace(comparison, verdict="inconclusive")
        return comparison

    def is_large(self, baseline: Sequence[float], candidate: Sequence[float]) -> bool:
        """Whether the ratio lies beyond what a card's two speeds can differ by, and its interval is not far short."""
        if self.early_beyond is None or min(*baseline, *candidate) <= 0:  # a count has no ratio to speak of
            return False
        comparison = self._compare(baseline, candidate, self.risk / self.family)
        if not (comparison.differs and comparison.interval):
            return False
        low, high = comparison.interval
        factor, least = (comparison.ratio, low) if comparison.ratio > 1 else (1 / comparison.ratio, 1 / high)
        return factor > self.early_beyond and least > self.early_beyond / EARLY_SLACK

    def is_far_apart(self, ratio: float) -> bool:
        """Whether a ratio lies so far beyond the threshold and a card's two speeds that a few percent cannot matter."""
        if self.early_beyond is None or ratio <= 0:
            return False
        return max(ratio, 1 / ratio) > self.early_beyond / (1 - self.threshold)

    def ranks_can_tell(self, baseline_launches: int, candidate_launches: int) -> bool:
        """Whether any order of so many launches is rare enough for a verdict among a family."""
        rarest = 1 / math.comb(baseline_launches + candidate_launches, baseline_launches)
        return self.family == 1 or rarest <= self._rank_limit(baseline_launches)

    def _rank_limit(self, baseline_launches: int) -> float:
        least_possible = 1 / math.comb(baseline_launches + self.max_launches, baseline_launches)
        return max(self.risk / self.family, least_possible)

    def judge(self, baseline: Sequence[float], candidate: Sequence[float]) -> Comparison:
        """The verdict at one of `looks`, or where the launches ended."""
        risk = self.risk
        comparison = self._compare(baseline, candidate, risk)
        # A wrong `same` grows no likelier for one model because others are tested; a false alarm among them does.
        if self.family > 1 and comparison.differs and not self.is_large(baseline, candidate):
            # So far out in the tail, Student's t fails for a card with two speeds. Ranks hold for any noise.
            chance = _rank_chance(*((baseline, candidate) if comparison.ratio > 1 else (candidate, baseline)))
            if chance > self._rank_limit(len(baseline)):
                return replace(comparison, verdict="inconclusive")
            # With so few launches that no order of them is rare enough, the interval has to do the sharing.
            if chance > risk / self.family and not self._compare(baseline, candidate, risk / self.family).differs:
                return replace(comparison, verdict="inconclusive")
        return comparison

    def _compare(self, baseline: Sequence[float], candidate: Sequence[float], risk: float) -> Comparison:
        return compare_figures(
            baseline, candidate, self.threshold, confidence=1 - risk, higher_is_better=self.higher_is_better
        )

    def decide(self, measure: Callable[[int], Samples]) -> Comparison | None:
        """`measure(n)` launches until the candidate has n figures, and gives all of the baseline's and its own.

        It gives fewer once the budget is spent, and that look is the last. None means that a side has no figure.
        """
        comparison = None
        for count in self.all_looks:
            baseline, candidate = measure(count)
            if not baseline or not candidate:
                break
            comparison = self.judge_at(count, baseline, candidate)
            if comparison.verdict != "inconclusive" or len(candidate) < count:
                break
        return comparison


def interleaved(start: int, stop: int) -> list[int]:
    """Which side (0 or 1) launches next, for rounds `start` to `stop`. ABBA cancels a steady drift."""
    return [side for index in range(start, stop) for side in ((0, 1), (1, 0))[index % 2]]
