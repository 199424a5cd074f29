"""Comparisons and a gate's verdicts, on the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from llmdyno.report.console import console, say, table, warn
from llmdyno.results.verdicts import Verdict

Row = Mapping[str, Any]

STYLES = {"faster": "green", "same": "green", "good": "green", "inconclusive": "yellow", "skip": "yellow"}
_HEADLINES = {
    "faster": "B is faster than A",
    "slower": "B is slower than A",
    "same": "B is the same as A, within {threshold:.3g}%",
    "inconclusive": "Inconclusive: these launches do not tell whether B differs from A by {threshold:.3g}%",
    "broken": "B is broken: its outputs are wrong",
    "failed": "There is nothing to compare",
}
_KERNELS = 6


def shown_verdict(pair: Row) -> str:
    if "outcome" in pair:  # failed or missing
        return pair["outcome"]
    return "broken" if pair.get("outputs", {}).get("status") == "broken" else pair["verdict"]


def styled(word: str) -> Text:
    return Text(word, STYLES.get(word, "red"))


def _both(pair: Row, key: str) -> str:
    a, b = (pair.get(side, pair)[key] for side in "ab")
    return a if a == b else f"{a} (A) and {b} (B)"


def print_explanation(pair: Row) -> None:
    if pair.get("differences"):
        say()
        console().print(table(["What differs", "A", "B"], (list(row.values()) for row in pair["differences"])))
    if pair.get("traces") and pair["kernels"]:
        from llmdyno.report.trace_difference import print_difference
        from llmdyno.traces.difference import Difference

        print_difference(Difference(pair["traces"]), _KERNELS, headline=False)


def print_pair(pair: Row) -> None:
    word = shown_verdict(pair)
    say(f"{_both(pair, 'model')} on {_both(pair, 'gpu')}: {pair['work']}")
    say(
        _HEADLINES[word].format(threshold=100 * pair.get("threshold", 0)) + ".", style=f"bold {STYLES.get(word, 'red')}"
    )
    say(pair["message"])
    if word not in ("broken", "failed"):
        say(f"Output check: {pair['outputs']['status']}. {pair['outputs']['message']}")
    print_explanation(pair)
    if word in ("faster", "slower") and not pair["traces"]:
        say("\nTo see which kernels moved, measure both sides with --profile trace.", style="dim")


def print_verdicts(pairs: Sequence[Row]) -> None:
    rows = (
        [_both(pair, "gpu"), _both(pair, "model"), pair["work"], styled(shown_verdict(pair)), pair["message"]]
        for pair in pairs
    )
    console().print(table(["GPU", "Model", "Work", "Verdict", "Detail"], rows))


def print_comparison(pairs: Sequence[Row], summary: Row) -> None:
    if len(pairs) == 1:
        print_pair(pairs[0])
    else:
        print_verdicts(pairs)
        mean = f"; the ratios' geometric mean is {summary['ratio']:.3f}" if summary["ratio"] else ""
        say(f"\nOver all {len(pairs)}: {summary['verdict']}{mean}.")
        lists = [pair["differences"] for pair in pairs if "differences" in pair]
        print_explanation({"differences": [row for rows in lists[:1] for row in rows if all(row in x for x in lists)]})
    warn(summary["warnings"])


def print_gate(baseline: str, pairs: Sequence[Row]) -> None:
    say(f"\nAgainst the baseline '{baseline}'", style="bold")
    print_verdicts(pairs)
    for pair in pairs:
        if shown_verdict(pair) in ("slower", "broken"):
            say(f"\n{pair['model']} on {pair['gpu']} (A is the baseline)", style="bold red")
            print_explanation(pair)
    if unclear := sum(shown_verdict(pair) == "inconclusive" for pair in pairs):
        advice = "Steadier figures come from a longer --duration, or from a baseline with a larger --repeat."
        say(f"{unclear} of {len(pairs)} are inconclusive, which is not a pass. {advice}", style="yellow")


def print_bisection(answer: Row, pairs: Sequence[Row]) -> None:
    rows = ([row["image"], row["state"] and styled(row["state"]), row["detail"] or ""] for row in answer["images"])
    say()
    console().print(table(["Image", "State", "Detail"], rows))
    say(f"\n{answer['message']}", style="bold" if answer["confirmed"] else "bold yellow")
    for pair in pairs if answer["first_bad"] else ():
        say(pair["message"])
        print_explanation(pair)


def verdict_rows(pairs: Sequence[Row]) -> list[Verdict]:
    return [Verdict.from_json({**pair, "verdict": shown_verdict(pair)}) for pair in pairs]
