"""Candidates, the check and the fixed decoder, on real PyTorch."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from llmdyno.tune.kernels.checks import judge_check, split_cases
from tests.support.cli import llmdyno, llmdyno_json

HERE = Path(__file__).parent
pytestmark = pytest.mark.timeout(1500)


def norm_case(rows, width, calls):
    x, weight = {"shape": [rows, width], "stride": [width, 1]}, {"shape": [width], "stride": [1]}
    args = [x | {"dtype": "bfloat16"}, weight | {"dtype": "bfloat16"}, 1e-6]
    return {"operator": "rms_norm", "args": args, "keywords": {}, "calls": calls}


def test_hidden_shapes_are_never_shown():
    recorded = [norm_case(rows, 2560, 100 - rows) for rows in range(1, 9)] + [norm_case(8, 2560, 9)]
    shown, hidden = (
        [tuple(c["args"][0]["shape"]) for c in cases] for cases in split_cases(recorded)["rms_norm"].values()
    )
    assert shown == [(8, 2560), (1, 2560), (2, 2560), (7, 2560)]
    assert not set(shown) & set(hidden) and {(3, 2560), (8, 1918), (8, 22)} <= set(hidden)


def test_a_candidate_must_be_surely_faster_in_one_way_of_launching():
    def passes(**seconds):
        return judge_check({"seconds": seconds, "cases": {"shown": 1, "hidden": 1}}, 0.03).passed

    steady, faster, noisy = [1.0, 1.01, 0.99], [0.5, 0.51, 0.49], [0.4, 0.9, 1.5]
    assert passes(eager=[faster, steady], graph=[steady, faster])
    assert not passes(eager=[faster, steady]) and not passes(eager=[steady, noisy])
    assert not judge_check({"error": "its process ended with code -11"}, 0.03).passed


@pytest.mark.engine
def test_a_fault_at_the_edge_of_a_wide_16_bit_row_is_found(engine_python, tmp_path):
    order = {"operator": "rms_norm", "device": "cpu", "file": str(HERE / "kernel_wrong.py")}
    (tmp_path / "order").write_text(json.dumps(order | split_cases([norm_case(4, 2560, 1)])["rms_norm"]))
    code = "import sys; sys.path.append(sys.argv.pop(1)); from worker.kernels.check import main; main(*sys.argv[1:])"
    subprocess.run([engine_python, "-c", code, HERE.parents[1] / "src/llmdyno", "order", "report"], cwd=tmp_path)
    assert "a shape that it was not shown" in json.loads((tmp_path / "report").read_text())["wrong"]


@pytest.mark.engine
def test_the_fixed_decoder_and_replaced_operators_compute_what_the_model_does(engine_python, tiny_model, tmp_path):
    (rope := tmp_path / "rope.py").write_text("from worker.kernels.operators import rope as kernel")
    kernels = {"rms_norm": HERE / "kernel_wrong.py", "swiglu": HERE / "kernel_slow.py", "rope": rope}
    env = os.environ | {"KERNELS": json.dumps(kernels, default=str), "OMP_NUM_THREADS": "1"}
    found = json.loads(subprocess.check_output([engine_python, HERE / "engine_probe.py", tiny_model, "cpu"], env=env))
    assert found["kernels"]["replaced"] == {"rms_norm": 9, "swiglu": 2, "rope": 1}
    for way in ("generate", "fixed", "kernels"):
        assert found[way]["texts"] == [found["generate"]["texts"][0]] * 2
        for scores, expected in zip(found[way]["scores"], found["by_hand"], strict=True):
            assert scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.engine
def test_vllm_finds_the_plugin_and_its_layers_give_the_same_values_through_it(engine_python, tmp_path):
    for name in ("rms_norm", "swiglu", "rope"):
        (tmp_path / f"{name}.py").write_text(f"from worker.kernels.operators import {name} as kernel")
    env = os.environ | {"TORCH_COMPILE_DISABLE": "1"}
    printed = subprocess.check_output([engine_python, HERE / "plugin_probe.py"], cwd=tmp_path, env=env)
    assert json.loads(printed.splitlines()[-1]) == [f"llmdyno::{n}" for n in ("rms_norm", "rms_norm", "swiglu", "rope")]


@pytest.mark.engine
def test_a_generator_gets_real_shapes_and_hears_of_its_failures(engine_python, tiny_model, tmp_path):
    (generator := tmp_path / "generate.sh").write_text(
        'mkdir ../first || exit 7\n{ cat reference.py; echo "import os; os._exit(9)"; } > "$LLMDYNO_CANDIDATE"\n'
    )
    flags = ["--gpu", "cpu", "--python", engine_python, "--engine", "transformers", "--random-weights", "--yes"]
    flags += ["--conc", 2, "--isl", 64, "--osl", 4, "--phases", "kernels", "--env", "OMP_NUM_THREADS=1"]
    flags += ["--kernel-command", f"sh {generator}", "--kernel-attempts", 2]
    found = llmdyno_json("tune", tiny_model, *flags, timeout=1200)
    first, second = found["changes"][:2]
    operator = first["name"].partition(",")[0]
    task = Path(found["profile"]).with_name("kernels") / operator
    assert "Attempt 1 was rejected: it failed: its process ended with code 9" in (task / "feedback.txt").read_text()
    assert second["name"] == f"{operator}, attempt 2" and "the generator ended with code 7" in second["reason"]
    calls = json.loads((task / "task.json").read_text())["calls"]
    assert {call["args"][0]["shape"][-1] for call in calls} <= {32, 128, 256} and calls
    (tmp_path / "idle.py").write_text(f"OPERATOR = {operator!r}\nkernel = lambda x, *_, **__: x * 0")
    done = llmdyno("tune", "--check", task, "--kernel", tmp_path / "idle.py", code=1)
    assert "idle.py is rejected: it is wrong" in done.stdout
