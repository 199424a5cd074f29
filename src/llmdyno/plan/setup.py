"""From a model, some GPUs and the flags to a job's set-up. Every command that launches begins here."""

from collections.abc import Iterator
from typing import Any

from llmdyno.causes.diagnose import JobFacts, diagnose
from llmdyno.config.env import Env, Value
from llmdyno.config.models import ModelEntry
from llmdyno.config.runtimes import RUNTIMES, usual_runtime
from llmdyno.errors import Failure, InputError, Notice, notice
from llmdyno.files import safe_name
from llmdyno.hardware.inventory import Slot
from llmdyno.hub.weights import Weights
from llmdyno.plan import env as variables
from llmdyno.plan.facts import Facts, WeightsKey
from llmdyno.plan.job import Job, Skip
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.tuned import below_settings, tuned_warnings
from llmdyno.units import GIB
from llmdyno.worker.engines import engine_named

LAUNCH_TIMEOUT_S = 2 * 3600
STALL_S = 600
ENGINE_RAM = 4 * GIB  # an engine's own processes
SCRIPT_RAM = GIB // 4
_LIBRARY_LOGGING = ("HIPBLASLT_LOG_MASK", "HIPBLASLT_LOG_LEVEL", "ROCBLAS_LAYER", "MIOPEN_ENABLE_LOGGING_CMD")
_SECRET_FLAGS = ("--hf-token", "--api-key", "--admin-api-key")


def weights_key(model: ModelEntry, options: LaunchOptions) -> WeightsKey:
    arguments = " ".join((*model.args, *options.args)).replace("=", " ").replace("_", "-")
    random = model.random_weights or options.random_weights or "--load-format dummy" in arguments
    return model.name, options.revision or model.revision, random


def place(model: ModelEntry, slots: list[Slot], count: int) -> Iterator[list[Slot] | Skip]:
    """Groups of `count` equal cards for a model, and a Skip for each card that is left out."""
    equals: dict[tuple[Any, ...], list[Slot]] = {}
    for slot in slots:
        gpu = slot.gpu
        barred = next((name for name in model.disabled_on if slot.matches(name)), None)
        if slot.entry.disabled:
            why = f"the GPU is disabled ({slot.entry.where})" if slot.entry.where else "a small iGPU is disabled"
            yield Skip(gpu.name, model.name, why)
        elif model.disabled or barred:
            why = f"disabled_on {barred} ({model.disabled_on[barred]})" if barred else f"disabled ({model.where})"
            yield Skip(gpu.name, model.name, f"the model is {why}")
        elif count == 1 or gpu.vendor == "cpu":
            yield [slot]
        elif gpu.pool:
            few = f"tp {count} needs {count} equal cards, and a node has {gpu.pool}"
            yield [slot] * count if count <= gpu.pool else Skip(gpu.name, model.name, few)
        else:
            kind = gpu.host, gpu.product, gpu.arch, gpu.compute_units, round((gpu.memory_bytes or 0) / GIB)
            group = equals.setdefault((*kind, bool(slot.missing)), [])
            if all(other.gpu.key != gpu.key for other in group):
                group.append(slot)
            if len(group) == count:
                yield equals.pop((*kind, bool(slot.missing)))
    for group in equals.values():
        for slot in group:
            yield Skip(slot.gpu.name, model.name, f"tp {count} needs {count} equal cards, and has {len(group)}")


def layered_env(facts: Facts, model: ModelEntry, slot: Slot, options: LaunchOptions) -> Env:
    return variables.layer(
        variables.defaults(slot.gpu.vendor),
        facts.forwarded,
        facts.tokens,
        {"DEVICE_NAME": Value(slot.gpu.name, "the GPU's name")},
        model.env,
        slot.entry.env,
        slot.entry.model_env.get(model.name.casefold(), {}),
        options.env,
    )


def make_job(
    facts: Facts,
    model: ModelEntry,
    slots: list[Slot],
    options: LaunchOptions,
    task: str,
    settings: dict[str, Any] | None = None,
) -> Job | Skip:
    """A job with no points yet. `settings` are the neutral ones that the command itself asks for."""
    slot, machine_settings = slots[0], facts.workspace.settings
    engine = "script" if task == "script" else options.engine or model.engine or machine_settings.engine or "vllm"
    usual = usual_runtime(facts.in_engine_container, bool(options.python), bool(slot.gpu.host))
    runtime = options.runtime or machine_settings.runtime or usual
    image = (
        options.image
        or model.image
        or slot.entry.image
        or machine_settings.image
        or engine_named(engine).default_image(slot.gpu.arch, slot.gpu.vendor)
    )
    bare_metal = not RUNTIMES[runtime].runs_in_image(slot.runtime_options)
    if image is None and not bare_metal:
        return Skip(slot.gpu.name, model.name, f"{engine} has no default image for this card; name one: --docker-image")
    if options.mounts and not RUNTIMES[runtime].takes_mounts:
        raise InputError("--mount needs a container.", "On bare metal, set PYTHONPATH or LD_LIBRARY_PATH with --env.")
    key = weights_key(model, options)
    weights = facts.weights.get(key)
    if task == "script" and weights and weights.error:
        weights = None  # a script's model need not be on the hub
    needs_download = weights is None or weights.error or weights.missing
    if (model.gated or (weights and weights.gated)) and needs_download and not facts.hub_token:
        why = "the model is gated and there is no token: accept its licence, and put HF_TOKEN in .config/tokens.yaml"
        return Skip(slot.gpu.name, model.name, why)

    env = layered_env(facts, model, slot, options)
    shown, secrets = variables.set_secrets_apart(env, facts.tokens, facts.vault)
    arguments = _arguments(facts, below_settings(model, options, settings), options, engine, slot, env, random=key[2])
    machine = facts.machines[slot.gpu.host]
    doubts = [notice("wrong-gpu", slot.doubt) for slot in slots if slot.doubt]
    own_options = {"memory_limit": machine_settings.memory_limit, "run_as_root": machine_settings.run_as_root}
    return Job(
        model=model.name,
        model_folder=facts.model_folders.get((model.name, model.ordinal)) or safe_name(model.name),
        gpus=tuple(slot.gpu for slot in slots),
        task=task,
        engine=engine,
        settings={} if task == "script" else _settings(env, model, options) | (settings or {}),
        args=arguments,
        env=shown,
        env_origin={name: value.origin for name, value in env.items()},
        secrets=secrets,
        weights=weights,
        revision=key[1],
        runtime=runtime,
        runtime_options={name: value for name, value in own_options.items() if value}
        | options.runtime_options
        | slot.runtime_options,
        image=None if bare_metal else image,
        python=options.python or machine_settings.python,
        mounts=options.mounts,
        repeat=options.repeat,
        profile=options.profile or "none",
        timeout_s=options.timeout_s or model.timeout_s,
        launch_timeout_s=LAUNCH_TIMEOUT_S,
        stall_s=STALL_S if options.stall_s is None else options.stall_s,
        ram_bytes=_ram_bytes(slots, weights, engine, env, machine.cpu.memory_bytes),
        label=options.label and facts.vault.redactor().text(options.label),
        warnings=(*_warnings(env, task, random=key[2]), *tuned_warnings(model, slots, options), *doubts),
        tuned_files=options.tuned.files if options.tuned else {},
        failure=_known_failure(facts, slots, weights),
        hardware={}
        if slot.gpu.pool
        else {"host": machine.name, "kernel": machine.kernel, "driver": machine.drivers[slot.gpu.vendor]},
    )


def _settings(env: Env, model: ModelEntry, options: LaunchOptions) -> dict[str, Any]:
    settings = {
        "tp": model.tp,
        "gpu_memory_utilization": variables.number(env, "GPU_MEM_UTIL", 0.01, 1),
        "max_model_len": variables.number(env, "MAX_MODEL_LEN", 1, whole=True),
        "prefix_caching": False,
        "embedding": model.type == "embedding",
        "seed": options.seed,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _arguments(
    facts: Facts, model: ModelEntry, options: LaunchOptions, engine: str, slot: Slot, env: Env, random: bool
) -> tuple[str, ...]:
    given = (*model.args, *options.args)
    for word in given:
        flag = word.partition("=")[0].replace("_", "-")
        if flag in _SECRET_FLAGS or facts.vault.redactor().text(word) != word:
            where = model.where if word in model.args else "--arg"
            hint = "Everyone on the machine can read arguments. Pass it as a variable, in .config/tokens.yaml."
            raise InputError(f"{where}: an argument for {model.name} holds a secret.", hint)
    ours: list[str] = []
    if random and not engine_named(engine).asks_for_random_weights(given):
        ours += engine_named(engine).random_weight_flags
    usual_share = "GPU_MEM_UTIL" in env and env["GPU_MEM_UTIL"].origin == variables.DEFAULT
    if slot.gpu.vendor == "cpu" and usual_share:
        ours += engine_named(engine).cpu_arguments(given, env)
    return (*ours, *given)


def _ram_bytes(slots: list[Slot], weights: Weights | None, engine: str, env: Env, host_ram: int | None) -> int:
    gpu, pool = slots[0].gpu, slots[0].gpu.memory_bytes or 0
    own = SCRIPT_RAM if engine == "script" and not weights else ENGINE_RAM * len(slots)
    # A pool larger than the host's RAM was set aside by the firmware, and is no part of it.
    if not (gpu.vendor == "cpu" or (gpu.integrated and pool <= (host_ram or 0))):
        return own
    if gpu.integrated and engine not in ("script", "transformers"):  # it fills its whole share with cache
        return own + int(pool * (variables.number(env, "GPU_MEM_UTIL", 0.01, 1) or 1))
    return own + (weights.weight_bytes if weights else 0)


def _warnings(env: Env, task: str, random: bool) -> Iterator[Notice]:
    if random:
        yield notice("random-weights", "The weights are random: the speed is real, and the outputs mean nothing.")
    for name, (text, origin) in env.items():
        if name in variables.VISIBILITY:
            yield notice("visibility-variable", f"{origin} sets {name}. A job's GPUs are numbered from 0 without it.")
        elif name in _LIBRARY_LOGGING and text not in ("", "0") and task != "script":
            yield notice("library-logging", f"{origin} sets {name}, so logging slows the timed window.")


def _known_failure(facts: Facts, slots: list[Slot], weights: Weights | None) -> Failure | None:
    if reason := facts.machines[slots[0].gpu.host].unreachable:
        advice = "'llmdyno doctor' checks the connection. When it works, run this GPU's jobs again with --gpu."
        return {"cause": "host-unreachable", "evidence": reason, "advice": advice}
    if missing := next((slot.missing for slot in slots if slot.missing), None):
        advice = "See what 'llmdyno gpus' lists. Then correct .config/gpus.yaml, or let 'llmdyno init' add the card."
        return {"cause": "device-missing", "evidence": missing, "advice": advice}
    if weights and weights.error:
        failure = diagnose(facts.vault.redactor().text(weights.error), JobFacts(model=weights.name))
        assert failure is not None
        return {"cause": failure.cause, "evidence": failure.evidence, "advice": failure.advice}
    return None
