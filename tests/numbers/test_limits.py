import json

import pytest

from llmdyno.hardware.gpu import Gpu
from llmdyno.results.result import Result
from llmdyno.results.review import review
from llmdyno.results.roofs import find_roofs, keep_roofs
from tests.support.cli import llmdyno, llmdyno_json
from tests.support.engines import TEXT_MODEL

XTX = Gpu(name="left", vendor="amd", device="/dev/dri/renderD128", product="RX 7900 XTX", pci="0000:03:00.0")
DENSE = {"step_weight_bytes": 8e9, "kv_bytes_per_token": 1e5, "active_parameters": 4e9, "dtype": "bf16"}
ROOFS = {"bandwidth": 1e12, "flops": {"bf16": 1e14, "fp8": 2e14}}
REPLIES = [(100, 11), (300, 6)]  # input and output tokens


def reviewed(folder, paces=(0.01,), cache_files=None, speeds=(100,), **more):
    rows = [
        {"iteration": number, "start": 0, "end": 1, "input_tokens": given, "output_tokens": written}
        | {"ttft_s": 0.08, "decode_s": pace * (written - 1)}
        for number, pace in enumerate(paces)
        for given, written in REPLIES
    ]
    (folder / "samples.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    launch = {"kind": "timed", "status": "ok", "dir": "", "unmeasured": {}, "cache_files": cache_files}
    launches = [launch | {"metrics": {"output_throughput": speed}} for speed in speeds]
    result = {"point": {"workload": "text"}, "setup": {"args": []}, "launches": launches, "metrics": {}} | more
    typed = Result.from_json(result)
    review(typed, folder)
    return typed.to_json()


def test_shares_of_the_limit_against_a_count_of_every_step(tmp_path):
    moved = sum(
        8e9 + sum(1e5 * (given + step) for given, written in REPLIES if step < written) for step in range(1, 11)
    )
    metrics = reviewed(tmp_path, estimate=DENSE, roofs=ROOFS)["metrics"]
    assert metrics["decode_bandwidth_share"] == pytest.approx(moved / 0.1 / 1e12)
    assert metrics["prefill_compute_share"] == pytest.approx(2 * 4e9 * 400 / 0.08 / 1e14)
    quantised = reviewed(tmp_path, estimate=DENSE | {"formats": ["fp8"]}, roofs=ROOFS)["metrics"]
    assert quantised["prefill_compute_share"] == pytest.approx(0.2)


def test_a_batch_reads_the_experts_that_any_of_its_tokens_uses(tmp_path):
    sparse = {"step_weight_bytes": 1e9, "expert_bytes": 16e9, "expert_use": 1 / 16}
    share = reviewed(tmp_path, estimate=sparse, roofs=ROOFS)["metrics"]["decode_bandwidth_share"]
    five_steps_of_two_tokens_and_five_of_one = 5 * (1 + 16 * (1 - (15 / 16) ** 2)) + 5 * 2
    assert share == pytest.approx(five_steps_of_two_tokens_and_five_of_one * 1e9 / 0.1 / 1e12, rel=0.01)


def test_an_unknown_limit_gives_null_and_says_how_to_get_it(tmp_path):
    result = reviewed(tmp_path, estimate=DENSE)
    assert result["metrics"]["decode_bandwidth_share"] is None
    assert "llmdyno probe" in result["unmeasured"]["decode_bandwidth_share"]


@pytest.mark.parametrize(
    ("facts", "codes"),
    [
        ({"paces": [0.010, 0.012] * 6}, []),
        ({"paces": [0.01 + step / 5000 for step in range(12)]}, ["drift"]),
        ({"cache_files": {"launch": 0, "start": 9, "end": 9}}, ["cold-compile-cache"]),
        ({"cache_files": {"launch": 9, "start": 9, "end": 12}}, ["compiled-in-window"]),
        ({"cache_files": {"launch": 9, "start": 9, "end": 9}}, []),
        ({"speeds": [33, 26, 33]}, ["unsteady"]),
        ({"estimate": DENSE, "roofs": {"bandwidth": 1e11}}, ["above-the-limit"]),
    ],
)
def test_warnings(tmp_path, facts, codes):
    assert [warning["code"] for warning in reviewed(tmp_path, **facts)["warnings"]] == codes


@pytest.mark.parametrize("nothing", [0, -1, None])
def test_a_launch_with_no_headline_figure_enters_no_median(tmp_path, nothing):
    result = reviewed(tmp_path, speeds=[nothing, 100, nothing, 104, nothing])

    assert result["metrics"]["output_throughput"] == 102
    [warning] = result["warnings"]
    assert warning["code"] == "launches-left-out" and "3 of 5" in warning["message"]


def test_roofs_are_kept_for_each_card_and_image(tmp_path):
    assert (find_roofs(tmp_path, XTX, "a")["source"], find_roofs(tmp_path, XTX, "a")["bandwidth"]) == ("nominal", 960e9)
    for run, image, rate in (("1", "a", 800e9), ("2", "b", 850e9)):
        keep_roofs(tmp_path, XTX, image, Result(id=run, metrics={"read_bandwidth": rate, "gemm_fp8_flops": None}))
    assert [find_roofs(tmp_path, XTX, image)["bandwidth"] for image in "abc"] == [800e9, 850e9, 850e9]
    twin = Gpu(name="right", vendor="amd", device="", product="RX 7900 XTX", pci="0000:04:00.0")
    assert find_roofs(tmp_path, twin, "a")["source"] == "nominal"
    assert find_roofs(tmp_path, Gpu(name="p", vendor="amd", device="", product="MI300X", compute_units=38), "a") is None


@pytest.mark.engine
def test_a_real_run_states_its_share_of_the_probed_limits(engine_python, small_models):
    flags = ["--gpu", "cpu", "--python", engine_python, "--engine", "transformers"]
    [roofs] = llmdyno_json("probe", *flags)["roofs"]
    assert "Nominal" in llmdyno("show").stdout
    work = ["--iterations", "1", "--env", "SP_MAX_TOKENS=4", "--env", "SP_IGNORE_EOS=1", "--profile", "none"]
    [run] = llmdyno_json("run", TEXT_MODEL, *flags, *work)["runs"]
    assert run["roofs"]["source"] == "measured"
    # 134.5 million weights of four bytes, once a step; the cache adds a little.
    floor = 134.5e6 * 4 / (run["metrics"]["median_tpot_ms"] / 1000) / roofs["bandwidth"]
    assert floor * 0.99 <= run["metrics"]["decode_bandwidth_share"] <= floor * 1.25
    assert run["metrics"]["prefill_compute_share"] > 0
