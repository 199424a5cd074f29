import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmdyno.execute.queue import CardQueues
from llmdyno.hardware.gpu import Gpu
from llmdyno.plan.job import Job
from tests.support.batches import list_models, write
from tests.support.in_process import llmdyno, llmdyno_json


def plan(*flags, **options):
    return llmdyno_json("run", "--dry-run", *flags, **options)


def pairs(entries):
    return [(entry["gpu"], entry["model"]) for entry in entries]


def test_the_default_batch(cards, workspace):
    cards("7900xtx", "strix-halo")

    planned = plan()

    assert len(planned["jobs"]) == 7
    reasons = [(skip["model"], skip["reason"].split(" (")[0].split(":")[0]) for skip in planned["skipped"]]
    assert reasons == [
        ("Qwen/Qwen3-VL-4B-Instruct", "the model is disabled_on Strix Halo"),
        *[("google/embeddinggemma-300m", "the model is gated and there is no token")] * 2,
    ]
    job = planned["jobs"][0]
    assert job["log_dir"] == str(workspace / ".logs/RX_7900_XTX/Qwen_Qwen3-4B")
    assert job["image"].startswith("vllm/vllm-openai-rocm:v0.")
    assert len(plan(env={"HF_TOKEN": "hf_something"})["jobs"]) == 9
    assert not (workspace / ".logs").exists()


def test_each_layer_of_env_wins_over_those_below_it(cards, workspace):
    cards("7900xtx")
    write(workspace / "yaml/env_vars.yaml", "env_vars: [SP_MAX_TOKENS, A, B, C, D, HIP_VISIBLE_DEVICES]")
    write(workspace / "yaml/models.yaml", "models:\n- name: o/m\n  env: {A: model, B: model, C: model, D: model}")
    gpu = "gpus:\n- name: Card\n  device: renderD128\n  env: {B: gpu, C: gpu, D: gpu, TORCH_BLAS_PREFER_HIPBLASLT: }"
    write(workspace / ".config/gpus.yaml", gpu + "\n  o/m: {C: pair, D: pair}")
    host = dict.fromkeys(("SP_MAX_TOKENS", "A", "B", "C", "D", "UNLISTED", "HIP_VISIBLE_DEVICES"), "7")

    [job] = plan("--env", "D=flag", env=host)["jobs"]

    layered = {"SP_MAX_TOKENS": "7", "A": "model", "B": "gpu", "C": "pair", "D": "flag"}
    assert job["env"] == layered | {"GPU_MEM_UTIL": "0.85", "SP_TEMPERATURE": "0.5", "DEVICE_NAME": "Card"}
    shown = {
        line.split()[0]: line.split(None, 1)[-1] for line in llmdyno("run", "--dry-run").stdout.splitlines() if line
    }
    assert shown["A=model"].endswith("models.yaml:3") and shown["C=pair"].endswith("gpus.yaml:5")


@pytest.mark.parametrize(
    "arguments",
    [
        ['--arg=--kv-transfer-config \'{"kv_connector_extra_config": {"secret_key": "sesame-42"}}\''],
        ["--arg=--storage.api_key", "--arg=sesame-42"],
        ["--arg=--otlp-traces-endpoint=https://sesame-42@127.0.0.1/"],
    ],
)
def test_an_argument_is_refused_for_a_secret_that_only_its_shape_shows(arguments):
    said = llmdyno("run", "m", "--gpu", "cpu", "--dry-run", *arguments, code=2).stderr
    assert "holds a secret" in said and "sesame" not in said


def test_secrets_are_masked_in_a_plan_and_refused_in_arguments(workspace):
    write(workspace / ".config/tokens.yaml", "tokens: {PLAIN_NAME: open-sesame}")
    given = [
        "MY_API_KEY=abc",
        "URL=https://me:hunter22@127.0.0.1/x",
        "COPY=x open-sesame",
        "TOKENIZERS_PARALLELISM=false",
        "MAX_TOKEN_LEN=1024",
    ]

    [job] = plan("m", "--gpu", "cpu", *(f"--env={text}" for text in given))["jobs"]

    names = ("PLAIN_NAME", "MY_API_KEY", "URL", "COPY", "TOKENIZERS_PARALLELISM", "SP_MAX_TOKENS")
    masked = ["[redacted]", "[redacted]", "https://me:[redacted]@127.0.0.1/x", "x [redacted]", "false", "1024"]
    assert [job["env"][name] for name in names] == masked
    assert "open-sesame" not in llmdyno("run", "m", "--gpu", "cpu", "--dry-run", "--arg=--x open-sesame", code=2).stderr


@pytest.mark.parametrize("name", ["my CARD", "radeon rx 9070xt", "Navi 48", "gfx1201", "1"])
def test_gpu_and_disabled_on_take_the_same_names(cards, workspace, name):
    cards("7900xtx", "9070xt")
    write(
        workspace / ".config/gpus.yaml",
        "gpus: [{name: Other, device: renderD128}, {name: My Card, device: renderD129}]",
    )
    list_models(workspace, {"name": "a"}, {"name": "b", "disabled_on": [name]})

    planned = plan("--gpu", name)

    assert (pairs(planned["jobs"]), pairs(planned["skipped"])) == ([("My Card", "a")], [("My Card", "b")])


def test_a_disabled_on_that_names_no_known_card_is_a_warning(cards, workspace):
    cards("7900xtx")
    write(workspace / "yaml/models.yaml", "models:\n- name: m\n  disabled_on:\n  - MI300X\n  - Strix Hallo")

    [warning] = [warning for warning in plan()["warnings"] if warning["code"] == "unknown-gpu"]

    assert "models.yaml:5" in warning["message"] and "Did you mean 'Strix Halo'" in warning["message"]


def test_tp_takes_equal_cards(cards, workspace):
    cards("7900xtx", "9070xt", "7900xtx")
    list_models(workspace, {"name": "m", "tp": 2})

    planned = plan()

    assert [job["devices"] for job in planned["jobs"]] == [["/dev/kfd", "/dev/dri/renderD128", "/dev/dri/renderD130"]]
    assert pairs(planned["skipped"]) == [("RX 9070 XT", "m")]


def test_an_old_runner_name_is_the_built_in_workload_unless_the_workspace_has_that_file(workspace, runner):
    list_models(workspace, {"name": "m", "script": "embedding.py"})
    assert plan("--gpu", "cpu")["jobs"][0]["workload"] == "embedding"

    runner("", "embedding.py")

    own = plan("--gpu", "cpu")
    assert own["jobs"][0]["workload"] == "script" and "--builtin" in own["warnings"][0]["message"]
    assert plan("--gpu", "cpu", "--builtin")["jobs"][0]["workload"] == "embedding"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpu", "cpus"], "Did you mean 'cpu'"),
        (["--env", "GPU_MEM_UTIL=85"], "GPU_MEM_UTIL must be a number from 0.01 to 1"),
        (["--duration", "5", "--iterations", "2"], "exclude each other"),
        (["--profile", "ful"], "Did you mean 'full'"),
        (["--runner", "../../x.py"], "lies outside"),
        (["--mount", "nowhere"], "not SRC:DST"),
    ],
)
def test_bad_flags(flags, message):
    assert message in llmdyno("run", "m", "--gpu", "cpu", "--dry-run", *flags, code=2).stderr


@given(st.lists(st.sets(st.integers(0, 3), min_size=1), max_size=20), st.randoms(use_true_random=False))
def test_jobs_on_any_sets_of_cards_all_run_in_order_and_never_share_one(wants, random):
    gpus = [Gpu(name="g", vendor="amd", device=f"renderD{number}", host=f"h{number // 2}") for number in range(4)]
    common = {"model": "m", "model_folder": "m", "task": "script", "engine": "script", "runtime": "local"}
    jobs = [Job(id=str(n), gpus=tuple(gpus[card] for card in cards), **common) for n, cards in enumerate(wants)]
    queues, running, started = CardQueues(jobs), [], []
    while queues.heads() or running:
        while queues.heads():
            queues.take(job := queues.heads()[0])
            assert not any(set(job.gpus) & set(other.gpus) for other in running)
            running.append(job)
            started.append(job)
        queues.done(running.pop(random.randrange(len(running))))

    for gpu in gpus:
        assert [job for job in started if gpu in job.gpus] == [job for job in jobs if gpu in job.gpus]


def test_a_usage_error_is_json_too():
    assert "--bogus" in llmdyno_json("run", "--bogus", code=2)["error"]["message"]


def test_a_timeout_that_must_strike_is_said_beforehand():
    [warning] = plan("m", "--gpu", "cpu", "--duration", "20m", "--repeat", 2, "--timeout", "30m")["warnings"]

    assert warning["code"] == "timeout-too-short"
