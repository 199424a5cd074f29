"""Runs as flat rows: the one form behind CSV, JSON and the DataFrame."""

import csv
import io
import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from llmdyno.analysis.selection import select_runs
from llmdyno.analysis.statistics import mean_interval
from llmdyno.metrics import number
from llmdyno.report.columns import marks
from llmdyno.results.result import Launch, Result
from llmdyno.results.store import Run

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]
PathLike = str | os.PathLike[str]

_IDENTITY = ("id", "batch", "label", "created", "gpu", "model", "engine", "status")
_SETUP = ("runtime", "image", "image_digest", "revision", "settings", "args", "env")
_SIZES = ("isl", "osl", "conc", "rate", "batch_size")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


def _plain(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False) if value else None
    return number(value) if isinstance(value, float) else value


def _front(result: Result) -> Row:
    """What a run is."""
    point = result.point
    row = {key: getattr(result, key) for key in _IDENTITY}
    row["point"] = point.id or None
    row["workload"] = point.workload or None
    row |= {key: getattr(point, key, None) for key in _SIZES}
    return row | {"gpu_count": result.gpu_count}


def _summary(result: Result) -> Row:
    metric = result.headline()
    figures = result.figures(metric) if metric else []
    low, high = mean_interval(figures) or (None, None)
    return {"launches": len(figures), "headline": metric, "interval_low": low, "interval_high": high}


def _parts(run: Run, launch: Launch | None) -> tuple[Row, Row, Row]:
    """What a run is, its figures, and where they came from."""
    result, setup = run.result, run.result.setup
    front = _front(result)
    front |= _summary(result) if launch is None else {"status": launch.status, "launch": launch.index}
    source = result if launch is None else launch
    failure: Mapping[str, object] = result.failure or {}
    back = {
        "warnings": " ".join(marks(result)),
        "warning_messages": " | ".join(warning["message"] for warning in result.warnings),
        "unmeasured": source.unmeasured,
        **{key: failure.get(key) for key in ("cause", "evidence", "advice")},
        **{key: getattr(setup, key) for key in _SETUP},
        **{f"{name}_version": version for name, version in setup.versions.items()},
        "host": result.hardware.host,
        "command": setup.command,
        "dir": str(run.dir),
    }
    return front, {name: number(value) for name, value in source.metrics.items()}, back


def flat_rows(runs: Iterable[Run], per_launch: bool = False) -> list[Row]:
    """Every row has every column. A script's metric that bears one of our columns' names gets `metric_` before it."""
    parts = []
    for run in runs:
        timed = [launch for launch in run.result.launches if launch.is_timed]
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
    for name in {name for run in selection.runs for name in run.result.metrics} & set(frame.columns):
        if frame[name].isna().all():
            frame[name] = frame[name].astype(float)
    frame.attrs["warnings"] = selection.warnings
    return frame
