"""From the flags to a tuning run's plan, its approval, and its start."""

import sys
from dataclasses import replace
from pathlib import Path

import msgspec

from llmdyno.analysis.two_speeds import widest_gap
from llmdyno.config.yamlfile import find_yaml
from llmdyno.errors import EXIT_INTERRUPTED, EXIT_OK, HostError, InputError, Notice, notice
from llmdyno.orchestrator.facts import gather_facts
from llmdyno.orchestrator.forecasting import earlier_runs, launch_cost
from llmdyno.orchestrator.planner import Planner
from llmdyno.orchestrator.start import confirm, make_plan, start
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Plan
from llmdyno.plan.job_memory import is_sized_for_work
from llmdyno.plan.options import LaunchOptions
from llmdyno.report.console import json_wanted, print_json, warn
from llmdyno.report.plan_view import dry_run_json
from llmdyno.tune.baseline import equal_card_groups, plan_baselines
from llmdyno.tune.budget import least_launches_in_a_row
from llmdyno.tune.jobs import trial_job, with_check
from llmdyno.tune.manifest import COURSE, PLAN_KEY, AsTyped, Manifest
from llmdyno.tune.measurements import baseline_specs
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.report import show_plan
from llmdyno.tune.search.earlier import known_variants
from llmdyno.tune.space import SHIPPED, Knob, Situation, knobs_for
from llmdyno.tune.space_file import load_space
from llmdyno.tune.work import sizes_of
from llmdyno.units import format_duration
from llmdyno.worker.engines import engine_named
from llmdyno.worker.secret_shapes import spells_a_secret
from llmdyno.workloads.options import WorkOptions

SHORT_BUDGET_S = 300
LEAST_CONTEXT = 512  # the texts that score quality must fit too


def tune(model: str | None, options: TuneOptions, work: WorkOptions, flags: LaunchOptions) -> int:
    if flags.repeat != 1 or flags.profile:
        raise InputError("tune chooses its own --repeat and --profile.", "Leave them out.")
    options = _with_shared_flags(options, work, flags)
    facts = gather_facts([model] if model else [], replace(flags, models=()))
    for command in (options.eval_command, options.kernel_command):
        _refuse_secrets(facts, "A command", command or "")
    facts.warnings += _warnings(options, work)

    planner = Planner(facts, flags, least_context=LEAST_CONTEXT)
    baselines = plan_baselines(planner, options, work)
    plan = make_plan("tune", facts, baselines, planner.skipped, flags)
    if not plan.jobs:
        reasons = "; ".join(f"{skip.gpu}: {skip.reason}" for skip in plan.skipped)
        raise HostError(f"No card can run it: {reasons}.")
    manifest = _manifest(planner, plan, options, work)
    _warn_of_a_short_budget(plan, manifest)
    plan = _with_first_step(plan, manifest)

    show_plan(manifest)
    if flags.dry_run:
        _show_dry_run(plan, manifest, facts)
        return EXIT_OK
    if not (flags.yes or _is_approved()):
        return EXIT_INTERRUPTED
    return start(facts, plan, flags)


def _with_shared_flags(options: TuneOptions, work: WorkOptions, flags: LaunchOptions) -> TuneOptions:
    return msgspec.structs.replace(
        options,
        limits=work.goodput or {},
        limits_share=work.slo_share or options.limits_share,
        precision=options.precision or flags.setup.setting_values().get("dtype"),
    )


def _refuse_secrets(facts: Facts, what: str, text: str) -> None:
    if facts.vault.redactor().text(text) != text or spells_a_secret(text):
        hint = "Put it in .config/tokens.yaml or the environment, and read it as a variable."
        raise InputError(f"{what} holds a secret, and the plan would store it.", hint)


def _warn_of_a_short_budget(plan: Plan, manifest: Manifest) -> None:
    budget_s, needed = manifest.options.budget_s, least_launches_in_a_row(len(manifest.card_groups))
    if not manifest.launch_s and budget_s < SHORT_BUDGET_S:
        fault = "is too short for most engines"
    elif manifest.launch_s and budget_s < needed * manifest.launch_s:
        fault = f"holds about {int(budget_s / manifest.launch_s)}, by earlier runs"
    else:
        return
    message = f"A confirmed gain takes {needed} launches in a row, and a budget of {format_duration(budget_s)} {fault}."
    plan.warnings.append(notice("short-budget", message))


def _warnings(options: TuneOptions, work: WorkOptions) -> list[Notice]:
    warnings = []
    if work.rate and options.goal == "throughput":
        message = "A server that keeps up with --rate has the same throughput however it is set up."
        warnings.append(
            notice("rate-sets-throughput", f"{message} Tune a latency with --goal, or load it with --conc.")
        )
    if work.conversations and work.pause_scale != 0 and options.goal == "throughput":
        message = "The throughput of conversations mostly shows how long their pauses are."
        warnings.append(notice("rate-sets-throughput", f"{message} Leave --goal out, or add --pause-scale 0."))
    return warnings


def _with_first_step(plan: Plan, manifest: Manifest) -> Plan:
    """The baseline's launches are the plan's jobs. The loop adds all others."""
    specs = baseline_specs(range(len(manifest.card_groups)))
    trials = [with_check(manifest, trial_job(manifest, spec, Path())) for spec in specs]
    jobs = [trial.in_step(0, manifest.options.budget_s) for trial in trials]
    return msgspec.structs.replace(plan, jobs=jobs, state=plan.state | {PLAN_KEY: msgspec.to_builtins(manifest)})


def _show_dry_run(plan: Plan, manifest: Manifest, facts: Facts) -> None:
    warn(plan.warnings)
    if json_wanted():
        shown = manifest.to_json()
        del shown["lanes"]  # `jobs` shows them
        print_json(dry_run_json(plan, facts.workspace.logs) | shown)


def _is_approved() -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError("This plan needs your approval, and there is no terminal to ask at.", "Add --yes.")
    return confirm("Start?", default=False)


def _manifest(planner: Planner, plan: Plan, options: TuneOptions, work: WorkOptions) -> Manifest:
    flags = planner.options
    card_groups = equal_card_groups(plan)
    job = card_groups[0]

    knobs, left_out = _knobs(planner, job, options)
    if "settings" not in options.phases:
        knobs, left_out = [], {}
    phases = []
    for phase in options.phases:
        reason = _why_phase_cannot_run(phase, job)
        if reason:
            left_out[f"the phase {phase}"] = reason
        else:
            phases.append(phase)
    if not phases:
        raise InputError(f"--phases: none can run here: {'; '.join(left_out.values())}.", "Add settings.")

    conc, streams_held = sizes_of(job.points[0]).conc, _streams_held(job)
    cache_is_short = bool(conc and streams_held and streams_held < conc)
    of_recipe = [name for name, origin in job.env_origin.items() if origin.startswith("recipe: ")]
    settings = flags.setup.setting_values()
    return Manifest(
        options=msgspec.structs.replace(options, phases=tuple(phases)),
        card_groups=card_groups,
        as_typed=AsTyped(prompts=work.prompts, tp=settings.get("tp"), ep=settings.get("ep")),
        knobs=knobs,
        left_out=left_out,
        findings=["more-cache"] if cache_is_short else [],
        known=known_variants(planner.facts.workspace.logs, job, knobs, options, plan.warnings),
        variables=[*flags.setup.env, *of_recipe],
        seed=flags.seed,
        two_speeds=widest_gap(gpu.arch for gpu in job.gpus),
        launch_s=_launch_seconds(planner.facts.workspace.logs, job),
        course=COURSE,
    )


def _launch_seconds(logs: Path, job: Job) -> float | None:
    cost = launch_cost(job, earlier_runs(logs, [job]))
    return None if cost.is_assumed else round(cost.later_s, 1)


def _why_phase_cannot_run(phase: str, job: Job) -> str | None:
    if phase in ("gemms", "triton") and job.gpu.vendor == "cpu":
        return "its tuners are for GPUs"
    if phase == "triton" and not engine_named(job.engine).moe_config_variable:
        return f"{job.engine} takes no launch configurations"
    if phase == "gemms" and engine_named(job.engine).finds_own_devices:
        return "its tuners are for engines that are built on PyTorch"
    if phase == "kernels" and not engine_named(job.engine).takes_kernels:
        return f"{job.engine} takes no replaced operators"
    return None


def _knobs(planner: Planner, job: Job, options: TuneOptions) -> tuple[list[Knob], dict[str, str]]:
    files = [SHIPPED]
    own_file = find_yaml(planner.facts.workspace.config, "tune")
    if own_file:
        files.append(own_file)
    if options.space:
        files.append(Path(options.space))
    knobs, left_out = knobs_for(load_space(files, job.engine), job, _situation(planner, job))
    for knob in knobs:
        for choice in knob.choices.values():
            _refuse_secrets(planner.facts, f"The knob {knob.name}", " ".join([*choice.args, *choice.env.values()]))
    return knobs, left_out


def _streams_held(job: Job) -> int | None:
    """By the KV cache, as `fit` estimates it."""
    return (job.estimate or {}).get("concurrency")


def _situation(planner: Planner, job: Job) -> Situation:
    model = planner.fitter.model(job.weights)
    target = planner.fitter.device(job).target
    sizes = sizes_of(job.points[0])
    on_gpu = job.gpu.vendor != "cpu"
    mtp_keys = ("num_nextn_predict_layers", "mtp_num_hidden_layers")
    has_mtp_layers = bool(model and model.spec and any(model.spec.size(key, 0) for key in mtp_keys))
    streams_held = _streams_held(job)
    cache_is_ample = bool(sizes.conc and streams_held and streams_held >= 2 * sizes.conc)  # the estimate is rough
    needs = {
        "moe": bool(model and model.expert_use != 1),
        "mtp": has_mtp_layers,
        "several-gpus": len(job.gpus) > 1,
        "own-prompts": sizes.isl is None,
        "fp8": on_gpu and target.support("fp8").level != "unsupported",
        "more-cache": on_gpu and not cache_is_ample and not is_sized_for_work(job),
        "graphs": on_gpu,
    }
    return Situation(
        sizes=sizes.known(),
        met=frozenset(name for name, is_met in needs.items() if is_met),
        backends=target.latent_backends if model and model.is_latent else target.backends,
    )
