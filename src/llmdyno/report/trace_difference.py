"""The difference of two traces on the terminal."""

from collections.abc import Sequence
from typing import Any

from llmdyno.report.console import say, warn
from llmdyno.report.trace_tables import show
from llmdyno.traces.difference import Difference
from llmdyno.traces.findings import format_us

Row = dict[str, Any]
_FIGURES = (">A", ">B", ">change", ">%")


def _figures(before: float, after: float) -> Sequence[str]:
    relative = (
        "new" if after and not before else "gone" if before and not after else f"{after / (before or 1) - 1:+.0%}"
    )
    if before and after >= 10 * before:
        relative = f"{after / before:,.0f}x"
    change = ("+" if after > before else "") + format_us(after - before)
    return format_us(before or None), format_us(after or None), change, relative


def _changed(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["delta_us"]]


def _mostly_different(kernels: list[Row]) -> bool:
    """On both sides, so that one slow kernel that was added or removed does not count as that."""
    shared = [kernel for kernel in kernels if kernel["a_count"] and kernel["b_count"]]
    return all(2 * sum(k[side] for k in shared) < sum(k[side] for k in kernels) for side in ("a_us", "b_us"))


def print_difference(diff: Difference, top: int = 10, headline: bool = True) -> None:
    data = diff.to_json()
    basis = "a step" if data["basis"] == "step" else "the whole trace"
    if headline:
        if data["ratio"]:
            a, b = (
                f"{format_us(data[s]['elapsed_us'])} in {s.upper()}"
                + (f" ({data[s]['gpu']})" if data[s]["gpu"] else "")
                for s in "ab"
            )
            say(f"{basis.capitalize()} takes {a} and {b}: B runs at {data['ratio']:.3f} times A's speed.", style="bold")
        say(f"Verdict: inconclusive, because {data['reason']}. For a verdict, compare runs made with --repeat 5.")
    if len(data["phases"]) > 1:
        phases = [(name, *_figures(phase["a_step_us"], phase["b_step_us"])) for name, phase in data["phases"].items()]
        show("A step's median time, by phase", ("phase", *_FIGURES), phases)
    for column, key in (("operator", "operators"), ("category", "categories")):
        rows = [(row[column], *_figures(row["a_us"], row["b_us"])) for row in _changed(data[key])]
        show(f"GPU time of {basis}, by {column}", (column, *_FIGURES), rows, top)
    kernels = [(k["short_name"], k["operator"], *_figures(k["a_us"], k["b_us"])) for k in _changed(data["kernels"])]
    show(f"GPU time of {basis}, by kernel", ("kernel", "operator", *_FIGURES), kernels, top)
    if _mostly_different(data["kernels"]):
        say("Most of each side's time is in kernels that the other lacks: go by operator and category.")
    elif data["kernels"] and not kernels:
        say("No kernel's time changed.")
    warn(data["warnings"])
