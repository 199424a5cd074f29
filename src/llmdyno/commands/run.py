"""`run`: each model on each GPU."""

from llmdyno.commands.workloads import WorkChoice, choose_work
from llmdyno.config.gpus import GpuEntry
from llmdyno.errors import InputError
from llmdyno.orchestrator.facts import gather_facts
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.orchestrator.start import make_plan, start
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Plan, Skip
from llmdyno.plan.offline import Length, plan_offline
from llmdyno.plan.options import LaunchOptions
from llmdyno.report.console import say
from llmdyno.report.run_table import show_runs


def plan_jobs(facts: Facts, options: LaunchOptions, length: Length, choice: WorkChoice) -> tuple[list[Job], list[Skip]]:
    if not facts.models:
        raise InputError("There is no model to run.", "Name one, or list some in yaml/models.yaml.")
    return plan_offline(facts, choose_work(facts, choice, options), options, length)


def plan_run(
    models: list[str], options: LaunchOptions, length: Length, choice: WorkChoice, gpus: list[GpuEntry] | None = None
) -> tuple[Facts, Plan]:
    options = options.with_profile("none" if length.smoke else "full")
    facts = gather_facts(models, options, gpus)
    jobs, skipped = plan_jobs(facts, options, length, choice)
    return facts, make_plan("run", facts, jobs, skipped, options)


def run(
    models: list[str], options: LaunchOptions, length: Length, choice: WorkChoice, gpus: list[GpuEntry] | None = None
) -> int:
    return start(*plan_run(models, options, length, choice, gpus), options)


def drive(session: Session) -> Conclusion:
    show_runs(session.run())
    if not session.batch.jobs:
        say("Nothing ran: every job was skipped.")
    return Conclusion()
