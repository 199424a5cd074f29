"""A comparison or a gate adds launches to a set-up as runs of their own. People want to see them as one."""

import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from llmdyno.metrics import number
from llmdyno.results.result import Metrics, Result
from llmdyno.results.store import Run


def _merged(runs: list[Run]) -> Run:
    """The first run, which has the profile, with the launches of all."""
    first = runs[0].result
    launches = [launch for run in runs for launch in run.result.launches]
    warnings = {warning["code"]: warning for run in runs for warning in run.result.warnings}
    result = replace(first, launches=launches, warnings=list(warnings.values()))
    result.metrics = _medians(result)
    return Run(runs[0].dir, result)


def _medians(result: Result) -> Metrics:
    """Over the launches that count for the headline, so that they go with its interval."""
    headline = result.headline()
    launches = [launch for launch in result.timed_launches() if launch.status == "ok"]
    if headline:
        launches = [launch for launch in launches if not launch.why_left_out(headline)]
    medians: Metrics = {}
    for name in result.metrics:
        values = [number(launch.metrics.get(name)) for launch in launches]
        measured = [value for value in values if value is not None]
        medians[name] = statistics.median(measured) if measured else None
    return medians


def pooled(runs: Sequence[Run]) -> list[Run]:
    groups: dict[object, list[Run]] = {}
    for index, run in enumerate(runs):
        result = run.result
        if result.series is not None and result.is_ok:
            groups.setdefault((result.batch, result.series, result.point.id), []).append(run)
        else:
            groups[index] = [run]
    return [group[0] if len(group) == 1 else _merged(group) for group in groups.values()]
