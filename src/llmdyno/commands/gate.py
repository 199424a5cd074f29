"""`run --baseline`: launch each job as often as a verdict against its baseline needs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from llmdyno.analysis.comparison import Method
from llmdyno.analysis.workloads import unlike
from llmdyno.commands.run import plan_run
from llmdyno.commands.sweep import SweepRequest, list_sweep, plan_sweep
from llmdyno.config.workspace import Workspace
from llmdyno.errors import EXIT_BAD_INPUT, EXIT_JOB_FAILED, EXIT_OK, EXIT_REGRESSION, InputError, Notice, notice
from llmdyno.orchestrator.series import Contest, Launcher, in_series, planned, without_figures
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.orchestrator.start import start
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Plan
from llmdyno.plan.options import LaunchOptions
from llmdyno.report.comparison import print_gate, verdict_rows
from llmdyno.report.run_table import show_runs
from llmdyno.results.baselines import Baselines, Save
from llmdyno.results.pooling import pooled
from llmdyno.results.store import Run, read_run
from llmdyno.results.verdicts import Verdict
from llmdyno.workloads.options import WorkOptions


def _reference(job: Job, history: list[Save]) -> list[Run] | str:
    """The job's runs in the newest save that has its model, GPU and work; or why there are none."""
    problem = "it holds no run of this model on this GPU"
    for save in reversed(history):
        named = [run for run in save.runs if (run.raw["gpu"], run.raw["model"]) == (job.gpu.name, job.model)]
        # Two cards or two entries can share a name, and then their folders tell them apart.
        own = [run for run in named if "/".join(run.dir.parts[-3:-1]) == job.folder] or named
        if alike := [run for run in own if not unlike(run.raw, planned(job))]:
            return alike
        if own:
            problem = f"it ran other work ({'; '.join(unlike(own[-1].raw, planned(job)))})"
    return problem


def _profile(job: Job, reference: Run, asked: str | None) -> str:
    """The baseline's, unless another is asked for. A script's is fixed: library logs slow its timed launches."""
    saved = reference.raw.get("setup", {}).get("profile") or "none"
    if job.workload.profiling != "during":
        return asked or ("trace" if reference.raw.get("traces") else "none")
    if asked not in (None, saved):
        message = f"The baseline ran {job.model}'s script with --profile {saved}, and that changes a script's speed."
        raise InputError(message, "Leave out --profile, or save the baseline with it.")
    return saved


def _gated(plan: Plan, name: str, history: list[Save], method: Method, strict: bool, profile: str | None) -> Plan:
    """A pair that the baseline lacks still runs once: one new model must not cost the others' night."""
    jobs, warnings = [], []
    references: list[str | list[str]] = []  # each job's stored runs, or why it has none
    for number, job in enumerate(plan.jobs):
        found = _reference(job, history)
        if isinstance(found, str):
            message = f"The baseline '{name}' is of no use for {job.model} on {job.gpu.name}: {found}."
            warnings.append(notice("missing-baseline", message))
            references.append(message)
        else:
            method.criteria.metric_of(found)
            job = replace(job, profile=_profile(job, found[-1], profile))
            references.append([str(run.dir) for run in found])
        jobs.append(in_series(job, str(number), job.repeat if isinstance(found, str) else method.rule().looks[0]))
    if jobs and len(warnings) == len(jobs):
        raise InputError(warnings[0]["message"], f"Run 'llmdyno baseline save {name}' with this command's flags.")
    state = {"baseline": name, "references": references, "method": msgspec.to_builtins(method), "strict": strict}
    return replace(plan, command="gate", jobs=jobs, warnings=plan.warnings + warnings, state=plan.state | state)


def _unjudged(plan: Plan, name: str, newest: Save, all_models: bool, all_gpus: bool) -> list[Notice]:
    """A card that fell off the bus plans no job. What the command line left out was left out on purpose."""
    pairs = {(job.gpu.name, job.model) for job in plan.jobs}
    gpus, models = {gpu for gpu, _ in pairs}, {model for _, model in pairs}
    return [
        notice("unjudged-baseline", f"The baseline '{name}' holds {model} on {gpu}, which this batch does not run.")
        for gpu, model in sorted({(run.raw["gpu"], run.raw["model"]) for run in newest.runs} - pairs)
        if (all_gpus or gpu in gpus) and (all_models or model in models)
    ]


def run_gated(
    name: str, models: list[str], options: LaunchOptions, work: Sequence[WorkOptions], method: Method, strict: bool
) -> int:
    history = Baselines(Workspace.find()).history(name)
    facts, plan = plan_run(models, options.with_profile("none"), work)
    return _start_gated(name, history, facts, plan, options, method, strict, all_models=not (models or options.models))


def sweep_gated(name: str, request: SweepRequest, options: LaunchOptions, method: Method, strict: bool) -> int:
    history = Baselines(Workspace.find()).history(name)
    facts, plan = plan_sweep(list_sweep(request, options), options, on_every_card=True)
    return _start_gated(name, history, facts, plan, options, method, strict, all_models=False)


def _start_gated(
    name: str,
    history: list[Save],
    facts: Facts,
    plan: Plan,
    options: LaunchOptions,
    method: Method,
    strict: bool,
    all_models: bool,
) -> int:
    first_look = max(options.repeat, method.first_look)
    method = dataclasses.replace(method, first_look=first_look, max_launches=max(options.repeat, method.max_launches))
    plan.warnings.extend(_unjudged(plan, name, history[-1], all_models, all_gpus=not options.setup.gpus))
    return start(facts, _gated(plan, name, history, method, strict, options.profile), options)


def _exit_code(verdicts: list[Verdict], strict: bool) -> int | None:
    words = {verdict.verdict for verdict in verdicts}
    if words & {"slower", "broken"}:
        return EXIT_REGRESSION
    if "failed" in words or (strict and "inconclusive" in words):
        return EXIT_JOB_FAILED
    return EXIT_BAD_INPUT if "missing" in words else EXIT_OK if words else None


def drive(session: Session) -> Conclusion:
    plan = session.batch.plan
    launcher = Launcher(session, msgspec.convert(plan.state["method"], Method))
    contests = {
        number: Contest([read_run(Path(folder)) for folder in reference], str(number))
        for number, reference in enumerate(plan.state["references"])
        if not isinstance(reference, str)
    }
    launcher.settle(list(contests.values()))
    pairs = [
        launcher.conclusion(contests[number])
        if number in contests
        else without_figures(job, plan.state["references"][number], "missing")
        for number, job in enumerate(plan.jobs)
    ]
    show_runs(pooled(session.batch.runs()))
    print_gate(plan.state["baseline"], pairs)
    verdicts = verdict_rows(pairs)
    answer = {"baseline": plan.state["baseline"], "verdicts": [verdict.to_json() for verdict in verdicts]}
    return Conclusion(answer, verdicts, _exit_code(verdicts, plan.state["strict"]), stored=True)
