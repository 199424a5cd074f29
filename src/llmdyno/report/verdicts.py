"""Stored verdicts as reports and exports show them: which runs each belongs to, and what it left out."""

from collections import Counter
from collections.abc import Sequence

from llmdyno.analysis.soundness import Conduct, left_out_text
from llmdyno.metrics import metric_named
from llmdyno.results.result import Result
from llmdyno.results.verdicts import Verdict

_BEST_FIRST = ("faster", "same", "missing", "inconclusive", "slower")  # any other is worse than these


class VerdictIndex:
    def __init__(self, verdicts: Sequence[Verdict]) -> None:
        self._by_case: dict[tuple[str | None, str, str], list[Verdict]] = {}
        for verdict in verdicts:
            sides = {(side.gpu, side.model) for side in (verdict.a, verdict.b) if side}
            for gpu, model in sides | {(verdict.gpu, verdict.model)}:
                self._by_case.setdefault((verdict.batch, gpu, model), []).append(verdict)

    def of(self, result: Result) -> list[Verdict]:
        """Those that its own batch reached about its work, the worst first. A later gate against it is not one."""
        candidates = self._by_case.get((result.batch, result.gpu, result.model))
        if not candidates:
            return []
        own = [verdict for verdict in candidates if result.id in _runs_behind(verdict)]
        if not own:  # it failed, so no figure of it is behind any
            own = [verdict for verdict in candidates if (verdict.point or result.point.workload) == result.point.id]
        return sorted(own, key=severity, reverse=True)


def _runs_behind(verdict: Verdict) -> list[str | None]:
    return [run for side in (verdict.a, verdict.b) if side for run in side.runs]


def severity(verdict: Verdict) -> int:
    return _BEST_FIRST.index(verdict.verdict) if verdict.verdict in _BEST_FIRST else len(_BEST_FIRST)


def metric_title(verdict: Verdict) -> str | None:
    return metric_named(verdict.metric).title if verdict.metric else None


def change_text(verdict: Verdict) -> str | None:
    """B against A, with the interval."""
    if verdict.ratio is None:
        return None
    if verdict.interval is None:
        return f"{verdict.ratio - 1:+.1%}"
    low, high = verdict.interval
    return f"{verdict.ratio - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"


def launches_left_out(reasons: Sequence[str], counted: int) -> str | None:
    if not reasons:
        return None
    counts = Counter(reasons)
    causes = reasons[0] if len(counts) == 1 else ", ".join(f"{reason} in {count}" for reason, count in counts.items())
    total = len(reasons) + counted
    return f"{len(reasons)} of {total} launch{'es' if total > 1 else ''} left out: {causes}"


def _left_out(verdict: Verdict) -> list[str]:
    sentences = []
    for name, side in (("A", verdict.a), ("B", verdict.b)):
        if side:
            requests, failed = side.requests or 0, side.failed_requests or 0
            conduct = Conduct(figures=side.figures, left_out=side.left_out, requests=requests, failed_requests=failed)
            sentences.append(left_out_text(name, conduct))
    return [sentence for sentence in sentences if sentence]


def left_out_of(verdict: Verdict) -> str | None:
    """The launches and requests that are not behind it."""
    return " ".join(_left_out(verdict)) or None


def detail_of(verdict: Verdict) -> str:
    """Its message, for where `left_out_of` already stands beside it."""
    message = verdict.message
    for sentence in _left_out(verdict):
        message = message.replace(f" {sentence}", "")
    return message
