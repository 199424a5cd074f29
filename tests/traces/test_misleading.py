"""Traces whose plain reading would give a wrong verdict or finding."""

import pytest

from llmdyno import analyze
from llmdyno.errors import InputError
from llmdyno.report.trace_difference import _figures
from llmdyno.traces.difference import difference
from tests.traces.builder import GEMM, Builder, codes


def findings(data):
    return {finding["code"]: finding for finding in data["findings"]}


def test_a_gpu_that_idles_under_blocking_calls_is_not_gpu_bound(analysed):
    builder = Builder().kernel("a", 5, 10, at=0)
    builder.launch(2, "hipMemcpyWithStream", 100)
    timeline = analysed(builder.kernel("b", 105, 10, at=103))["timeline"]
    assert (timeline["idle_by_cause_us"], timeline["verdict"]) == ({"sync": 90}, "launch-bound")


@pytest.mark.parametrize("launch_recorded", [True, False])
def test_a_long_stall_inside_a_graph_is_no_reason_to_fuse(analysed, launch_recorded):
    builder = Builder()
    graph = builder.launch(0, "hipGraphLaunch")
    builder.kernel("first", 5, 5, correlation=graph)
    for name, start in (("a", 10), ("b", 22), ("c", 64_032)):
        builder.kernel(name, start, 10, correlation=graph if launch_recorded else 999)
    data = analysed(builder)
    assert (data["timeline"]["idle_by_cause_us"], data["timeline"]["verdict"]) == (
        {"queued": 2, "stalled": 64_000},
        None,
    )
    assert list(findings(data)) == ["stalls"]
    assert "64.0 ms, after b" in findings(data)["stalls"]["evidence"]


def test_idle_time_of_unknown_cause_is_not_stated_as_fact(analysed):
    finding = findings(analysed(Builder().kernel("a", 0, 1).kernel("b", 99, 1)))["launch-bound"]
    assert "probably" in finding["message"] and "no recorded launch" in finding["evidence"]


def test_a_kernel_with_no_timestamp_gives_no_verdict(analysed):
    builder = Builder().kernel("a", 0, 10).kernel("b", 10, 10).kernel("c", 0, 0)
    builder.events[-1]["ts"] = 0
    data = analysed(builder)
    assert (codes(data), data["timeline"]["verdict"], data["findings"]) == (["clock-jump"], None, [])
    assert data["ranks"][0]["verdict"] is None


def replays(second, label="step[DECODE bs=8]", third_at=200):
    """Three steps of one graph. `second` has the second one's kernels, with a space for each slot left empty."""
    builder, whole = Builder(), "abcdefghij"
    for step, (start, kernels) in enumerate(((0, whole), (100, second), (third_at, whole))):
        graph = builder.step(label, step * 3, 2).launch(step * 3, "hipGraphLaunch")
        for slot, name in enumerate(kernels):
            if name != " ":
                builder.kernel(name, 10 + start + slot * 10, 10, correlation=graph)
    return builder


@pytest.mark.parametrize("second", ["abc    hij", "abcde", "     fghij", "a"])
def test_a_graph_launch_that_lost_some_kernels(analysed, second):
    data = analysed(replays(second))
    assert (codes(data), data["timeline"]["verdict"]) == (["graph-kernels-missing"], None)
    assert "1 of 3 graph launches lack kernels" in data["warnings"][0]["message"]


def test_a_hole_shows_the_loss_in_steps_of_unknown_size(analysed):
    assert codes(analysed(replays("abc    hij", "decode"))) == ["graph-kernels-missing"]


@pytest.mark.parametrize(
    "builder",
    [replays("abcdefghij"), replays("abcde", third_at=150), replays("abc    xyz"), replays("abcde", "decode")],
    ids=["whole", "no-hole", "other-kernels", "unknown-size"],
)
def test_a_smaller_graph_is_no_loss(analysed, builder):
    assert codes(analysed(builder)) == []


def test_traces_of_different_times_are_not_ranks(tmp_path):
    Builder().kernel(GEMM, 0, 10).write(tmp_path / "before.json")
    Builder().kernel(GEMM, 5000, 20).write(tmp_path / "after.json")
    data = analyze(tmp_path).to_json()
    assert (codes(data), data["straggler"]) == (["unrelated-traces"], None)


def test_a_straggler_with_no_rank_is_named_by_its_file(tmp_path):
    Builder().kernel(GEMM, 0, 10).write(tmp_path / "71.json")
    Builder().kernel(GEMM, 0, 20).write(tmp_path / "72.json")
    assert findings(analyze(tmp_path).to_json())["straggler"]["message"] == "72.json holds the others back."


def test_a_cut_off_rank_makes_no_straggler(tmp_path):
    builder = Builder().kernel(GEMM, 0, 10).kernel(GEMM, 10, 10)
    builder.write(tmp_path / "rank0.json")
    (tmp_path / "rank1.json").write_text(builder.text()[:-40])
    data = analyze(tmp_path).to_json()
    assert (codes(data), len(data["ranks"]), data["straggler"]) == (["trace-cut-off"], 2, None)


def test_fused_optimisers_are_not_called_unfused(analysed):
    data = analysed(Builder().kernel("void at::native::multi_tensor_apply_kernel<AdamFunctor>()", 0, 10))
    assert (data["kernels"][0]["category"], data["findings"]) == ("elementwise", [])


def test_a_large_change_is_shown_as_a_factor():
    assert [_figures(2, after)[-1] for after in (3, 30_000)] == ["+50%", "15,000x"]


def test_an_operator_that_a_graph_hides_did_not_get_faster(tmp_path):
    def step(name, graphed):
        builder = Builder().step("decode", 0, 20).operator("aten::mm", 1, 4).kernel(GEMM, 30, 10, at=2)
        if graphed:
            builder.kernel(GEMM, 40, 90, correlation=builder.launch(11, "hipGraphLaunch"))
        else:
            builder.operator("aten::mm", 10, 4).kernel(GEMM, 40, 90, at=11)
        return analyze(builder.write(tmp_path / name))

    eager, graphed = step("a.json", False), step("b.json", True)
    (doubt,) = difference(eager, graphed).to_json()["warnings"]
    assert doubt["code"] == "hidden-operators" and "100% of A's GPU time and 10% of B's" in doubt["message"]
    assert codes(difference(graphed, graphed).to_json()) == []


def test_a_misspelt_kind_is_refused_for_a_file_too(tmp_path):
    with pytest.raises(InputError, match="no 'eagre' trace"):
        analyze(Builder().kernel("k", 0, 1).write(tmp_path / "t.json"), kind="eagre")
