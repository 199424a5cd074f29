"""rocprofv3's CSV: `<prefix>kernel_trace.csv`, with the files of the same prefix beside it."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from llmdyno.errors import InputError
from llmdyno.traces.columns import KERNEL, MEMCPY, NONE, Device, Trace
from llmdyno.traces.source import Source

_TIMES = ("start_timestamp", "end_timestamp")
_INTEGER = re.compile(r"(\d{1,19}|\d{1,3}(?:[,. '\u00a0\u202f]\d{3}){2,6})(?:[.,]0+)?")
_SCIENTIFIC = re.compile(r"(\d)[.,](\d+)E\+(\d\d)", re.IGNORECASE)
_MAX_TITLE_LINES = 20


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.replace('"', "").strip().lower())


def _header(line: str, needed: tuple[str, ...]) -> tuple[str, list[str]] | None:
    for delimiter in ",;\t|":
        columns = [_column(cell) for cell in line.split(delimiter)]
        if all(name in columns for name in needed):
            return delimiter, columns
    return None


def has_kernel_header(head: bytes) -> bool:
    lines = head.decode(errors="replace").splitlines()[:_MAX_TITLE_LINES]
    return any(_header(line, ("kernel_name", *_TIMES)) and "counter_name" not in line.lower() for line in lines)


def _rows(path: Path, needed: tuple[str, ...], trace: Trace) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers and rows, by lower-case column name: the columns differ between releases."""
    source = Source(path)
    lines = (line.decode(errors="replace") for batch in source.lines() for line in batch)
    for title_lines, line in enumerate(lines, 1):  # noqa: B007
        if header := _header(line, needed):
            break
    else:
        return
    delimiter, columns = header
    width = max(index for index, name in enumerate(columns) if name) + 1
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # templates make long kernel names
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    short = False
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not cells[0].startswith("#") and _column(cells[0]) != columns[0]:
                trace.unreadable += short
                short = len(cells) < width
                if any(map(str.strip, cells[width:])):
                    trace.unreadable += 1
                elif not short:
                    yield title_lines + reader.line_num, dict(zip(columns, map(str.strip, cells), strict=False))
    except csv.Error as error:
        raise InputError(
            f"{path}:{title_lines + reader.line_num}: {error}.", "Use the file as rocprofv3 wrote it."
        ) from None
    trace.cut_off |= short or source.damaged


def _integer(text: str) -> int | None:
    if len(text) < 20 and text.isdecimal():
        return int(text)
    if (power := _SCIENTIFIC.fullmatch(text)) and len(power[2]) == int(power[3]):  # no digit was lost
        return int(power[1] + power[2])
    found = _INTEGER.fullmatch(text)
    return int(re.sub(r"\D", "", found[1])) if found else None


def _spans(path: Path, name: str, trace: Trace) -> Iterator[tuple[int, int, int, dict[str, str]]]:
    for line, row in _rows(path, (name, *_TIMES), trace):
        start, end = _integer(row["start_timestamp"]), _integer(row["end_timestamp"])
        if start is not None and end is not None and row[name]:
            yield start, end, _integer(row.get("correlation_id", "")) or NONE, row
        elif rounded := _SCIENTIFIC.search(f"{row['start_timestamp']} {row['end_timestamp']}"):
            raise InputError(
                f"{path}:{line}: a timestamp was rounded, as by a spreadsheet ('{rounded[0]}').",
                "Use the file as rocprofv3 wrote it.",
            )
        else:
            trace.unreadable += 1


def _agent(text: str) -> str:
    return text.removeprefix("Agent").strip()


def read_csv(trace: Trace) -> None:
    def sibling(name: str) -> list[Path]:
        path = trace.path.with_name(trace.path.name.replace("kernel_trace", name))
        return [path] if path != trace.path and path.is_file() and not path.is_symlink() else []

    for start, end, link, row in _spans(trace.path, "kernel_name", trace):
        lane = trace.streams[_agent(row.get("agent_id", "")), row.get("queue_id")]
        trace.work.add(start, end, trace.work_names[KERNEL, row["kernel_name"]], lane, link)
    gpus = {agent for agent, _ in trace.streams}
    for path in sibling("memory_copy_trace"):
        for start, end, link, row in _spans(path, "direction", trace):
            target, origin = (_agent(row.get(f"{side}_agent_id", "")) for side in ("destination", "source"))
            lane = trace.streams[origin if origin in gpus and target not in gpus else target, "copy"]
            trace.work.add(start, end, trace.work_names[MEMCPY, row["direction"]], lane, link)
    for table, spans in (("hip_api_trace", trace.calls), ("marker_api_trace", trace.annotations)):
        for path in sibling(table):
            for start, end, link, row in _spans(path, "function", trace):
                thread = trace.threads[row.get("process_id"), row.get("thread_id")]
                spans.add(start, end, trace.names[row["function"]], thread, link)
    for path in sibling("agent_info"):
        for _, row in _rows(path, ("node_id", "agent_type", "name"), trace):
            if row["agent_type"] == "GPU":
                device = Device(row.get("product_name", ""), row["name"], _integer(row.get("cu_count", "")))
                trace.devices[row.get("logical_node_id", row["node_id"])] = device
