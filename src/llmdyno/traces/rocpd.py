"""rocprofv3's SQLite database. It is never written to, and only its kernel tables must be there."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from typing import Any

from llmdyno.errors import InputError
from llmdyno.traces.columns import KERNEL, MEMCPY, NONE, Device, Trace

_INSTRUCTIONS_PER_CHECK = 100_000
_INSTRUCTIONS_PER_BYTE = 5  # a view can loop for ever; reading a real table takes under one


class _Tables:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.names = [str(name) for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type != 'index'")]

    def rows(self, table: str, *columns: str) -> Iterator[tuple[Any, ...]]:
        """From the view of that name, else from the tables that add a uuid to it. A missing column reads as null."""
        for name in [table] if table in self.names else [n for n in self.names if n.startswith(f"{table}_")]:
            quoted = '"' + name.replace('"', '""') + '"'
            present = {row[1] for row in self.database.execute(f"PRAGMA table_info({quoted})")}
            selected = ", ".join(f'"{column}"' if column in present else "NULL" for column in columns)
            yield from self.database.execute(f"SELECT {selected} FROM {quoted}")

    def lookup(self, table: str, *columns: str) -> dict[tuple[Any, Any], list[Any]]:
        return {(guid, key): values for guid, key, *values in self.rows(table, "guid", "id", *columns)}


def read_rocpd(trace: Trace) -> None:
    path = trace.path.resolve()
    # `immutable` leaves no -shm or -wal file behind, but would hide the rows in a log that is already there.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "mode=ro&immutable=1"
    checks, allowed = count(), 20 + path.stat().st_size * _INSTRUCTIONS_PER_BYTE // _INSTRUCTIONS_PER_CHECK
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            database.set_progress_handler(lambda: next(checks) > allowed, _INSTRUCTIONS_PER_CHECK)
            # With this, SQLite reads a file that is shorter than its header says. It still cannot write.
            database.execute("PRAGMA writable_schema = ON")
            tables = _Tables(database)
            if not any(name.startswith("rocpd_kernel_dispatch") for name in tables.names):
                raise InputError(
                    f"{trace.path}: this database has no rocpd_kernel_dispatch table, so it is not from rocprofv3.",
                    "Record with 'rocprofv3 --kernel-trace'. The older .rpd format is not read.",
                )
            _read_gpu(tables, trace)
            _read_cpu(tables, trace)
    except (sqlite3.Error, UnicodeError) as error:
        if not len(trace.work) or "interrupted" in str(error):
            raise InputError(
                f"{trace.path}: the database cannot be read: {error}.", "Record or copy it again."
            ) from None
        trace.cut_off = True


def _read_gpu(tables: _Tables, trace: Trace) -> None:
    agents = tables.lookup("rocpd_info_agent", "type", "product_name", "name")
    trace.devices = {
        k: Device(str(name or ""), str(arch or "")) for (_, k), (t, name, arch) in agents.items() if t == "GPU"
    }
    symbols = tables.lookup("rocpd_info_kernel_symbol", "display_name")
    strings = tables.lookup("rocpd_string", "string")
    # rocpd keeps the profiler's internal correlation id as an event's stack id.
    links = {(guid, key): link for guid, key, link in tables.rows("rocpd_event", "guid", "id", "stack_id")}
    shared = ("guid", "start", "end", "event_id")
    for guid, start, end, event, kernel, agent, queue in tables.rows(
        "rocpd_kernel_dispatch", *shared, "kernel_id", "agent_id", "queue_id"
    ):
        name = trace.work_names[KERNEL, str(symbols.get((guid, kernel), [f"kernel {kernel}"])[0])]
        trace.work.add(start, end, name, trace.streams[agent, queue], links.get((guid, event)) or NONE)
    for guid, start, end, event, text, target, origin in tables.rows(
        "rocpd_memory_copy", *shared, "name_id", "dst_agent_id", "src_agent_id"
    ):
        name = trace.work_names[MEMCPY, str(strings.get((guid, text), ["copy"])[0])]
        lane = trace.streams[target if target in trace.devices else origin, "copy"]
        trace.work.add(start, end, name, lane, links.get((guid, event)) or NONE)


def _read_cpu(tables: _Tables, trace: Trace) -> None:
    strings = {key: str(text) for key, (text,) in tables.lookup("rocpd_string", "string").items()}
    events = tables.lookup("rocpd_event", "stack_id", "category_id", "extdata")
    for guid, start, end, event, text, process, thread in tables.rows(
        "rocpd_region", "guid", "start", "end", "event_id", "name_id", "pid", "tid"
    ):
        link, category, extra = events.get((guid, event), (None, None, None))
        name, lane = strings.get((guid, text), ""), trace.threads[(guid, process), thread]
        if strings.get((guid, category), "").startswith("MARKER"):
            trace.annotations.add(start, end, trace.names[_message(extra) or name], lane)
        else:
            trace.calls.add(start, end, trace.names[name], lane, link or NONE)


def _message(extra: Any) -> str:
    try:
        return str(json.loads(extra)["message"])
    except (ValueError, TypeError, KeyError):
        return ""
