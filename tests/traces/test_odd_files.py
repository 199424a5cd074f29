"""Files as other tools, crashes and people leave them."""

import gzip
import lzma
import shutil

import pytest

from llmdyno import analyze
from llmdyno.errors import InputError
from llmdyno.traces.jsonstream import MAX_DEPTH
from tests.traces.builder import Builder, codes

BENCH = "hipblaslt-bench -m 64 -n 8 -k 32 --transA T --transB N --a_type bf16_r\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return analyze(path).to_json()

    return read


def kernels(count):
    builder = Builder()
    for number in range(count):
        builder.kernel(f"k{number}", 10 * number, number + 1)
    return builder


@pytest.mark.parametrize("spell", [str.upper, str.capitalize, str.title])
def test_categories_in_any_case(analysed, spell):
    builder = Builder().step("decode", 0, 9).operator("aten::add", 1, 5).kernel("k", 10, 5, at=2)
    builder.kernel("Memcpy", 20, 3, cat="gpu_memcpy")
    for event in builder.events:
        event["cat"] = spell(event["cat"])
    data = analysed(builder)
    assert (data["timeline"]["busy_us"], data["kernels"][0]["operator"], list(data["phases"])) == (
        8,
        "aten::add",
        ["decode"],
    )


def test_work_with_only_a_beginning_is_not_dropped_in_silence(analysed):
    builder = kernels(2)
    builder.events[0]["ph"] = "B"
    del builder.events[0]["dur"]
    assert codes(analysed(builder)) == ["unreadable-events"]


@pytest.mark.parametrize("start", ["k2", '"k2"'])
def test_a_hole_of_zeros_does_not_join_two_events(read, start):
    text = kernels(8).text()
    low, high = text.index(start), text.index("k5")
    data = read(text[:low] + "\0" * (high - low) + text[high:])
    assert codes(data) == ["unreadable-events"]
    assert {k["name"]: k["total_us"] for k in data["kernels"]} == {"k0": 1, "k1": 2, "k6": 7, "k7": 8}


def test_an_event_that_runs_into_the_next_is_reported(read):
    text = kernels(8).text()
    assert codes(read(text[: text.index("k2")] + text[text.rindex("{", 0, text.index("k3")) :])) == [
        "unreadable-events"
    ]


def test_joined_files_say_that_only_the_first_was_read(read):
    data = read(gzip.compress(kernels(2).text().encode()) * 2)
    assert (codes(data), data["timeline"]["busy_us"]) == (["joined-traces"], 3)


def test_a_cut_is_not_blamed_on_the_engine_or_on_rocm(read):
    builder = Builder()
    text = builder.kernel("k", 5, 5, correlation=builder.launch(0, "hipGraphLaunch")).text()
    data = read(text[:-40])
    assert codes(data) == ["trace-cut-off", "no-gpu-work", "graph-kernels-missing"]
    assert not any(word in warning["message"] for warning in data["warnings"] for word in ("ROCm", "on the CPU"))
    with pytest.raises(InputError, match="cut off before its first event"):
        read(text[:40])


def test_archives_are_named_as_such(read, tmp_path):
    text = kernels(1).write(tmp_path / "in" / "t.json").read_bytes()
    for kind in ("zip", "gztar"):
        with pytest.raises(InputError, match="an archive"):
            analyze(shutil.make_archive(str(tmp_path / "out"), kind, tmp_path / "in"))
    for content in (lzma.compress(text), gzip.compress(gzip.compress(text))):
        with pytest.raises(InputError, match="an archive"):
            read(content)


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
@pytest.mark.parametrize("key", ['"correlation"', '"traceEvents"'])
def test_the_stated_nesting_is_read_everywhere(read, opening, closing, key):
    def nested(depth):
        return kernels(3).text().replace(key, f'"deep": {opening * depth}1{closing * depth}, {key}')

    data = read(nested(MAX_DEPTH))
    assert (data["timeline"]["busy_us"], codes(data)) == (6, [])
    with pytest.raises(InputError, match="limit of 100 levels"):
        read(nested(300_000))


def test_library_calls_deep_in_an_engines_log(read):
    (problem,) = read("INFO loading weights\n" * 40_000 + BENCH * 3)["libraries"]
    assert (problem["shape"], problem["calls"]) == ("m=64 n=8 k=32 TN", 3)


@pytest.mark.parametrize(("kernel", "time"), [("_gemm_a16_w16_kernel", None), ("Cijk_Alik_Bljk_BBS", 7)])
def test_a_logged_gemm_takes_no_time_from_a_kernel_that_bypasses_the_library(tmp_path, kernel, time):
    builder = Builder().operator("vllm::rocm_unquantized_gemm", 0, 5, [[8, 32], [64, 32]]).kernel(kernel, 10, 7, at=1)
    builder.write(tmp_path / "t.json")
    (tmp_path / "hipblaslt.log").write_text(BENCH)
    data = analyze(tmp_path).to_json()
    assert (len(data["roofline"]), data["libraries"][0]["mean_us"]) == (1, time)
