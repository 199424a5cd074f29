"""The gate on a serving load, through real launches: of a stand-in server, and of vLLM."""

import pytest

from tests.support.cli import llmdyno, llmdyno_json
from tests.support.engines import CPU_FLAGS, TEXT_MODEL


@pytest.fixture(autouse=True)
def baselines(monkeypatch, tmp_path):
    monkeypatch.setenv("LLMDYNO_BASELINE_DIR", str(tmp_path / "baselines"))


@pytest.mark.engine
@pytest.mark.docker
@pytest.mark.timeout(3000)
def test_the_gate_catches_vllm_serving_one_request_at_a_time(vllm_image, small_models):
    flags = [TEXT_MODEL, *CPU_FLAGS, "--image", vllm_image, "--conc=8", "--isl=16", "--osl=8", "--requests=16"]
    llmdyno("baseline", "save", "main", *flags, timeout=1400)
    gate = ["--baseline=main", "--metric=throughput,ttft", "--max-launches=5", "--max-num-seqs=1"]
    speed, latency = llmdyno_json("run", *flags, *gate, code=4, timeout=1400)["verdicts"]
    assert (speed["verdict"], latency["verdict"]) == ("slower", "slower")
    assert {"what": "settings.max_num_seqs", "b": "1"}.items() <= next(
        row for row in speed["differences"] if row["what"] == "settings.max_num_seqs"
    ).items()
