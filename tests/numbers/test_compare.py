import json
from pathlib import Path

import pytest

from llmdyno.analysis.outputs import check_outputs
from llmdyno.cli.sides import parse_side
from llmdyno.commands.baseline import lacking_figures
from llmdyno.errors import InputError
from llmdyno.metrics import direction
from llmdyno.results.result import Result
from llmdyno.results.store import read_run
from tests.numbers.stored import QUIET, write_run
from tests.support.in_process import llmdyno, llmdyno_json

REPLIES = json.loads(Path(__file__).with_name("replies.json").read_text())
OF_TEXT = ("output_throughput", "total_token_throughput", "median_ttft_ms", "median_tpot_ms")


@pytest.fixture
def logs(workspace):
    return workspace / ".logs"


def scaled(factor):
    return [figure * factor for figure in QUIET]


def outputs(texts):
    return [{"prompt": prompt, "text": text} for prompt, text in zip(REPLIES["prompts"], texts, strict=True)]


def check(a, b, **more):
    return check_outputs(Result(model="m", outputs=a), Result.from_json({"model": "m", "outputs": b} | more)).status


def test_stored_runs_give_a_verdict_and_what_differs(logs):
    a = write_run(logs, 1)
    setup = {"image": "engine:2", "env": {"AITER": "1"}, "versions": {"vllm": "0.32.0"}, "command": "other"}
    hot = [{"code": "throttled", "message": "It was hot."}]
    write_run(logs, 2, scaled(0.9), label="new", setup=setup, metrics={"mean_clock_mhz": 2100}, warnings=hot)
    answer = llmdyno_json("compare", a, "new")
    assert (answer["verdict"], answer["ratio"], answer["kernels"]) == ("slower", pytest.approx(0.9), [])
    assert answer["interval"] == pytest.approx([0.8947, 0.9053], abs=1e-4)
    assert [tuple(row.values()) for row in answer["differences"]] == [
        ("image", "engine:1", "engine:2"),
        ("env.AITER", None, "1"),
        ("mean clock", "2,400 MHz", "2,100 MHz"),
    ]
    assert answer["warnings"] == [{"code": "throttled", "message": "B: It was hot."}]
    assert "B is slower than A" in llmdyno("compare", a, "new", "--fail-if-slower", code=4).stdout
    latency = llmdyno_json("compare", a, "new", "--metric", "ttft")
    assert (latency["verdict"], latency["ratio"]) == ("slower", pytest.approx(1 / 0.9))
    assert llmdyno_json("compare", a, "new", "--threshold", "15%")["verdict"] == "same"


def test_a_label_pools_its_runs_and_one_launch_gives_no_verdict(logs):
    singles = [write_run(logs, serial, [figure], label="old") for serial, figure in enumerate(QUIET)]
    write_run(logs, 9, scaled(2), label="new", gpu="MI300X")
    write_run(logs, 8, [], label="old", status="failed", setup={"env": {"CRASH": "1"}})
    shown = llmdyno("compare", "old", "new").stdout
    assert "on RX 7900 XTX (A) and MI300X (B)" in shown and "B is faster" in shown and "CRASH" not in shown
    alone = llmdyno_json("compare", singles[0], "new")
    assert (alone["verdict"], alone["interval"]) == ("inconclusive", None)


def test_batches_pair_by_model_and_card(logs):
    for serial, (model, speed, change) in enumerate([("a", 1, 1), ("b", 5, 0.8), ("c", 9, 1.2)]):
        write_run(logs, serial, scaled(speed), model=model, label="old")
        write_run(logs, 20 - serial, scaled(speed * change), model=model, label="new")
    write_run(logs, 30, model="added", label="new")
    answer = llmdyno_json("compare", "old", "new")
    assert {pair["model"]: pair["verdict"] for pair in answer["pairs"]} == {"a": "same", "b": "slower", "c": "faster"}
    assert (answer["verdict"], [warning["code"] for warning in answer["warnings"]]) == ("slower", ["unpaired-runs"])
    assert llmdyno_json("compare", "old", "new", "--model", "c")["verdict"] == "faster"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"prompts_digest": "other"}, "the prompts differ"),
        ({"sampling": {"max_tokens": 16, "temperature": 0.5}}, "max_tokens is 256 against 16"),
        ({"workload": "embedding"}, "workload is text against embedding"),
    ],
)
def test_unlike_workloads_are_refused(logs, change, words):
    a = write_run(logs, 1)
    point = json.loads((a / "result.json").read_text())["point"]
    assert words in llmdyno("compare", a, write_run(logs, 2, point=point | change), code=2).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--metric", "median_tpt_ms"], "Did you mean 'median_tpot_ms'"),
        (["--metric", "mean_clock_mhz"], "--better"),
        (["--threshold", "0.7"], "such as 3%"),
        (["--threshold", "nan"], "such as 3%"),
        (["--docker-image", "x"], "--a and --b"),
    ],
)
def test_bad_flags(logs, flags, words):
    run = write_run(logs, 1)
    assert words in llmdyno("compare", run, run, *flags, code=2).stderr


def test_a_fast_build_that_writes_nonsense_fails(logs):
    a = write_run(logs, 1, outputs=outputs(REPLIES["sound"][0]))
    b = write_run(logs, 2, scaled(2), outputs=outputs(REPLIES["faults"]["no attention output"]))
    answer = llmdyno_json("compare", a, b, code=4)
    assert (answer["verdict"], answer["outputs"]["status"]) == ("inconclusive", "broken")
    assert llmdyno_json("compare", a, b, "--no-output-check")["verdict"] == "faster"


@pytest.mark.parametrize("reference", REPLIES["sound"], ids=range(4))
def test_a_real_models_faults_are_told_from_its_other_samples(reference):
    assert {check(outputs(reference), outputs(texts)) for texts in REPLIES["sound"]} == {"ok"}
    faults = [*REPLIES["faults"].values(), ["!" * 200] * 4, [""] * 4, [None] * 4]
    assert {check(outputs(reference), outputs(texts)) for texts in faults} == {"broken"}


def test_outputs_that_cannot_be_judged_never_pass_as_checked():
    sound, nonsense = outputs(REPLIES["sound"][0]), outputs(REPLIES["faults"]["transposed projection"])
    assert check(sound, nonsense, setup={"random_weights": True}) == "unchecked"
    assert check(sound, sound[:2]) == check([], []) == "unchecked"


@pytest.mark.parametrize(
    ("vector", "status"), [([0.59, 0.81], "ok"), ([0.8, -0.6], "broken"), ([None, None], "broken")]
)
def test_embeddings_are_checked_by_their_angle(vector, status):
    assert check([{"prompt": "p", "embedding": [0.6, 0.8]}], [{"prompt": "p", "embedding": vector}]) == status


@pytest.mark.parametrize(
    "texts",
    [
        ["image=x:1 AITER=1", "arg=--dtype half"],
        ["--docker-image x:1 --env AITER=1 --arg='--dtype half'"],
        ["x:1", "env=AITER=1 arg=--dtype arg=half"],
    ],
)
def test_a_side_has_several_spellings(texts):
    side = parse_side(texts, "--b")
    words = [word for arguments in side.args for word in arguments.words]
    assert (side.image, side.env["AITER"].text, words) == ("x:1", "1", ["--dtype", "half"])


@pytest.mark.parametrize("text", ["imgae=x", "--enforce-eager", "image=", "a:1 b:2", "engine=vlm", "mount=x"])
def test_a_side_that_is_mistyped(text):
    with pytest.raises(InputError):
        parse_side([text], "--b")


@pytest.mark.parametrize(
    ("names", "higher"),
    [
        ("output_throughput tokens_per_s tokens_per_sec_p50 Tok/s tflops gemm_bf16_flops tokens_per_joule", True),
        ("decode_bandwidth_share read_bandwidth request_goodput median_intvty bandwidth_gb_per_s", True),
        ("time_per_step_ms ms_per_sample seconds_per_step joules_per_sequence cost_per_step_us s/it", False),
        ("median_ttft_ms script_s duration avg_power_w shared_load_s launch_latency_us bandwidth_test_ms", False),
        ("tok_s gb_s shared_bytes mean_clock_mhz errors_per_sample", None),
    ],
)
def test_a_metrics_name_tells_which_way_is_better_or_nothing(names, higher):
    assert {name: direction(name) for name in names.split()} == dict.fromkeys(names.split(), higher)


def test_a_rate_and_a_time_are_not_averaged(logs):
    timed = dict.fromkeys(OF_TEXT)
    for serial, (label, factor) in enumerate([("old", 1), ("new", 2)]):
        write_run(logs, serial, scaled(1 / factor), label=label)
        write_run(logs, serial + 2, model="script", label=label, metrics=timed | {"script_s": factor})
    answer = llmdyno_json("compare", "old", "new")
    assert sorted(pair["ratio"] for pair in answer["pairs"]) == pytest.approx([0.5, 2])
    assert (answer["verdict"], answer["ratio"]) == ("slower", None)


def test_a_baseline_that_no_gate_could_use_says_so(logs):
    nothing = dict.fromkeys(OF_TEXT) | {"script_s": 30}
    silent = write_run(logs, 1, model="silent", point={"workload": "script", "duration_s": 30}, metrics=nothing)
    [warning] = lacking_figures([read_run(silent), read_run(write_run(logs, 2))])
    assert warning["message"].startswith("silent on RX 7900 XTX has no figure") and "--iterations" in warning["message"]


def test_a_script_is_judged_and_shown_by_the_time_that_it_reports(logs):
    ours = dict.fromkeys(OF_TEXT) | {"avg_power_w": 300, "script_s": 20, "startup_s": 1}
    a, b = (write_run(logs, ms, point={"workload": "script"}, metrics=ours | {"step_ms": ms}) for ms in (10, 12))
    answer = llmdyno_json("compare", a, b)
    assert (answer["metric"], answer["verdict"], answer["ratio"]) == ("step_ms", "slower", pytest.approx(1.2))
    shown = llmdyno("report", "--format", "md", "-o", "-").stdout
    assert "12.0 ms" in shown and "slower" in shown
