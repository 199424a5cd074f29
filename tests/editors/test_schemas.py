"""The JSON Schemas and the readers must agree."""

import json
import runpy
import textwrap

import pytest
import yaml
from jsonschema import Draft7Validator

from llmdyno.config import env, gpus, inferencex, models, profiles, prompts, settings, sweep_file
from llmdyno.config.workspace import Workspace
from llmdyno.config.yamlfile import load_yaml
from llmdyno.errors import InputError
from llmdyno.hardware.cards import all_cards
from llmdyno.hardware.targets import target_of
from llmdyno.tune import space_file as tune_space
from llmdyno.worker.engines import ENGINES
from tests.support.batches import write
from tests.support.cli import REPOSITORY

READERS = {
    "models": models.load_models,
    "gpus": gpus.load_gpus,
    "settings": settings.load_settings,
    "tokens": env.load_tokens,
    "env_vars": env.load_forwarded_names,
    "prompts": lambda path: prompts.load_prompts(Workspace.find(), "multimodal", path),
    "sweeps": lambda path: sweep_file.read_sweeps(load_yaml(path)),
    "tune": lambda path: tune_space.load_space([path], "vllm"),
    "profile": profiles.load_profile,
    "cards": lambda _: (all_cards(), target_of("gfx1100")),
    "perf-changelog": inferencex.changed_keys,
}
SHIPPED = {
    "models": ["yaml/models.yaml"],
    "gpus": [".config/gpus.example.yaml"],
    "settings": [".config/settings.example.yaml"],
    "tokens": [".config/tokens.example.yaml"],
    "env_vars": ["yaml/env_vars.yaml"],
    "prompts": ["yaml/prompts/*.yaml"],
    "sweeps": ["yaml/sweeps/*.yaml"],
    "tune": ["src/llmdyno/tune/space.yaml"],
    "cards": ["src/llmdyno/hardware/data/*.yaml"],
}
# For each file: a text that reaches every map of its reader, and changes that spoil it.
SAMPLES = {
    "models": (
        """
        x-env: &env {A: 1}
        models: [org/plain, {name: m, type: text, tp: 2, engine: vllm, env: *env, args: [--a, 1], image: , gated: no}]
        """,
        [("tp: 2", "tp: 0"), ("vllm", "vlm"), ("name: m, ", ""), ("gated", "gatde"), ("A: 1", "A-B: 1")],
    ),
    "gpus": (
        "gpus: [{name: g, device: /dev/dri/renderD128, host: 'ssh://desk', env: [A=1], org/m: {B: 2}}]",
        [("/dev/dri/renderD128", "gpu0"), ("device: /dev/dri/renderD128, ", ""), ("ssh://", ""), ("host", "hots")],
    ),
    "settings": ("{runtime: slurm, run_as_root: yes, time_limit: 45m}", [("yes", "maybe"), ("runtime", "runtme")]),
    "tokens": ("tokens: {HF_TOKEN: value}", [("tokens", "token")]),
    "env_vars": ("env_vars: [HF_TOKEN]", [("HF_TOKEN", "HF_TOKEN=value")]),
    "prompts": (
        f"""
        prompts:
          - plain
          - {{prompt: p, image: {{url: 'http://127.0.0.1/p.png', sha256: {"a" * 64}}}}}
          - [{{type: image, name: shapes}}, {{type: text, text: t}}]
        """,
        [("prompt: p, ", ""), ("type: image", "type: picture")],
    ),
    "sweeps": (
        "sweeps: {s: {concurrency: 1..8, seq_len: [1k1k], slo: {ttft: 9}, variants: {v: {endpoint: chat}}}}",
        [("concurrency", "concurency"), ("chat", "chats")],
    ),
    "tune": (
        "vllm: {a: {flag: --a, values: [1, 2], on: amd, needs: moe}, b: {choices: {c: {args: --c, env: {D: 1}}}}}",
        [("moe", "more"), ("vllm", "vlm"), ("args", "arg"), ("--a", "a")],
    ),
    "profile": ("{format: 1, model: m, engine: vllm, args: --a 1}", [("model: m, ", ""), ("format: 1", "format: 9")]),
    "cards": (
        """
        cards: [{name: C, arch: gfx1100, memory: 24, tflops: {bf16: 9}}]
        targets: {gfx1100: {formats: {fp8: {level: native}}, attention: {backends: [A]}}}
        """,
        [("arch: gfx1100", "arch: navi"), ("memory: 24, ", ""), ("bf16", "bf17"), ("native", "naive")],
    ),
    "perf-changelog": ("- {config-keys: [a*], description: [new image]}", [("config-keys", "keys")]),
}


class EditorLoader(yaml.CSafeLoader):
    """Editors read YAML 1.2, in which `on` and `no` are text."""


EditorLoader.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value)
)


def schema(name):
    return json.loads((REPOSITORY / f"schemas/{name}.json").read_text())


def complaints(name, text):
    return [error.message for error in Draft7Validator(schema(name)).iter_errors(yaml.load(text, EditorLoader))]


def generated():
    return runpy.run_path(str(REPOSITORY / "schemas/generate.py"))["schemas"]()


def test_the_files_are_what_the_generator_writes():
    assert {file.stem for file in REPOSITORY.glob("schemas/*.json")} == set(READERS) == set(generated())
    for name, written in generated().items():
        Draft7Validator.check_schema(written)
        assert written == schema(name), "run schemas/generate.py"


def test_an_engine_that_is_added_to_the_table_is_taken_by_each_file_and_schema(workspace, monkeypatch):
    monkeypatch.setitem(ENGINES, "toy", ENGINES["vllm"])
    texts = {
        "models": "models: [{name: m, engine: toy}]",
        "settings": "engine: toy",
        "profile": "{model: m, engine: toy}",
        "sweeps": "{model: m, engine: toy}",
        "tune": "toy: {a: {flag: --a, values: [1]}}",
    }
    for name, text in texts.items():
        READERS[name](write(workspace / f"{name}.yaml", text))
        assert Draft7Validator(generated()[name]).is_valid(yaml.safe_load(text))
        assert complaints(name, text) or name == "sweeps"  # whose engine may be a list with commas


@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_files_are_valid(name):
    files = [file for pattern in SHIPPED[name] for file in REPOSITORY.glob(pattern)]

    assert files
    assert [complaint for file in files for complaint in complaints(name, file.read_text())] == []


@pytest.mark.parametrize("name", READERS)
def test_what_the_reader_takes_an_editor_takes(name, workspace):
    READERS[name](write(workspace / f".config/{name}.yaml", SAMPLES[name][0]))

    assert complaints(name, textwrap.dedent(SAMPLES[name][0])) == []


@pytest.mark.parametrize(("name", "old", "new"), [(name, *change) for name in SAMPLES for change in SAMPLES[name][1]])
def test_what_the_reader_refuses_an_editor_marks(name, old, new, workspace):
    file = write(workspace / f".config/{name}.yaml", SAMPLES[name][0].replace(old, new))

    with pytest.raises(InputError):
        READERS[name](file)
    assert complaints(name, file.read_text())
