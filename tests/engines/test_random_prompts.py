"""Offline prompts of random tokens."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from llmdyno import worker
from llmdyno.worker.offline.base import random_token_ids
from tests.support.batches import write
from tests.support.engines import CPU_ARGUMENTS, TEXT_MODEL

PROMPTS = [[{"random": 37, "seed": seed}] for seed in range(3)]
# In a process of its own, since the hub's library reads its variables once.
DOWNLOAD = """
import sys, huggingface_hub
for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
    file = huggingface_hub.hf_hub_download(sys.argv[1], name)
print(file)
"""
# Runs the worker's own task, and prints the tokens that vLLM says each request had.
WITNESS = """
    import json, sys
    from pathlib import Path

    sys.path.append(sys.argv[1])
    import vllm
    from worker.context import Context
    from worker.tasks import offline

    def generate(*args, theirs=vllm.LLM.generate, **keywords):
        outputs = theirs(*args, **keywords)
        print("SAW", json.dumps([output.prompt_token_ids for output in outputs]))
        return outputs

    if __name__ == "__main__":
        vllm.LLM.generate = generate
        offline.run(Context(Path.cwd()))
"""


def tokenizer(size, special, added):
    return SimpleNamespace(vocab_size=size, all_special_ids=special, get_added_vocab=lambda: added)


def test_every_ordinary_token_is_drawn_and_no_other():
    [ids] = random_token_ids([[{"random": 500, "seed": 0}]], 16, tokenizer(8, [0, 7], {"<tool>": 3}))

    assert len(ids) == 500 and set(ids) == {1, 2, 4, 5, 6}


def test_a_prompt_depends_on_its_seed_alone():
    first, second, third = random_token_ids(PROMPTS, 1000, None)

    assert random_token_ids(PROMPTS[2:], 1000, None) == [third]
    assert first != second != third


@pytest.mark.engine
@pytest.mark.timeout(900)
def test_vllm_gets_exactly_those_tokens(engine_python, small_models, tmp_path):
    model = Path(subprocess.check_output([sys.executable, "-c", DOWNLOAD, TEXT_MODEL], text=True).strip()).parent
    point = {"id": "text", "workload": "text", "prompts": PROMPTS, "chat_template": False, "iterations": 2}
    point["sampling"] = {"temperature": 0.0, "max_tokens": 3, "ignore_eos": True}
    spec = {"kind": "timed", "engine": "vllm", "model_path": str(model), "points": [point], "inputs": {}, "trace": None}
    spec |= {"gpus": [{"vendor": "cpu"}], "cache": str(tmp_path / "cache"), "args": CPU_ARGUMENTS.split()}
    spec["settings"] = {"max_model_len": 256, "prefix_caching": False}
    write(tmp_path / "in/launch.json", json.dumps(spec))
    (tmp_path / "out").mkdir()
    env = os.environ | {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    env |= {"TORCH_COMPILE_DISABLE": "1", "OMP_NUM_THREADS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    command = [engine_python, write(tmp_path / "witness.py", WITNESS), Path(worker.__file__).parents[1]]

    log = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    seen = [json.loads(line.removeprefix("SAW ")) for line in log.splitlines() if line.startswith("SAW ")]
    files = json.loads((model / "tokenizer.json").read_text())
    added = {token["content"]: token["id"] for token in files["added_tokens"]}
    size = len(files["model"]["vocab"])
    assert seen == 3 * [random_token_ids(PROMPTS, size, tokenizer(size, [], added))]  # the warm-up, and two iterations
    events = map(json.loads, (tmp_path / "out/events.jsonl").read_text().splitlines())
    [report] = [event for event in events if event["event"] == "point"]
    assert report["metrics"]["total_input_tokens"] == 2 * 3 * 37
    assert report["metrics"]["total_output_tokens"] == 2 * 3 * 3
    assert report["extra"]["outputs"] == []
