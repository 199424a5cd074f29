"""Write the JSON Schemas of this folder:  python schemas/generate.py

They describe each file's usual spelling. tests/editors/test_schemas.py holds their keys to the readers' own.
"""

import json
from pathlib import Path

from llmdyno.config import gpus, profiles, sweep_values
from llmdyno.config.env import NAME
from llmdyno.config.models import ENGINES
from llmdyno.config.settings import RUNTIMES
from llmdyno.execute.runtimes.slurm.slots import CONTAINERS
from llmdyno.tune import space_file as tune_space
from llmdyno.worker.load.target import ROUTES
from llmdyno.worker.protocol import WORKLOADS

TEXT = {"type": ["string", "number"]}
SCALAR = {"type": ["string", "number", "boolean"]}
SWITCH = {"enum": [True, False, "yes", "no", "on", "off", 0, 1]}
COUNT = {"type": "integer", "minimum": 1}
VARIABLE = {"type": "string", "pattern": f"^{NAME.pattern}$"}


def told(description, schema=TEXT):
    return {"description": description, **schema}


def one_of(choices):
    return {"enum": list(choices)}


def listed(item):
    return {"type": ["array", "null"], "items": item}


def one_or_more(item):
    return {"anyOf": [item, listed(item)]}


def named(value, **more):
    return {"type": ["object", "null"], "additionalProperties": value, **more}


def record(properties, required=(), others=False):
    """Text stands for a key that holds text, and is its description. As in the readers, a key may be left empty."""
    own = {key: told(value) if isinstance(value, str) else dict(value) for key, value in properties.items()}
    for schema in (schema for key, schema in own.items() if key not in required):
        if "enum" in schema:
            schema["enum"] = [*schema["enum"], None]
        elif "type" in schema:
            kinds = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
            schema["type"] = list(dict.fromkeys([*kinds, "null"]))
    needed = {"required": list(required)} if required else {}
    return {"type": "object", "properties": own, **needed, "additionalProperties": others}


def file(properties, required=()):
    """Further keys at the top may hold anchors."""
    return record(properties, required) | {"type": ["object", "null"], "patternProperties": {"^(x-|_|\\.)": {}}}


VARIABLES = named({"type": [*SCALAR["type"], "null"]}, propertyNames=VARIABLE)
ENV = told(
    "Environment variables. An empty one is unset.", {"anyOf": [VARIABLES, listed({"type": ["string", "object"]})]}
)
ARGS = told("The engine's own flags, as a line or a list.", one_or_more(SCALAR))
ENGINE = told("The inference engine.", one_of(ENGINES))
IMAGE = "A container image, in place of the pinned default."
REVISION = "The model's branch, tag or commit."
TP = told("The number of equal cards to split the model over.", COUNT)

MODEL = {
    "name": "A hub id, such as Qwen/Qwen3-4B, or a folder.",
    "type": told("The workload. With a script of your own, any name.", {"type": "string", "examples": list(WORKLOADS)}),
    "script": "A script of your own, in scripts/container/runners/.",
    "env": ENV,
    "disabled": told("Run it only when it is named.", SWITCH),
    "disabled_on": told("Cards to leave out, by name, product, code name or target.", one_or_more(TEXT)),
    "engine": ENGINE,
    "image": IMAGE,
    "revision": REVISION,
    "tp": TP,
    "timeout": "For the whole job, such as 30m.",
    "args": ARGS,
    "gated": told("Skip it where there is no HF_TOKEN.", SWITCH),
    "random_weights": told("Build it from its config alone, with no download.", SWITCH),
}
GPU = {
    "name": "Names the card in --gpu, in results and under .logs/.",
    "device": told(
        "A render node, an NVIDIA UUID, or cpu.",
        {"type": "string", "pattern": f"^({gpus.DEVICE.pattern}|renderD\\d+|CPU)$"},
    ),
    "pci": "Its PCI address, which finds it again when render nodes move.",
    "partition": told("Which compute partition of an Instinct card.", {"type": "integer", "minimum": 0}),
    "image": IMAGE,
    "host": told("Its machine, as ssh://[user@]name[:port].", {"type": "string", "pattern": "^ssh://"}),
    "disabled": told("Run nothing on it.", SWITCH),
    "env": ENV,
}
SETTINGS = {
    "runtime": told("Where jobs run.", one_of(RUNTIMES)),
    "engine": ENGINE,
    "image": IMAGE,
    "python": "The engine's Python, on bare metal.",
    "cache_dir": "For compile caches, weights and running launches.",
    "hf_cache_dir": "For weights alone.",
    "log_dir": "For results.",
    "baseline_dir": "For the regression gate's baselines.",
    "recipes_dir": "A copy of vLLM's recipes.",
    "memory_limit": "Host RAM for each job, such as 32g.",
    "run_as_root": told("For an image that needs it.", SWITCH),
    "partition": "Slurm: where jobs go.",
    "gres": "Slurm: the kind of GPU, such as gpu:mi300x.",
    "time_limit": "Slurm: for each launch, such as 45m.",
    "container": told("Slurm: what a job runs in.", one_of(CONTAINERS)),
    "sbatch_args": "Slurm: sbatch's own flags, as a line.",
}

SOURCE = {"url": "Where to fetch the picture.", "sha256": "The checksum that a URL needs."}
PICTURE = told("A file of images/<type>/, or a URL.", {"anyOf": [TEXT, record(SOURCE, ["url"])]})
PART = {"type": told("What this part is.", one_of(["image", "text"])), "text": "Its text.", "name": PICTURE, **SOURCE}
PROMPT = [
    SCALAR,
    record({"prompt": "Its text.", "image": PICTURE, **SOURCE}, ["prompt"]),
    listed(record(PART, ["type"])),
]

SWEPT = {
    "model": "Hub ids or folders.",
    "engine": "vllm, sglang or atom.",
    "image": IMAGE,
    "tp": "Tensor parallel sizes.",
    "pp": "Pipeline parallel sizes.",
    "ep": "Expert parallel sizes.",
    "dp_attention": "Data-parallel attention: true or false.",
    "max_model_len": "The server's context, such as 8k.",
    "gpu_memory_utilization": "The share of the card's memory.",
    "attention_backend": "By the engine's own name.",
    "speculation": "mtp, ngram, or with a depth, mtp:2.",
    "dtype": "Of the weights and activations.",
    "kv_cache_dtype": "Such as auto or fp8.",
    "max_num_seqs": "The most requests in a step.",
    "max_num_batched_tokens": "The most tokens in a step.",
    "eager": "Run with no graphs: true or false.",
    "prefix_caching": "true or false.",
    "seq_len": "Input and output tokens, such as 1k1k or 512/128.",
    "prefix_len": "Tokens that prompts share.",
    "rate": "Requests a second, in an open loop.",
    "conc": "Streams at once. 1..64 doubles from 1 to 64.",
    "requests": "Timed requests a point.",
    "warmup": "Untimed requests before them.",
    "requests_per_stream": "Timed requests, for each stream.",
    "length_ratio": "Lengths are uniform from this share of the full one.",
    "burstiness": "Of arrivals: 1 is Poisson, and less is burstier.",
    "prefixes": "How many different prefixes there are.",
    "pictures": "In each prompt.",
    "picture_size": "Such as 512x512.",
    "prompts": "A file of your own prompts, in place of random tokens.",
    "slo_share": "The share of requests that must meet the slo.",
    "seed": "Of the load.",
    "description": "For people.",
}
LIMITS = {"type": ["string", "object", "array"]}
SWEEP = {
    key: told(text, one_or_more(SCALAR) if key in sweep_values.AXES else SCALAR) for key, text in SWEPT.items()
} | {
    "endpoint": told("The API to load.", one_of(ROUTES)),
    "goodput": told("Count the requests within these limits in ms, such as ttft:500 tpot:50.", LIMITS),
    "slo": told("Find the highest load within these limits in ms, such as ttft:500 tpot:50.", LIMITS),
    "env": told("Variables. A list of values is swept.", named(one_or_more(SCALAR), propertyNames=VARIABLE)),
    "args": ARGS,
    "variants": told("Named changes to this sweep.", named({"$ref": "#/definitions/sweep"})),
}
SWEEP = {key.replace("_", "-"): schema for key, schema in SWEEP.items()}
SPELLINGS = {"concurrency": "conc", "models": "model", "seq[-_]lens": "seq-len", "dp[-_]attn": "dp-attention"}
SPELLINGS |= {key.replace("-", "[-_]"): key for key in SWEEP if "-" in key}
ALSO = {f"^{pattern}$": {"$ref": f"#/definitions/sweep/properties/{key}"} for pattern, key in SPELLINGS.items()}

CHOICE = {"args": ARGS, "drop": told("Flags that it takes away.", one_or_more(TEXT)), "env": ENV}
KNOB = {
    "flag": "The engine's flag that it sets.",
    "env": told("The variable that it sets.", VARIABLE),
    "values": told("What the flag or the variable may be.", one_or_more(SCALAR)),
    "choices": told("Named sets of flags and variables.", named(record(CHOICE) | {"type": ["object", "null"]})),
    "default": told("What the engine does unasked, which needs no trial.", SCALAR),
    "on": told("Vendors and targets, with wildcards.", one_or_more(TEXT)),
    "needs": told("What must hold for it to matter.", one_or_more(one_of(tune_space.NEEDS))),
    "first-if": told("The findings of a trace that make it promising.", one_or_more(TEXT)),
    "disabled": told("Take a shipped knob out of the search.", SWITCH),
}
PROFILE = {
    "format": told("The file's version.", COUNT | {"maximum": profiles.FORMAT}),
    "model": MODEL["name"],
    "engine": ENGINE,
    "gpu": "The card that it was tuned on.",
    "arch": "That card's target.",
    "image": IMAGE,
    "python": SETTINGS["python"],
    "runtime": told("Set if it was tuned on bare metal.", {"enum": ["local"]}),
    "mounts": "What was mounted while it was tuned. It gives a warning, and mounts nothing.",
    "revision": REVISION,
    "proof": "What was measured.",
    "tp": TP,
    "args": ARGS,
    "env": ENV,
    "files": told("Tuned GEMMs and kernels, by their role.", named(TEXT)),
}

CITED = "Where this comes from: a key of `sources`, or text."
TFLOPS = record({dtype: f"In {dtype}." for dtype in ("fp32", "bf16", "fp16", "fp8", "int8", "fp4")})
CARD = {
    "name": "The product's name.",
    "arch": told("Its target, such as gfx1100 or sm_90.", {"type": "string", "pattern": "^(gfx|sm_)[0-9a-f]+$"}),
    "code_name": "Such as Navi 31.",
    "aliases": told("Its other names.", one_or_more(TEXT)),
    "pci": told("vendor:device or vendor:device/revision, in hex.", one_or_more(TEXT)),
    "compute_units": told("Or streaming multiprocessors.", COUNT),
    "memory": "In GiB.",
    "shared_memory": "For an APU, in place of memory: a typical machine's RAM, in GiB.",
    "bandwidth": "Of its memory, in GB/s.",
    "tflops": told("Dense, by data type.", TFLOPS),
    "source": CITED,
}
LEVEL = told("How well it runs.", one_of(["native", "emulated", "unsupported"]))
FACT = record({"level": LEVEL, "value": told("The variable's.", SCALAR), "why": "The reason.", "source": CITED})
FACTS = named({"anyOf": [SCALAR, FACT]})
BACKENDS = {
    "backends": told("The preferred one first.", one_or_more(TEXT)),
    "latent": told("For MLA.", one_or_more(TEXT)),
}
TARGET = {
    "like": "An earlier target, whose facts it takes first.",
    "name": "For people.",
    "recipe_hardware": "Its key under a recipe's hardware_overrides.",
    "formats": told("Data types and quantisation formats.", FACTS),
    "attention": told("vLLM's attention backends that run here.", record(BACKENDS | {"source": CITED})),
    "set": told("Variables that `serve` sets unless the user does.", FACTS),
    "avoid": told("Variables and flags that are dropped from a recipe.", FACTS),
}
CHANGE = {
    "config-keys": told("The sweeps to run again, as keys or globs.", one_or_more(TEXT)),
    "description": told("What changed.", one_or_more(TEXT)),
    "pr-link": "The pull request.",
}

ADDRESSED = {"anyOf": [{"required": ["device"]}, {"required": ["pci"]}]}
GPU_ENTRY = record(GPU, ["name"], others=ENV | {"description": "Variables for this model on this card."}) | ADDRESSED
SCHEMAS = {
    "models": file({"models": told("What to run.", listed({"anyOf": [TEXT, record(MODEL, ["name"])]}))}),
    "gpus": file({"gpus": told("The cards to run on.", listed(GPU_ENTRY))}),
    "settings": file(SETTINGS),
    "tokens": file({"tokens": ENV | {"description": "Secrets, which reach every job as variables."}}),
    "env_vars": file({"env_vars": told("Host variables that reach a job.", one_or_more(VARIABLE))}),
    "prompts": file({"prompts": told("One iteration's batch.", listed({"anyOf": PROMPT}))}, ["prompts"]),
    "sweeps": {
        "definitions": {"sweep": record(SWEEP) | {"type": ["object", "null"], "patternProperties": ALSO}},
        "if": {"required": ["sweeps"]},
        "then": file({"sweeps": told("Each sweep, by its key.", named({"$ref": "#/definitions/sweep"}))}),
        "else": {"$ref": "#/definitions/sweep"},
    },
    "tune": {
        "definitions": {"knob": record(KNOB)},
        **file({name: told(f"The knobs of {name}.", named({"$ref": "#/definitions/knob"})) for name in ENGINES}),
    },
    "profile": file(PROFILE, ["model", "engine"]),
    "cards": file(
        {
            "cards": told("Cards to add or replace.", listed(record(CARD, ["name", "arch"]))),
            "targets": told("What each target can run.", named(record(TARGET))),
            "sources": told("Where facts come from.", named(TEXT)),
        }
    ),
    "perf-changelog": listed(record(CHANGE, ["config-keys"], others=True)),
}


def render(name):
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"llmdyno {name}"}
    return json.dumps(heading | SCHEMAS[name], indent=1) + "\n"


if __name__ == "__main__":
    for name in SCHEMAS:
        Path(__file__).with_name(f"{name}.json").write_text(render(name))
