"""The search space, profiles and bad input. Nothing is launched."""

import json
from pathlib import Path
from unittest.mock import patch

import pytest

from llmdyno.config.profiles import load_profile
from llmdyno.errors import InputError
from llmdyno.files import write_json
from llmdyno.tune.options import read_kernel
from llmdyno.tune.space import SHIPPED, Choice, Knob, ordered, with_choices
from llmdyno.tune.space_file import load_space
from llmdyno.tune.state import Unconfirmed
from llmdyno.tune.summary import summarise
from tests.support.in_process import llmdyno, llmdyno_json
from tests.tune.landscape import SimulatedLauncher
from tests.tune.test_loop import speeds, tune


def plan(model, *flags):
    found = llmdyno_json("tune", model, "--random-weights", "--dry-run", *flags)
    return found, {knob["name"]: list(knob["choices"]) for knob in found["knobs"]}


def test_the_space_follows_the_card_the_model_and_the_baseline(cards, tiny_model, workspace):
    cards("7900xtx", "7900xtx", "r9700")
    (workspace / ".config").mkdir()
    (workspace / ".config/tune.yaml").write_text("vllm:\n  mine: {env: MINE, values: [a, b], on: gfx11*}\n")
    found, radeon = plan(tiny_model, "--gpu", "gfx1100", "--conc", 16, "--arg=--max-num-seqs 16 --enforce-eager")
    assert len({job["log_dir"] for job in found["jobs"]}) == 2
    assert radeon["max_num_seqs"] == ["32", "256"] and radeon["hipblaslt"] == ["0"] and radeon["mine"] == ["a", "b"]
    assert radeon["attention_backend"] == ["ROCM_ATTN", "TRITON_ATTN"] and radeon["graphs"][0] == "default"
    assert {"aiter", "kv_cache_dtype", "memory_share", "ngram", "expert_parallel"} <= set(found["left_out"])
    _, rdna4 = plan(tiny_model, "--gpu", "gfx1201", "--prompts", "text")
    assert rdna4["kv_cache_dtype"] == ["fp8"] and "off" not in rdna4["aiter"] and "ngram" in rdna4
    assert "default" not in rdna4["graphs"] and "mine" not in rdna4 and "mtp" not in rdna4


def test_a_space_is_read_as_people_type_it(cards, tiny_model, tmp_path):
    cards("7900xtx")
    (space := tmp_path / "space.yaml").write_text(
        "vllm:\n  a: {flag: --enable-a, values: [true, False]}\n"
        "  b:\n    flag: --b\n    values: 16 conc*3, OSL\n    on: gfx942, GFX1100\n"
    )
    found, knobs = plan(tiny_model, "--space", space, "--conc", 2, "--eval-command", "KEY=$MY_TOKEN judge --key-file k")
    [switch] = (knob["choices"] for knob in found["knobs"] if knob["name"] == "a")
    assert [choice["args"] for choice in switch.values()] == [["--enable-a"], ["--no-enable-a"]]
    assert knobs["b"] == ["16", "6", "256"]


def test_serve_adds_nothing_to_a_profile_but_parsers(cards, tiny_model, tmp_path):
    cards("mi300x")
    (recipes := tmp_path / "recipes").mkdir()
    recipe = {"model_id": str(tiny_model), "base_args": ["--enforce-eager"], "base_env": {"VLLM_ROCM_USE_AITER": "1"}}
    features = {"tools": {"args": ["--tool-call-parser", "hermes"]}, "blocks": {"args": ["--block-size", "32"]}}
    (file := recipes / "tiny.yaml").write_text(json.dumps({"model": recipe, "features": features}))
    (profile := tmp_path / "profile.yaml").write_text(f"model: {tiny_model}\nengine: vllm\nargs: --load-format dummy\n")
    flags = ["--recipes", file, "--dry-run", "--random-weights"]
    [plain], [tuned] = (llmdyno_json("serve", *flags, *own)["jobs"] for own in ([tiny_model], ["--tuned", profile]))
    assert {"--enforce-eager", "--block-size"} <= set(plain["args"]) and "VLLM_ROCM_USE_AITER" in plain["env"]
    assert tuned["args"] == ["--tool-call-parser", "hermes", "--load-format", "dummy"]
    assert not any("AITER" in name for name in tuned["env"])
    assert "would serve noise" in llmdyno("serve", "--tuned", profile, "--dry-run", code=2).stderr
    found, _ = plan(tiny_model)
    assert found["jobs"][0]["env"]["VLLM_ROCM_USE_AITER_FP4BMM"] == "0"


def test_a_short_cache_brings_the_memory_knobs_in(cards, tiny_model):
    cards("7900xtx")
    found, knobs = plan(
        tiny_model, "--conc", 20000, "--isl", "2k", "--preset", "everything", "--slo", "ttft:1s", "tpot:50"
    )
    assert found["findings"] == ["more-cache"] and "memory_share" in knobs
    assert (found["order"]["budget_s"], found["order"]["limits"]) == (12 * 3600, {"ttft": 1000, "tpot": 50})


def test_findings_move_their_knobs_up():
    knobs = [Knob("seqs", {}), Knob("a", {}, ("x",)), Knob("b", {}), Knob("c", {}, ("y",)), Knob("d", {}, ("z",))]
    assert [knob.name for knob in ordered(knobs, ["z", "y"])] == ["seqs", "d", "c", "a", "b"]


def test_a_profile_lies_above_the_workspace_and_below_the_flags(cards, tiny_model, workspace, tmp_path):
    cards("7900xtx", "r9700")
    (workspace / "yaml").mkdir()
    listed = {"name": str(tiny_model), "env": {"A": "model", "B": "model"}, "args": "--enforce-eager"}
    (workspace / "yaml/models.yaml").write_text(json.dumps({"models": [listed]}))
    (profile := tmp_path / "profile.yaml").write_text(
        f"model: {tiny_model}\nengine: vllm\ngpu: RX 7900 XTX\narch: gfx1100\nimage: mine:1\n"
        "env: {A: tuned, B: tuned}\nargs: --load-format dummy --attention-backend A --block-size 16\n"
    )
    flags = ["--tuned", profile, "--dry-run"]
    [job] = llmdyno_json("run", *flags, "--env", "B=flag", "--arg=--block-size 32")["jobs"]
    assert (job["env"]["A"], job["env"]["B"], job["image"]) == ("tuned", "flag", "mine:1")
    assert " ".join(job["args"]) == "--load-format dummy --attention-backend A --block-size 32"
    [job] = llmdyno_json("sweep", *flags, "--attention-backend", "B", "--conc", 1, "--gpu", "gfx1201")["jobs"]
    assert job["settings"]["attention_backend"] == "B" and "--attention-backend" not in job["args"]
    assert "tuned-elsewhere" in [warning["code"] for warning in job["warnings"]]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (load_profile, "engine: vllm", "1: this profile has no 'model'"),
        (load_profile, "model: m\nengine: vllm\nfiles: {tunableop: gone.csv}", "3: there is no"),
        (load_profile, "format: 2", "up to format 1"),
        (read_kernel, "def kernel(:\n", "1: not valid Python"),
        (read_kernel, "\nOPERATOR = 'rmsnorm'", "2: 'rmsnorm' is not an operator. Did you mean 'rms_norm'"),
        (read_kernel, "x = 1", "does not say what it replaces"),
        (None, "vllm:\n  x: {flag: --x}", "2: the knob x does not say"),
        (None, "vllm:\n  x: {flag: x, values: 1}", "not one flag"),
        (None, "vllm:\n  x: {env: MY_TOKEN, values: 1}", "no secret"),
        (None, "vllm:\n  x: {flag: --x, values: 1, needs: meo}", "Did you mean 'moe'"),
        (None, "vllm:\n  x: {flag: --x, values: 1, first-if: launch_bound}", "Did you mean 'launch-bound'"),
        (None, "vllm:\n  x: {flag: --x, values: 1, on: mi300x}", "no vendor or architecture"),
        (None, "vllm:\n  x: {choices: {a: {drop: enforce-eager}}}", "Write --enforce-eager"),
        (None, "vllm:\n  x: {choices: {a: {args: --api-key sk-12345678}}}", "2: the choice a holds a secret"),
        (None, "vllm:\n  x: {env: PROXY, values: 'http://me:hunter2@127.0.0.1'}", "2: a value is a secret"),
        (None, "vllm:\n  graph: {disabled: true}", "Did you mean 'graphs'"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, read, text, message):
    (file := tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=message):
        read(file) if read else load_space([SHIPPED, file], "vllm")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target-gain 0.2", "20% or 1.2x"),
        ("--target-gain 2", "20% or 1.2x"),
        ("--quality-tolerance nan", "no tolerance"),
        ("--eval-command OPENAI_API_KEY=sk-12345678", "holds a secret"),
        ("--phases gemms", "none can run here"),
        ("--isl 8k", "context of 4,096"),
        ("--engine transformers --rate 2", "needs a server"),
        ("--embeddings", "writes none"),
        ("--engine transformers --eval-command true", "need a server"),
    ],
)
def test_bad_flags_are_refused(tiny_model, flags, message):
    assert message in llmdyno("tune", tiny_model, "--gpu", "cpu", "--random-weights", *flags.split(), code=2).stderr


@pytest.mark.parametrize(
    ("flags", "load"),
    [
        ("", "8 streams of 4 requests; 1024 tokens in, 256 out"),
        ("--conc 1 --seq-len 64/32 --chat", "1 stream of 4 requests; 64 tokens in, 32 out, through the chat endpoint"),
        ("--conc 4 --requests 10", "4 streams, for 10 requests; 1024"),
        ("--duration 30", "8 streams, for 30 s; 1024"),
        ("--rate 2.5", "2.5 requests/s, for 150 requests; 1024"),
        ("--rate 2 --conc 3 --duration 9", "2 requests/s, at most 3 at once, for 9 s; 1024"),
        ("--prompts text", "8 streams of 4 requests; the prompts of text, 256 out"),
        ("--engine transformers --batch-size 3 --iterations 7", "a batch of 3, for 7 iterations; 1024"),
    ],
)
def test_the_plan_describes_the_load_that_will_run(tiny_model, flags, load):
    shown = llmdyno("tune", tiny_model, "--gpu", "cpu", "--random-weights", "--dry-run", *flags.split()).stdout
    assert f"load {load}" in " ".join(shown.split())


def test_arrivals_at_a_rate_have_no_streams_to_size_a_knob_by(tiny_model):
    found, knobs = plan(tiny_model, "--gpu", "cpu", "--rate", 2)
    assert found["order"]["conc"] is None and "8" not in knobs["max_num_seqs"]
    assert "rate-sets-throughput" in [warning["code"] for warning in found["warnings"]]


def test_a_knobs_choice_lies_above_the_baseline_by_the_one_rule(tiny_model):
    arguments = "--arg=--enforce-eager --block-size 16 --compilation-config.level 1"
    with patch("llmdyno.tune.planning.show_plan") as show_plan:
        plan(tiny_model, "--gpu", "cpu", arguments, "--max-model-len", 2000, "--env", "A=old")
    baseline = show_plan.call_args.args[0].baseline
    choice = Choice(
        args=("--block-size", "32", "--compilation-config.mode", "3"),
        drop=("--enforce-eager",),
        env={"A": "new", "MAX_MODEL_LEN": "3000"},
    )

    job = with_choices(baseline, [choice])

    assert " ".join(job.args).endswith("--compilation-config.level 1 --block-size 32 --compilation-config.mode 3")
    assert "--enforce-eager" not in job.args and "16" not in job.args
    assert (job.env["A"], job.env_origin["A"], job.settings["max_model_len"]) == ("new", "tune", 3000)
    assert with_choices(baseline, []) == baseline


def test_what_cannot_be_read_among_earlier_results_gives_a_warning(tiny_model, workspace):
    found, _ = plan(tiny_model, "--gpu", "cpu")
    run = Path(found["jobs"][0]["log_dir"])
    batch = workspace / ".logs/.batches/20250101-000000-abc"
    result = {"format": 1, "gpu": "cpu", "model": "m", "status": "ok", "metrics": {}, "warnings": [], "point": None}
    files = {run / "old/result.json": json.dumps(result), batch / "manifest.json": "{}", batch / "state.json": "{"}
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    found, _ = plan(tiny_model, "--gpu", "cpu")

    messages = " ".join(warning["message"] for warning in found["warnings"] if warning["code"] == "damaged-run")
    assert "old/result.json" in messages and "state.json" in messages


@pytest.mark.parametrize(
    ("budget", "launch_s", "said"),
    [("4m", None, "too short for most engines"), ("4m", 15, None), ("10m", None, None), ("10m", 100, "holds about 6")],
)
def test_a_budget_is_short_by_this_models_own_launches_where_they_are_known(tiny_model, budget, launch_s, said):
    with patch("llmdyno.tune.planning._launch_seconds", return_value=launch_s):
        found, _ = plan(tiny_model, "--gpu", "cpu", "--budget", budget)
    messages = [warning["message"] for warning in found["warnings"] if warning["code"] == "short-budget"]
    assert [said in message for message in messages] == ([True] if said else [])


@pytest.mark.parametrize(("ratio", "is_tried"), [(1.2, True), (None, True), (0.9, False)])
def test_an_earlier_lead_is_tried_first_unless_it_was_refuted(tiny_model, workspace, ratio, is_tried):
    with patch("llmdyno.tune.planning.show_plan") as shown:
        _, knobs = plan(tiny_model, "--gpu", "cpu")
    name, job = next(iter(knobs)), shown.call_args.args[0].baseline
    state = summarise(tune(SimulatedLauncher(0, speeds()), budget=200))
    state.model, state.engine, state.card = job.model, job.engine, job.gpu.product
    state.unconfirmed = Unconfirmed(setup="x", reason="", settings={name: knobs[name][0]}, ratio=ratio)
    batch = workspace / ".logs/.batches/20250101-000000-abc"
    write_json(batch / "state.json", state.to_json())
    write_json(batch / "plan.json", {})
    assert bool(plan(tiny_model, "--gpu", "cpu")[0]["known"]) == is_tried


def test_several_cards_do_not_make_up_for_too_few_launches_in_a_row(cards, tiny_model):
    cards(*["7900xtx"] * 4)
    with patch("llmdyno.tune.planning._launch_seconds", return_value=100):
        found, _ = plan(tiny_model, "--budget", "350s")
    [message] = [warning["message"] for warning in found["warnings"] if warning["code"] == "short-budget"]
    assert "takes 4 launches in a row" in message and "holds about 3" in message
