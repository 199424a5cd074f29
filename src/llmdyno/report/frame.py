"""Runs as flat rows: the one form behind CSV, JSON and the DataFrame."""

import csv
import io
import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from llmdyno.analysis.pareto import gpu_count
from llmdyno.analysis.selection import select_runs
from llmdyno.analysis.statistics import mean_interval
from llmdyno.analysis.untyped import headline, launch_figures
from llmdyno.metrics import number
from llmdyno.results.store import Run

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]
PathLike = str | os.PathLike[str]

_IDENTITY = ("id", "batch", "label", "created", "gpu", "model", "engine", "status")
_POINT = ("workload", "isl", "osl", "conc", "rate", "batch_size")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


def _plain(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False) if value else None
    return number(value) if isinstance(value, float) else value


def _parts(run: Run, launch: Mapping[str, Any] | None) -> tuple[Row, Row, Row]:
    """What a run is, its figures, and where they came from."""
    result = run.raw
    point, setup, failure = result.get("point", {}), result.get("setup", {}), result.get("failure") or {}
    front = {key: result.get(key) for key in _IDENTITY} | {"point": point.get("id")}
    front |= {key: point.get(key) for key in _POINT} | {"gpu_count": gpu_count(result)}
    if launch is None:
        metric = headline(result)
        figures = launch_figures(result, metric) if metric else []
        low, high = mean_interval(figures) or (None, None)
        front |= {"launches": len(figures), "headline": metric, "interval_low": low, "interval_high": high}
    else:
        front |= {"status": launch.get("status"), "launch": launch.get("index")}
    source = result if launch is None else launch
    back = {
        "warnings": " ".join(dict.fromkeys(warning["code"] for warning in result["warnings"])),
        "warning_messages": " | ".join(warning.get("message", "") for warning in result["warnings"]),
        "unmeasured": source.get("unmeasured"),
        **{key: failure.get(key) for key in ("cause", "evidence", "advice")},
        **{key: setup.get(key) for key in ("runtime", "image", "image_digest", "revision", "settings", "args", "env")},
        **{f"{name}_version": version for name, version in setup.get("versions", {}).items()},
        "host": result.get("hardware", {}).get("host"),
        "command": setup.get("command"),
        "dir": str(run.dir),
    }
    return front, {name: number(value) for name, value in source.get("metrics", {}).items()}, back


def flat_rows(runs: Iterable[Run], per_launch: bool = False) -> list[Row]:
    """Every row has every column. A script's metric that bears one of our columns' names gets `metric_` before it."""
    parts = []
    for run in runs:
        timed = [launch for launch in run.raw.get("launches", []) if launch.get("kind", "timed") == "timed"]
        parts += [_parts(run, launch) for launch in timed] if per_launch else [_parts(run, None)]
    front, figures, back = (list(dict.fromkeys(key for part in parts for key in part[at])) for at in range(3))
    renamed = {name: f"metric_{name}" if name in front or name in back else name for name in figures}
    return [
        {key: _plain(own.get(key)) for key in front}
        | {column: metrics.get(name) for name, column in renamed.items()}
        | {key: _plain(origin.get(key)) for key in back}
        for own, metrics, origin in parts
    ]


def spreadsheet_cell(value: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe stands before it."""
    if not isinstance(value, str):
        return value
    text = value.replace("\0", "")
    return f"'{text}" if _FORMULA.match(text) else text


def render_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    # Where the list separator is a semicolon, text outside quotes would be split into cells of its own.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(spreadsheet_cell, line) for line in [*rows[:1], *(row.values() for row in rows)])
    return text.getvalue()


def load_runs(
    path: PathLike | Iterable[PathLike] | None = None, *more: PathLike, per_launch: bool = False
) -> "pandas.DataFrame":
    """A row for each run below one or more folders, by default the workspace's. Ids and labels name runs too.

    A damaged run gives a Python warning, is listed in `attrs["warnings"]`, and hides no other.
    """
    import pandas

    given = [] if path is None else [path] if isinstance(path, str | os.PathLike) else list(path)
    selection = select_runs([*given, *more])
    for warning in selection.warnings:
        warnings.warn(warning["message"], stacklevel=2)
    rows = flat_rows(selection.runs, per_launch)
    frame = pandas.DataFrame(rows, columns=list(rows[0] if rows else _IDENTITY))
    frame["created"] = pandas.to_datetime(frame["created"], utc=True, errors="coerce", format="ISO8601")
    for name in {name for run in selection.runs for name in run.raw["metrics"]} & set(frame.columns):
        if frame[name].isna().all():
            frame[name] = frame[name].astype(float)
    frame.attrs["warnings"] = selection.warnings
    return frame
