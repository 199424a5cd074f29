"""The Pareto front, and other tools' JSON in both directions."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from llmdyno.analysis.pareto import front, knee, tradeoffs
from llmdyno.errors import InputError
from llmdyno.report.serving_formats import inferencex_rows, vllm_result
from llmdyno.results.foreign import looks_foreign, read_foreign
from llmdyno.results.result import Result
from llmdyno.workloads.offline import OfflinePoint
from tests.support.in_process import llmdyno, llmdyno_json

METRICS = {"completed": 80, "failed": 0, "total_token_throughput": 9000.0, "output_throughput": 1000.0}
METRICS |= {"request_throughput": 1.0, "median_ttft_ms": 250.0, "mean_tpot_ms": 25.0, "median_tpot_ms": 20.0}
METRICS |= {"p99.9_tpot_ms": 40.0, "mean_itl_ms": None, "avg_power_w": 700.0}


def run(conc=8, isl=8192, gpus=4, **metrics):
    data = {
        "gpu": "left card",
        "model": "org/Big-FP8",
        "engine": "sglang",
        "status": "ok",
        "created": "2026-03-04T05:06:07+00:00",
        "point": {"workload": "serving", "isl": isl, "osl": 1024, "conc": conc},
        "metrics": METRICS | metrics,
        "warnings": [{"code": "preempted", "message": "Often."}],
        "setup": {"image": "image:1", "settings": {"tp": gpus // 2, "pp": 2, "ep": 2, "speculation": "mtp:2"}},
        "hardware": {"gpus": [{"product": "AMD Instinct MI355X"}] * gpus},
    }
    return Result.from_json(data)


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), max_size=12))
def test_the_front_is_what_nothing_dominates(points):
    beaten = {i for i, p in enumerate(points) for q in points if q != p and q[0] >= p[0] and q[1] >= p[1]}
    assert set(front(points)) == set(range(len(points))) - beaten
    assert knee(points) in (None, *front(points))


def test_the_knee_is_where_a_step_costs_twice_its_fixed_part():
    """A step of 16 + conc milliseconds gives a straight front, whose product peaks at 16 streams."""
    points = [(1000 / (16 + conc), 1000 * conc / (16 + conc)) for conc in (1, 2, 4, 8, 16, 32, 64)]
    assert knee([*points, (10, 10)]) == 4
    assert knee(points[:4]) is knee(points[5:]) is knee([]) is None


def test_a_card_that_saturates_has_its_knee_at_the_last_load_that_gains():
    speeds = {1: (5.4, 5.4), 2: (6.0, 12.0), 4: (4.64, 18.56), 8: (2.57, 17.0)}
    runs = [
        run(conc, gpus=1, median_tpot_ms=1000 / user, total_token_throughput=gpu)
        for conc, (user, gpu) in speeds.items()
    ]
    for order in (runs, runs[::-1]):
        (curve,) = tradeoffs(order).values()
        assert [found.result.point.conc for found in curve if found.knee] == [4]

    # That another server did worse under a heavier load says nothing of this one.
    runs[-1].point.server = "tp=2"
    (curve,) = tradeoffs(runs).values()
    assert not any(found.knee for found in curve)


def test_runs_compete_per_gpu_and_only_at_equal_lengths():
    runs = [
        run(),
        run(gpus=8, total_token_throughput=16000.0),
        run(isl=1024, median_tpot_ms=5.0),
        run(median_tpot_ms=None),
    ]
    long, short = tradeoffs(runs).values()
    assert [(t.per_user, t.per_gpu, t.on_front) for t in long] == [(50, 2250, True), (50, 2000, False)]
    assert [(t.per_user, t.on_front) for t in short] == [(200, True)]


def test_inferencex_rows_are_per_gpu_and_in_seconds():
    (row,) = inferencex_rows(
        [run(), replace(run(), status="failed"), replace(run(), point=OfflinePoint(workload="text"))]
    )
    assert row == {
        "hw": "mi355x",
        "image": "image:1",
        "model": "org/Big-FP8",
        "infmax_model_prefix": "big-fp8",
        "framework": "sglang",
        "precision": "fp8",
        "spec_decoding": "mtp",
        "conc": 8,
        "isl": 8192,
        "osl": 1024,
        "tp": 2,
        "pp": 2,
        "dcp_size": 1,
        "pcp_size": 1,
        "ep": 2,
        "dp_attention": "false",
        "disagg": False,
        "is_multinode": False,
        "avg_power_w": 700,
        "warnings": run().warnings,
        "tput_per_gpu": 2250,
        "output_tput_per_gpu": 250,
        "input_tput_per_gpu": 2000,
        "median_ttft": 0.25,
        "mean_tpot": 0.025,
        "median_tpot": 0.02,
        "p99.9_tpot": 0.04,
        "mean_itl": None,
        "mean_intvty": 40,
        "median_intvty": 50,
        "p99.9_intvty": 25,
    }


@pytest.mark.parametrize("write", [lambda result: inferencex_rows([result]), vllm_result], ids=["inferencex", "vllm"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_what_is_written_reads_back(tmp_path, write, encoding):
    (path := tmp_path / "out.json").write_text(json.dumps(write(run())), encoding=encoding)
    assert looks_foreign(path)
    (result,) = read_foreign(path)
    for name in ("total_token_throughput", "output_throughput", "median_ttft_ms", "p99.9_tpot_ms", "mean_itl_ms"):
        assert result["metrics"][name] == METRICS[name]
    assert [result["point"][key] for key in ("isl", "osl", "conc")] == [8192, 1024, 8]
    assert result["warnings"] == run().warnings


def test_vllms_zeros_for_a_failed_run_are_not_figures(tmp_path):
    failed = {"model_id": "m", "completed": 0, "failed": 9, "request_throughput": 0.0, "request_rate": "inf"}
    fine = failed | {
        "completed": 2,
        "request_throughput": 1,
        "total_input_tokens": 64,
        "mean_ttft_ms": 5,
        "std_ttft_ms": 0,
    }
    (path := tmp_path / "out.json").write_text(f"{json.dumps(failed | {'mean_ttft_ms': 0.0})}\n{json.dumps(fine)}")
    first, second = read_foreign(path)
    assert (first["status"], first["metrics"]["mean_ttft_ms"], first["metrics"]["request_throughput"]) == (
        "failed",
        None,
        None,
    )
    assert (second["metrics"]["std_ttft_ms"], second["point"]["isl"], "rate" in second["point"]) == (0, 32, False)


def test_a_disaggregated_row_counts_its_gpus_as_inferencex_does(tmp_path):
    row = {"num_prefill_gpu": 8, "num_decode_gpu": 16, "tput_per_gpu": 100, "output_tput_per_gpu": 20}
    (path := tmp_path / "agg_bmk.json").write_text(json.dumps([row]))
    assert read_foreign(path)[0]["metrics"] == {"total_token_throughput": 2400, "output_throughput": 320}


@pytest.mark.parametrize(
    ("content", "words"),
    [('[{"tput_per_gpu": "fast"}]', "record 1: 'tput_per_gpu'"), ('[\n{"tput', ":2: not valid"), ("[]", "no result")],
)
def test_a_damaged_file_is_refused(tmp_path, content, words):
    (path := tmp_path / "agg_bmk.json").write_text(content)
    with pytest.raises(InputError, match=words):
        read_foreign(path)


@pytest.mark.parametrize("kind", ["inferencex", "vllm"])
def test_an_export_compares_with_its_own_run(paced, tmp_path, kind):
    result = llmdyno_json("bench", paced.url(), "--isl", 16, "--osl", 4, "-c", 2)
    llmdyno("export", result["id"], "--format", kind, "--output", file := tmp_path / "export.json")
    assert llmdyno_json("compare", file, result["id"])["ratio"] == pytest.approx(1)
