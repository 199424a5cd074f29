"""`tune`: a loop that asks for launches until its budget is spent. A resume replays it from the journal."""

from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from llmdyno.errors import EXIT_JOB_FAILED, EXIT_OK
from llmdyno.execute.batch import Batch
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.report.run_table import show_runs
from llmdyno.tune import folder
from llmdyno.tune.jobs import Manifest
from llmdyno.tune.report import show_outcome

_STATUS = ("metric", "baseline", "best", "best_setup", "cumulative_gain", "phase", "spent_s", "budget_s", "stop_reason")


def drive(session: Session) -> Conclusion:
    # These load NumPy, which `status` can do without.
    from llmdyno.tune.bench import JobBench
    from llmdyno.tune.gemms.phase import tune_gemms
    from llmdyno.tune.kernels.phase import tune_kernels
    from llmdyno.tune.kernels.tasks import conclude_check
    from llmdyno.tune.progress import Progress
    from llmdyno.tune.search.phase import search_settings
    from llmdyno.tune.tuner import Terms, Tuner

    batch = session.batch
    if "manifest" not in batch.plan.state:
        return conclude_check(session)
    manifest = msgspec.convert(batch.plan.state["manifest"], Manifest)
    order, bench = manifest.order, JobBench(session, manifest)
    progress = Progress(bench)
    tuner = Tuner(bench, Terms(order.budget_s, order.target, order.threshold, order.tolerance), progress.update)
    folder.write_manifest(batch, manifest)
    phases = {"settings": search_settings, "gemms": tune_gemms, "kernels": tune_kernels}
    tuner.run({name: partial(phases[name], bench=bench) for name in order.phases})
    state = progress.finish(tuner)
    if tuner.stop_reason == "baseline-failed":
        show_runs(batch.runs()[:1], analyses=False)
    show_outcome(state)
    return Conclusion(state, exit_code=EXIT_JOB_FAILED if tuner.problem else EXIT_OK)


def exit_code_of(batch_folder: Path) -> int | None:
    state = folder.read_state(batch_folder)
    if "problem" not in state:
        return None
    return EXIT_JOB_FAILED if state["problem"] else EXIT_OK


def status_of(batch: Batch) -> dict[str, Any]:
    if "manifest" not in batch.plan.state:
        return {}
    running, state = batch.running(), folder.read_state(batch.folder)
    shown = {key: round(value, 4) if isinstance(value := state.get(key), float) else value for key in _STATUS}
    return shown | {"stop_reason": shown["stop_reason"] or (None if running else "interrupted")}
