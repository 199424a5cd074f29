"""Which shapes a candidate kernel is shown and which it is not, and the verdict on its check."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from llmdyno.analysis.statistics import compare_samples
from llmdyno.worker.kernels.cases import Case
from llmdyno.worker.kernels.operators import FUSED

COMMONEST = 3
HIDDEN = 4
TINY_WIDTH = 22
LARGEST = 2**28  # values in one tensor; the check holds several copies


def tensors(case: Case) -> list[dict[str, Any]]:
    return [arg for arg in (*case["args"], *case["keywords"].values()) if isinstance(arg, dict) and "shape" in arg]


def _size(case: Case) -> int:
    return max((math.prod(tensor["shape"]) for tensor in tensors(case)), default=0)


def split_cases(recorded: Iterable[Case]) -> dict[str, dict[str, list[Case]]]:
    """By operator. The commonest calls and the heaviest are `shown`; rarer ones, and other widths, are `hidden`."""
    calls: Counter[str] = Counter()
    for case in recorded:
        calls[json.dumps(case | {"calls": 0})] += case["calls"]
    by_operator: dict[str, list[Case]] = {}
    for text, count in sorted(calls.items(), key=lambda item: (-item[1], item[0])):
        if 0 < _size(case := json.loads(text) | {"calls": count}) <= LARGEST:
            by_operator.setdefault(case["operator"], []).append(case)
    split = {}
    for name, cases in by_operator.items():
        shown, rest = cases[:COMMONEST], cases[COMMONEST:]
        if len(rest) > 1:
            shown.append(heaviest := max(rest, key=lambda case: case["calls"] * _size(case)))
            rest.remove(heaviest)
        elif not rest and name not in FUSED and len(shown) > 1:
            rest = [shown.pop()]
        rest.sort(key=_size)
        hidden = rest[:: math.ceil(len(rest) / HIDDEN) or 1] + (_other_widths(shown) if name in FUSED else [])
        split[name] = {"shown": shown, "hidden": hidden}
    return split


def _other_widths(shown: list[Case]) -> list[Case]:
    """Even widths that are no power of two, in rows that are no longer dense.

    One is tiny: in a wide row, a fault at the edge is smaller than the rounding of 16-bit values.
    """

    def narrowed(case: Case, width: int) -> Case:
        args = [a | {"shape": [*a["shape"][:-1], width]} if isinstance(a, dict) else a for a in case["args"]]
        return case | {"args": args}

    by_width = {case["args"][0]["shape"][-1]: case for case in reversed(shown)}
    others = [narrowed(case, max(2, width * 3 // 8 * 2 - 2)) for width, case in by_width.items()]
    return [*others, *([narrowed(by_width[max(by_width)], TINY_WIDTH)] if max(by_width) > TINY_WIDTH else [])]


@dataclass(frozen=True)
class Checked:
    passed: bool
    text: str
    saving_s: float = 0.0  # over the recorded calls
    kernels: tuple[str, ...] = ()  # on the GPU, that the reference does not run


def judge_check(report: Mapping[str, Any], threshold: float) -> Checked:
    """Alone, it may win launched from Python or replayed in a graph. The gate decides whether that helps."""
    if "wrong" in report:
        return Checked(False, f"it is wrong: {report['wrong']}")
    if "error" in report and "kernels" not in report and not report.get("seconds"):
        return Checked(False, f"it failed: {report['error']}")
    words, savings = [], []
    for mode, (reference, candidate) in report["seconds"].items():
        comparison = compare_samples(reference, candidate, threshold, higher_is_better=False)
        words.append(
            f"{1 / comparison.ratio:.2f}x the reference's speed {'in a graph' if mode == 'graph' else 'eager'}"
        )
        savings += [min(reference) - min(candidate)] if comparison.verdict == "faster" else []
    if not savings:
        return Checked(False, f"it is right, but not faster alone: {', '.join(words)}")
    right = f"right on {report['cases']['shown']} shown and {report['cases']['hidden']} hidden shapes"
    return Checked(True, f"{right}; alone it has {', '.join(words)}", max(savings), tuple(report.get("kernels", ())))
