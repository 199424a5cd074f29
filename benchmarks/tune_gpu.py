"""`tune` on a real GPU, with no network: a Qwen3-4B-shaped model with random weights, under transformers.

Kernels come first, so that they are timed against eager; a wrong one and a slow one are slipped in. GEMMs and settings
follow. Compiling is left out of the space, since it takes minutes.

python benchmarks/tune_gpu.py [--gpu NAME] [--layers N] [--budget TIME] [--python PATH] [--workspace DIR]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from run_gpu import QWEN3_4B, llmdyno

KERNELS = Path(__file__).resolve().parents[1] / "tests" / "tune"


def targets(state):
    changes = {change["name"]: change for change in state["changes"]}
    return {
        "decode is confirmed twice as fast": state["confirmed"] and state["ratio"] >= 2,
        "a shipped kernel was kept": any(c["kept"] for name, c in changes.items() if "shipped" in name),
        "the wrong kernel was rejected": "is wrong" in changes.get("kernel_wrong.py", {}).get("reason", ""),
        "the slow kernel was rejected": "not faster" in changes.get("kernel_slow.py", {}).get("reason", ""),
        "a launch used TunableOp's results": any("next launch used" in text for _, text in state["notes"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", default="0")
    parser.add_argument("--layers", type=int, default=36)
    parser.add_argument("--budget", default="20m")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--workspace", type=Path)
    given = parser.parse_args()
    folder = given.workspace or Path(tempfile.mkdtemp())
    (model := folder / "qwen3-4b-shaped").mkdir(parents=True, exist_ok=True)
    (model / "config.json").write_text(json.dumps(QWEN3_4B | {"num_hidden_layers": given.layers}))
    (space := folder / "space.yaml").write_text(
        "transformers: {compile: {disabled: true}, attention: {disabled: true}}"
    )
    state = llmdyno(
        *(folder, "tune", model, "--gpu", given.gpu, "--python", given.python, "--engine", "transformers"),
        *("--random-weights", "--goal", "tpot", "--conc", 1, "--isl", 64, "--osl", 32, "--requests-per-stream", 4),
        # cuDNN plans anew for each length of the cache, which would double the time of a launch.
        *("--env", "TORCH_CUDNN_SDPA_DEPRIORITIZED=1"),
        *("--phases", "kernels,gemms,settings", "--space", space, "--budget", given.budget, "--target-gain", "2x"),
        *("--kernel", KERNELS / "kernel_wrong.py", "--kernel", KERNELS / "kernel_slow.py", "--yes"),
    )
    met = targets(state)
    shown = {key: state[key] for key in ("ratio", "interval", "figures", "quality", "spent_s", "tuning_report")}
    print(json.dumps(shown | {"targets": met}, indent=1))
    sys.exit(0 if all(met.values()) else "A target was missed.")


if __name__ == "__main__":
    main()
