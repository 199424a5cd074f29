"""llmdyno's figures against those of `vllm bench serve`, and both against the server's own, on one real vLLM.

On a GPU, with vLLM installed:  python benchmarks/load_agreement.py --serve MODEL --streams 32 256
On a CPU, in Docker:            python benchmarks/load_agreement.py --python VLLM_ENV/bin/python --isl 32 --osl 24

The clients take turns. Each variant changes one thing about the requests, to show what a difference comes from.
"""

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

from llmdyno.worker.load import driver
from llmdyno.worker.load.measure import measure
from llmdyno.worker.load.spec import Load
from llmdyno.worker.load.target import parse_url
from llmdyno.worker.server import free_ports

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNTS = ("completed", "total_input_tokens", "total_output_tokens")
COLUMNS = {
    "output_throughput": "tok/s",
    "median_ttft_ms": "TTFT",
    "median_tpot_ms": "TPOT",
    "median_itl_ms": "ITL",
    "median_e2el_ms": "E2E",
    "p99_ttft_ms": "p99 TTFT",
    "mean_ttft_ms": "mean TTFT",
    "server_ttft_ms": "server's",
    "mean_tpot_ms": "mean TPOT",
    "server_tpot_ms": "server's",
}
SERVER_HISTOGRAMS = {
    "server_ttft_ms": "time_to_first_token_seconds",
    "server_tpot_ms": "request_time_per_output_token_seconds",
    "server_queue_ms": "request_queue_time_seconds",
    "server_prefill_ms": "request_prefill_time_seconds",
}
TOLERANCE = 0.05
QUIET = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
# One thread leaves the clients a core.
ON_A_CPU = {"TORCH_COMPILE_DISABLE": "1", "OMP_NUM_THREADS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
SERVED_AS = ["--served-model-name", "m", "--no-enable-prefix-caching"]


@dataclass(frozen=True)
class Variant:
    client: str
    as_ids: bool
    stagger: float = driver.STAGGER


VARIANTS = {
    "vllm": Variant("vllm", as_ids=False),
    "vllm-ids": Variant("vllm", as_ids=True),
    "llmdyno": Variant("llmdyno", as_ids=True),
    "llmdyno-burst": Variant("llmdyno", as_ids=True, stagger=0),
    "llmdyno-text": Variant("llmdyno", as_ids=False),
    "llmdyno-text-burst": Variant("llmdyno", as_ids=False, stagger=0),
}


@dataclass
class Run:
    figures: dict[str, float]
    requests: list[tuple[float, float, float]]  # when each was sent, its TTFT and its whole time, in seconds


def wait_for(url: str) -> str:
    deadline = time.monotonic() + 600
    while not parse_url(url)[0].models():
        if time.monotonic() > deadline:
            sys.exit("vLLM did not start")
        time.sleep(1)
    return url


@contextmanager
def vllm_in_docker(image: str, model: Path) -> Iterator[str]:
    (port,), cache = free_ports(1), model.parents[2]
    run = ["docker", "run", "-d", "--rm", "--shm-size=1g", "-p", f"127.0.0.1:{port}:8000"]
    run += ["-v", f"{cache}:{cache}:ro", *(f"--env={name}={value}" for name, value in (QUIET | ON_A_CPU).items())]
    serve = [str(model), *SERVED_AS, "--max-model-len", "2048", "--dtype", "float32"]
    serve += ["--enforce-eager", "--kv-cache-memory-bytes", str(2**29)]
    container = subprocess.check_output([*run, image, *serve], text=True).strip()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        subprocess.run(["docker", "kill", container], capture_output=True, check=False)


@contextmanager
def vllm_here(python: str, model: str, arguments: list[str]) -> Iterator[str]:
    (port,) = free_ports(1)
    command = [python, "-m", "vllm.entrypoints.cli.main", "serve", model, *SERVED_AS, *arguments]
    command += ["--host", "127.0.0.1", "--port", str(port), "--disable-uvicorn-access-log"]
    with subprocess.Popen(command, env=os.environ | QUIET, stdout=sys.stderr) as process:
        signal.signal(signal.SIGCHLD, lambda *_: process.poll() is None or sys.exit("vLLM ended"))
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            process.terminate()


def server_means(before: str, after: str) -> dict[str, float]:
    """The server's own means, over the requests between two readings of /metrics."""

    def growth(name: str) -> float:
        pattern = re.compile(rf"^vllm:{name}\{{.*\}} (\S+)", re.MULTILINE)
        return sum(map(float, pattern.findall(after))) - sum(map(float, pattern.findall(before)))

    means = {}
    for figure, histogram in SERVER_HISTOGRAMS.items():
        if count := growth(f"{histogram}_count"):
            means[figure] = 1000 * growth(f"{histogram}_sum") / count
    return means


class Clients:
    def __init__(self, url: str, tokenizer: str, peer: subprocess.Popen[str], folder: Path) -> None:
        self.url = url
        self.tokenizer = tokenizer
        self.peer = peer
        self.folder = folder
        self.texts: list[str] = []  # the prompts that vLLM's client last made

    def run(self, variant: Variant, load: Load) -> Run:
        if variant.client == "vllm":
            return self._vllm(variant, load)
        return self._llmdyno(variant, load)

    def wait_for_peer(self) -> None:
        if "ready\n" not in self.peer.stdout:
            sys.exit("vllm bench serve ended")

    def _vllm(self, variant: Variant, load: Load) -> Run:
        out = self.folder / "peer.json"
        flags = f"--max-concurrency {load.conc} --num-prompts {load.requests} --num-warmups {load.warmup}"
        flags += f" --random-input-len {load.isl} --random-output-len {load.osl} --temperature 0"
        flags += " --percentile-metrics ttft,tpot,itl,e2el --disable-tqdm --save-detailed --model m"
        arguments = ["--base-url", self.url, "--tokenizer", self.tokenizer, *flags.split()]
        order = {"arguments": arguments, "as_ids": variant.as_ids, "out": str(out)}
        print(json.dumps(order), file=self.peer.stdin, flush=True)
        self.wait_for_peer()
        answer = json.loads(out.read_text())
        result, self.texts = answer["result"], answer["prompts"]
        figures = {name: result[name] for name in (*COUNTS, *COLUMNS) if name in result}
        first = min(result["start_times"])
        timings = zip(result["start_times"], result["ttfts"], result["itls"], strict=True)
        requests = [(start - first, ttft, ttft + sum(gaps)) for start, ttft, gaps in timings]
        return Run(figures | server_means(*answer["pages"]), requests)

    def _llmdyno(self, variant: Variant, load: Load) -> Run:
        target, pages = parse_url(self.url)[0], []

        @contextmanager
        def between_readings() -> Iterator[None]:
            pages.append(target.call("GET", "/metrics")[1])
            yield
            pages.append(target.call("GET", "/metrics")[1])

        if not variant.as_ids:
            load = replace(load, prompts=[{"prompt": text} for text in self.texts], reuse_cache=True)
        with patch.object(driver, "STAGGER", variant.stagger):
            outcome = measure(target, "m", load, driver.Hooks(window=between_readings))
        for warning in outcome.warnings:
            print(f"llmdyno warned of {warning['code']}: {warning['message']}")
        figures = {name: outcome.metrics[name] for name in (*COUNTS, *COLUMNS) if name in outcome.metrics}
        requests = [(sample.sent - outcome.timed.start, sample.ttft, sample.e2el) for sample in outcome.timed.samples]
        return Run(figures | server_means(*pages), requests)


def take_turns(clients: Clients, load: Load, names: list[str], rounds: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            runs[name].append(clients.run(VARIANTS[name], load))
        names = names[::-1]
    return runs


def middle(runs: list[Run], figure: str) -> float:
    return statistics.median(run.figures.get(figure, float("nan")) for run in runs)


def show(runs: dict[str, list[Run]], load: Load) -> None:
    heading = f"{load.conc} x {load.isl}/{load.osl}"
    print(f"\n{heading:20}" + "".join(f"{title:>10}" for title in COLUMNS.values()) + "  TTFT by round")
    for name, rounds in runs.items():
        cells = "".join(f"{middle(rounds, figure):10.2f}" for figure in COLUMNS)
        by_round = " ".join(f"{run.figures['median_ttft_ms']:.0f}" for run in rounds)
        print(f"{name:20}{cells}  {by_round}", flush=True)


def disagreements(runs: dict[str, list[Run]]) -> list[str]:
    found = []
    for name, rounds in runs.items():
        for count in COUNTS:
            if {run.figures[count] for run in rounds} != {runs["vllm"][0].figures[count]}:
                found.append(f"{name}: {count} is not that of vllm")
        if abs(middle(rounds, "output_throughput") / middle(runs["vllm"], "output_throughput") - 1) > TOLERANCE:
            found.append(f"{name}: the throughput is over {TOLERANCE:.0%} from that of vllm")
    return found


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="a Python that has vLLM")
    parser.add_argument("--serve", metavar="MODEL", help="start vLLM on that Python, with the arguments after --")
    parser.add_argument("--image", default="llmdyno-test:vllm", help="else this image, whose entry point is vllm serve")
    parser.add_argument("--url", help=f"or a server that already serves {SMALL_MODEL}, as m")
    parser.add_argument("--streams", type=int, nargs="+", default=[4])
    parser.add_argument("--waves", type=int, nargs="+", default=[3], help="timed requests a stream, for each --streams")
    parser.add_argument("--rounds", type=int, nargs="+", default=[3], help="for each --streams")
    parser.add_argument("--isl", type=int, nargs="+", default=[1024], help="for each --streams")
    parser.add_argument("--osl", type=int, default=128)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--out", type=Path, help="a JSON-lines file for every run's figures and requests")
    parser.add_argument("arguments", nargs="*", help=argparse.SUPPRESS)
    return parser.parse_args()


def choose_server(options: argparse.Namespace) -> tuple[AbstractContextManager[str], str]:
    """The server, not yet started, and its tokenizer."""
    if options.serve:
        return vllm_here(options.python, options.serve, options.arguments), options.serve
    from huggingface_hub import hf_hub_download

    names = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    files = [hf_hub_download(SMALL_MODEL, name) for name in names]
    model = Path(files[0]).parent
    if options.url:
        return nullcontext(options.url), str(model)
    return vllm_in_docker(options.image, model), str(model)


def keep(path: Path, runs: dict[str, list[Run]], load: Load) -> None:
    with path.open("a") as file:
        for name, rounds in runs.items():
            for run in rounds:
                print(json.dumps({"streams": load.conc, "isl": load.isl, "variant": name, **vars(run)}), file=file)


def nth(values: list[int], number: int) -> int:
    """The last value stands for all later ones."""
    return values[min(number, len(values) - 1)]


def main() -> None:
    options = parse_options()
    names = list(dict.fromkeys(["vllm", *options.variants]))  # first, since it makes the text prompts
    server, tokenizer = choose_server(options)
    peer_command = [options.python, str(Path(__file__).with_name("load_peer.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the server goes too
    problems = []
    with (
        server as url,
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(peer_command, env=os.environ | QUIET, text=True, **pipes) as peer,
    ):
        clients = Clients(wait_for(url), tokenizer, peer, Path(folder))
        clients.wait_for_peer()
        for number, streams in enumerate(options.streams):
            waves, rounds, isl = (nth(values, number) for values in (options.waves, options.rounds, options.isl))
            load = Load(conc=streams, requests=streams * waves, warmup=streams, isl=isl, osl=options.osl)
            runs = take_turns(clients, load, names, rounds)
            show(runs, load)
            if options.out:
                keep(options.out, runs, load)
            problems += disagreements(runs)
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
