import pytest

from llmdyno.traces.steps import parse_label
from tests.traces.builder import GEMM, Builder


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("execute_context_2(14721)_generation_0(0)", ("prefill", 2, 14721)),
        ("execute_context_1(888_788544)_generation_0(0)", ("prefill", 1, 888)),
        ("execute_context_1(100)_generation_7(7)", ("mixed", 8, 107)),
        ("execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq32sk55086sqsq32sqsk55086)", ("decode", 32, 32)),
        ("execute_context_0(0)_generation_0(0)", None),
        ("step[DECODE bs=32]", ("decode", 32, 32)),
        ("step[EXTEND bs=15 toks=15360]", ("prefill", 15, 15360)),
        ("step[MIXED bs=3]", ("mixed", 3, None)),
        ("step[IDLE bs=0]", None),
        ("llmdyno[PREFILL bs=2 toks=9]", ("prefill", 2, 9)),
        ("decoder_layer", None),
    ],
)
def test_labels(name, label):
    parsed = parse_label(name)
    assert (parsed and parsed[:3]) == label


def test_work_belongs_to_the_step_that_launched_it(analysed):
    builder = Builder().step("llmdyno[PREFILL bs=2 toks=64]", 0, 10).step("ProfilerStep#1", 0, 90)
    builder.kernel("earlier", 0, 4).kernel(GEMM, 5, 100, at=1).kernel("lost_launch", 105, 5).kernel(GEMM, 110, 20, at=3)
    builder.kernel("argmax", 130, 2, at=15)
    for start, runs in ((20, 140), (40, 160)):
        graph = builder.step("llmdyno[DECODE bs=2]", start, 10).launch(start + 1, "hipGraphLaunch")
        builder.kernel(GEMM, runs, 6, correlation=graph).kernel("attn_fwd", runs + 7, 3, correlation=graph)
    data = analysed(builder.span("gpu_user_annotation", "llmdyno[DECODE bs=2]", 140, 500, 0, 1))
    figures = ("steps", "tokens", "step_us", "busy_us", "cpu_us", "total_us")
    assert {name: [phase[key] for key in figures] for name, phase in data["phases"].items()} == {
        "prefill": [1, 64, 125, 125, 10, 125],
        "decode": [2, 4, 10, 9, 10, 18],
    }
    assert [(k["name"], k["count"]) for k in data["phases"]["decode"]["kernels"]] == [(GEMM, 2), ("attn_fwd", 2)]
    assert data["outside_steps_us"] == {"between": 2, "unplaced": 4}
    assert data["timeline"]["total_us"] == 170


def test_a_correlation_id_that_repeats_goes_to_the_latest_launch(analysed):
    builder = Builder().step("prefill", 0, 10).step("decode", 100, 10)
    for start, duration in ((0, 50), (100, 7)):
        builder.span("cuda_runtime", "hipLaunchKernel", start + 1, 1, correlation=5)
        builder.kernel("k", start + 5, duration, correlation=5)
    assert [phase["total_us"] for phase in analysed(builder)["phases"].values()] == [50, 7]
