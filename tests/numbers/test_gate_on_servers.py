"""The gate on a serving load, through real launches: of a stand-in server, and of vLLM."""

import pytest

from tests.support.cli import llmdyno, llmdyno_json
from tests.support.engines import CPU_FLAGS, TEXT_MODEL
from tests.tune.conftest import stand_in, tiny_model  # noqa: F401


@pytest.fixture(autouse=True)
def baselines(monkeypatch, tmp_path):
    monkeypatch.setenv("LLMDYNO_BASELINE_DIR", str(tmp_path / "baselines"))


@pytest.mark.slow
def test_a_sweep_and_a_run_are_held_to_a_sweeps_baseline(stand_in):  # noqa: F811
    place = ["--gpu=cpu", "--python", stand_in.python, "--random-weights", f"--env=LAUNCHES={stand_in.file}"]
    load = ["--isl=8", "--osl=24", "--requests=8"]
    sweep = ["sweep", "--model", stand_in.model, *place, *load]
    llmdyno(*sweep, "--conc=4,8", "--save-baseline=main")
    gate = ["--baseline=main", "--max-launches=5", "--max-num-seqs=1"]

    answer = llmdyno_json(*sweep, "--conc=4,8", "--metric=throughput", "--metric=p99_e2el_ms", *gate, code=4)
    found = [(verdict["point"], verdict["metric"], verdict["verdict"]) for verdict in answer["verdicts"]]
    points, metrics = ("isl8-osl24-c4", "isl8-osl24-c8"), ("output_throughput", "p99_e2el_ms")
    assert found == [(point, metric, "slower") for point in points for metric in metrics]
    assert len(stand_in.launches()) == 10, "both points share each server"

    plan = llmdyno_json("run", stand_in.model, *place, *load, "--conc=2,4", *gate, "--dry-run")
    [missing] = [warning["message"] for warning in plan["warnings"] if warning["code"] == "missing-baseline"]
    assert "2 streams" in missing


@pytest.mark.engine
@pytest.mark.docker
@pytest.mark.timeout(3000)
def test_the_gate_catches_vllm_serving_one_request_at_a_time(vllm_image, small_models):
    flags = [TEXT_MODEL, *CPU_FLAGS, "--image", vllm_image, "--conc=8", "--isl=16", "--osl=8", "--requests=16"]
    llmdyno("baseline", "save", "main", *flags, timeout=1400)
    gate = ["--baseline=main", "--metric=throughput,ttft", "--max-launches=5", "--max-num-seqs=1"]
    speed, latency = llmdyno_json("run", *flags, *gate, code=4, timeout=1400)["verdicts"]
    assert (speed["verdict"], latency["verdict"]) == ("slower", "slower")
    assert [row["b"] for row in speed["differences"] if row["what"] == "settings.max_num_seqs"] == ["1"]
