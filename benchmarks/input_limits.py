"""A large prompt file is sampled in little memory, and input past each stated limit is refused quickly.

    python -m benchmarks.input_limits

Each case is a real command in a process of its own, with 1 GB of address space. It needs 1 GB of free disk.
"""

import gzip
import json
import os
import random
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

MIB = 2**20
ADDRESS_SPACE = 10**9
MOST_SECONDS = 2
SAMPLED_FILE_BYTES = 650 * 10**6
MOST_SAMPLING_MIB = 200
SAMPLE = """
import sys
from llmdyno.config.workspace import Workspace
from llmdyno.workloads.datasets import load_dataset
dataset = load_dataset(Workspace.find(), sys.argv[1])
print(len(dataset.prompts), "prompts,", dataset.name)
"""
MODEL_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "vocab_size": 256,
    "max_position_embeddings": 4096,
}

Writer = Callable[[Path], object]


class Usage(NamedTuple):
    exit_code: int
    output: str
    seconds: float
    cpu_seconds: float
    peak_mib: float


class Case(NamedTuple):
    limit: str
    command: str
    refusal: str  # what the message must hold
    files: dict[str, Writer]


def measure(arguments: list[str], folder: Path) -> Usage:
    started = time.monotonic()
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"LLMDYNO_WORKSPACE": str(folder), "HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE)),
    ) as process:
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.monotonic() - started
    return Usage(process.returncode, output, seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def text(content: str) -> Writer:
    return lambda path: path.write_text(content)


def sparse(size: int, start: bytes = b"") -> Writer:
    def write(path: Path) -> None:
        path.write_bytes(start)
        os.truncate(path, size)

    return write


def filled(start: bytes, byte: bytes, mebibytes: int) -> Writer:
    def write(path: Path) -> None:
        with path.open("wb") as file:
            file.write(start)
            for _ in range(mebibytes):
                file.write(byte * MIB)

    return write


def bomb(start: bytes, mebibytes: int) -> Writer:
    """Of many gzip members, so that its last bytes do not give its size away."""
    return lambda path: path.write_bytes(gzip.compress(start) + gzip.compress(b" " * 16 * MIB) * (mebibytes // 16))


def endless(path: Path) -> None:
    path.symlink_to("/dev/zero")


def cases(url: str) -> list[Case]:
    def models(limit: str, refusal: str, writer: Writer) -> Case:
        return Case(limit, "run --dry-run", refusal, {"yaml/models.yaml": writer})

    def prompts(limit: str, refusal: str, writer: Writer) -> Case:
        return Case(limit, f"bench {url} --model m --prompts p.json", refusal, {"p.json": writer})

    def trace(limit: str, refusal: str, writer: Writer) -> Case:
        return Case(limit, "analyze t.json", refusal, {"t.json": writer})

    def fit(limit: str, refusal: str, writer: Writer) -> Case:
        return Case(limit, "fit ./model --gpu MI300X", refusal, {"model/config.json": writer})

    def sweep(limit: str, refusal: str, keys: str) -> Case:
        return Case(limit, "sweep --config s.yaml --dry-run", refusal, {"s.yaml": text(f"{{model: ./model, {keys}}}")})

    def space(limit: str, refusal: str, knobs: dict[str, object]) -> Case:
        files = {"s.yaml": text(json.dumps({"vllm": knobs}))}
        return Case(limit, "tune ./model --space s.yaml --dry-run", refusal, files)

    nested_aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
    events = b'{"traceEvents": [{"ph": "X", "cat": "kernel", "name": "'
    many = list(range(1, 201))
    picture = {
        "p.yaml": text("prompts: [{prompt: a, image: big}]"),
        "images/multimodal/big.png": sparse(129 * MIB),
    }
    return [
        models("YAML: 4 MiB", "limit of 4 MiB", sparse(5000 * MIB)),
        models("YAML: 4 MiB, from a device", "limit of 4 MiB", endless),
        models("YAML: 50 levels", "50 levels", text("[" * MIB)),
        models("YAML: 200,000 values", "200,000 values", text("models: [" + "a," * MIB + "]")),
        models("YAML: 200,000 values, by aliases", "200,000 values", text("a0: &a0 x\n" + nested_aliases)),
        models("YAML: 32 MiB, by aliases", "32 MiB", text(f"a: &a {'x' * MIB}\nb: [{'*a,' * 1000}]")),
        models("YAML: a line of 200,000 tabs", "not valid YAML", text("models:\n  - a\n" + "\t" * 200_000 + "b: 1")),
        models("args: 128 KiB", "128 KiB", text(f"models: [{{name: m, args: {'a' * MIB}}}]")),
        prompts("prompts: 1 GiB", "limit of 1024 MiB", sparse(1025 * MIB)),
        prompts("prompts: 1 GiB, unpacked", "limit of 1024 MiB", bomb(b'"a"', 8192)),
        prompts("prompts: 64 MiB a record", "limit of 64 MiB", filled(b'{"prompt": "', b"a", 100)),
        Case("picture: 128 MiB", f"bench {url} --model m --prompts p.yaml", "limit of 128 MiB", picture),
        Case("key file: 4 MiB", f"bench {url} --model m --key-file key", "limit of 4 MiB", {"key": endless}),
        Case("image list: 4 MiB", "bisect ./model --images list", "limit of 4 MiB", {"list": sparse(5 * MIB)}),
        Case("kernel: 1 MiB", "tune ./model --kernel k.py --dry-run", "limit of 1 MiB", {"k.py": sparse(2 * MIB)}),
        space("space: 64 knobs", "limit of 64", {f"k{n}": {"flag": "--a", "values": [1]} for n in many}),
        space("space: 32 values", "1 to 32 values", {"k": {"flag": "--a", "values": many}}),
        Case("results: 512 MiB", "report r.json", "limit of 512 MiB", {"r.json": sparse(513 * MIB, b'{"model_id"')}),
        fit("config.json: 16 MiB", "limit of 16 MiB", sparse(5000 * MIB)),
        trace("trace: 100 GB", "limit of 100 GB", sparse(101 * 10**9, events)),
        trace("trace: 500 times its size", "limit", bomb(b'{"traceEvents": [', 8192)),
        trace("trace: 64 MB an event", "limit of 64", filled(events, b"a", 100)),
        sweep("sweep: 20,000 points", "20,000", f"conc: {many}, prefix-len: {many}, max-num-seqs: {many}"),
        sweep("sweep: 65,536 streams", "65,536", "conc: 1..999999999"),
        sweep("sweep: 16 Mi tokens", "16,777,216", "seq-len: 999999k1k"),
        sweep("sweep: 10 million requests", "10,000,000", "requests: 999999999"),
    ]


def check_refusal(case: Case) -> bool:
    usual = {
        "model/config.json": text(json.dumps(MODEL_CONFIG)),
        ".config/gpus.yaml": text("gpus: [{name: cpu, device: cpu}]"),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, write in (usual | case.files).items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path)
        used = measure(["-m", "llmdyno", *case.command.split()], Path(folder))
    refused = used.exit_code == 2 and case.refusal in used.output
    passed = refused and used.seconds <= MOST_SECONDS
    show(case.limit, used, passed)
    if not refused:
        print(f"    exit {used.exit_code}: {used.output[-400:]}")
    return passed


def write_conversations(path: Path, as_list: bool) -> None:
    """Shaped like ShareGPT's usual file, which has 7 kB a conversation."""
    chance = random.Random(0)
    words = " ".join(chance.choices(["token", "naïve", "cache", "注意", "of", "the", "kernel"], k=4000))
    with path.open("w", encoding="utf-8") as file:
        file.write("[" if as_list else "")
        separator = ""
        while file.tell() < SAMPLED_FILE_BYTES:
            turns = []
            for _ in range(chance.randint(1, 5)):
                turns.append({"from": "human", "value": words[: chance.randint(20, 900)]})
                turns.append({"from": "gpt", "value": words[: chance.randint(200, 2000)]})
            file.write(separator + json.dumps({"conversations": turns}, ensure_ascii=False))
            separator = ",\n" if as_list else "\n"
        file.write("]" if as_list else "")


def check_sampling(name: str, as_list: bool) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        write_conversations(Path(folder, name), as_list)
        used = measure(["-c", SAMPLE, name], Path(folder))
    passed = used.exit_code == 0 and used.peak_mib < MOST_SAMPLING_MIB
    show(f"sampling 650 MB of {name}", used, passed)
    print(f"    {used.output.strip()[-400:]}")
    return passed


def show(title: str, used: Usage, passed: bool) -> None:
    figures = f"{used.seconds:6.2f} s {used.cpu_seconds:6.2f} s of CPU {used.peak_mib:5.0f} MiB"
    print(f"{title:<36}{figures}  {'ok' if passed else 'MISSED'}", flush=True)


def main() -> int:
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
        passed = [check_refusal(case) for case in cases(url)]
    passed.append(check_sampling("chats.json", as_list=True))
    passed.append(check_sampling("chats.jsonl", as_list=False))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
