"""From the flags to a tuning run's plan, its approval, and its start."""

import sys
from dataclasses import replace
from pathlib import Path

import msgspec

from llmdyno.config.workspace import Workspace
from llmdyno.config.yamlfile import find_yaml
from llmdyno.errors import EXIT_INTERRUPTED, EXIT_OK, HostError, InputError, notice
from llmdyno.files import short_hash, write_atomically
from llmdyno.hardware.targets import target_of
from llmdyno.orchestrator.facts import gather_facts
from llmdyno.orchestrator.planner import Planner
from llmdyno.orchestrator.start import confirm, make_plan, start
from llmdyno.plan.build import TOO_LONG, engine_of
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Plan
from llmdyno.plan.job_recipe import with_variables
from llmdyno.plan.layers import whole_setup
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.placement import POOL_GROUPS
from llmdyno.plan.request import Request
from llmdyno.plan.setup import SETTING_VARIABLES, Arguments, Setup
from llmdyno.plan.tuned import with_profile
from llmdyno.report.console import json_wanted, print_json, warn
from llmdyno.report.plan_view import dry_run_json
from llmdyno.tune.bench import request_job
from llmdyno.tune.jobs import Manifest, tagged, with_point
from llmdyno.tune.kernels.tasks import check_job, open_task
from llmdyno.tune.measurements import baseline_requests
from llmdyno.tune.order import Order
from llmdyno.tune.report import show_plan
from llmdyno.tune.search.earlier import known_setups
from llmdyno.tune.space import ORIGIN, SHIPPED, Situation, knobs_for
from llmdyno.tune.space_file import load_space
from llmdyno.units import format_duration
from llmdyno.worker.engines import ENGINES, engine_named
from llmdyno.worker.engines.base import Engine
from llmdyno.worker.engines.flags import UnsupportedSetting
from llmdyno.worker.secret_shapes import spells_a_secret
from llmdyno.workloads.offline import Embedding, Text
from llmdyno.workloads.options import WorkOptions

SHORT_BUDGET_S = 600
USUAL_LOAD = Order()
LEAST_CONTEXT = 512  # the texts that score quality must fit too


def tune(name: str | None, order: Order, work: WorkOptions, options: LaunchOptions) -> int:
    if options.repeat != 1 or options.profile:
        raise InputError("tune chooses its own --repeat and --profile.", "Leave them out.")
    facts = gather_facts([name] if name else [], replace(options, models=()))
    for command in filter(None, (order.eval_command, order.kernel_command)):
        _refuse_secrets(facts, "A command", command)
    if order.budget_s < SHORT_BUDGET_S:
        message = f"A budget of {format_duration(order.budget_s)} is too short for most engines: allow 20 launches."
        facts.warnings.append(notice("short-budget", message))
    order, work = _with_load(order, work, options.setup)
    planner = Planner(facts, options, least_context=LEAST_CONTEXT)
    jobs = _baselines(planner, order, work)
    plan = make_plan("tune", facts, jobs, planner.skipped, options)
    if not plan.jobs:
        raise HostError("No card can run it: " + "; ".join(f"{skip.gpu}: {skip.reason}" for skip in plan.skipped) + ".")
    manifest = _manifest(planner, _lanes(plan, options), order)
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
    return with_variables(
        job, {name: (text, ORIGIN) for name, text in guards.items() if engine_named(job.engine).follows_card_table}
    )


def _with_load(order: Order, work: WorkOptions, setup: Setup) -> tuple[Order, WorkOptions]:
    """The work with tune's own defaults, and the order with that load in it."""
    is_counted_otherwise = work.requests or work.duration or work.rate
    work = replace(
        work,
        conc=work.conc or work.batch_size or (None if work.rate else USUAL_LOAD.conc),
        isl=work.isl or (None if work.prompts else USUAL_LOAD.isl),
        osl=work.osl or USUAL_LOAD.osl,
        requests_per_stream=work.requests_per_stream
        or (None if is_counted_otherwise else USUAL_LOAD.requests_per_stream),
    )
    settings = {name: setting.value for name, setting in setup.settings.items()}
    order = msgspec.structs.replace(
        order,
        conc=work.conc or USUAL_LOAD.conc,
        isl=work.isl or USUAL_LOAD.isl,
        osl=work.osl or USUAL_LOAD.osl,
        requests_per_stream=work.iterations or work.requests_per_stream or USUAL_LOAD.requests_per_stream,
        prompts=work.prompts,
        limits=work.goodput or {},
        limits_share=work.slo_share or USUAL_LOAD.limits_share,
        tp=settings.get("tp"),
        ep=settings.get("ep"),
        precision=order.precision or settings.get("dtype"),
    )
    return order, replace(work, slo_share=None)


def _baselines(planner: Planner, order: Order, work: WorkOptions) -> list[Job]:
    facts, options = planner.facts, planner.options
    model = facts.models[0]
    whole = whole_setup(facts, with_profile(model, options), None, options.setup)
    engine = engine_of(whole)
    _refuse_conflicts(order, engine, whole.size("tp", engine), model.type)
    if not engine.serves:  # it gets as many prompts as a server would have streams, as one batch
        iterations = None if work.duration else order.requests_per_stream
        work = replace(
            work,
            type=Text.name,
            batch_size=order.conc,
            iterations=iterations,
            conc=None,
            requests_per_stream=None,
            goodput=None,
        )
    asked = _settings_as_arguments(options.setup, order, engine)
    jobs = planner.on_every_card([Request(asked, work)], [model])
    too_long = next((skip for skip in planner.skipped if skip.reason.startswith(TOO_LONG)), None)
    if too_long and not jobs:
        raise InputError(f"--isl and --osl do not fit: {too_long.reason}.", "Shorten them.")
    if not engine.serves:
        jobs = [with_point(job, id=Text.name) for job in jobs]
    return list(map(_guarded, jobs))


def _settings_as_arguments(setup: Setup, order: Order, engine: Engine) -> Setup:
    """The search changes raw flags, and a profile holds raw flags, so the user's settings become those too."""
    kept = {name: setting for name, setting in setup.settings.items() if name == "tp" or name in SETTING_VARIABLES}
    settings = {name: setting.value for name, setting in setup.settings.items() if name not in kept}
    quantised = order.precision == "fp8"
    settings["dtype"] = None if quantised else order.precision
    try:
        flags = engine.flags_for(settings) + (["--quantization", "fp8"] if quantised else [])
    except UnsupportedSetting as error:
        raise InputError(f"{error}.", "Leave that flag out.") from None
    own = Arguments(tuple(flags), "the command line", replaces=True)
    return replace(setup, settings=kept, args=(own, *setup.args))


def _refuse_conflicts(order: Order, engine: Engine, tp: int, kind: str | None) -> None:
    name = engine.name
    if kind == Embedding.name:
        raise InputError("tune times generated tokens, and an embedding model writes none.")
    if not engine.splits_over_gpus and max(tp, order.ep or 1) > 1:
        raise InputError(f"The {name} engine runs on one GPU, so it has no --tp or --ep.")
    if not engine.serves and (order.prompts or order.eval_command):
        raise InputError(f"--prompts and --eval-command need a server, which the {name} engine is not.")
    if not engine.serves and "e2el" in (order.goal, *order.limits):
        raise InputError(f"The {name} engine reports no e2el; use ttft or tpot.")
    if order.precision == "fp8" and not engine.loads_fp8:
        able = " and ".join(other.title for other in ENGINES.values() if other.loads_fp8)
        raise InputError(f"Only {able} quantise to fp8 as they load.")
    if not engine.takes_kernels and (order.candidates or order.kernel_command):
        able = " or ".join(other.title for other in ENGINES.values() if other.takes_kernels)
        raise InputError(f"Kernels replace operators in {able}, not in {name}.")
    if order.goal == "tpot" and order.osl < 2:
        raise InputError("A reply of one token has no time per token: raise --osl.")
    if tp % (order.ep or 1):
        raise InputError(f"--ep must divide --tp, which is {tp}.")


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
    return (lanes * (options.limits.max_jobs or POOL_GROUPS) if first.gpu.pool else lanes)[: options.limits.max_jobs]


def _manifest(planner: Planner, lanes: list[Job], order: Order) -> Manifest:
    facts, options = planner.facts, planner.options
    job, situation = lanes[0], _situation(planner, lanes[0], order)
    files = [SHIPPED, find_yaml(facts.workspace.config, "tune"), Path(order.space) if order.space else None]
    knobs, left_out = knobs_for(load_space(filter(None, files), job.engine), job, situation)
    for knob in knobs:
        for choice in knob.choices.values():
            _refuse_secrets(facts, f"The knob {knob.name}", " ".join([*choice.args, *choice.env.values()]))
    if "settings" not in order.phases:
        knobs, left_out = [], {}
    barred = {
        "gemms": job.gpu.vendor == "cpu" and "its tuners are for GPUs",
        "kernels": not engine_named(job.engine).takes_kernels and f"{job.engine} takes no replaced operators",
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
        variables=[
            *options.setup.env,
            *(name for name, origin in job.env_origin.items() if origin.startswith("recipe: ")),
        ],
        seed=options.seed,
    )


def _situation(planner: Planner, job: Job, order: Order) -> Situation:
    model, target = planner.fitter.model(job.weights), target_of(job.gpu.arch)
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
    facts = gather_facts([base.model], options.with_setup(Setup(gpus=(base.gpu.name,))))
    names = [candidate.name for candidate in order.candidates]
    plan = make_plan("tune", facts, [], [], options, candidates=names, threshold=order.threshold)
    return start(facts, msgspec.structs.replace(plan, jobs=[job]), options)
