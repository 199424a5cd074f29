"""`compare --a --b`: two set-ups, launched in turn until the answer is clear."""

import dataclasses
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from llmdyno.analysis.comparison import Method
from llmdyno.analysis.judging import overall
from llmdyno.errors import InputError
from llmdyno.orchestrator.facts import gather_facts
from llmdyno.orchestrator.planner import Planner
from llmdyno.orchestrator.series import Contest, Launcher, in_series
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.orchestrator.start import make_plan, start
from llmdyno.plan.job import Job, Skip
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import Setup
from llmdyno.report.comparison import print_comparison
from llmdyno.report.console import say
from llmdyno.report.run_table import show_problems
from llmdyno.results.verdicts import comparison_exit_code
from llmdyno.workloads import work_differences
from llmdyno.workloads.options import WorkOptions


def _paired(jobs: list[Job], sides: tuple[Setup, Setup]) -> tuple[list[Job], list[Skip]]:
    """Each job of A, followed by the job of B that has the same model and card, or the ones that B names."""
    own_models, own_gpus = any(side.model for side in sides), any(side.gpus for side in sides)

    def key(job: Job) -> tuple[object, ...]:
        model = None if own_models else job.model_folder
        # With more cards on one side, its group stands for the card that it begins with.
        card = None if own_gpus else job.gpu.folder
        return model, card, *(point.id for point in job.points)

    groups: dict[tuple[object, ...], list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    paired, alone = [], []
    for number, group in enumerate(groups.values()):
        letters = [job.side for job in group]
        if len(set(letters)) == 1:
            alone += [Skip(job.gpu.name, job.model, f"only {letters[0]} can run it") for job in group]
        elif len(letters) > 2:
            hint = "Name one of each on both sides; two equal cards go by their index."
            raise InputError("One side names a model or a GPU, and a side then has several.", hint)
        elif differences := _unlike(*group):
            hint = "Speeds compare only on the same work. Give such a flag once, outside --a and --b."
            raise InputError(f"A and B would run different workloads: {'; '.join(differences)}.", hint)
        else:
            paired += [in_series(job, f"{job.side}{number}") for job in group]
    return paired, alone


def compare_setups(
    models: list[str],
    sides: tuple[Setup, Setup],
    options: LaunchOptions,
    work: Sequence[WorkOptions],
    method: Method,
    fail_if_slower: bool,
) -> int:
    jobs, skipped, shared = [], [], None
    for letter, side in zip("AB", sides, strict=True):
        own = dataclasses.replace(options.with_setup(side), repeat=1).with_profile("none")
        if side.model:
            own = dataclasses.replace(own, models=())
        facts = gather_facts([side.model] if side.model else models, own)
        if shared:
            # One vault for the secrets of both, and one revision of each model.
            facts = dataclasses.replace(facts, vault=shared.vault, weights=shared.weights, warnings=shared.warnings)
        shared = shared or facts
        planner = Planner(facts, own)
        own_jobs = planner.for_comparison(work)
        jobs += [replace(job, side=letter, notes=[f"This is {letter}.", *job.notes]) for job in own_jobs]
        skipped += planner.skipped
    assert shared
    state = {"method": msgspec.to_builtins(method), "fail_if_slower": fail_if_slower}
    plan = make_plan("compare_setups", shared, jobs, skipped, options, **state)
    jobs, alone = _paired(plan.jobs, sides)
    if not jobs:
        raise InputError("No model can run on both sides.", plan.why_skipped())
    looks = method.rule().looks
    say(f"A and B launch in turn, and are compared after {', '.join(map(str, looks))} launches a side.")
    return start(shared, replace(plan, jobs=jobs, skipped=[*plan.skipped, *alone]), options)


def _unlike(a: Job, b: Job) -> list[str]:
    return [reason for points in zip(a.points, b.points, strict=True) for reason in work_differences(*points)]


def drive(session: Session) -> Conclusion:
    plan = session.batch.plan
    launcher = Launcher(session, Method.from_json(plan.state["method"]))
    contests = []
    for a, b in zip(plan.jobs[::2], plan.jobs[1::2], strict=True):
        contests += [Contest(a.series or "", b.series or "", point) for point in b.points]
    launcher.settle(contests)
    verdicts = [verdict for contest in contests for verdict in launcher.verdicts(contest)]
    warnings = [*plan.warnings, *session.view.warnings]
    show_problems([run for run in session.batch.runs() if run.result.failure])
    say()
    print_comparison(verdicts, warnings)
    exit_code = comparison_exit_code(verdicts, plan.state["fail_if_slower"])
    return Conclusion(overall(verdicts, warnings), verdicts, exit_code, stored=True)
