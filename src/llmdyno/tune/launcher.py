"""Runs the tuning loop's launches as a batch's jobs.

The loop's every dealing with the world is a numbered step, and the journal notes each with the budget spent. So a
resume runs the loop again from its start, and is given what happened until it reaches new ground.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from llmdyno.analysis.earlier import next_steady
from llmdyno.errors import HostError, InputError
from llmdyno.execute.journal import Record
from llmdyno.files import write_atomically
from llmdyno.orchestrator.session import Session, Stopped
from llmdyno.plan.job import Job
from llmdyno.quality.of_runs import judge_files, recording_in
from llmdyno.report.console import say
from llmdyno.results.store import Run
from llmdyno.stored import Json
from llmdyno.traces.stored import stored_analysis
from llmdyno.tune import folder
from llmdyno.tune.history import Trial
from llmdyno.tune.jobs import StepJob, spec_of, survey_job, trial_job, with_check
from llmdyno.tune.manifest import COURSE, Manifest
from llmdyno.tune.measurements import ROLES, Measurement, TrialSpec, measurement_of
from llmdyno.tune.quality import Quality
from llmdyno.tune.report import role_name
from llmdyno.tune.space import Pairs, Variant
from llmdyno.tune.tuner import Tuner
from llmdyno.units import format_duration
from llmdyno.worker.quality.recording import RECORDING
from llmdyno.worker.steady import Steady

T = TypeVar("T")
LEAST_TIMEOUT_S = 1200  # a variant that compiles takes far longer to start than an eager one
TIMEOUT_FACTOR = 5  # times the longest launch so far
TAKEN_OVER = "steps_taken_over"


class BatchLauncher:
    def __init__(self, session: Session, manifest: Manifest) -> None:
        self.session, self.batch, self.manifest = session, session.batch, manifest
        self.card_groups = len(manifest.card_groups)
        self.spent = 0.0
        self.remarks: list[tuple[str, str]] = []  # a phase, and something for the report
        self._journalled = {note["step"]: note for note in self.batch.notes if "step" in note}
        self._qualities: dict[str, Quality | None] = {
            note["run"]: note["quality"] for note in self.batch.notes if "quality" in note
        }
        self._reference = self.batch.folder / RECORDING
        self._step = 0
        self._step_began = time.monotonic()
        self._longest_s = 0.0
        self._traced_runs: dict[Pairs, Run] = {}
        self._runs: dict[Variant, list[Run]] = defaultdict(list)

    @property
    def replaying(self) -> bool:
        return self._step in self._journalled

    def remark(self, phase: str, text: str) -> None:
        self.remarks.append((phase, text))
        if not self.replaying:
            say(f"{phase}: {text}")

    def remember(self, work: Callable[[], T], charge: Callable[[float], float] = float) -> T:
        """Do something once, whose outcome is JSON. `charge` turns its wall time into what the budget pays."""
        note = self._journalled.get(self._step)
        if note is None:
            value = work()
            spent = self.spent + charge(time.monotonic() - self._step_began)
            self.batch.note(step=self._step, spent=spent, value=value)
            note = self.batch.notes[-1]
        self._step += 1
        self._step_began = time.monotonic()
        self.spent = note["spent"]
        return note["value"]

    def launch(self, wanted: Sequence[StepJob], seconds: float, most_for_one: float = math.inf) -> list[list[Run]]:
        """Run one step's jobs, and give each job's runs."""
        step = self._step
        self._refuse_other_course(step, wanted)

        def run() -> None:
            self._announce(wanted)
            was_begun = bool(self._jobs_of(step))
            self.session.run([] if was_begun else [each.in_step(step, seconds, most_for_one) for each in wanted])
            folder.link_runs(self.batch, self._jobs_of(step))
            if self.batch.unfinished():
                raise HostError(
                    "The host's state stopped a launch: its result says how.",
                    f"'llmdyno resume {self.batch.id}' goes on from here.",
                )

        def charge(wall_s: float) -> float:
            """What launches did while no orchestrator lived counts too, but not the wait for another batch's card."""
            waited_s = self._most_on_one_card(step, lambda record: record.waited_s)
            return max(wall_s - waited_s, self._most_on_one_card(step, lambda record: record.seconds))

        self.remember(run, charge)
        return [self.batch.runs([job]) for job in self._jobs_of(step)]

    def launch_one(self, wanted: StepJob, seconds: float) -> Run:
        return self._only_run(self.launch([wanted], seconds)[0])

    def _jobs_of(self, step: int) -> list[Job]:
        return [job for job in self.batch.jobs if job.tune and job.tune["step"] == step]

    def _refuse_other_course(self, step: int, wanted: Sequence[StepJob]) -> None:
        journalled = [job.tune["setup"] for job in self._jobs_of(step) if job.tune]
        if (journalled or self.replaying) and journalled != [each.subject for each in wanted]:
            message = f"Batch {self.batch.id} cannot be replayed: step {step} would now differ from its journal."
            raise InputError(message, "Resume it with the llmdyno and Optuna that began it, or tune anew.")

    def _announce(self, wanted: Sequence[StepJob]) -> None:
        left = format_duration(max(self.manifest.options.budget_s - self.spent, 0))
        subjects = dict.fromkeys(each.subject for each in wanted)
        say(f"[{left} left] {role_name(wanted[0].role)}: {' | '.join(subjects)}")

    def _most_on_one_card(self, step: int, seconds_of: Callable[[Record], float | None]) -> float:
        by_card: dict[object, float] = defaultdict(float)
        for job in self._jobs_of(step):
            card = job.id if job.gpu.pool else (job.gpu.host, job.gpu.key)
            by_card[card] += sum(seconds_of(record) or 0 for record in self.batch.history[job.id].records)
        return max(by_card.values())

    def _only_run(self, runs: Sequence[Run]) -> Run:
        if not runs:
            raise InputError(f"Some runs of batch {self.batch.id} were removed, so it cannot go on.", "Tune anew.")
        return runs[0]

    def measure(self, specs: Sequence[TrialSpec], seconds: float) -> list[Measurement]:
        wanted = [self._trial(spec, specs) for spec in specs]
        most_for_one = max(LEAST_TIMEOUT_S, TIMEOUT_FACTOR * self._longest_s) if self._longest_s else seconds
        runs_of_jobs = self.launch(wanted, seconds, most_for_one)
        return [self._take(*launch) for launch in zip(specs, wanted, runs_of_jobs, strict=True)]

    def _take(self, spec: TrialSpec, wanted: StepJob, runs: Sequence[Run]) -> Measurement:
        run = self._only_run(runs)
        if spec.trace and run.result.traces:
            self._traced_runs.setdefault(spec.variant.choices, run)
        self._runs[spec.variant].append(run)
        measured = measurement_of(
            run.result,
            self.manifest.options,
            quality=self._quality(run),
            run=str(run.dir),
            own_limit_s=self.manifest.baseline.timeout_s,
        )
        self._longest_s = max(self._longest_s, measured.seconds)
        return measured

    def take_over(self) -> list[Trial]:
        """The trials of a run that another release began. Its last step is finished, and ours are numbered on."""
        if self.manifest.course == COURSE:
            return []
        if not any(TAKEN_OVER in note for note in self.batch.notes):
            steps = [*self._journalled, *(job.tune["step"] for job in self.batch.jobs if job.tune)]
            self.batch.note(**{TAKEN_OVER: max(steps) + 1})
        trials = []
        for step in range(next(note[TAKEN_OVER] for note in self.batch.notes if TAKEN_OVER in note)):
            wanted = [StepJob(job, job.tune["role"], job.tune["setup"]) for job in self._jobs_of(step) if job.tune]
            if not wanted:
                self.remember(lambda: None)
                continue
            for each, runs in zip(wanted, self.launch(wanted, math.inf), strict=True):
                if each.role in ROLES:
                    spec = spec_of(self.manifest, each)
                    trials.append(Trial(spec, self._take(spec, each, runs)))
        return trials

    def _steady(self, spec: TrialSpec, step: Sequence[TrialSpec]) -> Steady | None:
        """A window ends early once whole ones have agreed, its own variant's and those of the other side."""
        asked = self.manifest.baseline.points[0].steady
        if asked is None:
            return None
        other = next((each.variant for each in step if each.variant != spec.variant), Variant())
        return next_steady(asked, self._runs[spec.variant], self._runs[other])

    def _trial(self, spec: TrialSpec, step: Sequence[TrialSpec]) -> StepJob:
        trial = trial_job(self.manifest, spec, self.batch.folder, self._steady(spec, step))
        is_judged_otherwise = any("forced" in (each or {}) for each in self._qualities.values())
        if not spec.check or is_judged_otherwise:
            return trial
        return with_check(self.manifest, trial, self._reference if self._reference.exists() else None)

    def _against_baseline(self, recording: Path) -> Quality:
        """The first recording is the baseline's. It is kept with the batch, since its run may be removed."""
        if not self._reference.exists():
            write_atomically(self._reference, folder.read_bytes(recording))
        return Quality(check=judge_files(recording, self._reference).to_json())

    def _quality(self, run: Run) -> Quality | None:
        """It steers the course, so the journal keeps it: the run's folder may be gone at a resume."""
        name = run.dir.name
        if name not in self._qualities:
            launch_folder = run.dir / (run.result.timed_launches()[-1].dir or "")
            self._qualities[name] = folder.read_json(launch_folder / "quality.json")
            if self._qualities[name] is None and (recording := recording_in(run.dir)):
                self._qualities[name] = self._against_baseline(recording)
            self.batch.note(run=name, quality=self._qualities[name])
        return self._qualities[name]

    def runs_of(self, variant: Variant) -> list[Run]:
        return self._runs[variant]

    def traced(self, variant: Variant) -> Run | None:
        return self._traced_runs.get(variant.choices)

    def survey(self, tuner: Tuner) -> Run | None:
        """A run with the shapes of the best settings so far. None if there is no time for one."""
        run = self.traced(tuner.best)
        if run and run.result.point.survey:
            return run
        seconds = tuner.time_to_prepare(2 * tuner.cost())
        if seconds is None:
            return None
        run = self.launch_one(StepJob(survey_job(self.job(tuner.best)), "survey", str(tuner.best)), seconds)
        self._traced_runs[tuner.best.choices] = run
        return run

    def job(self, variant: Variant) -> Job:
        return self.manifest.job(variant, 0, self.batch.folder)

    def stop_if_asked(self) -> None:
        if self.session.executor.stops:
            raise Stopped


def analysis_of(run: Run | None) -> Json:
    if run is None or not run.result.traces:
        return {}
    try:
        return stored_analysis(run.dir)
    except InputError:
        return {}
