"""The one form that every reader produces: spans of integer nanoseconds, with their names interned."""

import struct
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

KERNEL, MEMCPY, MEMSET = "kernel", "gpu_memcpy", "gpu_memset"
NONE = -1
_ROW = struct.Struct("7q")
T = TypeVar("T", bound=Hashable)


class Interned(dict[T, int], Generic[T]):
    """Gives each new value the next number. `by_number` leads back."""

    def __init__(self) -> None:
        self.by_number: list[T] = []

    def __missing__(self, value: T) -> int:
        self[value] = number = len(self)
        self.by_number.append(value)
        return number


class _Column:
    def __init__(self, index: int) -> None:
        self.index = index

    def __get__(self, spans: "Spans", _owner: type) -> Sequence[int]:
        return spans.columns[self.index]


class Spans:
    """Rows are added while reading; the first look at a column freezes them."""

    start, end, name, lane, correlation, external, detail = map(_Column, range(7))

    def __init__(self) -> None:
        self._rows = bytearray()
        self.left_out = 0  # rows that end before they start, or whose numbers are no 64-bit integers

    def add(
        self, start: int, end: int, name: int, lane: int, correlation: int = NONE, external: int = NONE, detail: int = 0
    ) -> None:
        try:
            if 0 <= end - start < 2**62:
                self._rows += _ROW.pack(start, end, name, lane, correlation, external, detail)
                return
        except (struct.error, TypeError):
            pass
        self.left_out += 1

    def __len__(self) -> int:
        return len(self._rows) // _ROW.size

    @cached_property
    def columns(self) -> list[Sequence[int]]:
        numbers = memoryview(self._rows).cast("q")
        return [numbers[index::7] for index in range(7)]


class Inputs(NamedTuple):
    """An operator's inputs, as the JSON text of three lists. Few are ever decoded."""

    dims: bytes = b""
    types: bytes = b""
    values: bytes = b""


class Device(NamedTuple):
    name: str = ""
    arch: str = ""
    compute_units: int | None = None
    memory_bytes: int | None = None


@dataclass
class Trace:
    path: Path
    format: str
    rank: int | None = None
    devices: dict[object, Device] = field(default_factory=dict)

    work: Spans = field(default_factory=Spans)  # on the GPU; `detail` is a grid
    calls: Spans = field(default_factory=Spans)  # of the CUDA or HIP runtime
    operators: Spans = field(default_factory=Spans)  # `detail` is their inputs
    annotations: Spans = field(default_factory=Spans)
    overhead: Spans = field(default_factory=Spans)  # what the profiler says that it spent on itself

    work_names: Interned[tuple[str, str]] = field(default_factory=Interned)  # kind and name
    streams: Interned[tuple[object, object]] = field(default_factory=Interned)  # the lanes of work: device and stream
    grids: Interned[bytes] = field(default_factory=Interned)
    names: Interned[str] = field(default_factory=Interned)
    threads: Interned[tuple[object, object]] = field(default_factory=Interned)  # the other lanes: process and thread
    inputs: Interned[tuple[bytes, bytes, bytes]] = field(default_factory=Interned)

    stack_events: int = 0
    cut_off: bool = False
    joined: bool = False  # another document follows the one that was read
    repaired: bool = False  # some of its JSON is invalid
    unreadable: int = 0

    def __post_init__(self) -> None:
        self.grids[b""], self.inputs[Inputs()]  # number 0 means "not recorded"

    @property
    def left_out(self) -> int:
        return self.unreadable + sum(s.left_out for s in (self.work, self.calls, self.operators, self.annotations))
