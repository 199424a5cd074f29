import pytest

from llmdyno.config.env import load_forwarded_names, load_tokens
from llmdyno.config.gpus import load_gpus
from llmdyno.config.models import load_models, split_arguments
from llmdyno.config.prompts import Picture, load_prompts
from llmdyno.config.settings import load_settings
from llmdyno.config.workspace import DEFAULTS, Workspace
from llmdyno.errors import InputError
from llmdyno.worker.protocol import PROMPT_KINDS
from tests.support.batches import write


@pytest.fixture
def file(tmp_path):
    return lambda text: write(tmp_path / "f.yaml", text)


@pytest.mark.parametrize(
    "spelling", ["11.0.0", "1.10", "010", "on", "true", "0.9", "1e3", "0x10", "12:30", "2026-01-02"]
)
def test_a_value_keeps_its_spelling(file, spelling):
    [model] = load_models(file(f"models:\n- name: m\n  env:\n    X: {spelling}"))

    assert model.env["X"].text == spelling


def test_anchors_empty_entries_and_env_as_a_list(file):
    text = """
        common: &common {A: 1}
        models:
          - {name: a, env: , disabled_on: }
          - {name: b, env: {<<: *common, B: ""}, disabled_on: Strix Halo, timeout: 1h30m, script: qwen_vl.py}
          - {name: c, env: [A=x=y]}
          - d
    """
    a, b, c, d = load_models(file(text))

    assert (a.env, a.disabled_on, d.name) == ({}, {}, "d")
    assert ({name: value.text for name, value in b.env.items()}, c.env["A"].text) == ({"A": "1", "B": ""}, "x=y")
    assert (list(b.disabled_on), b.timeout_s, b.type) == (["Strix Halo"], 5400, "multimodal")


@pytest.mark.parametrize(
    ("load", "text", "message"),
    [
        (load_models, "models:\n- name: m\n  disable_on: [x]", r"f.yaml:3: unknown key 'disable_on'.*'disabled_on'"),
        (load_models, "modles: []", r"f.yaml:1: .*Did you mean 'models'"),
        (
            lambda path: load_models(path, ["text"]),
            "models:\n- name: m\n  type: txet",
            r"f.yaml:3: .*Did you mean 'text'",
        ),
        (load_models, "models:\n- name: m\n  tp: 0", r"f.yaml:3: tp must be a whole number of at least 1"),
        (load_models, "models:\n- name: m\n  timeout: soon", r"f.yaml:3: timeout: 'soon' is not a duration"),
        (load_models, "models:\n- name: m\n  env: {A: [1]}", r"f.yaml:3: A must be text"),
        pytest.param(load_models, f"models:\n- name: m\n  args: {'a' * 2**20}", "f.yaml:3: .*128 KiB", id="long"),
        pytest.param(load_models, f"models:\n- name: m\n  args: [{'--abcd,' * 30_000}]", "3: .*128 KiB", id="many"),
        (load_gpus, "gpus:\n- name: g\n  device: cpu\n  disabeld: true", r"f.yaml:4: .*Did you mean 'disabled'"),
        (load_gpus, "gpus:\n- name: g\n  device: cpu\n  evn: {A: 1}", r"f.yaml:4: .*Did you mean 'env'"),
        (load_gpus, "gpus:\n- name: g\n  device: cpu\n  disabled: maybe", r"f.yaml:4: disabled must be true or false"),
        (load_gpus, "gpus:\n- name: g", r"f.yaml:2: this GPU has no 'device'"),
        (load_settings, "runtme: local", r"f.yaml:1: .*Did you mean 'runtime'"),
        (load_settings, "runtime: slrum", r"f.yaml:1: .*Did you mean 'slurm'"),
        (load_forwarded_names, "env_vars:\n- A=1", r"f.yaml:2: .*not a variable's name"),
    ],
)
def test_errors_name_the_line_and_the_nearest_match(file, load, text, message):
    with pytest.raises(InputError, match=message):
        load(file(text))


@pytest.mark.parametrize(
    "text",
    [
        "hf_abc123",
        "tokens: hf_abc123",
        "tokens:\n  HF_TOKEN=hf_abc123",
        "tokens: [hf_abc123]",
        "hf_abc123: x",
        "tokens: 'hf_abc123",
        *(f"tokens:\n  A: {mark}hf_abc123" for mark in "!&*"),
    ],
)
def test_an_error_in_tokens_yaml_does_not_repeat_the_token(file, text):
    with pytest.raises(InputError) as caught:
        load_tokens(file(text))

    assert "f.yaml:" in str(caught.value) and "hf_abc123" not in str(caught.value)


def test_the_types_are_those_that_the_caller_gives(file):
    path = file("models:\n- {name: a, type: Toy_Load}\n- {name: b, type: mine, script: mine.py}")

    assert [model.type for model in load_models(path, ["toy-load"])] == ["toy-load", "mine"]
    assert [model.name for model in load_models(path)] == ["a", "b"]


def test_a_runtimes_own_keys_are_settings(file):
    settings = load_settings(file("runtime: Slurm\ntime_limit: 45m\ngres:"))

    assert (settings.runtime, settings.runtime_options) == ("slurm", {"time_limit": "45m"})


def test_env_for_a_model_that_is_not_listed_is_a_warning(file):
    [gpu], [warning] = load_gpus(file("gpus:\n- {name: g, pci: 03:00.0, Qwen/Qwen3-4b-x: {A: 1}}"), ["Qwen/Qwen3-4B"])

    assert gpu.pci == "0000:03:00.0"
    assert "f.yaml:2" in warning["message"] and "Did you mean 'Qwen/Qwen3-4B'" in warning["message"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--a 1 --b='x y'", ["--a", "1", "--b=x y"]),
        ('--limit {"image": 1} --c', ["--limit", '{"image": 1}', "--c"]),
        ("""--limit '{"a": {"b": 1}}'""", ["--limit", '{"a": {"b": 1}}']),
        ('--k={"a": [1, 2]}', ['--k={"a": [1, 2]}']),
        ("--a\xa01", ["--a", "1"]),
        ("--a \\\n  --b", ["--a", "--b"]),
    ],
)
def test_arguments_as_people_type_them(line, words):
    assert split_arguments(line, "f") == words


@pytest.mark.parametrize("workload", PROMPT_KINDS)
def test_the_shipped_prompts_and_their_pictures_load(workspace, workload):
    prompts = load_prompts(Workspace(workspace), workload)

    pictures = [part.path for prompt in prompts for part in prompt if isinstance(part, Picture)]
    assert len(pictures) == (len(prompts) if workload in ("multimodal", "image-to-text") else 0)
    assert all(path.is_relative_to(DEFAULTS / "images") for path in pictures)


def test_a_picture_is_found_with_any_ending_and_a_missing_one_is_named(workspace):
    picture = write(workspace / "images/image-to-text/scan.v2.JPEG", "")
    write(workspace / "yaml/prompts/image-to-text.yml", "prompts:\n- {prompt: Read., image: scan.v2}")
    assert load_prompts(Workspace(workspace), "image-to-text") == [[Picture(picture), "Read."]]

    write(workspace / "yaml/prompts/image-to-text.yml", "prompts:\n- {prompt: Read., image: scan.v3}")
    with pytest.raises(InputError, match=r"yml:2: .*Did you mean 'scan.v2'"):
        load_prompts(Workspace(workspace), "image-to-text")


def test_the_workspace_is_the_nearest_folder_upwards_with_a_model_list(workspace, monkeypatch):
    write(workspace / "yaml/models.yml", "models:")
    (below := workspace / "a/b").mkdir(parents=True)
    monkeypatch.delenv("LLMDYNO_WORKSPACE")
    monkeypatch.chdir(below)

    assert Workspace.find().root == workspace
