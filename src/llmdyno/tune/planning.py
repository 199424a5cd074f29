"""From the flags to a tuning run's plan, its approval, and its start."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from llmdyno.config.inferencex import CONTEXT_MARGIN
from llmdyno.config.workspace import Workspace
from llmdyno.config.yamlfile import find_yaml
from llmdyno.errors import EXIT_INTERRUPTED, EXIT_OK, HostError, InputError, notice
from llmdyno.files import short_hash, write_atomically, write_json
from llmdyno.hardware.targets import target_of
from llmdyno.orchestrator.facts import gather_facts, look_up_weights
from llmdyno.orchestrator.fit_jobs import Fitter
from llmdyno.orchestrator.start import confirm, make_plan, start
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Plan, Skip
from llmdyno.plan.job_recipe import with_variables
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import make_job, place
from llmdyno.plan.sweep_jobs import POOL_TEAMS
from llmdyno.report.console import json_wanted, print_json, warn
from llmdyno.report.plan_view import dry_run_json
from llmdyno.tune.bench import request_job
from llmdyno.tune.jobs import Manifest, tagged, workload_point
from llmdyno.tune.kernels.tasks import check_job, open_task
from llmdyno.tune.measurements import baseline_requests
from llmdyno.tune.order import Order
from llmdyno.tune.report import show_plan
from llmdyno.tune.search.earlier import known_setups
from llmdyno.tune.space import ORIGIN, SHIPPED, Situation, knobs_for
from llmdyno.tune.space_file import load_space
from llmdyno.units import format_duration
from llmdyno.worker.engines import engine_named
from llmdyno.worker.engines.flags import UnsupportedSetting
from llmdyno.worker.redaction import spells_a_secret
from llmdyno.workloads.datasets import load_dataset

SHORT_BUDGET_S = 600
LEAST_CONTEXT = 512  # the texts that score quality must fit too


def tune(name: str | None, order: Order, options: LaunchOptions) -> int:
    if options.repeat != 1 or options.profile:
        raise InputError("tune chooses its own --repeat and --profile.", "Leave them out.")
    facts = gather_facts([name] if name else [], options)
    for command in filter(None, (order.eval_command, order.kernel_command)):
        _refuse_secrets(facts, "A command", command)
    if order.budget_s < SHORT_BUDGET_S:
        message = f"A budget of {format_duration(order.budget_s)} is too short for most engines: allow 20 launches."
        facts.warnings.append(notice("short-budget", message))
    jobs, skipped = _baselines(facts, order, options)
    plan = make_plan("tune", facts, jobs, skipped, options)
    if not plan.jobs:
        raise HostError("No card can run it: " + "; ".join(f"{skip.gpu}: {skip.reason}" for skip in plan.skipped) + ".")
    manifest = _manifest(facts, _lanes(plan, options), order, options)
    first = [
        tagged(request_job(manifest, request, Path()), 0, request.role, str(request.setup), order.budget_s)
        for request in baseline_requests(range(len(manifest.lanes)))
    ]
    plan = msgspec.structs.replace(plan, jobs=first, state=plan.state | {"manifest": msgspec.to_builtins(manifest)})
    show_plan(manifest)
    if options.dry_run:
        warn(plan.warnings)
        if json_wanted():
            shown = {key: value for key, value in plan.state["manifest"].items() if key != "lanes"}
            print_json(dry_run_json(plan, facts.workspace.logs) | shown)
        return EXIT_OK
    if not options.yes and not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError("This plan needs your approval, and there is no terminal to ask at.", "Add --yes.")
    if not options.yes and not confirm("Start?", default=False):
        return EXIT_INTERRUPTED
    return start(facts, plan, options)


def _refuse_secrets(facts: Facts, what: str, text: str) -> None:
    if facts.vault.redactor().text(text) != text or spells_a_secret(text):
        hint = "Put it in .config/tokens.yaml or the environment, and read it as a variable."
        raise InputError(f"{what} holds a secret, and the plan would store it.", hint)


def _guarded(job: Job) -> Job:
    """With the variables that avert a crash on this card, which a knob such as AITER would run into."""
    target = target_of(job.gpu.arch)
    guards = {name: fact.value or "" for name, fact in target.variables.items() if name in target.avoid}
    return with_variables(job, {name: (text, ORIGIN) for name, text in guards.items() if job.engine == "vllm"})


def _baselines(facts: Facts, order: Order, options: LaunchOptions) -> tuple[list[Job], list[Skip]]:
    model = replace(facts.models[0], tp=order.tp or facts.models[0].tp)
    engine = options.engine or model.engine or facts.workspace.settings.engine or "vllm"
    _refuse_conflicts(order, engine, model.tp, model.type)
    # As arguments, so that the profile holds them.
    own = _precision_flags(order, engine)
    model = replace(model, args=(*engine_named(engine).without(model.args, own), *own))
    look_up_weights(facts, [model], options)
    dataset, inputs, own_settings = _dataset(facts.workspace, order)
    task = "offline" if engine == "transformers" else "serving"
    planned: list[Job | Skip] = []
    for slots in place(model, facts.slots, model.tp):
        job = slots if isinstance(slots, Skip) else make_job(facts, model, slots, options, task, own_settings)
        if isinstance(job, Job):
            settings = job.settings
            if not order.prompts:
                needed = max(order.isl + order.osl + CONTEXT_MARGIN, LEAST_CONTEXT, settings.get("max_model_len", 0))
                known = Fitter(replace(facts, warnings=[]), options).model(job.weights)
                context = min(needed, (known and known.context_limit) or needed)
                if order.isl + order.osl > context:
                    raise InputError(f"--isl and --osl pass the model's context of {context:,}.", "Shorten them.")
                settings = settings | {"max_model_len": context}
            point = workload_point(order, engine, dataset)
            job = msgspec.structs.replace(job, points=(point,), inputs=inputs, settings=settings)
            job = _guarded(job)
        planned.append(job)
    return [job for job in planned if isinstance(job, Job)], [skip for skip in planned if isinstance(skip, Skip)]


def _refuse_conflicts(order: Order, engine: str, tp: int, kind: str | None) -> None:
    plain = engine == "transformers"
    conflicts = {
        "tune times generated tokens, and an embedding model writes none.": kind == "embedding",
        "The transformers engine runs on one GPU, so it has no --tp or --ep.": plain and max(tp, order.ep or 1) > 1,
        "--prompts and --eval-command need a server, which the transformers engine is not.": (
            plain and bool(order.prompts or order.eval_command)
        ),
        "The transformers engine reports no e2el; use ttft or tpot.": plain and "e2el" in (order.goal, *order.limits),
        "Only vLLM and SGLang quantise to fp8 as they load.": order.precision == "fp8" and (plain or engine == "atom"),
        f"Kernels replace operators in vLLM or transformers, not in {engine}.": (
            engine in ("sglang", "atom") and bool(order.candidates or order.kernel_command)
        ),
        "A reply of one token has no time per token: raise --osl.": order.goal == "tpot" and order.osl < 2,
        f"--ep must divide --tp, which is {tp}.": bool(tp % (order.ep or 1)),
    }
    if message := next((message for message, holds in conflicts.items() if holds), None):
        raise InputError(message)


def _precision_flags(order: Order, engine: str) -> list[str]:
    quantised = order.precision == "fp8"
    try:
        flags = engine_named(engine).flags_for({"dtype": None if quantised else order.precision, "ep": order.ep})
    except UnsupportedSetting as error:
        raise InputError(f"--precision: {error}.", "Leave it out.") from None
    return flags + (["--quantization", "fp8"] if quantised else [])


def _dataset(workspace: Workspace, order: Order) -> tuple[dict[str, Any], dict[str, str], dict[str, Any]]:
    """The load's options, the job's inputs and the server's settings."""
    if not order.prompts:
        return {}, {}, {}
    dataset = load_dataset(workspace, order.prompts)
    write_json(file := workspace.cache / "prompts" / f"{short_hash(dataset.name, 16)}.json", dataset.prompts)
    return dataset.options({}), {dataset.name: str(file)}, {"pictures": dataset.pictures} if dataset.pictures else {}


def _lanes(plan: Plan, options: LaunchOptions) -> list[Job]:
    """The cards that are equal to the first, and are set up alike."""

    def kind(job: Job) -> object:
        env = {name: value for name, value in job.env.items() if name != "DEVICE_NAME"}
        return (
            job.gpu.product,
            job.gpu.arch,
            job.gpu.compute_units,
            len(job.gpu.cores),
            job.image,
            job.args,
            env,
            job.failure,
        )

    first = next((job for job in plan.jobs if not job.failure), plan.jobs[0])
    lanes = [job for job in plan.jobs if kind(job) == kind(first)]
    if others := [job.gpu.name for job in plan.jobs if job not in lanes]:
        message = (
            f"A run tunes one kind of card, here {first.gpu.name}. For {', '.join(others)}, tune again with --gpu."
        )
        plan.warnings.append(notice("other-cards", message))
    return (lanes * (options.limits.max_jobs or POOL_TEAMS) if first.gpu.pool else lanes)[: options.limits.max_jobs]


def _manifest(facts: Facts, lanes: list[Job], order: Order, options: LaunchOptions) -> Manifest:
    job, situation = lanes[0], _situation(facts, lanes[0], order, options)
    files = [SHIPPED, find_yaml(facts.workspace.config, "tune"), Path(order.space) if order.space else None]
    knobs, left_out = knobs_for(load_space(filter(None, files), job.engine), job, situation)
    for knob in knobs:
        for choice in knob.choices.values():
            _refuse_secrets(facts, f"The knob {knob.name}", " ".join([*choice.args, *choice.env.values()]))
    if "settings" not in order.phases:
        knobs, left_out = [], {}
    barred = {
        "gemms": job.gpu.vendor == "cpu" and "its tuners are for GPUs",
        "kernels": job.engine in ("sglang", "atom") and f"{job.engine} takes no replaced operators",
    }
    left_out |= {f"the phase {name}": why for name, why in barred.items() if why and name in order.phases}
    if not (phases := tuple(name for name in order.phases if not barred.get(name))):
        raise InputError(f"--phases: none can run here: {'; '.join(left_out.values())}.", "Add settings.")
    cache_is_short = ((job.estimate or {}).get("concurrency") or order.conc) < order.conc
    return Manifest(
        order=msgspec.structs.replace(order, phases=phases),
        lanes=lanes,
        knobs=knobs,
        left_out=left_out,
        findings=["more-cache"] if cache_is_short else [],
        known=known_setups(facts.workspace.logs, job, knobs, order),
        variables=[*options.env, *(name for name, origin in job.env_origin.items() if origin.startswith("recipe: "))],
        seed=options.seed,
    )


def _situation(facts: Facts, job: Job, order: Order, options: LaunchOptions) -> Situation:
    model, target = Fitter(replace(facts, warnings=[]), options).model(job.weights), target_of(job.gpu.arch)
    spec, on_gpu = model and model.spec, job.gpu.vendor != "cpu"
    streams = (job.estimate or {}).get("concurrency")
    needs = {
        "moe": bool(model and model.expert_use != 1),
        "mtp": bool(spec and any(spec.size(key, 0) for key in ("num_nextn_predict_layers", "mtp_num_hidden_layers"))),
        "several-gpus": len(job.gpus) > 1,
        "own-prompts": bool(order.prompts),
        "fp8": on_gpu and target.support("fp8").level != "unsupported",
        "more-cache": on_gpu and (streams is None or streams < 2 * order.conc),  # the estimate is rough
        "graphs": on_gpu,
    }
    sizes = {"conc": order.conc, "osl": order.osl} | ({} if order.prompts else {"isl": order.isl})
    backends = target.latent_backends if model and model.is_latent else target.backends
    return Situation(sizes, frozenset(name for name, met in needs.items() if met), backends)


def check(task: Path, order: Order, options: LaunchOptions) -> int:
    """Check candidates alone, on the card and in the image of the run that wrote the task."""
    workspace = Workspace.find()
    _, manifest, operator, cases = open_task(workspace.logs, task)
    if not order.candidates or any(candidate.operator != operator for candidate in order.candidates):
        raise InputError(
            f"--check needs a --kernel whose OPERATOR is {operator}.", "Start from the task's reference.py."
        )
    base = manifest.baseline
    files = [workspace.cache / "kernels" / f"{short_hash(c.source, 16)}.py" for c in order.candidates]
    for candidate, file in zip(order.candidates, files, strict=True):
        write_atomically(file, candidate.source)
    job = check_job(base, [(operator, file) for file in files], cases)
    job = msgspec.structs.replace(
        job, weights=None, secrets={}, env={k: v for k, v in job.env.items() if k not in job.secrets}
    )
    facts = gather_facts([base.model], replace(options, gpus=(base.gpu.name,)))
    names = [candidate.name for candidate in order.candidates]
    plan = make_plan("tune", facts, [], [], options, candidates=names, threshold=order.threshold)
    return start(facts, msgspec.structs.replace(plan, jobs=[job]), options)
