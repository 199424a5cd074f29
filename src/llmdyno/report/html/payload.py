"""The data that the page draws."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import to_builtins

from llmdyno import __version__
from llmdyno.analysis.pareto import load_level
from llmdyno.errors import Notice
from llmdyno.metrics import KEY_METRICS, metric_named, number
from llmdyno.report import details
from llmdyno.report.columns import engine_of, interval_of, left_out_text, load_text, own_metrics
from llmdyno.report.overview import Overview
from llmdyno.results.pooling import pooled
from llmdyno.results.store import Run
from llmdyno.workloads import work_text

# Telemetry, profiles and outputs take about 20 kB a run, and reading a trace takes time.
DETAILED_RUNS = 100
OUTPUTS = 4
_DEEPEST = 12


def _rounded(value: Any, depth: int = 0) -> Any:
    """Six digits are more than any figure here is good for."""
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    if depth > _DEEPEST:
        return None
    if isinstance(value, dict):
        return {key: _rounded(item, depth + 1) for key, item in value.items()}
    return [_rounded(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value


class _Shared:
    """Values that many runs have in common are stored once, and go by their index."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._indexes: dict[str, int] = {}

    def __call__(self, value: Any) -> int:
        index = self._indexes.setdefault(json.dumps(value), len(self.values))
        if index == len(self.values):
            self.values.append(_rounded(value))
        return index


def _row(run: Run, metric: str | None, shared: _Shared) -> dict[str, Any]:
    result = run.result
    setup = result.setup.to_json()
    own_names = own_metrics(result)
    intervals = {}
    for name in result.metrics.keys() & {metric, *KEY_METRICS, *own_names}:
        if interval := interval_of(result, name):
            intervals[name] = interval
    own = {
        "id": result.id or run.dir.name,
        **{key: getattr(result, key) or "" for key in ("batch", "label", "created", "gpu", "model", "status")},
        "engine": engine_of(result) or "",
        "side": result.side,
        "work": work_text(result.point),
        "load": load_text(result),
        "level": load_level(result),
        "metric": metric,
        "own": own_names,
        "values": [number(value) for value in result.metrics.values()],
        "figures": result.figures(metric) if metric else [],
        "leftOut": left_out_text(result),
        "intervals": intervals,
        "startup": (result.launches and result.launches[0].startup) or {},
    }
    common = {
        "names": list(result.metrics),
        "command": setup.pop("command"),
        "setup": setup,
        "point": result.point.recorded().to_json(),
        "folder": "/".join(run.dir.parts[-3:-1]),
        "warnings": result.warnings,
        "unmeasured": result.unmeasured,
        "failure": result.failure,
        "hardware": result.hardware.to_json(),
        "roofs": result.roofs,
    }
    return _rounded(own) | {"shared": [shared(value) for value in common.values()]}


def _detail(run: Run) -> dict[str, Any]:
    outputs = [output for output in run.result.outputs if "text" in output][:OUTPUTS]
    return {
        "telemetry": details.telemetry(run),
        "profile": details.profile(run),
        "outputs": [{key: str(output.get(key) or "")[:500] for key in ("prompt", "text")} for output in outputs],
    }


def _metric(name: str) -> dict[str, Any]:
    metric = metric_named(name)
    return {"label": metric.label, "title": metric.title, "unit": metric.unit}


def payload(runs: Sequence[Run], warnings: Sequence[Notice], verdicts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    runs = pooled(runs)
    overview, shared = Overview([run.result for run in runs]), _Shared()
    rows = [_row(run, metric, shared) for run, metric in zip(runs, overview.metrics, strict=True)]
    wanted = dict.fromkeys([*sorted(overview.current, reverse=True), *reversed(range(len(runs)))])
    for index in list(wanted)[:DETAILED_RUNS]:
        rows[index]["detail"] = _rounded(_detail(runs[index]))
    names = {name for run in runs for name in run.result.metrics}
    return {
        "version": __version__,
        "runs": rows,
        "shared": shared.values,
        "metrics": {name: _metric(name) for name in sorted(names)},
        "keyMetrics": [name for name in KEY_METRICS if name in names],
        "ownMetrics": list(dict.fromkeys(name for row in rows for name in row["own"])),
        "gpus": overview.gpus,
        "matrix": to_builtins(overview.matrix),
        "failures": overview.failures,
        "histories": _rounded(to_builtins(overview.histories)),
        "sweeps": _rounded(to_builtins(overview.sweeps)),
        "limits": overview.limits,
        "warnings": list(warnings),
        "verdicts": _rounded(list(verdicts)),
    }
