"""A tuning run's stored plan, and the job for each launch that it asks for."""

import math
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from llmdyno.plan.job import Job
from llmdyno.results.result import TuneStep
from llmdyno.tune.order import Order
from llmdyno.tune.space import Knob, Setup, apply
from llmdyno.workloads import point_from_json
from llmdyno.workloads.offline import OfflinePoint
from llmdyno.workloads.serving import ServingPoint

GLANCED_GOALS = ("throughput", "tpot", "e2el")  # a first wave says little of the others


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    order: Order
    lanes: list[Job]  # the baseline, on each card or group of cards
    knobs: list[Knob] = []
    left_out: dict[str, str] = {}  # knobs and phases, with the reason
    findings: list[str] = []  # what `fit` says is short
    known: list[Setup] = []  # from earlier results
    variables: list[str] = []  # of the baseline, that its profile must hold
    seed: int = 0

    @property
    def baseline(self) -> Job:
        return self.lanes[0]

    def job(self, setup: Setup, lane: int, folder: Path) -> Job:
        return apply(self.lanes[lane], self.knobs, setup, folder)


def with_point(job: Job, **fields: Any) -> Job:
    return replace(job, points=(replace(job.points[0], **fields),))


def trial(job: Job, order: Order, floor: float | None, evaluate: bool) -> Job:
    has_waves = not getattr(job.points[0], "rate", None)  # arrivals at a rate come in none
    if floor and order.goal in GLANCED_GOALS and has_waves:
        weak = {"metric": order.metric, "figure": order.score(floor), "higher_is_better": order.higher_is_better}
        job = with_point(job, weak=weak)
    if order.eval_command and evaluate:
        job = replace(with_point(job, evaluation=order.eval_command), stall_s=None)  # it may be silent for long
    return replace(job, task="trial")


def surveyed(job: Job) -> Job:
    """An eager launch follows the timed one, and records every GEMM's and operator's shapes."""
    return replace(with_point(job, survey=True), task="trial", profile="full")


def shortened(job: Job) -> Job:
    """One wave of a few tokens, which meets the same shapes."""
    point = job.points[0]
    if isinstance(point, OfflinePoint):
        return with_point(job, iterations=1, duration_s=None, sampling=point.sampling | {"max_tokens": 4})
    assert isinstance(point, ServingPoint)
    return with_point(job, requests=point.conc or 1, duration=None, warmup=0, osl=4)


def side_job(job: Job, task: str, points: list[dict[str, Any]], inputs: dict[str, str] | None = None) -> Job:
    """Work in the same image and on the same card that starts no engine."""
    typed = [point_from_json(point | {"workload": task}) for point in points]
    return replace(job, task=task, points=tuple(typed), inputs=inputs or {}, tuned_files={}, stall_s=None)


def tagged(job: Job, step: int, role: str, what: str, seconds: float, patience: float = math.inf) -> Job:
    """A step's jobs on one card have `seconds` between them, and each at most `patience`."""
    tag = TuneStep(step=step, role=role, setup=what)
    shared = None if job.gpu.pool else (f"{step} {job.gpu.name}", seconds)
    timeout = max(1.0, min(seconds, patience, job.timeout_s or seconds))
    return replace(job, tune=tag, timeout_s=timeout, shared_timeout=shared)
