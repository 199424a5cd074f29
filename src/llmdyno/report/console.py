"""Where output goes. With `--json`, standard output holds one JSON object and the rest goes to standard error."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 200  # a log file has no edge to wrap at
_FORCING_COLOUR = ("FORCE_COLOR", "TTY_COMPATIBLE")  # with these, Rich takes a pipe for a terminal
_json_mode = False


def use_json(wanted: bool) -> None:
    global _json_mode
    _json_mode = wanted


def json_wanted() -> bool:
    return _json_mode


def _stream(stderr: bool) -> TextIO:
    return sys.stderr if stderr or _json_mode else sys.stdout


def console(stderr: bool = False) -> "Console":
    """A console that reads no markup, so that users' text stays text."""
    from rich.console import Console

    file = _stream(stderr)
    width = None if file.isatty() or "COLUMNS" in os.environ else _PIPE_WIDTH
    return Console(file=file, width=width, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """Text from a file or a job, with nothing left in it that steers a terminal."""
    return _CONTROL.sub("?", str(text))


def say(text: str = "", style: str | None = None) -> None:
    _write_line(printable(text), style, stderr=False)


def warn(warnings: Iterable[Mapping[str, Any]]) -> None:
    for warning in warnings:
        text = printable(f"warning [{warning['code']}]: {warning['message']}")
        _write_line(text, "yellow", stderr=True)


def _write_line(text: str, style: str | None, stderr: bool) -> None:
    file = _stream(stderr)
    if file.isatty() or any(name in os.environ for name in _FORCING_COLOUR):
        console(stderr).print(text, style=style, soft_wrap=True)
    else:  # Rich would write the same, far more slowly
        file.write(text.expandtabs() + "\n")
        file.flush()


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> "Table":
    """A plain table. None shows as a dash, and the columns in `right` are aligned right."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        result.add_column(Text(printable(header)), justify="right" if header in right else "left", overflow="fold")
    for row in rows:
        result.add_row(*(c if isinstance(c, Text) else Text("-" if c is None else printable(c)) for c in row))
    return result


def print_json(value: Mapping[str, Any]) -> None:
    import msgspec

    try:  # when it indents, the json module is several times slower
        text = msgspec.json.format(json.dumps(value, allow_nan=False), indent=1)
    except msgspec.DecodeError:  # a name that is not UTF-8
        text = json.dumps(value, indent=1, allow_nan=False)
    print(text, flush=True)
