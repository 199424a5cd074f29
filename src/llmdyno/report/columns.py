"""What every table of runs says of a run, whether it is in the terminal, in Markdown or on a page."""

from collections import Counter
from collections.abc import Iterable, Sequence

from llmdyno.analysis.statistics import Interval, mean_interval
from llmdyno.errors import Failure
from llmdyno.metrics import METRICS, Metric, metric_named
from llmdyno.results.doubts import Figures, kinds_of
from llmdyno.results.result import Result


def own_metrics(result: Result) -> list[str]:
    """Those that it has, and that only its script or its workload knows."""
    workload = result.workload
    names = list(result.metrics if workload.shows_own_metrics else workload.columns)
    names = [name for name in names if Figures.SENSORS not in kinds_of(name)]
    return [name for name in names if name not in METRICS and result.figure(name) is not None]


def metric_columns(results: Sequence[Result]) -> list[Metric]:
    """Those of the runs' workloads, but for any that no run has a figure for."""
    names: dict[str, None] = {}
    for result in results:
        columns = result.workload.columns
        headline = result.headline()
        if headline and headline not in columns:
            names[headline] = None
        names.update(dict.fromkeys([*columns, *own_metrics(result)]))
    return [metric_named(name) for name in names if any(result.figure(name) is not None for result in results)]


def interval_of(result: Result, metric: str) -> Interval | None:
    return mean_interval(result.figures(metric))


def left_out_text(result: Result) -> str | None:
    """Which launches are not behind its headline, and why."""
    headline = result.headline()
    if headline is None:
        return None
    tally = result.tally(headline)
    if not tally.left_out:
        return None
    reasons = ", ".join(f"{count} {reason}" for reason, count in Counter(tally.left_out).items())
    return f"{len(tally.left_out)} of {len(tally.left_out) + len(tally.figures)} launches left out: {reasons}"


def marks(result: Result) -> list[str]:
    """The codes of its warnings."""
    return list(dict.fromkeys(warning["code"] for warning in result.warnings))


def distinct_warnings(results: Iterable[Result]) -> list[tuple[str, str]]:
    """Each code and message once."""
    pairs = ((warning["code"], warning["message"]) for result in results for warning in result.warnings)
    return list(dict.fromkeys(pairs))


def failure_of(result: Result) -> Failure:
    """Of a run that did not end well. One that was interrupted has no cause but that."""
    failure = result.failure or Failure(cause="", evidence="", advice="")
    return Failure(cause=failure["cause"] or result.status, evidence=failure["evidence"], advice=failure["advice"])


def engine_of(result: Result) -> str | None:
    """None where it would only repeat the workload's name, as a script's does."""
    return None if result.engine == result.point.workload else result.engine


def load_text(result: Result) -> str:
    return result.workload.describe_load(result.point)


def point_mark(result: Result) -> str:
    """What tells a model's points apart, to follow its name."""
    point = result.point
    return "" if point.id in ("", point.workload) else f" [{point.id}]"
