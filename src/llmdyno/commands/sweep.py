"""`sweep`: serving, over loads and over servers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from llmdyno.analysis.pareto import tradeoffs
from llmdyno.commands.sweep_points import SweepRequest, gather_points
from llmdyno.config.workspace import Workspace
from llmdyno.errors import EXIT_OK, HostError, InputError, Notice, notice
from llmdyno.hub.weights import Weights
from llmdyno.orchestrator.facts import HUB_LOOKUPS, gather_facts, look_up_weights
from llmdyno.orchestrator.fit_jobs import Fitter
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.orchestrator.start import make_plan, start
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Plan, Skip
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import weights_key
from llmdyno.plan.sweep import Skipped, SweepPoint, by_server, gpus_needed, impossible, lightest, shortened
from llmdyno.plan.sweep_jobs import Planner, card_of, finishing_time
from llmdyno.plan.sweep_time import ModelSize, Pace, calibration
from llmdyno.report.console import json_wanted, print_json, say, warn
from llmdyno.report.plan_view import job_json
from llmdyno.report.run_table import show_problems
from llmdyno.report.serving_plan import show_estimate, show_points, show_skipped
from llmdyno.report.serving_tables import show_sweep
from llmdyno.results.store import scan_runs


def sweep(request: SweepRequest, options: LaunchOptions) -> int:
    workspace, options = Workspace.find(), options.with_profile("none")
    points, selection, datasets = gather_points(workspace, request)
    points = lightest(points) if request.smoke else points
    points, skipped = _possible(points, selection.skipped, options)
    if not points and not options.dry_run:
        show_skipped(skipped)
        raise InputError("Nothing that was chosen can run.", "--dry-run lists each entry, with the reason.")
    try:
        facts = gather_facts(list(dict.fromkeys(point.server.model for point in points)), options) if points else None
    except HostError:
        if not options.dry_run:
            raise
        facts = None
        selection.warnings.append(notice("no-gpu", "There is no GPU here, so no point was checked against a card."))
    if facts is None:
        return _dry_run_without_cards(points, skipped, selection.warnings, request.smoke)
    facts.warnings += selection.warnings
    planner = replace(_planner(facts, points, options), datasets=datasets, smoke=request.smoke, skipped=skipped)
    jobs, skipped = planner.plan(by_server(points)), list(dict.fromkeys(planner.skipped))
    skips = [Skip(skip.gpu or "any GPU", skip.title, skip.reason) for skip in skipped]
    plan = make_plan("sweep", facts, jobs, skips, options, skipped_keys=list(map(asdict, skipped)))
    seconds = finishing_time(plan.jobs, options.limits.max_jobs == 1)
    basis = "earlier runs" if planner.scales else "the cards' nominal speeds"
    if options.dry_run:
        return _dry_run(facts, plan, seconds, basis)
    show_estimate(sum(len(job.points) for job in plan.jobs), len(plan.jobs), seconds, basis)
    return start(facts, plan, options)


def _possible(
    points: list[SweepPoint], skipped: list[Skipped], options: LaunchOptions
) -> tuple[list[SweepPoint], list[Skipped]]:
    kept = []
    for group in by_server(points):
        server = group[0].server
        settings = server.settings | {"embedding": group[0].load["endpoint"] == "embeddings"}
        if server.engine and (reason := impossible(server.engine, settings, (*server.args, *options.args))):
            skipped = [*skipped, Skipped(group[0].key, reason, model=server.model)]
        else:
            kept += group
    return kept, list(dict.fromkeys(skipped))


def _size(fitter: Fitter, weights: Weights | None) -> ModelSize:
    if not (known := fitter.model(weights)):
        return ModelSize(weights.weight_bytes if weights else None)
    return ModelSize(
        known.weights.stored(1) if known.weights else None,
        min(1.0, 1.5 * (known.expert_use or 1)),  # attention and the shared experts are read for every token
        sum(cache.bytes_per_token(1, 2) for cache in known.token_caches or ()),
        known.context_limit,
    )


def _planner(facts: Facts, points: Sequence[SweepPoint], options: LaunchOptions) -> Planner:
    for args in dict.fromkeys([(), *(point.server.args for point in points)]):  # they may ask for random weights
        look_up_weights(facts, facts.models, replace(options, args=(*args, *options.args)))
    fitter = Fitter(replace(facts, warnings=[]), options)  # `make_plan` fits again, and gives the warnings
    weights = {model.name: facts.weights.get(weights_key(model, options)) for model in facts.models}
    with ThreadPoolExecutor(HUB_LOOKUPS) as pool:
        sizes = dict(zip(weights, pool.map(partial(_size, fitter), weights.values()), strict=True))
    scales = {}
    for model, slot in ((model, slot) for model in facts.models for slot in facts.slots):
        runs, _ = scan_runs(facts.workspace.logs / slot.gpu.folder / facts.model_folders[model.name, model.ordinal])
        if scale := calibration(sizes[model.name], card_of(slot), (run.raw for run in runs[-100:])):
            scales[model.name, slot.gpu.folder] = scale

    def obstacle(job: Job) -> str | None:
        return fitted.reason if isinstance(fitted := fitter.fit(job), Skip) else None

    return Planner(facts, options, sizes, scales, obstacle=obstacle)


def _dry_run(facts: Facts, plan: Plan, seconds: float, basis: str) -> int:
    points: dict[tuple[Any, ...], dict[str, Any]] = {}
    for job in plan.jobs:
        for point in (typed.to_json() for typed in job.points):
            listed = {"model": job.model, "engine": job.engine, "image": job.image, **job.settings, **point, "gpus": []}
            points.setdefault((job.model, point["key"], point.get("server"), point["id"]), listed)["gpus"].append(
                job.gpu.name
            )
    jobs = [job_json(job, facts.workspace.logs) | {"points": [p.id for p in job.points]} for job in plan.jobs]
    warnings = [*plan.warnings, *(warning for job in plan.jobs for warning in job.warnings)]
    warnings += [notice("will-fail", f"{job.model}: {job.failure['evidence']}") for job in plan.jobs if job.failure]
    found = {
        "points": list(points.values()),
        "skipped": plan.state["skipped_keys"],
        "jobs": jobs,
        "estimated_s": seconds,
    }
    warnings = list({warning["message"]: warning for warning in warnings}.values())
    return _show(found, warnings, sum(len(job.points) for job in plan.jobs), len(plan.jobs), basis)


def _dry_run_without_cards(
    points: Sequence[SweepPoint], skipped: Sequence[Skipped], warnings: list[Notice], smoke: bool
) -> int:
    points = [replace(point, load=shortened(point.load)) for point in points] if smoke else points
    groups, seconds = by_server(points), 0.0
    for group in groups:
        pace = Pace(ModelSize(), group[0].runner, gpus_needed(group[0].server.settings))
        seconds += pace.start_seconds + sum(pace.seconds(point.load) for point in group)
    found = {"points": [point.to_json() for point in points], "skipped": list(map(asdict, skipped)), "jobs": []}
    basis = "an assumed 16 GB of weights on each GPU, one launch at a time"
    return _show(found | {"estimated_s": round(seconds)}, warnings, len(points), len(groups), basis)


def _show(found: dict[str, Any], warnings: list[Notice], points: int, launches: int, basis: str) -> int:
    if json_wanted():
        print_json(found | {"warnings": warnings})
    else:
        show_points(found["points"])
        show_skipped([Skipped(**skip) for skip in found["skipped"]])
        show_estimate(points, launches, found["estimated_s"], basis)
    warn(warnings)
    return EXIT_OK


def drive(session: Session) -> Conclusion:
    runs = session.run()
    results = [run.result for run in runs]
    show_sweep(results)
    show_problems(runs)
    say(f"\nResults: {runs[0].dir.parents[2]}" if runs else "Nothing ran: every point was skipped.")
    pareto = [
        {"id": found.result.id, "tokens_per_s_per_user": found.per_user, "tokens_per_s_per_gpu": found.per_gpu}
        | {"knee": found.knee}
        for curve in tradeoffs(results).values()
        for found in curve
        if found.on_front
    ]
    return Conclusion({"pareto": pareto, "skipped": session.batch.plan.state["skipped_keys"]})
