"""A comparison or a gate adds launches to a set-up as runs of their own. People want to see them as one."""

import statistics
from collections.abc import Sequence
from typing import Any

from llmdyno.results.result import Result
from llmdyno.results.store import Run


def _merged(runs: list[Run]) -> Run:
    """The first run, which has the profile, with the launches of all."""
    first = runs[0].raw
    launches = [launch for run in runs for launch in run.raw.get("launches", [])]
    timed = [launch for launch in launches if (launch.get("kind"), launch.get("status")) == ("timed", "ok")]
    metrics: dict[str, Any] = {}
    for name in first["metrics"]:
        values = [value for launch in timed if type(value := launch.get("metrics", {}).get(name)) in (int, float)]
        metrics[name] = statistics.median(values) if values else None
    warnings = {warning["code"]: warning for run in runs for warning in run.raw["warnings"]}
    return Run(
        runs[0].dir,
        Result.from_json(first | {"launches": launches, "metrics": metrics, "warnings": list(warnings.values())}),
    )


def pooled(runs: Sequence[Run]) -> list[Run]:
    groups: dict[object, list[Run]] = {}
    for index, run in enumerate(runs):
        result = run.raw
        joins = result.get("series") is not None and result["status"] == "ok"
        key = result.get("batch"), str(result.get("series")), result.get("point", {}).get("id")
        groups.setdefault(key if joins else index, []).append(run)
    return [group[0] if len(group) == 1 else _merged(group) for group in groups.values()]
