"""rocprofv3's JSON. Records refer to name tables that may come before or after them, so names are filled in last."""

from typing import Any

import msgspec

from llmdyno.traces.columns import KERNEL, MEMCPY, NONE, Device, Spans, Trace
from llmdyno.traces.jsonstream import JsonStream

_GPU_AGENT = 2


class _Handle(msgspec.Struct, gc=False, frozen=True):
    handle: int = 0


class _Correlation(msgspec.Struct, gc=False, frozen=True):
    internal: int = NONE


class _Dispatch(msgspec.Struct, gc=False, frozen=True):
    kernel_id: int = 0
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()


class _Record(msgspec.Struct, gc=False):
    start_timestamp: int
    end_timestamp: int
    kind: int = 0
    operation: int = 0
    thread_id: int = 0
    correlation_id: _Correlation = _Correlation()
    dispatch_info: _Dispatch = _Dispatch()
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()


class _Symbol(msgspec.Struct, gc=False):
    kernel_id: int
    formatted_kernel_name: str = ""
    kernel_name: str = ""


class _Agent(msgspec.Struct):
    id: _Handle
    type: int = 0
    name: str = ""
    product_name: str = ""
    cu_count: int | None = None


class _Kind(msgspec.Struct):
    operations: list[str] = []


class _Message(msgspec.Struct, gc=False):
    key: int
    value: str


class _Process:
    def __init__(self) -> None:
        self.records = {key: Spans() for key in ("kernel_dispatch", "memory_copy", "hip_api", "marker_api")}
        self.symbols: dict[int, str] = {}
        self.gpus: dict[int, Device] = {}
        self.kinds: list[_Kind] = []
        self.messages: dict[int, str] = {}

    def read(self, stream: JsonStream) -> None:
        def each(element: type) -> Any:
            return (item for batch in stream.batches(element) for item in batch)

        for key in stream.keys():  # noqa: SIM118
            if key == "kernel_symbols":
                self.symbols.update((s.kernel_id, s.formatted_kernel_name or s.kernel_name) for s in each(_Symbol))
            elif key == "agents":
                gpus = (agent for agent in each(_Agent) if agent.type == _GPU_AGENT)
                self.gpus.update((a.id.handle, Device(a.product_name, a.name, a.cu_count)) for a in gpus)
            elif key in ("strings", "buffer_records"):
                for table in stream.keys():  # noqa: SIM118
                    if key == "buffer_records" and table in self.records:
                        self._keep(table, each(_Record))
                    elif table == "buffer_records":
                        self.kinds = list(each(_Kind))
                    elif table == "marker_api":
                        self.messages.update((message.key, message.value) for message in each(_Message))
                    else:
                        stream.skip()
            else:
                stream.skip()

    def _keep(self, table: str, records: Any) -> None:
        add = self.records[table].add
        for record in records:
            start, end, link = record.start_timestamp, record.end_timestamp, record.correlation_id.internal
            if table == "kernel_dispatch":
                info = record.dispatch_info
                add(start, end, info.kernel_id, info.agent_id.handle, link, NONE, info.queue_id.handle)
            elif table == "memory_copy":
                add(
                    start,
                    end,
                    record.operation,
                    record.dst_agent_id.handle,
                    link,
                    record.src_agent_id.handle,
                    record.kind,
                )
            else:
                add(start, end, record.operation, record.thread_id, link, NONE, record.kind)

    def _operation(self, kind: int, operation: int) -> str:
        names = self.kinds[kind].operations if 0 <= kind < len(self.kinds) else []
        return names[operation] if 0 <= operation < len(names) else f"operation {kind}.{operation}"

    def store(self, trace: Trace, process: int) -> None:
        trace.devices.update(self.gpus.items())
        trace.unreadable += sum(spans.left_out for spans in self.records.values())
        kernels, copies, calls, markers = (zip(*spans.columns, strict=True) for spans in self.records.values())
        for start, end, kernel, agent, link, _, queue in kernels:
            name = trace.work_names[KERNEL, self.symbols.get(kernel) or f"kernel {kernel}"]
            trace.work.add(start, end, name, trace.streams[agent, queue], link)
        for start, end, operation, target, link, origin, kind in copies:
            lane = trace.streams[target if target in self.gpus else origin, "copy"]
            trace.work.add(start, end, trace.work_names[MEMCPY, self._operation(kind, operation)], lane, link)
        for start, end, operation, thread, link, _, kind in calls:
            name = trace.names[self._operation(kind, operation)]
            trace.calls.add(start, end, name, trace.threads[process, thread], link)
        for start, end, _, thread, link, _, _ in markers:
            trace.annotations.add(start, end, trace.names[self.messages.get(link, "")], trace.threads[process, thread])


def read_processes(stream: JsonStream, trace: Trace) -> None:
    for number, _ in enumerate(stream.elements()):
        process = _Process()
        try:
            process.read(stream)
        finally:  # a file that is cut off still gives what it held
            process.store(trace, number)
