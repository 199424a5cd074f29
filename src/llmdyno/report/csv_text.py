"""CSV in which users' text stays text."""

import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from llmdyno.report.rows import METRICS_GROUP, Table

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_EMPTY = '""'
_LINE_END = "\r\n"


def spreadsheet_cell(value: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe stands before it."""
    if not isinstance(value, str):
        return value
    text = value.replace("\0", "")
    return f"'{text}" if _FORMULA.match(text) else text


@lru_cache(maxsize=4096, typed=True)
def _cell(value: object) -> str:
    """Where the list separator is a semicolon, text outside quotes would be split into cells of its own."""
    if value is None:
        return _EMPTY
    if isinstance(value, int | float):
        return str(value)
    text = str(spreadsheet_cell(str(value)))
    return '"' + text.replace('"', '""') + '"'


def _figures(values: Iterable[object]) -> str:
    """A JSON list of numbers is a line of CSV, and msgspec writes one many times faster than Python does."""
    return msgspec.json.encode(list(values))[1:-1].decode().replace("null", _EMPTY)


def csv_lines(lines: Iterable[Iterable[object]]) -> str:
    return "".join(",".join(map(_cell, line)) + _LINE_END for line in lines)


def render_csv(table: Table) -> str:
    if not table.rows:
        return ""
    lines = [",".join(map(_cell, table.columns))]
    groups = [(at, keys) for at, keys in enumerate(table.keys) if keys]
    for row in table.rows:
        parts = []
        for at, keys in groups:
            cells = row[at]
            if at == METRICS_GROUP:
                parts.append(_figures(map(cells.get, keys)))
            else:
                parts.append(",".join(map(_cell, map(cells.get, keys))))
        lines.append(",".join(parts))
    lines.append("")
    return _LINE_END.join(lines)
