"""An engine and a script that need no GPU and no model. Both note each launch in <ROOT>/launches.jsonl."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.release.sandbox import HERE, free_port
from tests.support.batches import wait_for

TESTS = HERE.parent
TINY_MODEL = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": 512,
    "max_position_embeddings": 40960,
    "dtype": "bfloat16",
}
SCRIPT = """
import json, os, shutil, sys
from pathlib import Path

speed = os.environ.get("SPEED", "100")
with open(os.environ["LAUNCHES"], "a") as file:
    print(json.dumps({"speed": speed}), file=file)
if speed == "crash":
    sys.exit("RuntimeError: HIP error: invalid device function")
if trace := os.environ.get("TRACE"):
    shutil.copy(trace, Path(os.environ["LLMDYNO_LOG_FOLDER"], "rank0.pt.trace.json.gz"))
count = len(Path(os.environ["LAUNCHES"]).read_text().splitlines())
figure = float(speed) * (1 + count % 3 / 1000)
metrics = {"output_throughput": figure, "median_ttft_ms": 1000 / figure, "accuracy": 0.75}
Path(os.environ["LLMDYNO_METRICS_FILE"]).write_text(json.dumps(metrics))
"""
SERVER = "vllm/entrypoints/cli/main.py"


def install(sandbox, modules=None):
    """<ROOT>/engine/python, whose vLLM is the tuning tests' server, unless `modules` has another."""
    engine = sandbox.root / "engine"
    usual = {
        "vllm/__init__.py": "",
        SERVER: (TESTS / "tune/stand_in.py").read_text(),
        "torch.py": (TESTS / "tune/stand_in_torch.py").read_text(),
    }
    for name, source in (usual | (modules or {})).items():
        (engine / name).parent.mkdir(parents=True, exist_ok=True)
        (engine / name).write_text(source)
    variables = f"PYTHONPATH={engine} LAUNCHES={sandbox.root / 'launches.jsonl'}"
    (engine / "python").write_text(f'#!/bin/sh\n{variables} exec {sys.executable} "$@"\n')
    (engine / "python").chmod(0o755)


@contextmanager
def server(sandbox):
    """The stand-in server on its own, at <URL>."""
    port = free_port()
    sandbox.places["<URL>"] = f"http://127.0.0.1:{port}"
    command = [sandbox.root / "engine/python", sandbox.root / "engine" / SERVER, "serve", "--port", str(port)]
    with subprocess.Popen(command) as process:
        try:
            wait_for(lambda: _listens(port))
            yield
        finally:
            process.kill()
            del sandbox.places["<URL>"]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def furnish(sandbox):
    """The user's own files. They are frozen with the workspace."""
    shipped = ("max_num_seqs", "attention_backend", "max_num_batched_tokens", "scheduling")
    knobs = {name: {"disabled": True} for name in shipped} | {"seats": {"flag": "--max-num-seqs", "values": ["conc"]}}
    sandbox.write(
        {
            ".config/settings.yaml": {
                "python": "<ROOT>/engine/python",
                "runtime": "local",
                "baseline_dir": "baselines",
            },
            "org/tiny/config.json": TINY_MODEL,
            "scripts/container/runners/job.py": SCRIPT,
            "space.yaml": {"vllm": knobs},
        }
    )
    shutil.copy(TESTS / "traces/data/h100-graph.json.gz", sandbox.workspace / "graph.json.gz")
    shutil.copy(TESTS / "traces/data/h100-square.json.gz", sandbox.workspace / "square.json.gz")


def launches(sandbox):
    file = sandbox.root / "launches.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
