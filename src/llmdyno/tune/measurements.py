"""What the tuning loop asks of a bench, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from llmdyno.tune.space import Setup


@dataclass(frozen=True)
class Request:
    """One fresh launch."""

    setup: Setup
    role: str  # baseline, search, gate or final
    lane: int = 0
    floor: float | None = None  # the score below which it may end early
    evaluate: bool = False  # run the user's evaluation too
    trace: bool = False


@dataclass(frozen=True)
class Measurement:
    score: float | None  # higher is better: the goal's figure, or its reciprocal
    seconds: float
    failure: str | None = None  # the cause, if there is no score
    ended_early: bool = False
    over_limit: float = 0.0  # by what share the latency limits were missed
    quality: dict[str, Any] | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    run: str | None = None  # its folder


class Bench(Protocol):
    lanes: int  # equal cards, or groups of them, that work side by side
    spent: float  # seconds of the budget

    def measure(self, requests: Sequence[Request], seconds: float) -> list[Measurement]:
        """Each lane takes its requests in order, and has `seconds` for them."""


def baseline_requests(lanes: Sequence[int]) -> list[Request]:
    """Every card runs the baseline, and a lone card runs it twice, to show the noise."""
    count = max(len(lanes), 2)
    return [Request(Setup(), "baseline", lanes[n % len(lanes)], evaluate=n < 2, trace=n == 0) for n in range(count)]
