"""What reaches the engine, and the work that is asked of it, which no dry run shows.

Each line is launched on engines that note their command line and fail at once.
"""

import re
import shlex

from tests.release import stand_ins
from tests.release.dry_runs import SPEC
from tests.release.sandbox import Sandbox

LINES = (
    "run org/listed org/embedder --profile none --seed 3 --env LAYER=flag --arg='--max-num-seqs 55'",
    "run --tuned tuned.yaml --smoke --env MAX_MODEL_LEN=3000 --arg='--max-model-len 2000'",
    "sweep --model org/plain --conc 2 --engine vllm,sglang,atom --kv-cache-dtype fp8 --speculation mtp:2",
    "sweep --model org/listed --conc 2 --max-model-len 4k --attention-backend AXIS --arg='--attention-backend RAW'",
    "sweep --model org/cooked --conc 2 --recipes recipes --arg='--block-size 64'",
    "compare org/listed --iterations 2 --arg='--max-num-seqs 55' --b LAYER=side --b 'arg=--max-num-seqs 66'",
    "compare org/plain --conc 8 --b engine=sglang",
    "compare --tuned tuned.yaml --conc 8 --isl 512 --b MAX_MODEL_LEN=3000",
    "tune org/listed --precision fp8 --yes",
)
NOTE = """
import json, os, sys

def note(engine, arguments):
    env = {name: value for name, value in os.environ.items() if "LAYER" in name or name.startswith("VLLM_ROCM")}
    with open(os.environ["LAUNCHES"], "a") as file:
        print(json.dumps({"engine": engine, "arguments": arguments, "env": env}), file=file)
    sys.exit("torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB")
"""
SERVER = """
import sys
from noting import note

if not any(word.startswith("--help") for word in sys.argv):
    note(__spec__.name, sys.argv[1:])
"""
OFFLINE = """
import argparse, dataclasses
from noting import note

class FlexibleArgumentParser(argparse.ArgumentParser):
    def parse_args(self, arguments):
        note("vllm.LLM", arguments)

@dataclasses.dataclass
class EngineArgs:
    mm_processor_cache_gb: float = 4

    @staticmethod
    def add_cli_args(parser):
        return parser

    from_cli_args = None
"""
MODULES = {
    "noting.py": NOTE,
    stand_ins.SERVER: SERVER,
    "sglang/launch_server.py": SERVER,
    "atom/entrypoints/openai_server.py": SERVER,
    "vllm/__init__.py": "LLM = None",
    "vllm/engine/arg_utils.py": OFFLINE,
    "vllm/utils/argparse_utils.py": OFFLINE,
}


def answer(line, root):
    sandbox = Sandbox(root, ["7900xtx"])
    stand_ins.install(sandbox, MODULES)
    sandbox.write(SPEC["files"])
    done = sandbox.run(f"--json {line} --python <ROOT>/engine/python")
    assert "runs" in done.json, done.stderr
    launches = []
    for launch in stand_ins.launches(sandbox):
        words = sandbox.blank_out(shlex.join(launch["arguments"]))
        words = re.sub(r"port \d+", "port PORT", words)
        words = re.sub(r"launches/[\w-]+", "launches/LAUNCH", words)
        launches.append(launch | {"arguments": words})
    assert launches, done.stderr
    runs = [{key: run[key] for key in ("model", "engine", "status", "point")} for run in done.json["runs"]]
    return {"exit_code": done.exit_code, "launches": launches, "runs": runs}
