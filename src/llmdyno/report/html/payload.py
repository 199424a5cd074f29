"""The data that the page draws."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from llmdyno import __version__
from llmdyno.analysis.statistics import mean_interval
from llmdyno.analysis.untyped import launch_figures
from llmdyno.analysis.workloads import load_text, work_text
from llmdyno.errors import Notice
from llmdyno.metrics import describe, direction, number
from llmdyno.report import details
from llmdyno.report.overview import Overview
from llmdyno.results.pooling import pooled
from llmdyno.results.store import Run

# What the matrix and the history can show, beside each run's headline.
KEY_METRICS = (
    *("median_ttft_ms", "median_tpot_ms", "joules_per_output_token", "avg_power_w"),
    *("decode_bandwidth_share", "prefill_compute_share"),
)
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
    result = run.raw
    point, setup = result.get("point", {}), dict(result.get("setup", {}))
    figures = {name: launch_figures(result, name) for name in result["metrics"] if name in (metric, *KEY_METRICS)}
    first: dict[str, Any] = next(iter(result.get("launches", [])), {})
    own = {
        "id": result.get("id") or run.dir.name,
        **{key: result.get(key) or "" for key in ("batch", "label", "created", "engine", "gpu", "model", "status")},
        "side": result.get("side"),
        "work": work_text(result),
        "load": load_text(result),
        "level": point.get("rate") or point.get("conc"),
        "metric": metric,
        "values": [number(value) for value in result["metrics"].values()],
        "figures": figures.get(metric or "", []),
        "intervals": {name: interval for name, values in figures.items() if (interval := mean_interval(values))},
        "startup": first.get("startup") or {},
    }
    common = {
        "names": list(result["metrics"]),
        "command": setup.pop("command", None),
        "setup": setup,
        "point": {key: value for key, value in point.items() if key != "prompts"},
        "folder": "/".join(run.dir.parts[-3:-1]),
        **{key: result.get(key) for key in ("warnings", "unmeasured", "failure", "hardware", "roofs")},
    }
    return _rounded(own) | {"shared": [shared(value) for value in common.values()]}


def _detail(run: Run) -> dict[str, Any]:
    outputs = [output for output in run.raw.get("outputs") or [] if "text" in output][:OUTPUTS]
    return {
        "telemetry": details.telemetry(run),
        "profile": details.profile(run),
        "outputs": [{key: str(output.get(key) or "")[:500] for key in ("prompt", "text")} for output in outputs],
    }


def payload(runs: Sequence[Run], warnings: Sequence[Notice], verdicts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    runs = pooled(runs)
    overview, shared = Overview([run.raw for run in runs]), _Shared()
    rows = [_row(run, metric, shared) for run, metric in zip(runs, overview.metrics, strict=True)]
    wanted = dict.fromkeys([*sorted(overview.current, reverse=True), *reversed(range(len(runs)))])
    for index in list(wanted)[:DETAILED_RUNS]:
        rows[index]["detail"] = _rounded(_detail(runs[index]))
    names = {name for run in runs for name in run.raw["metrics"]}
    return {
        "version": __version__,
        "runs": rows,
        "shared": shared.values,
        "metrics": {name: [*describe(name), direction(name)] for name in sorted(names)},
        "keyMetrics": [name for name in KEY_METRICS if name in names],
        "gpus": overview.gpus,
        "matrix": overview.matrix,
        "failures": overview.failures,
        "histories": _rounded(overview.histories),
        "sweeps": _rounded(overview.sweeps),
        "limits": overview.limits,
        "warnings": list(warnings),
        "verdicts": _rounded(list(verdicts)),
    }
