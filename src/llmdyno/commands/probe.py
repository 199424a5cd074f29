"""`probe`: each card's own limits, measured in the image that its jobs use."""

from llmdyno.config.models import ModelEntry
from llmdyno.hardware.cards import card_by_name
from llmdyno.metrics import describe, format_figure
from llmdyno.orchestrator.card_limits import image_of
from llmdyno.orchestrator.facts import gather_facts
from llmdyno.orchestrator.planner import Planner
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.orchestrator.start import make_plan, start
from llmdyno.plan.job import Job
from llmdyno.plan.options import LaunchOptions
from llmdyno.report.console import console, say, table
from llmdyno.report.run_table import show_problems
from llmdyno.results.roofs import find_roofs, keep_roofs
from llmdyno.results.store import Run
from llmdyno.worker.tasks.probe import DATA_TYPES
from llmdyno.workloads.options import WorkOptions
from llmdyno.workloads.probe import Probe

NAME = "probe"
_FIGURES = (
    *("read_bandwidth", "copy_bandwidth"),
    *(f"gemm_{data_type}_flops" for data_type in DATA_TYPES),
    *("launch_latency_us", "round_trip_latency_us"),
)


def probe(options: LaunchOptions) -> int:
    facts = gather_facts([NAME], options)
    planner = Planner(facts, options)
    jobs = planner.on_every_card(planner.requests([WorkOptions(type=Probe.name)]), [ModelEntry(NAME)])
    return start(facts, make_plan(NAME, facts, jobs, planner.skipped, options), options)


def show_limits(job: Job, run: Run) -> None:
    card, result = card_by_name(job.gpu.product or job.gpu.name), run.result
    rows = []
    for name in _FIGURES:
        if name not in result.metrics:
            continue
        (label, unit), value = describe(name), result.figure(name)
        stated = card and (card.bandwidth if "bandwidth" in name else card.flops.get(name.split("_")[1]))
        share = f"{value / stated:.0%}" if value and stated else None
        nominal = format_figure(stated, unit) if stated else None
        rows.append((label, format_figure(value, unit), nominal, share, result.unmeasured.get(name, "")))
    say(f"\n{job.gpu.name}, in {image_of(job)}", style="bold")
    console().print(table(("", "Measured", "Nominal", "Share", ""), rows, right=("Measured", "Nominal", "Share")))


def drive(session: Session) -> Conclusion:
    runs, cards = session.run(), []
    for job in session.batch.jobs:
        for run in (run for run in session.batch.runs([job]) if run.result.is_ok):
            show_limits(job, run)
            if run.result.has_warning("gpu-shared"):
                say("These limits are not kept: another process was using the card.", style="yellow")
                continue
            keep_roofs(session.workspace.cache, job.gpu, image_of(job), run.result)
            cards.append({"gpu": job.gpu.name, **(find_roofs(session.workspace.cache, job.gpu, image_of(job)) or {})})
    show_problems(runs)
    if cards:
        say("\nFrom now on, text runs state their share of these limits, and the roofline uses them.")
    return Conclusion(json={"roofs": cards})
