"""The flags that say how a verdict is reached."""

from typing import TYPE_CHECKING, Annotated

from llmdyno.cli import values
from llmdyno.cli.declare import flag, with_flags
from llmdyno.cli.values import choice, seconds
from llmdyno.errors import InputError

if TYPE_CHECKING:
    from llmdyno.analysis.comparison import Method

_SHORT_NAMES = {"throughput": None, "ttft": "median_ttft_ms", "tpot": "median_tpot_ms", "itl": "median_itl_ms"}
_SHORT_NAMES |= {"e2el": "median_e2el_ms", "energy": "joules_per_output_token"}


def verdict_flags(
    metric: Annotated[
        str | None, flag("--metric", "NAME", "throughput (the default), ttft, tpot, energy, or any metric's name.")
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
    from llmdyno.analysis.statistics import MAX_LAUNCHES, THRESHOLD
    from llmdyno.metrics import higher_is_better

    name, way = _SHORT_NAMES.get((metric or "").lower(), metric), choice(better, ("higher", "lower"), "--better")
    if name:
        higher_is_better(name, way)
    elif way:
        raise InputError("--better describes the metric that --metric names.", "Add --metric.")
    criteria = Criteria(name, way, THRESHOLD if threshold is None else values.threshold(threshold), not any_output)
    return Method(criteria, max_launches or MAX_LAUNCHES, budget_s=seconds(budget, "--budget"))


with_verdict_flags = with_flags("method", verdict_flags)


BaselineOption = Annotated[
    str | None, flag("--baseline", "NAME", "Launch until there is a verdict against it; exit with 4 if slower.")
]
StrictFlag = Annotated[bool, flag("--strict", None, "With --baseline: exit with 1 on an inconclusive verdict.")]


def refuse_verdict_flags(method: "Method", strict: bool) -> None:
    if strict or method != type(method)():
        raise InputError("--strict, --metric, --threshold and their like tune the gate.", "Add --baseline NAME.")
