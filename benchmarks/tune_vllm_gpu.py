"""`tune` with real vLLM on a real GPU: each case starts from a set-up, and must confirm a gain within its budget.

python benchmarks/tune_vllm_gpu.py CASE MODELS [--budget TIME] [--workspace DIR] [-- FLAG...]

MODELS is the folder that `benchmarks/vllm_gpu/shapes.py` writes. The flags go to `tune`, after the case's own.
"""

import argparse
import json
import shlex
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from run_gpu import llmdyno

from llmdyno.results.run_limit import mean_request, shape_and_limits
from llmdyno.results.step_cost import StepLoad, step_costs
from llmdyno.results.store import read_run

PLACE = "--runtime local --random-weights --env VLLM_NO_USAGE_STATS=1 --env VLLM_HOST_IP=127.0.0.1 --yes"
SHOWN = ("baseline", "best", "ratio", "interval", "best_setup", "unconfirmed", "stop_reason", "spent_s", "budget_s")


@dataclass(frozen=True)
class Case:
    model: str  # a folder of MODELS
    flags: str
    budget: str
    least_ratio: float
    winner_has: str  # a part of the winner's name


CASES = {
    "graphs": Case("small", "--arg=--enforce-eager", budget="8m", least_ratio=1.5, winner_has="graphs="),
    # As on a Radeon, attention and the experts are Triton kernels with vLLM's general launch settings.
    "radeon": Case(
        "untuned-moe",
        "--arg='--attention-backend TRITON_ATTN' --conc 16 --isl 4096 --osl 256 --phases triton",
        budget="15m",
        least_ratio=1.1,
        winner_has="attention",
    ),
}


def bandwidth_share(run_folder: str) -> float | None:
    """Of a step that only decodes. Most steps do, so the median gap between two tokens is the length of one."""
    result = read_run(Path(run_folder)).result
    found, work = shape_and_limits(result), mean_request(result.metrics)
    if isinstance(found, str) or work is None:
        return None
    shape, limits = found
    step = StepLoad.decode(work.at_once, work.input_tokens + work.output_tokens / 2)
    moved = sum(cost.bytes for cost in step_costs(shape, step))
    return moved / (result.figure("median_itl_ms") / 1000) / limits.bandwidth


def bandwidth_shares(state: dict) -> dict[str, float]:
    """The median for each set-up."""
    shares = {}
    for trial in state["trials"]:
        share = bandwidth_share(trial["run"]) if trial["figure"] else None
        if share:
            shares.setdefault(trial["setup"], []).append(share)
    return {setup: median(own) for setup, own in shares.items()}


def targets(case, state):
    return {
        f"a gain of {case.least_ratio:g} times is confirmed": state["confirmed"] and state["ratio"] >= case.least_ratio,
        f"the winner has {case.winner_has}": case.winner_has in state["best_setup"],
        "the budget held": state["spent_s"] <= state["budget_s"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("models", type=Path)
    parser.add_argument("--budget")
    parser.add_argument("--workspace", type=Path)
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    given, more_flags = parser.parse_args(words[:split]), words[split + 1 :]
    case, folder = CASES[given.case], given.workspace or Path(tempfile.mkdtemp())
    folder.mkdir(parents=True, exist_ok=True)
    flags = [*shlex.split(f"{PLACE} {case.flags}"), "--budget", given.budget or case.budget, *more_flags]

    began = time.monotonic()
    state = llmdyno(folder, "tune", (given.models / case.model).resolve(), *flags)
    if "error" in state:
        sys.exit(f"tune did not run: {state['error']}")
    shown = {key: state[key] for key in (*SHOWN, "figures", "notes", "tuning_report")}
    shown["trials"] = [f"{t['role']}, {t['setup']}: {t['figure']} in {t['seconds']} s" for t in state["trials"]]
    shown["decode_bandwidth_shares"] = bandwidth_shares(state)
    met = targets(case, state)
    print(json.dumps(shown | {"wall_s": round(time.monotonic() - began), "targets": met}, indent=1))
    sys.exit(0 if all(met.values()) else "A target was missed.")


if __name__ == "__main__":
    main()
