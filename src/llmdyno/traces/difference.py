"""What changed between two traces. One trace a side says nothing about noise, so there is never a verdict."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llmdyno.errors import Notice
from llmdyno.traces.caveats import warning
from llmdyno.traces.columns import KERNEL
from llmdyno.traces.names import short_name
from llmdyno.traces.result import Analysis
from llmdyno.traces.steps import PHASES, UNPHASED
from llmdyno.traces.tables import median_us
from llmdyno.traces.tally import BETWEEN, NOWHERE, Cell, Tally

Row = dict[str, Any]
# Each vendor's library has an operator of its own for the same work.
_SAME_OPERATOR = {
    "attention": re.compile(
        r"aten::_\w*attention(_forward)?|vllm::unified_attention\w*|\w+::\w*(mha_|flash_attn|varlen_fwd)\w*"
    ),
    "aten::convolution": re.compile(r"aten::(cudnn|miopen)_(depthwise_)?convolution"),
    "aten::batch_norm": re.compile(r"aten::(cudnn|miopen|native)_batch_norm"),
}
_TOKEN_TOLERANCE = 0.05
_OPERATOR_TOLERANCE = 0.2


@dataclass(frozen=True)
class Difference:
    data: Row

    def to_json(self) -> Row:
        return self.data


class _Side:
    """A tally, and the factor that turns each phase's summed nanoseconds into the microseconds that are compared."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.steps = Counter(step.label.phase for step in tally.steps if step.span is not None)
        self.weights: dict[str, float] = dict.fromkeys(
            (*PHASES, UNPHASED, BETWEEN, NOWHERE), 1 / max(1, len(tally.ranks))
        )

    def weigh(self, mix: dict[str, float]) -> None:
        self.weights = {phase: share / self.steps[phase] for phase, share in mix.items()}
        self.weights[BETWEEN] = 1 / self.steps.total()

    def sums(self, key: Callable[[Tally, Cell], str | None]) -> dict[str, tuple[float, float]]:
        """Microseconds and counts."""
        sums: dict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
        for cell, time in self.tally.times.items():
            if (weight := self.weights.get(cell.phase)) and (name := key(self.tally, cell)) is not None:
                sums[name] = (sums[name][0] + time * weight / 1000, sums[name][1] + self.tally.counts[cell] * weight)
        return dict(sums)

    def share_with_operator(self) -> float:
        sums = self.sums(lambda _, cell: "known" if cell.operator else "hidden")
        whole = sum(time for time, _ in sums.values())
        return sums["known"][0] / whole if whole and "known" in sums else 0.0

    def tokens_per_step(self, phase: str) -> float | None:
        counts = [s.label.tokens for s in self.tally.steps if s.label.phase == phase and s.label.tokens is not None]
        return sum(counts) / len(counts) if counts else None

    def elapsed(self, stepwise: bool) -> float | None:
        if stepwise:
            return sum((step.span or 0) * self.weights.get(step.label.phase, 0) for step in self.tally.steps) / 1000
        ranks = self.tally.ranks
        return sum(rank.timeline.total for rank in ranks) / len(ranks) / 1000 if ranks else None


def _operator(_tally: Tally, cell: Cell) -> str | None:
    common = (name for name, pattern in _SAME_OPERATOR.items() if pattern.fullmatch(cell.operator[:200]))
    return next(common, cell.operator or None)


def _category(tally: Tally, cell: Cell) -> str:
    return tally.categories[cell.kind, cell.name]


def _changes(a: _Side, b: _Side, column: str, key: Callable[[Tally, Cell], str | None]) -> list[Row]:
    before, after, rows = a.sums(key), b.sums(key), []
    for name in before | after:
        (a_us, a_count), (b_us, b_count) = before.get(name, (0.0, 0.0)), after.get(name, (0.0, 0.0))
        figures = {"delta_us": b_us - a_us, "a_us": a_us, "b_us": b_us, "a_count": a_count, "b_count": b_count}
        rows.append({column: name} | {figure: round(value, 4) + 0.0 for figure, value in figures.items()})
    return sorted(rows, key=lambda row: (-abs(row["delta_us"]), row[column]))


def _kernels(a: _Side, b: _Side) -> list[Row]:
    rows = _changes(a, b, "name", lambda _, cell: cell.name if cell.kind == KERNEL else None)
    # Many operators can launch one kernel. Name the one under which its time changed most.
    operators: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for side, sign in ((a, -1), (b, 1)):
        for cell, time in side.tally.times.items():
            if cell.operator:
                operators[cell.name][cell.operator] += sign * time * side.weights.get(cell.phase, 0)
    categories = a.tally.categories | b.tally.categories
    for row in rows:
        changes = operators[row["name"]].items()
        row["short_name"], row["category"] = short_name(row["name"]), categories[KERNEL, row["name"]]
        row["operator"] = max(changes, key=lambda change: abs(change[1]), default=(None,))[0]
    return rows


def _phase(a: Tally, b: Tally, phase: str) -> Row:
    before, after = _Side(a), _Side(b)
    row: Row = {}
    for name, side in (("a", before), ("b", after)):
        side.weights = {phase: 1 / side.steps[phase]}
        spans = [step.span for step in side.tally.steps if step.label.phase == phase and step.span is not None]
        row |= {f"{name}_step_us": median_us(spans), f"{name}_tokens_per_step": side.tokens_per_step(phase)}
    return row | {"categories": _changes(before, after, "category", _category), "kernels": _kernels(before, after)}


def _doubts(a: _Side, b: _Side, shared: list[str]) -> list[Notice]:
    found = []
    if not shared:
        message = (
            "the traces share no steps, so their totals are compared. That is fair only if they hold the same work."
        )
        if not (a.steps == b.steps == {UNPHASED: len(a.tally.ranks)}):
            found.append(warning("no-common-steps", message))
    elif lone := sorted(set(a.steps) ^ set(b.steps)):
        found.append(warning("different-phases", f"only one trace has {' and '.join(lone)} steps, which are left out."))
    for phase in shared:
        before, after = a.tokens_per_step(phase), b.tokens_per_step(phase)
        if before and after and abs(after / before - 1) > _TOKEN_TOLERANCE:
            message = f"a {phase} step holds {before:,.0f} tokens in A and {after:,.0f} in B, so the work differs."
            found.append(warning("different-work", message))
    known = a.share_with_operator(), b.share_with_operator()
    if all(known) and abs(known[0] - known[1]) > _OPERATOR_TOLERANCE:
        message = (
            f"operators are known for {known[0]:.0%} of A's GPU time and {known[1]:.0%} of B's, as when one replays "
            "graphs. An operator may seem to shrink only because it is hidden: go by category and kernel."
        )
        found.append(warning("hidden-operators", message))
    for name, side in (("A", a), ("B", b)):
        unplaced = sum(time for cell, time in side.tally.times.items() if cell.phase == NOWHERE)
        if not shared and side.steps and unplaced > 0.05 * side.tally.times.total():
            share = unplaced / side.tally.times.total()
            message = f"{share:.0%} of {name}'s GPU time has no launch in the trace, and may be of an earlier step."
            found.append(warning("unplaced-work", message))
    return found


def difference(a: Analysis, b: Analysis) -> Difference:
    """B against A, for one GPU: a step's worth where both have steps, with the phases mixed as in A."""
    before, after = _Side(a.tally), _Side(b.tally)
    shared = phases = [phase for phase in (*PHASES, UNPHASED) if before.steps[phase] and after.steps[phase]]
    if shared == [UNPHASED] and all(side.steps.total() == len(side.tally.ranks) for side in (before, after)):
        shared = []  # a lone profiler step is just the capture
    for side in (before, after) if shared else ():
        side.weigh({phase: before.steps[phase] / sum(before.steps[name] for name in shared) for phase in shared})
    a_us, b_us = before.elapsed(bool(shared)), after.elapsed(bool(shared))
    measured = a_us is not None and b_us is not None
    kernels = _kernels(before, after) if measured else []
    common = [row for row in kernels if row["a_count"] and row["b_count"]]
    warnings = [
        warning(w["code"], f"{name}: {w['message']}") for name, side in (("A", a), ("B", b)) for w in side.warnings
    ]
    warnings = [w for w in warnings if w["code"] != "unknown-card"] + (
        _doubts(before, after, shared) if measured else []
    )
    return Difference(
        {
            "verdict": "inconclusive",
            "reason": "one trace a side says nothing about noise",
            "ratio": a_us / b_us if a_us and b_us else None,
            "interval": None,
            "basis": "step" if shared else "trace",
            "a": {"files": a.to_json()["files"], "gpu": a.to_json()["gpu"], "elapsed_us": a_us},
            "b": {"files": b.to_json()["files"], "gpu": b.to_json()["gpu"], "elapsed_us": b_us},
            "same_kernels": any(2 * sum(r[s] for r in common) >= sum(r[s] for r in kernels) for s in ("a_us", "b_us")),
            "kernels": kernels,
            "categories": _changes(before, after, "category", _category) if measured else [],
            "operators": _changes(before, after, "operator", _operator)
            if before.sums(_operator) and after.sums(_operator)
            else [],
            "phases": {phase: _phase(a.tally, b.tally, phase) for phase in phases},
            "warnings": warnings,
        }
    )
