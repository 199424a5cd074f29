"""The flags that say how a verdict is reached."""

from typing import TYPE_CHECKING, Annotated

from llmdyno.cli import values
from llmdyno.cli.declare import flag, with_flags
from llmdyno.cli.values import choice, seconds
from llmdyno.errors import InputError

if TYPE_CHECKING:
    from llmdyno.analysis.comparison import Method


def verdict_flags(
    metric: Annotated[
        list[str] | None,
        flag(
            "--metric",
            "NAME",
            "throughput (the default), ttft, tpot, energy, or any metric, as NAME[:higher|lower][:THRESHOLD]. "
            "Repeatable, or a list.",
        ),
    ] = None,
    better: Annotated[str | None, flag("--better", "WAY", "higher or lower, for a metric of your own.")] = None,
    threshold: Annotated[
        str | None, flag("--threshold", "SHARE", "The least change that counts. [default: 3%]")
    ] = None,
    max_launches: Annotated[
        int | None, flag("--max-launches", "N", "The most launches of a set-up. [default: 20]", min=3, max=200)
    ] = None,
    budget: Annotated[str | None, flag("--budget", "TIME", "Start no launch that would end after this long.")] = None,
    any_output: Annotated[bool, flag("--no-output-check", None, "Do not check that the outputs make sense.")] = False,
) -> "Method":
    from llmdyno.analysis.comparison import Criteria, Method
    from llmdyno.analysis.statistics import MAX_LAUNCHES
    from llmdyno.cli.metric_choices import metric_choices

    criteria = Criteria(
        metrics=metric_choices(metric or [], choice(better, ("higher", "lower"), "--better")),
        threshold=None if threshold is None else values.threshold(threshold),
        check_outputs=not any_output,
    )
    return Method(criteria, max_launches or MAX_LAUNCHES, budget_s=seconds(budget, "--budget"))


with_verdict_flags = with_flags("method", verdict_flags)


BaselineOption = Annotated[
    str | None, flag("--baseline", "NAME", "Launch until there is a verdict against it; exit with 4 if slower.")
]
StrictFlag = Annotated[bool, flag("--strict", None, "With --baseline: exit with 1 on an inconclusive verdict.")]


def refuse_verdict_flags(method: "Method", strict: bool) -> None:
    if strict or method != type(method)():
        raise InputError("--strict, --metric, --threshold and their like tune the gate.", "Add --baseline NAME.")
