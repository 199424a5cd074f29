"""Serving results in the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from llmdyno.analysis.pareto import Tradeoff, curve_of, gpu_count, tradeoffs
from llmdyno.config.sweep_values import spell_lengths
from llmdyno.metrics import format_figure
from llmdyno.report.console import console, say, table

Result = Mapping[str, Any]

_LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2el": "End to end"}


def show_load(metrics: Mapping[str, Any]) -> None:
    def figure(name: str, unit: str = "") -> str:
        return format_figure(metrics.get(name), unit)

    failed = f", {metrics['failed']:,} failed" if metrics.get("failed") else ""
    say(f"{metrics['completed']:,} requests completed{failed}, in {figure('duration', 's')}", "bold")
    if not metrics["completed"]:
        return
    lines = {
        "Throughput": [
            ("output_throughput", "output tok/s"),
            ("total_token_throughput", "tok/s with input"),
            ("request_throughput", "req/s"),
        ],
        "Within limits": [("request_goodput", "req/s"), ("goodput_share", "share")],
        "KV cache at most": [("max_kv_cache_usage", "share")],
        "Queue": [("mean_requests_waiting", "waiting on average"), ("max_requests_waiting", "at most")],
        "Speculation": [
            ("spec_decode_acceptance_rate", "% accepted"),
            ("spec_decode_acceptance_length", "tokens a step"),
        ],
    }
    for title, parts in lines.items():
        if shown := [figure(name, unit) for name, unit in parts if metrics.get(name) is not None]:
            say(f"{title}: {', '.join(shown)}")
    ranks = [name.removesuffix("_e2el_ms") for name in metrics if name.endswith("_e2el_ms") and name != "std_e2el_ms"]
    rows = [
        [title, *(figure(f"{rank}_{name}_ms") for rank in ranks)]
        for name, title in _LATENCIES.items()
        if metrics.get(f"mean_{name}_ms") is not None
    ]
    say()
    console().print(table(["Latency, ms", *ranks], rows, right=ranks))
    say()


def show_trials(trials: Sequence[Mapping[str, Any]]) -> None:
    if not trials:
        return
    headers = ["Streams", "Within limits", "Output tok/s", "p90 TTFT ms", "p90 TPOT ms", "p90 E2E ms"]
    names = ("output_throughput", "p90_ttft_ms", "p90_tpot_ms", "p90_e2el_ms")
    best = max((trial["conc"] for trial in trials if trial["passed"]), default=None)
    rows = [
        [
            trial["conc"],
            format_figure(trial["goodput_share"], "share"),
            *(format_figure(trial[name]) for name in names),
            "the highest that passes" if trial["conc"] == best else "passes" if trial["passed"] else "fails",
        ]
        for trial in sorted(trials, key=lambda trial: trial["conc"])
    ]
    console().print(table([*headers, ""], rows, right=headers))
    say()


def spell_load(point: Mapping[str, Any]) -> str:
    if point.get("search") and not point.get("conc"):
        return f"slo {point['search']['lowest']}..{point['search']['highest']}"
    return f"{point['rate']:g}/s" if point.get("rate") else str(point.get("conc"))


def spell_shape(point: Mapping[str, Any]) -> str:
    isl, osl = point.get("isl"), point.get("osl")
    parts = [point["dataset"] + (f"/{osl}" if osl else "") if point.get("dataset") else spell_lengths(isl, osl)]
    parts += [f"{point['prefix_len']} shared"] if point.get("prefix_len") else []
    return ", ".join(parts + ([f"{point['pictures']} pictures"] if point.get("pictures") else []))


def show_sweep(results: Iterable[Result]) -> None:
    """A table for each card, model and shape, with the Pareto front marked."""
    curves: dict[tuple[Any, ...], list[Result]] = {}
    for result in results:
        curves.setdefault(curve_of(result), []).append(result)
    for key, members in curves.items():
        members.sort(
            key=lambda r: (r["point"].get("server", ""), r["point"].get("rate", 0), r["point"].get("conc") or 0)
        )
        traded = {id(found.result): found for found in tradeoffs(members).get(key, [])}
        say(f"\n{members[0]['model']} on {key[0]}, {spell_shape(members[0]['point'])}", "bold")
        rows = [_row(result, traded.get(id(result))) for result in members]
        headers = [name for name in rows[0] if any(row[name] not in ("", "-") for row in rows)]
        console().print(table(headers, ([row[name] for name in headers] for row in rows), right=list(rows[0])[1:-2]))
        if len(traded) > 2 and not any(found.knee for found in traded.values()):
            say("The knee, where the product of the two speeds peaks, lies outside these loads.", "dim")
        for result in members:
            if result.get("trials"):
                say(f"\nThe search{f' for {server}' if (server := result['point'].get('server')) else ''}:")
                show_trials(result["trials"])


def _row(result: Result, traded: Tradeoff | None) -> dict[str, str]:
    point, metrics = result["point"], result["metrics"]
    total = metrics.get("total_token_throughput")
    notes = [warning["code"] for warning in result["warnings"]]
    if result["status"] != "ok":
        notes.insert(0, f"{result['status']}: {(result.get('failure') or {}).get('cause', 'unknown')}")
    return {
        "Server": point.get("server", ""),
        "Load": spell_load(point | {"conc": point.get("conc") or round(metrics.get("slo_concurrency") or 0)}),
        "tok/s/GPU": format_figure(total and total / gpu_count(result)),
        "tok/s/user": format_figure((traded and traded.per_user) or None),
        "Output tok/s": format_figure(metrics.get("output_throughput")),
        "TTFT ms": format_figure(metrics.get("median_ttft_ms")),
        "p99 TTFT": format_figure(metrics.get("p99_ttft_ms")),
        "TPOT ms": format_figure(metrics.get("median_tpot_ms")),
        "E2E ms": format_figure(metrics.get("median_e2el_ms")),
        "In limits": format_figure(metrics.get("goodput_share"), "share"),
        "KV": format_figure(metrics.get("max_kv_cache_usage"), "share"),
        "Pareto": "" if not traded else "knee" if traded.knee else "front" if traded.on_front else "",
        "Notes": ", ".join(dict.fromkeys(notes)),
    }
