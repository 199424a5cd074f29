import gzip
import json
import re
import zlib
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmdyno import analyze
from llmdyno.errors import InputError
from llmdyno.traces import jsonstream, source
from llmdyno.traces.api import is_trace
from llmdyno.traces.reading import read_trace
from tests.traces.builder import RECORDED, Builder, codes

WORK = ("kernel", "gpu_memcpy", "gpu_memset")
# Text that looks like the places at which the reader cuts.
TRAPS = ['}, {"ph": "X"', "}]}", '"cat": "python_function"', '"traceEvents": [', "\\", "é\n", "python_function"]
texts = st.text(max_size=8) | st.sampled_from(TRAPS)
lookalikes = st.lists(st.fixed_dictionaries({"ph": st.just("X"), "cat": st.just("kernel")}), max_size=3)


def microseconds(limit):
    return st.integers(0, limit).map(lambda ns: f"@{Decimal(ns) / 1000}@")


@st.composite
def documents(draw):
    base = draw(st.sampled_from([0, 7 * 10**15, 17 * 10**17]))
    event = st.fixed_dictionaries(
        {
            "ph": st.just("X"),
            "cat": st.sampled_from([*WORK, "cpu_op", "gpu_user_annotation", *["python_function"] * 4]),
            "name": texts.filter(lambda text: "@" not in text),
            "pid": st.integers(0, 2) | st.just("GPU 0"),
            "tid": st.integers(0, 2),
            "ts": st.integers(base, base + 10**6).map(lambda ns: f"@{Decimal(ns) / 1000}@"),
            "dur": microseconds(10**5),
        },
        optional={"args": st.fixed_dictionaries({"correlation": st.integers(0, 9), "nested": lookalikes})},
    )
    order = draw(st.permutations(["ph", "cat", "name", "pid", "tid", "ts", "dur", "args"]))
    events = [{key: e[key] for key in order if key in e} for e in draw(st.lists(event, max_size=25))]
    parts = draw(st.permutations([("traceEvents", events), ("more", draw(lookalikes)), ("note", draw(texts))]))
    layout = draw(st.sampled_from([{}, {"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}]))
    return json.dumps(dict(parts), ensure_ascii=draw(st.booleans()), **layout).encode()


def as_numbers(document):
    """Times are drawn as marked text, because a float would round them."""
    return re.sub(rb'"@([\d.E+]+)@"', rb"\1", document)


def work_of(trace):
    work = trace.work
    return [(*trace.work_names.by_number[n], s, e) for n, s, e in zip(work.name, work.start, work.end, strict=True)]


def plain_work(text):
    events = json.loads(text, parse_float=Decimal)["traceEvents"]
    return [(e["cat"], e["name"], e["ts"] * 1000, (e["ts"] + e["dur"]) * 1000) for e in events if e.get("cat") in WORK]


@given(documents().map(as_numbers), st.integers(1, 2000), st.booleans())
def test_agrees_with_json_load_at_any_chunk_size(tmp_path, text, chunk, compress):
    (path := tmp_path / "t").write_bytes(gzip.compress(text) if compress else text)
    trace = read_trace(path, chunk)
    assert work_of(trace) == plain_work(text)
    assert trace.stack_events == sum(event["cat"] == "python_function" for event in json.loads(text)["traceEvents"])
    assert not (trace.cut_off or trace.left_out or trace.repaired)


@pytest.mark.parametrize("chunk", [700, 5000, 2**18])
def test_a_recorded_trace_agrees_with_json_load(chunk):
    path = RECORDED / "h100-eager.json.gz"
    assert work_of(read_trace(path, chunk)) == plain_work(gzip.decompress(path.read_bytes()))


def three_kernels():
    return Builder().kernel("first", 0, 1).kernel("NAME", 10, 2, at=5, note="NOTE").kernel("last", 20, 4)


def test_a_file_cut_anywhere_gives_its_whole_events(tmp_path):
    text, path = three_kernels().text().encode(), tmp_path / "t.json"
    ends = [text.index(b"\n  }", text.index(name)) + 4 for name in (b"first", b"NAME", b"last")]
    for size in range(text.index(b"traceEvents") + 15, len(text)):
        path.write_bytes(text[:size])
        trace = read_trace(path, 100)
        assert (len(trace.work), trace.cut_off) == (sum(end <= size for end in ends), True), size


def test_a_cut_gzip_gives_all_that_inflates(tmp_path):
    (path := tmp_path / "t.gz").write_bytes(half := (RECORDED / "h100-square.json.gz").read_bytes()[:7000])
    held = zlib.decompressobj(31).decompress(half)
    data = analyze(path).to_json()
    assert sum(kernel["count"] for kernel in data["kernels"]) == held[: held.rindex(b"\n  },")].count(b'"kernel"') > 0
    assert "trace-cut-off" in codes(data)


def test_a_wrong_checksum_is_reported(tmp_path):
    packed = bytearray((RECORDED / "h100-square.json.gz").read_bytes())
    packed[-6] ^= 1
    (path := tmp_path / "t.gz").write_bytes(packed)
    assert read_trace(path).cut_off


@pytest.mark.parametrize("chunk", [64, 2**18])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        (b"NAME", b'say "hi", ok', 'say "hi", ok'),
        (b"NAME", b'a"', 'a"'),
        (b"NAME", b"two\nlines", "two\nlines"),
        (b"NAME", b"bad \xff\xfe", "bad \ufffd\ufffd"),
        (b"NAME", rb"C:\Users\x", r"C:\Users\x"),
        (b"NAME", rb"half \ud800", "half ?"),
        (b'"NOTE"', b"inf", "NAME"),
        (b'"NOTE"', b"NaN", "NAME"),
        (b'"NOTE"', b"", "NAME"),
        (b"NOTE", b'["a", "b"]', "NAME"),
    ],
)
def test_kinetos_invalid_json_loses_nothing(tmp_path, old, new, name, last, chunk):
    builder = three_kernels()
    events = builder.events[:-1] if last else builder.events
    text = json.dumps({"traceEvents": events, "distributedInfo": {"rank": 3}}, indent=1).encode()
    (path := tmp_path / "t.json").write_bytes(text.replace(old, new))
    trace = read_trace(path, chunk)
    expected = [("first", 1000), (name, 2000), ("last", 4000)][: 2 if last else 3]
    assert [(name, end - start) for _, name, start, end in work_of(trace)] == expected
    assert (trace.work.correlation[1], trace.rank) == (trace.calls.correlation[0], 3)
    assert not (trace.cut_off or trace.left_out)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()) + b"\0\0",
        lambda text: json.dumps(json.loads(text)["traceEvents"]).encode(),
        lambda text: text.replace("}\n ]", "},\n ]").encode(),
        lambda text: text.replace("{", '{"mine": not json,', 1).encode(),
        lambda text: (text[:-1] + r', "traceName": "C:\Users\me\some trace.json"}').encode(),
        lambda text: text.replace('"kernel"', '"Kernel"').encode(),
        lambda text: text.replace('"dur": 4', '"dur": "4"').replace("7000000000020", '"7000000000020"').encode(),
    ],
)
def test_other_ways_of_saving(tmp_path, save):
    (path := tmp_path / "anything").write_bytes(save(three_kernels().text()))
    data = analyze(path).to_json()
    assert (data["timeline"]["total_us"], data["timeline"]["busy_us"], data["warnings"]) == (24, 7, [])
    assert is_trace(path)


def test_impossible_events_are_counted_and_left_out(analysed):
    data = analysed(three_kernels().kernel("backwards", 30, -5).kernel("endless", 40, 1e300))
    assert data["timeline"]["busy_us"] == 7
    assert "2 events were left out" in data["warnings"][0]["message"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b" \n",
        b"hello",
        b"{}",
        b"[]",
        b"[1, 2]",
        b'[{"a": 1}]',
        b'{"traceEvents": 3}',
        b'{"traceEvents": [1]}',
        b"\x1f\x8bxx",
    ],
)
def test_what_is_no_trace_is_refused(tmp_path, content):
    (path := tmp_path / "t.json").write_bytes(content)
    with pytest.raises(InputError, match=r"t\.json: (this is not a trace|the file is empty)"):
        analyze(path)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b'{"traceEvents": [{"ph": "X", "args": {"a": ' + b"[" * 300_000 + b"]" * 300_000 + b"}}, {}]}", "nested"),
        (b'{"a":' * 200 + b"1" + b"}" * 200, "nested"),
        (b'{"traceEvents": [{"name": "' + b"x" * 2_000_000 + b'"}]}', "event at byte 17 is over the limit"),
        (b'{"traceEvents": [' + b" " * 2_000_000 + b"]}", "over the limit"),
        (b'{"traceEvents": [' + b'{"ph": "M"},%b' % (b" " * 5000) * 9000 + b"{}]}", "500 times its size"),
    ],
    ids=["nesting", "nested-metadata", "event", "space", "inflation"],
)
def test_limits(tmp_path, monkeypatch, text, reason):
    monkeypatch.setattr(jsonstream, "MAX_EVENT_BYTES", 10**6)
    monkeypatch.setattr(source, "_ANY_INFLATION_BYTES", 3 * 10**6)
    (path := tmp_path / "t.gz").write_bytes(gzip.compress(text))
    with pytest.raises(InputError, match=reason):
        analyze(path)
