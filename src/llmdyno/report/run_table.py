"""The table that ends a batch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from llmdyno.analysis.statistics import mean_interval
from llmdyno.analysis.untyped import launch_figures
from llmdyno.metrics import format_figure, number
from llmdyno.report.console import console, say, table
from llmdyno.results.store import Run

# A column that no run has a figure for is left out.
COLUMNS = {
    "Out tok/s": "output_throughput",
    "In tok/s": "input_throughput",
    "Req/s": "request_throughput",
    "TTFT ms": "median_ttft_ms",
    "TPOT ms": "median_tpot_ms",
    "J/tok": "joules_per_output_token",
    "Of bandwidth": "decode_bandwidth_share",
    "Of compute": "prefill_compute_share",
    "Start-up s": "startup_s",
    "Script s": "script_s",
}
_BRIEF = {
    "output_throughput": "{} tok/s out",
    "input_throughput": "{} tok/s in",
    "request_throughput": "{} req/s",
    "median_ttft_ms": "TTFT {} ms",
    "median_tpot_ms": "TPOT {} ms",
}


def figures_line(metrics: Mapping[str, Any]) -> str:
    figures = {form: number(metrics.get(name)) for name, form in _BRIEF.items()}
    return (
        ", ".join(form.format(format_figure(value)) for form, value in figures.items() if value is not None)
        or "measured"
    )


def _cell(result: Mapping[str, Any], metric: str) -> str | None:
    if (value := number(result["metrics"].get(metric))) is None:
        return None
    if metric.endswith("_share"):
        return format_figure(value, "share")
    interval = mean_interval(launch_figures(result, metric)) if "throughput" in metric else None
    return format_figure(value) + (f" ±{(interval[1] / interval[0]) ** 0.5 - 1:.1%}" if interval else "")


def _names(runs: Sequence[Run]) -> list[tuple[str, str]]:
    """Each run's GPU and model. Where two cards or models share a name, their folders tell them apart."""

    def distinct(key: str, level: int) -> list[str]:
        folders = Counter(name for name, _ in {(run.raw[key], run.dir.parents[level].name) for run in runs})
        return [run.raw[key] if folders[run.raw[key]] == 1 else run.dir.parents[level].name for run in runs]

    points = [run.raw.get("point") or {} for run in runs]
    marks = [f" [{point['id']}]" if point.get("id") != point.get("workload") else "" for point in points]
    return [
        (gpu, model + mark) for gpu, model, mark in zip(distinct("gpu", 1), distinct("model", 0), marks, strict=True)
    ]


def show_runs(runs: Sequence[Run], analyses: bool = True) -> None:
    if not runs:
        return
    results, names = [run.raw for run in runs], _names(runs)
    columns = {title: [_cell(result, metric) for result in results] for title, metric in COLUMNS.items()}
    columns["Warnings"] = [" ".join(dict.fromkeys(w["code"] for w in result["warnings"])) or None for result in results]
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    rows = [
        (*name, result["status"], *cells)
        for name, result, *cells in zip(names, results, *columns.values(), strict=True)
    ]
    say()
    console().print(table(("GPU", "Model", "Status", *columns), rows, right=list(COLUMNS)))
    if any(cell and "±" in cell for cells in columns.values() for cell in cells):
        say("± is the 95% interval over launches.", style="dim")
    elif columns.keys() & {"Out tok/s", "In tok/s"}:
        say("One launch says nothing of the noise: --repeat 3 or more gives an interval.", style="dim")
    if columns.keys() & {"Of bandwidth", "Of compute"}:
        nominal = any((result.get("roofs") or {}).get("source") == "nominal" for result in results)
        limits = "nominal limits; 'llmdyno probe' measures the real ones" if nominal else "measured limits"
        say(f"Of bandwidth is decode, and of compute is prefill, against the cards' {limits}.", style="dim")
    show_problems(runs)
    for run, (gpu, model) in zip(runs, names, strict=True):
        if analyses and run.raw.get("traces"):
            from llmdyno.report.trace_summary import print_short_form

            say(f"\n{model} on {gpu}", style="bold")
            print_short_form(run.dir)
    say(f"\nResults: {runs[0].dir if len(runs) == 1 else runs[0].dir.parents[2]}")


def show_problems(runs: Sequence[Run]) -> None:
    """Each warning once, and each failure with its cause and its advice."""
    for code, message in dict.fromkeys((w["code"], w["message"]) for run in runs for w in run.raw["warnings"]):
        say(f"{code}: {message}", style="yellow")
    for run, (gpu, model) in zip(runs, _names(runs), strict=True):
        if failure := run.raw.get("failure"):
            say(f"\n{model} on {gpu}: {failure['cause']}", style="bold red")
            say(f"  {failure['evidence']}\n  {failure['advice']}\n  Log: {run.dir / 'cmd.log'}")
