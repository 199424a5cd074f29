"""`compare --a --b`: two set-ups, launched in turn until the answer is clear."""

import dataclasses
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from llmdyno.analysis.comparison import Method, overall
from llmdyno.analysis.workloads import unlike
from llmdyno.commands.compare import exit_code
from llmdyno.errors import InputError
from llmdyno.orchestrator.facts import gather_facts
from llmdyno.orchestrator.planner import Planner
from llmdyno.orchestrator.series import Contest, Launcher, in_series, planned
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.orchestrator.start import make_plan, start
from llmdyno.plan.job import Job, Skip
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import Setup
from llmdyno.report.comparison import print_comparison, verdict_rows
from llmdyno.report.console import say
from llmdyno.report.run_table import show_problems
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
        elif differences := unlike(*map(planned, group)):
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


def drive(session: Session) -> Conclusion:
    plan = session.batch.plan
    launcher = Launcher(session, msgspec.convert(plan.state["method"], Method))
    contests = [Contest(f"A{name}", f"B{name}") for name in ((job.series or "")[1:] for job in plan.jobs[::2])]
    launcher.settle(contests)
    pairs = [launcher.conclusion(contest) for contest in contests]
    summary = overall(pairs, [*plan.warnings, *session.view.warnings])
    show_problems([run for run in session.batch.runs() if run.raw["failure"]])
    say()
    print_comparison(pairs, summary)
    return Conclusion(summary, verdict_rows(pairs), exit_code(pairs, plan.state["fail_if_slower"]), stored=True)
