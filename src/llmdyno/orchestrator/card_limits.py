"""Gives planned jobs their cards' limits, which their results then carry."""

from pathlib import Path

from msgspec.structs import replace

from llmdyno.plan.job import Job
from llmdyno.results.roofs import find_roofs


def image_of(job: Job) -> str:
    return job.image or job.python or job.runtime


def with_roofs(jobs: list[Job], cache: Path) -> list[Job]:
    found = {key: find_roofs(cache, *key) for key in {(job.gpu, image_of(job)) for job in jobs}}
    return [
        replace(job, roofs=roofs) if job.workload.is_benchmark and (roofs := found[job.gpu, image_of(job)]) else job
        for job in jobs
    ]
