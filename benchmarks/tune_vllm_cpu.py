"""`tune` with real vLLM on the CPU must confirm twice the speed of a poor start. Then `serve` runs the winner.

python benchmarks/tune_vllm_cpu.py --python PATH [--budget TIME] [--workspace DIR] [--kill]

With --kill, `tune` gets a kill -9 in its fifth launch, and is resumed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from run_gpu import llmdyno

from llmdyno.worker.server import free_ports

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
POOR_START = "--max-num-seqs 1 --dtype float32 --enforce-eager --kv-cache-memory-bytes 536870912"
LOAD = ("--conc", 8, "--isl", 16, "--osl", 8)
KILL_IN_LAUNCH = 5


def launches(folder):
    journals = folder.glob(".logs/.batches/*/journal.jsonl")
    return sum(journal.read_text().count('"event": "launch"') for journal in journals)


def serve(folder, batch):
    [port] = free_ports(1)
    served = llmdyno(folder, "serve", "--tuned", batch, "--port", port, "--env", "MAX_MODEL_LEN=512")
    try:
        os.environ["OPENAI_API_KEY"] = Path(served["key_file"]).read_text().strip()
        load = ("--concurrency", 8, "--requests", 16, "--isl", 16, "--osl", 8, "--warmup", 8)
        return llmdyno(folder, "bench", served["url"], "--model", MODEL, *load)["metrics"]["output_throughput"]
    finally:
        llmdyno(folder, "stop", served["batch"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True)
    parser.add_argument("--budget", default="12m")
    parser.add_argument("--kill", action="store_true")
    parser.add_argument("--workspace", type=Path)
    given = parser.parse_args()
    folder = given.workspace or Path(tempfile.mkdtemp())
    folder.mkdir(parents=True, exist_ok=True)
    flags = ["--workspace", folder, "--gpu", "cpu", "--python", given.python, "--env", "TORCH_COMPILE_DISABLE=1"]
    flags += ["--env", "VLLM_NO_USAGE_STATS=1", "--env", "VLLM_HOST_IP=127.0.0.1"]
    flags += [f"--arg={POOR_START}", *LOAD, "--requests-per-stream", 1, "--budget", given.budget, "--yes"]
    began = time.monotonic()
    first = subprocess.Popen([sys.executable, "-m", "llmdyno", "tune", MODEL, *map(str, flags)], stdout=sys.stderr)
    while first.poll() is None and not (given.kill and launches(folder) >= KILL_IN_LAUNCH):
        time.sleep(0.5)
    first.kill()
    killed = first.wait() == -9
    state = llmdyno(folder, "resume")
    shown = {key: state[key] for key in ("baseline", "best", "ratio", "interval", "best_setup", "spent_s", "budget_s")}
    shown |= {"killed": killed, "wall_s": round(time.monotonic() - began), "launches": len(state["trials"])}
    print(json.dumps(shown | {"quality": state["quality"]}, indent=1), flush=True)
    if not (
        killed == given.kill and state["confirmed"] and state["ratio"] >= 2 and state["spent_s"] <= state["budget_s"]
    ):
        sys.exit("A target was missed.")
    print(json.dumps({"served_output_throughput": serve(folder, state["batch"])}))


if __name__ == "__main__":
    main()
