"""What starting and planning cost, beside a checkout of the last release. `empty_job` needs Docker.

python benchmarks/beside_release.py CHECKOUT [help_pages] [empty_job] [status] [planning] [planning_with_fit]

The release takes minutes over `planning_with_fit`.
"""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from statistics import median

from run_bench import IMAGE, ROOT, main, workspace

RELEASE = Path(sys.argv.pop(1)).resolve()
NOISE = 1.05  # of a median of CPU times, between two runs of the same code
SHAPE = {"num_hidden_layers": 36, "hidden_size": 2560, "num_attention_heads": 32, "num_key_value_heads": 8}
SHAPE |= {"intermediate_size": 9728, "vocab_size": 151936, "max_position_embeddings": 40960, "head_dim": 128}
QWEN3_4B = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "torch_dtype": "bfloat16", **SHAPE}


def cpu_seconds(checkout, arguments):
    """Of llmdyno and its children, which leaves a container out. Unlike wall time, it holds on a busy machine."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-m", "llmdyno", *arguments],
        env=os.environ | {"PYTHONPATH": str(checkout / "src"), "HF_HUB_OFFLINE": "1"},
        check=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def ratio(title, arguments, rounds):
    pairs = [(cpu_seconds(RELEASE, arguments), cpu_seconds(ROOT, arguments)) for _ in range(rounds)]
    then, now = (median(side) for side in zip(*pairs, strict=True))
    print(f"{title}: {now:.3f} CPU s, the release: {then:.3f}, ratio {now / then:.2f}")
    return now / then


def help_pages():
    of_a_command = ratio("run --help", ["run", "--help"], 31)
    overview = ratio("--help", ["--help"], 31)
    return max(of_a_command, overview) <= NOISE


def empty_job():
    with workspace(cards=1):
        in_docker = ratio("a job that does nothing, in Docker", ["run", "--docker-image", IMAGE], 11)
    with workspace(cards=1):
        local = ratio("the same on bare metal, with its supervisor", ["run", "--runtime", "local", "--gpu", "cpu"], 11)
    return max(in_docker, local) <= NOISE


def status():
    with workspace(cards=1):
        cpu_seconds(RELEASE, ["run", "--runtime", "local", "--gpu", "cpu"])  # a batch that both can read
        return ratio("status", ["status"], 21) <= NOISE


def planning():
    with workspace(cards=8, models=500):
        as_json = ratio("500 scripts on 8 cards, as JSON", ["run", "--dry-run", "--json"], 3)
        as_text = ratio("500 scripts on 8 cards, as text", ["run", "--dry-run"], 3)
    return max(as_json, as_text) <= 1 / 3


def planning_with_fit():
    with workspace(cards=8) as root:
        models = []
        for number in range(500):
            (folder := root / f"models/m{number}").mkdir(parents=True)
            (folder / "config.json").write_text(json.dumps(QWEN3_4B))
            models.append({"name": str(folder), "random_weights": True})
        (root / "yaml/models.yaml").write_text(json.dumps({"models": models}))
        as_json = ratio("500 models on 8 cards, as JSON", ["run", "--dry-run", "--json"], 1)
        as_text = ratio("500 models on 8 cards, as text", ["run", "--dry-run"], 1)
    return max(as_json, as_text) <= 1 / 3


if __name__ == "__main__":
    for checkout in (RELEASE, ROOT):
        subprocess.run([sys.executable, "-m", "compileall", "-q", checkout / "src"], check=True)
    main([help_pages, empty_job, status, planning, planning_with_fit])
