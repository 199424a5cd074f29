"""Which candidates get a confirmation, and what proves that a launch ran one."""

import gzip
import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import pytest

from llmdyno.tune.budget import Budget
from llmdyno.tune.kernels.checks import Checked, judge_check
from llmdyno.tune.kernels.details import spills_text
from llmdyno.tune.kernels.layer_cases import moe_cases
from llmdyno.tune.kernels.phase import Candidate, KernelPhase
from llmdyno.tune.kernels.proof import sign_of_use
from llmdyno.tune.kernels.survey import Survey, engine_mode, phase_of, shares_in, survey_in
from llmdyno.tune.options import Kernel, TuneOptions
from llmdyno.tune.space import Variant
from llmdyno.tune.tuner import Change
from llmdyno.worker.kernels.subjects import EngineMode
from llmdyno.worker.tuners.attention import Work
from tests.support import in_process
from tests.support.cli import llmdyno

SLOW, FAST = [1.0, 1.01, 0.99], [0.5, 0.51, 0.49]


def candidate(name, operator, share, speed):
    return Candidate(Kernel(name, operator, name), Checked(True, "right", saved_share=1 - 1 / speed), share)


def outcomes(folder, candidates, verdicts=()):
    """Each change's name and reason. A verdict of None is an objection."""
    verdicts, changes = iter(verdicts), []

    def confirm(_tuner, name, _variant, _proof):
        verdict = next(verdicts)
        comparison = verdict and SimpleNamespace(verdict=verdict)
        changes.append(Change("kernels", name, verdict == "faster", str(verdict), comparison))

    tuner = SimpleNamespace(options=TuneOptions(), changes=changes, best=Variant(), gain=1)
    tuner.reject = lambda name, reason: changes.append(Change("kernels", name, False, reason))
    tuner.reaches_target, tuner.affords = (lambda _: False), (lambda _: True)
    launcher = SimpleNamespace(batch=SimpleNamespace(folder=folder), remark=lambda *_: None)
    with patch("llmdyno.tune.kernels.phase.confirm", confirm):
        KernelPhase(tuner, launcher, None, Survey({}), {}).try_all(candidates)
    return [(change.name, change.reason) for change in changes]


def test_a_kernel_that_could_not_move_the_figure_gets_no_launch_however_fast_it_is(tmp_path):
    [(_, reason)] = outcomes(tmp_path, [candidate("norm", "rms_norm", 0.02, speed=10)])
    expected = "rms_norm takes 2.0% of the time, so it could gain 1.8% at most, and a gain counts from 3.0%"
    assert reason == f"not tried end to end: {expected}"


def test_small_gains_are_confirmed_together_and_only_each_operators_fastest(tmp_path):
    offered = [candidate("slower", "rope", 0.04, 1.5), candidate("rope", "rope", 0.04, 2)]
    offered += [candidate("norm", "rms_norm", 0.03, 2), candidate("idle", "swiglu", 0.001, 2)]
    found = outcomes(tmp_path, offered, ["faster"])
    assert found[:2] == [("rope and norm", "faster"), ("slower", "not tried end to end, since rope is faster alone")]
    assert found[2][0] == "idle" and "0.1% at most" in found[2][1] and len(found) == 3


@pytest.mark.parametrize("joint", [None, "slower"])
def test_one_kernels_fault_does_not_cost_the_others_their_turn(tmp_path, joint):
    offered = [
        candidate("a", "attention", 0.4, 2),
        candidate("m", "moe", 0.3, 2),
        candidate("b", "attention", 0.4, 1.2),
    ]
    found = outcomes(tmp_path, offered, [joint, None, "faster", "faster"])
    assert found == [("a and m", str(joint)), ("a", "None"), ("m", "faster"), ("b", "faster")]


def test_a_share_that_is_not_known_bars_nothing(tmp_path):
    assert outcomes(tmp_path, [candidate("m", "moe", None, 1.1)], ["faster"]) == [("m", "faster")]


def test_a_candidate_must_win_in_the_way_that_the_engine_launches_it():
    report = {"seconds": {"eager": [FAST, SLOW], "graph": [SLOW, FAST]}, "cases": {"shown": 1, "hidden": 1}}
    assert judge_check(report | {"way": "graph"}, 0.03).saved_share == 0.5
    lost = judge_check(report | {"way": "eager", "against": "vLLM's own kernel"}, 0.03)
    assert not lost.passed and "0.50x the speed of vLLM's own kernel, launched from Python" in lost.text
    uncaptured = report | {"way": "graph", "seconds": {"eager": [SLOW, FAST]}, "error": "RuntimeError: no"}
    assert (
        judge_check(uncaptured, 0.03).text == "it cannot be captured in a graph, as the engine needs: RuntimeError: no"
    )


def test_the_engines_mode_is_that_of_the_timed_launch():
    def logged(mode, ops, graphs):
        fields = f"'mode': <CompilationMode.{mode}>, 'custom_ops': {ops}, 'cudagraph_mode': <CUDAGraphMode.{graphs}>"
        return f"Initializing a V1 LLM engine with config: model='m', compilation_config={{{fields}}}\n"

    def job(engine, *args):
        return SimpleNamespace(engine=engine, args=args, settings={})

    timed = logged("VLLM_COMPILE: 3", ["+rms_norm", "none"], "FULL_AND_PIECEWISE: (2, 1)")
    eager = logged("NONE: 0", ["all"], "NONE: 0")
    assert engine_mode(job("vllm"), timed + eager) == EngineMode("vllm", True, True, ("+rms_norm", "none"))
    assert engine_mode(job("vllm"), eager) == EngineMode("vllm", False, False, ("all",))
    assert engine_mode(job("vllm", "--enforce-eager"), "") == EngineMode("vllm")
    assert engine_mode(job("transformers", "--decode=graph"), "") == EngineMode("transformers", graphs=True)


def test_shares_are_of_the_phase_that_the_goal_depends_on():
    def part(name, decode, prefill, launches):
        limits = {"limit_us": None, "flops": None, "bytes": None}
        phases = [{"phase": "decode", "time_us": decode} | limits, {"phase": "prefill", "time_us": prefill} | limits]
        whole = {"time_us": decode + prefill, "share": 0.5, "launches": launches, "kernels": [], "phases": phases}
        return {"part": name, "title": name, "category": name} | whole

    analysis = {"parts": [part("attention", 90, 70, 1), part("norms", 10, 30, 3)]}
    graphs = EngineMode("vllm", graphs=True)
    assert shares_in(analysis, graphs, phase_of("throughput", 1))["rms_norm"] == 0.2
    assert shares_in(analysis, graphs, phase_of("tpot", 1))["rms_norm"] == 0.1
    assert shares_in(analysis, graphs, phase_of("tpot", 8))["rms_norm"] == 0.2
    assert shares_in(analysis, graphs, phase_of("ttft", 8))["rms_norm"] == 0.3
    assert shares_in(analysis, EngineMode("vllm"), None)["rms_norm"] == 0.75  # of the launches
    assert shares_in(analysis, graphs, None)["rope"] == 0.2  # it has no kernel of its own, so it is among the norms
    assert "moe" not in shares_in(analysis, graphs, None) and shares_in({}, graphs, None) == {}


def test_the_steps_of_a_task_add_up_to_one_wave_of_the_workload():
    shown = moe_cases([{}], Work(streams=8, prompt_tokens=1000, reply_tokens=200, step_tokens=4096), None)["shown"]
    assert (shown[0]["tokens"], shown[0]["calls"]) == (8, 200)
    assert sum(case["tokens"] * case["calls"] for case in shown[1:]) == pytest.approx(8 * 1000, rel=0.01)


def test_the_journal_gives_back_a_survey_of_this_release_and_of_earlier_ones():
    cases = {"rope": {"shown": [{"calls": 1}], "hidden": []}}
    survey = Survey(
        cases, EngineMode("vllm", custom_ops=["all"]), {"rope": 0.1}, Variant(files=(("moe", "files/moe"),))
    )
    assert survey_in(json.loads(msgspec.json.encode(survey))) == survey
    assert survey_in(cases) == Survey(cases)


@pytest.mark.parametrize(
    ("log", "traced", "kernels", "sign"),
    [
        ("moe from Python", ["mine", "fill"], ["mine", "fill"], "its trace has mine"),
        ("moe in a graph", ["fill", "mine_too"], ["mine", "fill"], None),  # as when only a warm-up reaches it
        ("rope from Python", ["mine"], ["mine"], None),
        ("moe from Python", ["fill"], ["fill"], None),  # the engine launches that one anyway
        ("moe from Python", ["llmdyno::moe"], [], "its trace has the mark llmdyno::moe"),
        ("moe in a graph", ["fill"], ["fill"], "the engine captured it in a graph"),
    ],
)
def test_only_what_the_candidate_alone_launches_proves_its_use(tmp_path, log, traced, kernels, sign):
    for run, names in (("before", ["fill"]), ("after", traced)):
        (traces := tmp_path / run / "traces").mkdir(parents=True)
        (traces / "t.json.gz").write_bytes(gzip.compress(json.dumps([{"name": name} for name in names]).encode()))
    (tmp_path / "after/cmd.log").write_text(f"(EngineCore pid=1) llmdyno: candidate in use for {log}\n")
    assert sign_of_use(tmp_path / "after", tmp_path / "before", "moe", kernels) == sign


def test_a_confirmation_hears_which_candidate_the_launch_did_not_run(tmp_path):
    (tmp_path / "cmd.log").write_text("llmdyno: candidate in use for moe from Python\n")
    remarks = []
    launcher = SimpleNamespace(remember=lambda work: work(), remark=lambda _, text: remarks.append(text))
    phase = KernelPhase(None, launcher, SimpleNamespace(dir=tmp_path), Survey({}), {})
    both = [candidate("a.py", "attention", 0.4, 2), candidate("m.py", "moe", 0.3, 2)]
    assert phase.unused(both, SimpleNamespace(run=tmp_path)) == "the next launch did not run a.py"
    assert remarks == ["m.py: the next launch ran it, since its log says so, though it left no trace to check"]


def test_each_targets_worst_variant_is_reported():
    def row(target, spills=0, shared=0):
        return {"kernel": "k", "target": target, "spills": spills, "shared_bytes": shared}

    rows = [row("gfx1100"), row("gfx1100", 250), row("gfx1201", 250), row("gfx1151", shared=96 * 1024), row("gfx942")]
    assert spills_text(rows) == (
        "on gfx1100, gfx1201 k spills 250 registers; on gfx1151 k needs 96 KiB of shared memory, where there are 64; "
        "on gfx942 it spills no register"
    )


def tuned_with_attention(stand_in, monkeypatch):
    for method in ("holds_two_comparisons", "fits_two_comparisons"):  # so that one comparison of three pairs decides
        monkeypatch.setattr(Budget, method, lambda *_: False)
    monkeypatch.setattr(Budget, "final_pairs", 3)
    monkeypatch.setattr("llmdyno.tune.comparisons.MAX_LAUNCHES", 3)
    times = [{"label": "decoding 4 at once", "calls": 12, "engine_us": 20, "candidate_us": 10}]
    report = {"cases": {"shown": 1, "hidden": 2}, "against": "vLLM's Triton attention", "way": "graph"}
    report |= {"seconds": {"graph": [SLOW, FAST]}, "times": {"graph": times}}
    report["amd"] = [{"kernel": "attend", "target": "gfx1201", "spills": 9, "shared_bytes": 0}]
    (stand_in.folder / "mine.py").write_text(f"OPERATOR = 'attention'\nREPORT = {report}")
    (stand_in.folder / "experts.py").write_text("OPERATOR = 'moe'")
    kernels = ["--kernel", stand_in.folder / "mine.py", "--kernel", stand_in.folder / "experts.py"]
    flags = [*stand_in.flags({}), "--arg=--triton-attention", "--phases", "kernels", "--budget", "10m"]
    found = in_process.llmdyno_json("tune", *flags, *kernels)
    return found, {change["name"]: change["reason"] for change in found["changes"]}


@pytest.mark.slow
def test_an_attention_candidate_goes_from_its_task_to_the_profile(stand_in, monkeypatch):
    found, reasons = tuned_with_attention(stand_in, monkeypatch)
    assert found["confirmed"] and reasons["mine.py"] == "the last comparison calls it faster"
    assert "no call of moe that it could replace: MoE can be replaced where" in reasons["experts.py"]
    notes = [text for _, text in found["notes"]]
    assert "mine.py: on gfx1201 attend spills 9 registers" in notes
    assert "mine.py: the next launch ran it, since its log says so, though it left no trace to check" in notes
    assert "kernel-attention" in Path(found["profile"]).read_text()

    task = Path(found["profile"]).with_name("kernels") / "attention"
    assert {file.name for file in task.iterdir()} == {"README.md", "example.py", "reference.py", "task.json"}
    decode = json.loads((task / "task.json").read_text())["calls"][0]
    assert (len(decode["requests"]), decode["calls"], decode["layer"]["shape"]["head_size"]) == (4, 12, 32)
    printed = llmdyno("tune", "--check", task, "--kernel", stand_in.folder / "mine.py").stdout
    assert "decoding 4 at once: 10.0 us against 20.0 us, 2.00x" in printed and "spills 9 registers" in printed
