"""Real vLLM in a real container, on the CPU."""

import gzip
import json
import re
from pathlib import Path

import pytest

from llmdyno.config.workspace import DEFAULTS
from tests.support.batches import list_models, write
from tests.support.cli import llmdyno_json
from tests.support.engines import CPU_FLAGS, EMBEDDING_MODEL, TEXT_MODEL, VISION_MODEL

pytestmark = [pytest.mark.engine, pytest.mark.docker, pytest.mark.timeout(1500)]
# Each further process would import vLLM again. The text test keeps the usual three.
ONE_PROCESS = "--env=VLLM_ENABLE_V1_MULTIPROCESSING=0"
SMALL_PICTURES = '--mm-processor-kwargs {"size": {"longest_edge": 512}}'
# Prints vLLM's own counters before and after each batch, through its plugin mechanism.
WITNESS = """
    import vllm

    def register():
        def witnessed(method):
            def call(self, *args, **kwargs):
                def totals():
                    metrics = self.get_metrics()
                    names = ("vllm:prompt_tokens", "vllm:generation_tokens")
                    return [sum(m.value for m in metrics if m.name == name) for name in names]
                before = totals()
                outputs = method(self, *args, **kwargs)
                print("COUNTED", *(now - then for now, then in zip(totals(), before)))
                return outputs
            return call
        vllm.LLM.chat, vllm.LLM.embed = witnessed(vllm.LLM.chat), witnessed(vllm.LLM.embed)
"""


@pytest.fixture
def run(vllm_image, small_models, workspace, tmp_path):
    write(tmp_path / "plugin/witness.py", WITNESS)
    write(tmp_path / "plugin/witness-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: witness\nVersion: 1\n")
    write(tmp_path / "plugin/witness-1.dist-info/entry_points.txt", "[vllm.general_plugins]\nw = witness:register\n")
    plugin = ["--mount", f"{tmp_path}/plugin:/plugin:ro", "--env", "PYTHONPATH=/plugin"]

    def one(model, *flags):
        list_models(workspace, model)
        flags = [*CPU_FLAGS, *plugin, "--docker-image", vllm_image, *flags]
        [result] = llmdyno_json("run", *flags, timeout=1400, code=None)["runs"]
        log = Path(result["dir"], "cmd.log").read_text()
        assert result["status"] == "ok", log[-5000:]
        _warm_up, *batches = [tuple(map(int, counts)) for counts in re.findall(r"COUNTED (\d+) (\d+)", log)]
        timed = batches[: result["metrics"]["iterations"]]
        assert result["metrics"]["total_input_tokens"] == sum(counts[0] for counts in timed) > 0
        assert (result["metrics"]["total_output_tokens"] or 0) == sum(counts[1] for counts in timed)
        assert llmdyno_json("run", *flags, "--dry-run")["jobs"][0]["download_bytes"] == 0
        return result

    return one


def operators(result, kind, category="cpu_op"):
    [path] = [trace["path"] for trace in result["traces"] if trace["kind"] == kind]
    events = json.loads(gzip.decompress(Path(result["dir"], path).read_bytes()))["traceEvents"]
    return [event for event in events if event.get("cat") == category]


def test_text(run, workspace):
    write(workspace / "yaml/prompts/text.yaml", "prompts: ['What is the capital of France?', 'Count to ten.']")
    env = {"MAX_MODEL_LEN": 512, "SP_MAX_TOKENS": 12, "SP_TEMPERATURE": 0}
    model = {"name": TEXT_MODEL, "env": env, "args": "--enable-auto-tool-choice --tool-call-parser hermes"}

    result = run(model, "--iterations", 2)

    metrics, setup = result["metrics"], result["setup"]
    assert "Paris" in result["outputs"][0]["text"] and metrics["completed"] == 4
    assert metrics["output_throughput"] == pytest.approx(metrics["total_output_tokens"] / metrics["duration"])
    assert 0 < metrics["median_ttft_ms"] < metrics["duration"] * 1000 and metrics["median_tpot_ms"] > 0
    assert metrics["kv_cache_bytes"] == 2**29
    assert {"import", "engine", "warm-up"} <= set(result["launches"][0]["startup"])
    assert len(setup["revision"]) == 40 and setup["versions"]["vllm"] and setup["image_digest"].startswith("sha256:")
    assert len(Path(result["dir"], "samples.jsonl").read_text().splitlines()) == 4
    assert operators(result, "timed")
    steps = " ".join(event["name"] for event in operators(result, "timed", "user_annotation"))
    assert set(re.findall(r"context_([1-9]\d*)\(", steps)) == {"2"}  # both prompts are read in one step
    timed_log, eager_log = Path(result["dir"], "cmd.log").read_text().split("launch 1 (profile)")
    assert "(EngineCore" in timed_log and "(EngineCore" not in eager_log  # only the timed one has a process for it
    assert "Input Dims" in operators(result, "eager")[0]["args"]


def test_embedding_with_the_default_profile(run):
    result = run({"name": EMBEDDING_MODEL}, "--iterations", 3, ONE_PROCESS)

    assert result["outputs"][0]["dimensions"] == 384
    assert result["metrics"]["output_throughput"] is None and result["unmeasured"]["output_throughput"]
    assert [launch["kind"] for launch in result["launches"]] == ["timed", "profile"]
    assert "Input Dims" in operators(result, "eager")[0]["args"]
    assert "Input Dims" not in operators(result, "timed")[0]["args"]
    assert result["library_logs"]["hipblaslt"]["note"]


def test_multimodal(run, workspace):
    parts = "[{type: image, name: house}, {type: text, text: 'What is in this picture? One sentence.'}]"
    write(workspace / "yaml/prompts/multimodal.yaml", f"prompts: [{parts}]")
    env = {"MAX_MODEL_LEN": 2048, "SP_TEMPERATURE": 0}

    result = run(
        {"name": VISION_MODEL, "script": "qwen_vl.py", "args": SMALL_PICTURES, "env": env}, "--smoke", ONE_PROCESS
    )

    assert "house" in result["outputs"][0]["text"].lower()


def test_image_to_text_reads_the_shipped_pages_title(run, workspace):
    prompt = "{prompt: '<image> Transcribe all the text in this image.', image: page}"
    write(workspace / "yaml/prompts/image-to-text.yaml", f"prompts: [{prompt}]")
    env = {"MAX_MODEL_LEN": 2048, "SP_TEMPERATURE": 0, "SP_MAX_TOKENS": 8}
    model = {"name": VISION_MODEL, "type": "image-to-text", "args": SMALL_PICTURES, "env": env}

    result = run(model, "--iterations", 1, "--profile", "none", ONE_PROCESS)

    title = (DEFAULTS / "images/image-to-text/page.txt").read_text().splitlines()[0]
    assert title in result["outputs"][0]["text"]  # a model this small stops there
