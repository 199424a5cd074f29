"""A GGUF model in a job: its estimate and shape, its files in a container, and a profile from real Vulkan."""

import subprocess
from pathlib import Path

import pytest

from llmdyno import analyze
from llmdyno.hub.weights import from_file
from llmdyno.results.model_shape import stored_shape
from llmdyno.results.step_cost import StepLoad, step_costs
from tests.gguf.support import software_vulkan
from tests.rigs.llamacpp.rig import ON_CPU
from tests.support import cli
from tests.support.gguf_files import Q4_K, made, projector, write
from tests.support.in_process import llmdyno, llmdyno_json

EXPERTS = {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768}


@pytest.fixture
def large(tmp_path):
    """16 GiB, nearly all of it experts."""
    return write(tmp_path / "large/m.gguf", *made("qwen3moe", layers=48, hidden=2048, kind=Q4_K, keys=EXPERTS))


def plan(*arguments, **options):
    return llmdyno_json("run", *arguments, "--runtime", "local", "--dry-run", **options)


def test_a_model_that_is_too_large_is_skipped_until_the_advice_is_taken(large, cards):
    cards("9070xt")
    work = ["--isl", 8000, "--osl", 100, "--batch-size", 4]

    refusal = llmdyno("run", large, *work, "--runtime", "local", "--dry-run")
    advice = refusal.stdout.partition("--arg='")[2].partition("'")[0]
    [job] = plan(large, *work, f"--arg={advice}")["jobs"]

    assert advice.startswith("--n-cpu-moe ") and job["estimate"]["fits"]
    assert job["estimate"]["slots"] == 4 and job["estimate"]["cpu_weight_bytes"] > 2**30


@pytest.mark.parametrize(("architecture", "mib"), [("gemma3", 11.5), ("mamba", 3.66)])
def test_an_endpoint_is_sized_for_the_four_slots_that_the_server_takes(tmp_path, cards, architecture, mib):
    """The sizes are from the log of llama-server -c 8192."""
    cards("7900xtx")
    model = write(tmp_path / "m.gguf", *made(architecture, layers=7, tied=True))

    [job] = llmdyno_json("serve", model, "--max-model-len", 8192, "--dry-run")["jobs"]

    assert job["estimate"]["context_cache_bytes"] / 2**20 == pytest.approx(mib, abs=0.011)


def test_a_pasted_line_is_told_of_its_small_pool_and_its_layers_on_the_cpu(tmp_path, cards):
    cards("7900xtx")
    model = write(tmp_path / "m.gguf", *made(layers=4))
    work = [model, "--isl", 500, "--osl", 12, "--batch-size", 4]

    [crowded] = plan(*work, "--arg=-c 1024 -ngl 2")["jobs"]
    [roomy] = plan(*work, "--arg=-c 4096 -ngl 5")["jobs"]

    assert "holds 1,024 tokens" in crowded["warnings"][0]["message"] and not roomy["warnings"]
    assert "3 of 4 layers on the CPU" in str(crowded["notes"]) and "on the CPU" not in str(roomy["notes"])
    assert not plan(*work, "--arg=-c 1024 -np 4 -no-kvu")["jobs"]


def test_a_cut_file_is_refused_before_anything_starts(large, cards):
    cards("7900xtx")
    with large.open("r+b") as file:
        file.truncate(2**30)

    refusal = llmdyno("run", large, "--runtime", "local", "--dry-run")

    assert "is cut short" in refusal.stdout and "0 to run" in refusal.stdout


def test_the_header_and_the_projector_choose_the_workload(tmp_path, cards):
    cards("7900xtx")
    embedding = write(tmp_path / "a/m.gguf", *made("qwen3", keys={"pooling_type": 3}))
    seeing = write(tmp_path / "b/m-Q8_0.gguf", *made())
    write(tmp_path / "b/mmproj-F16.gguf", *projector())

    assert [job["workload"] for job in plan(embedding, seeing)["jobs"]] == ["embedding", "multimodal"]
    assert from_file("m", seeing).projector == "mmproj-F16.gguf"


@pytest.mark.docker
def test_a_container_gets_the_shards_of_a_linked_model(llamacpp, llamacpp_image, tmp_path):
    whole = write(tmp_path / "whole.gguf", *made())
    split = [llamacpp.program("llama-gguf-split"), "--split-max-tensors", "20", whole, tmp_path / "m"]
    subprocess.run(split, check=True, capture_output=True)
    (folder := tmp_path / "linked").mkdir()
    for shard in tmp_path.glob("m-*.gguf"):
        (folder / shard.name).symlink_to(shard)
    write(folder / "other.gguf", *made())
    last = folder / "m-00002-of-00002.gguf"

    [run] = cli.llmdyno_json("run", last, *ON_CPU, "--image", llamacpp_image, "--isl", 2, "--osl", 2, "--smoke")["runs"]

    assert run["status"] == "ok" and list(from_file("m", last).files) == ["m-00001-of-00002.gguf", last.name]


@pytest.mark.engine
def test_real_vulkan_gives_a_profile_from_a_launch_of_its_own(llamacpp, tmp_path):
    """Shaders take long to compile for the software driver, so the model needs few: no prompt has over 8 tokens."""
    software_vulkan()
    model = write(tmp_path / "m.gguf", *made(layers=2, ffn=768, vocabulary=1024))
    flags = [
        "--backend",
        "vulkan",
        "--arg=--flash-attn off --no-warmup",
        "--env=GALLIVM_PERF=nopt",
        "--profile",
        "trace",
    ]
    work = ["--isl", 2, "--osl", 4, "--batch-size", 1, "--iterations", 1]

    [run] = cli.llmdyno_json("run", model, *llamacpp.flags, *flags, *work)["runs"]
    answer = analyze(run["dir"], roofs={"bandwidth": 1e10, "flops": {"fp16": 1e11}}).to_json()

    assert [launch["kind"] for launch in run["launches"]] == ["timed", "profile"]
    assert not any("Vulkan Timings" in log.read_text() for log in Path(run["dir"]).rglob("cmd.log"))
    assert {name: phase["steps"] for name, phase in answer["phases"].items()} == {"prefill": 1, "decode": 3}
    assert answer["basis"] in ("timed window", "traced steps")  # the second, where the profiled launch was slower
    assert answer["limit_coverage"] > 0.9 and answer["findings"]
    assert {"mlp", "projections", "lm_head", "attention"} <= {
        part["part"] for part in answer["parts"] if part["limit_us"]
    }
    # A step's bytes are those of the file's matrices, at 34 for 32 values, and a token's 16-bit inputs and outputs.
    mlp = [cost for cost in step_costs(stored_shape(run["model_shape"]), StepLoad.decode(1, 1)) if cost.part == "mlp"]
    assert sum(cost.bytes for cost in mlp) == 2 * 3 * (256 * 768 * 34 // 32 + 2 * (256 + 768))
