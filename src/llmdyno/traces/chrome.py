"""Any trace as Chrome JSON, for viewers that cannot read rocprofv3's own formats or a damaged file."""

import json
from collections.abc import Iterator

from llmdyno.traces.columns import NONE, Spans, Trace


def _microseconds(nanoseconds: int) -> str:
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"


def chrome_lines(trace: Trace) -> Iterator[str]:
    tables = (trace.work, trace.calls, trace.operators, trace.annotations)
    origin = min((min(spans.start) for spans in tables if len(spans)), default=0)
    lanes = [(f"GPU {device}", f"stream {stream}") for device, stream in trace.streams.by_number]
    lanes += [(f"process {process}", f"thread {thread}") for process, thread in trace.threads.by_number]
    processes = {name: number for number, name in enumerate(dict.fromkeys(process for process, _ in lanes), 1)}

    def events(spans: Spans, names: list[tuple[str, str]], first_lane: int) -> Iterator[str]:
        labels = [f'"cat":"{category}","name":{json.dumps(name)}' for category, name in names]
        for start, end, name, lane, correlation, *_ in zip(*spans.columns, strict=True):
            place = f'"pid":{processes[lanes[first_lane + lane][0]]},"tid":{first_lane + lane + 1}'
            times = f'"ts":{_microseconds(start - origin)},"dur":{_microseconds(end - start)}'
            link = "" if correlation == NONE else f',"args":{{"correlation":{correlation}}}'
            yield f'{{"ph":"X",{labels[name]},{place},{times}{link}}},\n'

    yield '{"traceEvents":[\n'
    for number, (process, thread) in enumerate(lanes, 1):
        for key, name in (("process_name", process), ("thread_name", thread)):
            yield (
                json.dumps({"ph": "M", "name": key, "pid": processes[process], "tid": number, "args": {"name": name}})
                + ",\n"
            )
    yield from events(trace.work, trace.work_names.by_number, 0)
    for spans, category in zip(tables[1:], ("cuda_runtime", "cpu_op", "user_annotation"), strict=True):
        yield from events(spans, [(category, name) for name in trace.names.by_number], len(trace.streams))
    yield '{"ph":"i","s":"g","name":"start","pid":1,"tid":1,"ts":0}]}\n'
