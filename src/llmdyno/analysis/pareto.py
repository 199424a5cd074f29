"""The trade between a GPU's throughput and each user's speed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llmdyno.metrics import number

Result = Mapping[str, Any]
Pair = tuple[float, float]


@dataclass(frozen=True)
class Tradeoff:
    result: Result
    per_user: float  # output tokens a second: 1 / the median TPOT
    per_gpu: float  # input and output tokens a second, as InferenceX counts
    on_front: bool
    knee: bool


def front(points: Sequence[Pair]) -> list[int]:
    """The indexes of the points that no other beats in one way without losing in the other, by rising x."""
    kept: list[int] = []
    for index in sorted(range(len(points)), key=lambda index: points[index], reverse=True):
        if not kept or points[index][1] > points[kept[-1]][1] or points[index] == points[kept[-1]]:
            kept.append(index)
    return kept[::-1]


def knee(points: Sequence[Pair]) -> int | None:
    """Where x times y is greatest: beyond it, 1% more of either costs over 1% of the other.

    Serving's fronts are nearly straight, so a rule by curvature would pick noise. At an end of the front the knee lies
    outside what was measured, and there is none.
    """
    indexes = front(points)
    best = max(indexes, key=lambda index: points[index][0] * points[index][1], default=None)
    return None if best is None or points[best] in (points[indexes[0]], points[indexes[-1]]) else best


def gpu_count(result: Result) -> int:
    """An endpoint's GPUs are not known unless the user says, and then count as one."""
    return len(result.get("hardware", {}).get("gpus", [])) or 1


def speeds(result: Result) -> Pair | None:
    metrics = result.get("metrics", {})
    tpot, throughput = number(metrics.get("median_tpot_ms")), number(metrics.get("total_token_throughput"))
    if result.get("status", "ok") != "ok" or not tpot or not throughput:
        return None
    return 1000 / tpot, throughput / gpu_count(result)


def curve_of(result: Result) -> tuple[Any, ...]:
    """Runs compete only when they did the same work on the same kind of card."""
    point = result.get("point", {})
    shape = (point.get(key) or None for key in ("isl", "osl", "prefix_len", "pictures", "dataset"))
    card = (result.get("hardware", {}).get("gpus") or [{}])[0].get("product")  # equal cards split a sweep
    return card or result.get("gpu"), result.get("model"), *shape


def tradeoffs(results: Iterable[Result]) -> dict[tuple[Any, ...], list[Tradeoff]]:
    """The runs that have both figures, in their order, by `curve_of`."""
    curves: dict[tuple[Any, ...], list[tuple[Result, Pair]]] = {}
    for result in results:
        if pair := speeds(result):
            curves.setdefault(curve_of(result), []).append((result, pair))
    found = {}
    for key, members in curves.items():
        pairs = [pair for _, pair in members]
        best, bend = set(front(pairs)), knee(pairs)
        found[key] = [Tradeoff(result, *pair, at in best, at == bend) for at, (result, pair) in enumerate(members)]
    return found
