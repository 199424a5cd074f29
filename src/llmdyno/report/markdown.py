"""The report as Markdown: the same tables as the HTML, with no plots."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from llmdyno.analysis.statistics import mean_interval
from llmdyno.analysis.untyped import launch_figures
from llmdyno.analysis.workloads import load_text
from llmdyno.errors import Notice
from llmdyno.metrics import describe, format_figure, format_metric
from llmdyno.report import details
from llmdyno.report.markup import code_block, escape, titled_table
from llmdyno.report.overview import Overview
from llmdyno.results.pooling import pooled
from llmdyno.results.store import Run

Result = Mapping[str, Any]
Rows = Iterator[list[object]]

ROWS = 200
_FIGURES = ("median_ttft_ms", "median_tpot_ms", "avg_power_w", "joules_per_output_token")
_SHARES = ("decode_bandwidth_share", "prefill_compute_share")


def _codes(result: Result) -> str:
    return ", ".join(dict.fromkeys(warning["code"] for warning in result["warnings"]))


def _name(result: Result) -> str:
    parts = (result["model"], result["gpu"], result.get("engine"), result.get("label"), load_text(result))
    return " · ".join(filter(None, parts))


def _entry(overview: Overview, index: int, named: bool = False) -> str:
    result, metric = overview.results[index], overview.metrics[index]
    text = f"{result.get('side') or result.get('label') or result.get('engine')}: " if named else ""
    if result["status"] != "ok":
        return f"{text}❌ {(result.get('failure') or {}).get('cause') or result['status']}"
    text += format_metric(result["metrics"], metric) if metric else "no figures"
    if interval := mean_interval(launch_figures(result, metric) if metric else []):
        text += f" ({format_figure(interval[0])} to {format_figure(interval[1])})"
    if load := load_text(result):
        text += f" at {load}"
    return text + (f" ⚠ {codes}" if (codes := _codes(result)) else "")


def _matrix(overview: Overview) -> Rows:
    for row in overview.matrix:
        cells = ("; ".join(_entry(overview, index, len(cell) > 1) for index in cell) or None for cell in row["cells"])
        yield [row["model"], row["work"], *cells]


def _figures(overview: Overview, indexes: list[int], names: Sequence[str]) -> tuple[list[str], Rows]:
    results = [overview.results[index] for index in indexes]
    present = [name for name in names if any(result["metrics"].get(name) for result in results)]
    rows: Rows = (
        [_name(result), *(format_metric(result["metrics"], name) for name in present), _codes(result)]
        for result in (results if present else [])
    )
    return ["Run", *(describe(name)[0] for name in present), "Warnings"], rows


def _failures(overview: Overview) -> Rows:
    for result in (overview.results[index] for index in overview.failures[:ROWS]):
        failure = result.get("failure") or {"cause": result["status"]}
        yield [_name(result), *map(failure.get, ("cause", "evidence", "advice"))]


def _history(overview: Overview) -> Rows:
    for row in overview.histories[:ROWS]:
        before, newest = row["runs"][-2:]
        step = f"{row['ratio'] - 1:+.1%}" if row["ratio"] else None
        entries = (_entry(overview, index) for index in (before, newest))
        yield [_name(overview.results[newest]), len(row["runs"]), *entries, step, row["verdict"]]


def _sweep(overview: Overview, sweep: Mapping[str, Any]) -> Rows:
    places = {point["run"]: "knee" if point["knee"] else "yes" * point["front"] for point in sweep["tradeoffs"]}
    for curve in sweep["curves"]:
        for index in curve["runs"]:
            latencies = (format_metric(overview.results[index]["metrics"], name) for name in _FIGURES[:2])
            yield [curve["name"], _entry(overview, index), *latencies, places.get(index)]


def _times(runs: Sequence[Run]) -> Rows:
    for run in runs:
        if (profile := details.profile(run)) and profile.get("parts"):
            parts = ", ".join(f"{part['name']} {part['share']:.0%}" for part in profile["parts"][:5])
            total, busy = profile["timeline"]["total_us"], profile["timeline"]["busy_us"]
            finding = next((finding["message"] for finding in profile["findings"]), None)
            yield [_name(run.raw), f"{busy / total:.0%}" if total else None, parts, finding, _codes(profile)]


def render_markdown(runs: Sequence[Run], title: str, warnings: Sequence[Notice] = ()) -> str:
    runs = pooled(runs)
    overview = Overview([run.raw for run in runs])
    current = [runs[index] for index in overview.current[:ROWS]]
    doubts = [*warnings, *(warning for run in current for warning in run.raw["warnings"])]
    roofs = list(dict.fromkeys(name for index in overview.limits for name in overview.results[index]["metrics"]))
    tables: list[tuple[Any, ...]] = [
        ("Results", ["Model", "Work", *overview.gpus], _matrix(overview)),
        ("Failures", ["Run", "Cause", "Evidence", "What to do"], _failures(overview)),
        ("Latency, energy and the limit", *_figures(overview, overview.current[:ROWS], (*_FIGURES, *_SHARES))),
        *(
            (f"Sweep of {s['model']}, {s['work']}", ["Server", "Output", "TTFT", "TPOT", "Pareto"], _sweep(overview, s))
            for s in overview.sweeps[:ROWS]
        ),
        ("History", ["Run", "Runs", "Before", "Newest", "Step", "Verdict"], _history(overview)),
        ("Where the time went", ["Run", "GPU busy", "Work", "First finding", "Warnings"], _times(current)),
        ("Card limits", *_figures(overview, overview.limits, [n for n in roofs if "_flops" in n or "bandwidth" in n])),
        ("Warnings", ["Code", "Message"], list(dict.fromkeys((w["code"], w.get("message")) for w in doubts))[:ROWS]),
    ]
    lines = [f"# {escape(title)}", "", f"Runs: {len(runs):,}, of which {len(overview.failures):,} did not finish."]
    lines += ["A figure is the median of its launches, and in brackets the 95% interval of their mean.", ""]
    for heading, headers, rows in tables:
        lines += titled_table(heading, headers, rows, level=2)
    if commands := dict.fromkeys(filter(None, (run.raw.get("setup", {}).get("command") for run in current))):
        lines += ["## How to repeat them", "", *code_block("\n".join(commands))]
    return "\n".join(lines)
