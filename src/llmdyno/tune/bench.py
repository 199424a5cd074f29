"""The tuning loop's bench, made of a batch's jobs.

The loop's every dealing with the world is a numbered step, and the journal notes each with the budget spent. So a
resume runs the loop again from its start, and is given what happened until it reaches new ground.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from llmdyno.errors import HostError, InputError
from llmdyno.metrics import number
from llmdyno.orchestrator.session import Session, Stopped
from llmdyno.plan.job import Job
from llmdyno.report.console import say
from llmdyno.results.store import Run
from llmdyno.traces.stored import stored_analysis
from llmdyno.tune import folder, jobs
from llmdyno.tune.measurements import Measurement, Request
from llmdyno.tune.order import Order
from llmdyno.tune.space import Setup
from llmdyno.tune.tuner import Tuner
from llmdyno.units import format_duration

T = TypeVar("T")
LEAST_PATIENCE_S = 1200  # a set-up that compiles takes far longer to start than an eager one
PATIENCE = 5  # times the longest launch so far


def request_job(manifest: jobs.Manifest, request: Request, batch_folder: Path) -> Job:
    job = manifest.job(request.setup, request.lane, batch_folder)
    job = jobs.trial(job, manifest.order, request.floor, request.evaluate)
    if request.trace and request.role == "baseline" and set(manifest.order.phases) - {"settings"}:
        return jobs.surveyed(job)
    telling = request.role != "baseline" or job.gpu.vendor != "cpu"  # a CPU's trace has no findings
    return replace(job, profile="trace") if request.trace and telling else job


class JobBench:
    def __init__(self, session: Session, manifest: jobs.Manifest) -> None:
        self.session, self.batch, self.manifest = session, session.batch, manifest
        self.lanes = len(manifest.lanes)
        self.spent = 0.0
        self.remarks: list[tuple[str, str]] = []  # a phase, and something for the report
        self._journalled = {note["step"]: note for note in self.batch.notes if "step" in note}
        self._step = 0
        self._mark = time.monotonic()
        self._longest = 0.0
        self._surveys: dict[object, Run] = {}

    @property
    def replaying(self) -> bool:
        return self._step in self._journalled

    def remark(self, phase: str, text: str) -> None:
        self.remarks.append((phase, text))
        if not self.replaying:
            say(f"{phase}: {text}")

    def remember(self, work: Callable[[], T], charge: Callable[[float], float] = float) -> T:
        """Do something once, whose outcome is JSON. `charge` turns its wall time into what the budget pays."""
        if not (note := self._journalled.get(self._step)):
            value = work()
            spent = self.spent + charge(time.monotonic() - self._mark)
            self.batch.note(step=self._step, spent=spent, value=value)
            note = self.batch.notes[-1]
        self._step, self.spent, self._mark = self._step + 1, note["spent"], time.monotonic()
        return note["value"]

    def launch(
        self, wanted: Sequence[tuple[Job, str, str]], seconds: float, patience: float = math.inf
    ) -> list[list[Run]]:
        """Each is a job, its role and its set-up. Gives each job's runs."""
        step = self._step
        own = [job for job in self.batch.jobs if job.tune and job.tune["step"] == step]
        if own and [job.tune["setup"] for job in own if job.tune] != [what for _, _, what in wanted]:
            message = f"Batch {self.batch.id} cannot be replayed: step {step} would now differ from its journal."
            raise InputError(message, "Resume it with the llmdyno and Optuna that began it, or tune anew.")

        def run() -> None:
            left = format_duration(max(self.manifest.order.budget_s - self.spent, 0))
            say(f"[{left} left] {wanted[0][1]}: {' | '.join(dict.fromkeys(what for _, _, what in wanted))}")
            new = [jobs.tagged(job, step, role, what, seconds, patience) for job, role, what in wanted]
            self.session.run([] if own else new)
            own[:] = self.batch.jobs[-len(wanted) :]
            folder.link_runs(self.batch, own)
            if self.batch.unfinished():
                raise HostError("A card or its host was lost.", f"'llmdyno resume {self.batch.id}' goes on from here.")

        # What launches did while no orchestrator lived is charged too, but not the wait for another batch's card.
        self.remember(run, lambda wall: max(wall - self._longest_of(own, "waited_s"), self._longest_of(own, "seconds")))
        return [self.batch.runs([job]) for job in own]

    def _longest_of(self, own: Sequence[Job], what: str) -> float:
        """Over the cards, of the sum of their launches' times."""
        seconds: dict[object, float] = defaultdict(float)
        for job in own:
            card = job.id if job.gpu.pool else (job.gpu.host, job.gpu.key)
            seconds[card] += sum(getattr(record, what) or 0 for record in self.batch.history[job.id].records)
        return max(seconds.values())

    def measure(self, requests: Sequence[Request], seconds: float) -> list[Measurement]:
        wanted = [(request_job(self.manifest, r, self.batch.folder), r.role, str(r.setup)) for r in requests]
        patience = max(LEAST_PATIENCE_S, PATIENCE * self._longest) if self._longest else seconds
        found = self.launch(wanted, seconds, patience)
        if not all(found):
            raise InputError(f"Some runs of batch {self.batch.id} were removed, so it cannot go on.", "Tune anew.")
        for request, [run] in zip(requests, found, strict=True):
            if request.trace and run.result.traces:
                self._surveys.setdefault(request.setup.choices, run)
        measured = [measurement(run, self.manifest.order) for [run] in found]
        self._longest = max(self._longest, *(m.seconds for m in measured))
        return measured

    def traced(self, setup: Setup) -> Run | None:
        return self._surveys.get(setup.choices)

    def survey(self, tuner: Tuner) -> Run | None:
        """A run with the shapes of the best settings so far. None if there is no time for one."""
        best = tuner.best
        if not (run := self.traced(best)) or not run.result.point.survey:
            if not tuner.affords(2 * tuner.cost(best)):
                return None
            job = jobs.surveyed(self.job(best))
            [[run]] = self.launch([(job, "survey", str(best))], tuner.spare())
            self._surveys[best.choices] = run
        return run

    def job(self, setup: Setup) -> Job:
        return self.manifest.job(setup, 0, self.batch.folder)

    def stop_if_asked(self) -> None:
        if self.session.executor.stops:
            raise Stopped


def analysis_of(run: Run | None) -> dict[str, Any]:
    try:
        return stored_analysis(run.dir) if run and run.result.traces else {}
    except InputError:
        return {}


def measurement(run: Run, order: Order) -> Measurement:
    result, metrics = run.result, run.result.metrics
    timed = result.timed_launches()
    seconds, where = timed[-1].seconds or 0.0, str(run.dir)
    if not result.is_ok:
        cause = result.failure["cause"] if result.failure else "unknown"
        cause = "timeout" if result.status == "timeout" else cause
        return Measurement(None, seconds, cause, run=where)
    if not (figure := number(metrics.get(order.metric))):
        why = result.unmeasured.get(order.metric, "it was not reported")
        return Measurement(None, seconds, f"no {order.metric}: {why}", run=where)
    if metrics.get("failed"):  # it would be fast at others' cost
        return Measurement(None, seconds, f"{metrics['failed']:g} requests failed", run=where)
    return Measurement(
        order.score(figure),
        seconds,
        ended_early=result.has_warning("ended-early"),
        over_limit=_over_limit(metrics, order),
        quality=folder.read_json(run.dir / (timed[-1].dir or "") / "quality.json"),
        metrics=metrics,
        run=where,
    )


def _over_limit(metrics: dict[str, Any], order: Order) -> float:
    if not order.limits:
        return 0.0
    if "goodput_share" in metrics:
        return max(0.0, order.limits_share - (metrics["goodput_share"] or 0))
    # One batch's requests all have the same times.
    return max(0.0, *((metrics.get(f"p99_{name}_ms") or 0) / most - 1 for name, most in order.limits.items()))
