"""An analysis's tables as CSV."""

import json
from pathlib import Path
from typing import Any

from llmdyno.errors import Notice
from llmdyno.files import write_atomically
from llmdyno.report.csv_text import csv_lines
from llmdyno.traces.result import TABLES, Analysis


def csv_text(rows: list[dict[str, Any]], warnings: list[Notice]) -> str:
    """Warnings follow their figures, as a column of codes."""
    codes = " ".join(dict.fromkeys(warning["code"] for warning in warnings))
    flat = [{key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in row.items()} for row in rows]
    marked = [row | {"warnings": codes} for row in flat]
    return csv_lines([*marked[:1], *(row.values() for row in marked)])


def write_tables(analysis: Analysis, folder: Path) -> list[Path]:
    tables = {"timeline": [analysis.timeline] if analysis.paths else []} | {
        name: analysis.rows(name) for name in TABLES
    }
    written = {folder / f"{name}.csv": rows for name, rows in tables.items() if rows}
    for path, rows in written.items():
        write_atomically(path, csv_text(rows, analysis.warnings))
    return list(written)
