"""The job for each launch that a tuning run asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from llmdyno.errors import InputError
from llmdyno.plan.checks import source_of
from llmdyno.plan.job import Check, Job
from llmdyno.quality.files import read_recording
from llmdyno.results.result import TuneStep
from llmdyno.tune.manifest import Manifest
from llmdyno.tune.measurements import BASELINE, TrialSpec
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.space import Variant
from llmdyno.tune.work import comes_in_waves, one_short_wave
from llmdyno.worker.engines import engine_named
from llmdyno.worker.quality.recorder import SURE_CONTEXT
from llmdyno.worker.steady import Steady
from llmdyno.workloads import workload_of
from llmdyno.workloads.base import Point, WeakTrial

TRIAL_TASK = "trial"
GOALS_THAT_ONE_WAVE_SHOWS = ("throughput", "tpot", "e2el")
CHECK_SHARE = 1 / 400  # of the budget. After that long, a quality check begins no further passage.


@dataclass(frozen=True)
class StepJob:
    """A job, and what it is for."""

    job: Job
    role: str
    subject: str  # the variant, or whatever else it works on

    def in_step(self, step: int, seconds: float, most_for_one: float = math.inf) -> Job:
        """A step's jobs on one card have `seconds` between them."""
        job = self.job
        shared_timeout = None if job.gpu.pool else (f"{step} {job.gpu.name}", seconds)
        timeout_s = min(seconds, most_for_one, job.timeout_s or seconds)
        return replace(
            job,
            tune=TuneStep(step=step, role=self.role, setup=self.subject),
            timeout_s=max(1.0, timeout_s),
            shared_timeout=shared_timeout,
        )


def with_point(job: Job, **fields: Any) -> Job:
    return replace(job, points=(replace(job.points[0], **fields),))


def trial_job(manifest: Manifest, spec: TrialSpec, batch_folder: Path, steady: Steady | None = None) -> StepJob:
    options = manifest.options
    job = replace(manifest.job(spec.variant, spec.card_group, batch_folder), task=TRIAL_TASK)
    if steady:
        job = with_point(job, steady=steady)
    if not spec.check:
        job = with_point(job, unscored=True)
    if spec.floor:
        job = _ending_early_below(job, spec.floor, options)
    if spec.evaluate and options.eval_command:
        job = with_point(job, evaluation=options.eval_command)
        job = replace(job, stall_s=None)  # the command may be silent for long
    if spec.role == BASELINE and spec.trace and manifest.knobs:
        job = with_point(job, tell_config=True)
    if spec.trace and engine_named(job.engine).can_profile(job.settings):
        job = _traced(job, spec, options)
    return StepJob(job, spec.role, str(spec.variant))


def with_check(manifest: Manifest, trial: StepJob, reference: Path | None = None) -> StepJob:
    """With the quality check, unless the user's command judges. It goes as far as it went for the reference."""
    if manifest.options.eval_command:
        return trial
    sizes, is_brief = manifest.sizes, manifest.course > 1  # the first course's reference is a whole round
    context = sizes.isl + sizes.osl if sizes.isl and sizes.osl else SURE_CONTEXT
    check = Check(
        seconds=manifest.options.budget_s * CHECK_SHARE if is_brief else 0,
        max_context=None,
        source=source_of(trial.job),
        reference=str(reference) if reference else None,
        brief_up_to=context if is_brief else None,
        further_steps=_further_steps(reference) if reference else None,
    )
    return StepJob(replace(trial.job, check=check), trial.role, trial.subject)


def _further_steps(recording: Path) -> int | None:
    try:
        return read_recording(recording).further_steps
    except InputError:  # judging the trial will say so
        return None


def spec_of(manifest: Manifest, trial: StepJob) -> TrialSpec:
    """What a journalled job was asked to be."""
    job, named = trial.job, f", {trial.subject}, "
    pairs = [(knob.name, label) for knob in manifest.knobs for label in knob.choices]
    labels = {name: label for name, label in pairs if f", {name}={label}, " in named}
    files = {role: f"files/{Path(path).name}" for role, path in job.tuned_files.items() if f", {role}, " in named}
    cards = [group.gpu.name for group in manifest.card_groups]
    return TrialSpec(
        Variant.of(labels).with_files(files),
        trial.role,
        card_group=cards.index(job.gpu.name) if job.gpu.name in cards else 0,
        evaluate=job.points[0].evaluation is not None,
        trace=job.profile != manifest.baseline.profile,
    )


def _ending_early_below(job: Job, floor: float, options: TuneOptions) -> Job:
    if options.goal not in GOALS_THAT_ONE_WAVE_SHOWS or not comes_in_waves(job.points[0]):
        return job
    weak = WeakTrial(metric=options.metric, figure=options.figure(floor), higher_is_better=options.higher_is_better)
    return with_point(job, weak=weak)


def _traced(job: Job, spec: TrialSpec, options: TuneOptions) -> Job:
    if spec.role == BASELINE:
        later_phases_need_shapes = any(phase != "settings" for phase in options.phases)
        if later_phases_need_shapes:
            return survey_job(job)
        if job.gpu.vendor == "cpu":  # its trace has no findings for the search
            return job
    return replace(job, profile="trace")


def survey_job(job: Job) -> Job:
    """An eager launch follows the timed one, and records every GEMM's and operator's shapes."""
    return replace(with_point(job, survey=True), task=TRIAL_TASK, profile="full")


def short_job(job: Job) -> Job:
    return replace(job, points=(one_short_wave(job.points[0]),))


def side_job(job: Job, points: Sequence[Point], inputs: dict[str, str] | None = None) -> Job:
    """Work in the same image and on the same card that starts no engine."""
    return replace(
        job,
        task=workload_of(points[0]).task,
        points=tuple(points),
        inputs=inputs or {},
        tuned_files={},
        stall_s=None,
    )
