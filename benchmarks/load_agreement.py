"""llmdyno's figures against those of `vllm bench serve`, on one real vLLM in Docker, in interleaved rounds.

python benchmarks/load_agreement.py --python VLLM_ENV/bin/python --image llmdyno-test:vllm
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from huggingface_hub import snapshot_download

from llmdyno.worker.load.target import Target
from llmdyno.worker.server import free_ports

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STREAMS, REQUESTS, ISL, OSL = 4, 12, 32, 24
COUNTS = ("completed", "total_input_tokens", "total_output_tokens")
RATES = ("request_throughput", "output_throughput", "total_token_throughput")
LATENCIES = ("mean_ttft_ms", "mean_tpot_ms", "median_itl_ms", "mean_e2el_ms")
QUIET = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "TORCH_COMPILE_DISABLE": "1", "HF_HUB_OFFLINE": "1"}
QUIET |= {"OMP_NUM_THREADS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}  # leaves the clients a core
# `vllm bench serve`, once for each line of input: its import takes longer than a round.
PEER = """
import sys
from vllm.benchmarks.serve import add_cli_args, main
from vllm.utils.argparse_utils import FlexibleArgumentParser
add_cli_args(parser := FlexibleArgumentParser())
while not print("\\nready", flush=True) and sys.stdin.readline():
    main(parser.parse_args())
"""


@contextmanager
def vllm_in_docker(image: str, model: Path) -> Iterator[str]:
    (port,), cache = free_ports(1), model.parents[2]
    run = ["docker", "run", "-d", "--rm", "--shm-size=1g", "-p", f"127.0.0.1:{port}:8000"]
    run += ["-v", f"{cache}:{cache}:ro", *(f"--env={name}={value}" for name, value in QUIET.items())]
    serve = [str(model), "--served-model-name", "m", "--max-model-len", "512", "--dtype", "float32"]
    serve += ["--enforce-eager", "--kv-cache-memory-bytes", str(2**29), "--no-enable-prefix-caching"]
    container = subprocess.check_output([*run, image, *serve], text=True).strip()
    try:
        deadline = time.monotonic() + 300
        while not Target("127.0.0.1", port).models():
            if time.monotonic() > deadline:
                sys.exit("vLLM did not start")
            time.sleep(1)
        yield f"http://127.0.0.1:{port}"
    finally:
        subprocess.run(["docker", "kill", container], capture_output=True, check=False)


def ours(url: str, folder: str) -> dict[str, float]:
    load = f"--concurrency {STREAMS} --requests {REQUESTS} --isl {ISL} --osl {OSL} --warmup {STREAMS}".split()
    command = [sys.executable, "-m", "llmdyno", "bench", url, *load, "--json", "--workspace", folder]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["metrics"]


@contextmanager
def peer(url: str, folder: str, python: str, model: Path) -> Iterator[Callable[[], dict[str, float]]]:
    load = f"--max-concurrency {STREAMS} --num-prompts {REQUESTS} --random-input-len {ISL} --random-output-len {OSL}"
    load += f" --num-warmups {STREAMS} --temperature 0 --percentile-metrics ttft,tpot,itl,e2el --disable-tqdm"
    command = [python, "-c", PEER, "--base-url", url, "--model", "m", "--tokenizer", str(model), *load.split()]
    command += ["--save-result", "--result-filename", f"{folder}/peer.json"]
    with subprocess.Popen(command, env=os.environ | QUIET, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def wait() -> None:
            if not any(line == b"ready\n" for line in process.stdout):
                sys.exit("vllm bench serve ended")

        def one_round() -> dict[str, float]:
            process.stdin.write(b"\n")
            process.stdin.flush()
            wait()
            return json.loads(Path(folder, "peer.json").read_text())

        wait()
        yield one_round


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", required=True, help="a Python that has vLLM")
    parser.add_argument(
        "--image", default="llmdyno-test:vllm", help="an image whose entry point is vllm serve, for the CPU"
    )
    parser.add_argument("--url", help="a server that already serves the model, as m")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    model = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    pairs = []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the container goes too
    with (
        nullcontext(options.url) if options.url else vllm_in_docker(options.image, model) as url,
        tempfile.TemporaryDirectory() as folder,
        peer(url, folder, options.python, model) as peers_round,
    ):
        clients = {"ours": lambda: ours(url, folder), "peer": peers_round}
        for number in range(options.rounds):
            pairs.append({name: clients[name]() for name in sorted(clients, reverse=number % 2 == 1)})
            print({name: round(found["output_throughput"], 1) for name, found in pairs[-1].items()}, flush=True)
    agrees = True
    print(f"{'':26}{'llmdyno':>10}{'vLLM':>10}  ratio (each round)")
    for name in (*COUNTS, *RATES, *LATENCIES):
        ratios = [pair["ours"][name] / pair["peer"][name] for pair in pairs]
        mine, theirs = (statistics.median(pair[client][name] for pair in pairs) for client in ("ours", "peer"))
        ratio = statistics.geometric_mean(ratios)
        print(f"{name:26}{mine:10.2f}{theirs:10.2f}  {ratio:.3f} ({' '.join(f'{r:.2f}' for r in ratios)})")
        agrees &= set(ratios) == {1} if name in COUNTS else name not in RATES or abs(ratio - 1) <= 0.05
    sys.exit(not agrees)


if __name__ == "__main__":
    main()
