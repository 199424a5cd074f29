"""A sweep's plan in the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from llmdyno.plan.sweep import Skipped
from llmdyno.report.console import console, say, table
from llmdyno.report.serving_tables import spell_load, spell_shape
from llmdyno.units import format_duration
from llmdyno.workloads.serving import ServingPoint


def show_points(points: Sequence[Mapping[str, Any]]) -> None:
    """A row for each server and shape, with its loads."""
    rows: dict[tuple[str, ...], list[Mapping[str, Any]]] = {}
    for point in points:
        others = [word for word in point.get("server", "").split() if word not in (point["key"], point["engine"])]
        server = " ".join(dict.fromkeys([point["engine"] or "vllm", f"tp={point['tp']}", *others]))
        row = (
            point["key"],
            point["model"],
            server,
            spell_shape(ServingPoint.from_json(point)),
            ", ".join(point.get("gpus", ())),
        )
        rows.setdefault(row, []).append(point)
    if rows:
        cells = [(*row[:4], _loads(members), row[4]) for row, members in rows.items()]
        headers = ["Key", "Model", "Server", "Lengths", "Loads", *(["GPU"] if "gpus" in points[0] else [])]
        console().print(table(headers, (row[: len(headers)] for row in cells)))


def _loads(points: Sequence[Mapping[str, Any]]) -> str:
    return " ".join(spell_load(ServingPoint.from_json(point)) for point in points)


def show_skipped(skipped: Sequence[Skipped]) -> None:
    reasons: dict[str, list[str]] = {}
    for skip in skipped:
        reasons.setdefault(skip.reason, []).append(skip.title + (f" on {skip.gpu}" if skip.gpu else ""))
    for reason, titles in reasons.items():
        say(f"Skipped, as {reason}: {', '.join(dict.fromkeys(titles))}", style="dim")


def show_estimate(points: int, launches: int, seconds: float, basis: str) -> None:
    counts = f"{points:,} point{'s' * (points != 1)} in {launches:,} launch{'es' * (launches != 1)}"
    say(
        f"{counts}: roughly {format_duration(seconds)} besides downloads, going by {basis}." if points else f"{counts}."
    )
