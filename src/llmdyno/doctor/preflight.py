"""The checks that cost milliseconds, for the GPUs and images of some jobs. They run before every batch."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from llmdyno.doctor.apu import check_apu
from llmdyno.doctor.check import FAIL, SKIP, WARN, Check
from llmdyno.doctor.daemon import Daemon, check_daemon, check_passing, image_env
from llmdyno.doctor.devices import check_nodes
from llmdyno.doctor.environment import check_job_variables, check_token_file
from llmdyno.doctor.targets import check_image
from llmdyno.errors import DynoError, HostError, Unreachable, notice
from llmdyno.execute.runtimes.docker_client import DockerConnection
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Notice

# An image's list of targets, or a variable, only suggests a failure. These decide it.
_DECISIVE = ("nodes", "docker")


def check_before_batch(facts: Facts, jobs: Sequence[Job]) -> list[Notice]:
    """Warnings, since one card's trouble must not stop the others. Raises HostError if no job can work."""
    connection, daemon = DockerConnection(), None
    if any(job.runtime == "docker" and not job.gpu.host for job in jobs):
        with suppress(DynoError, Unreachable):  # the runtime reports that itself
            daemon = Daemon.ask(connection)
    checks = [*check_jobs(facts, jobs, connection, daemon), *check_token_file(facts)]
    if any(job.gpu.host for job in jobs):
        from llmdyno.doctor.hosts import check_hosts

        checks += check_hosts(facts, jobs)
    doomed = {check.gpu: check for check in checks if check.status == FAIL and check.name in _DECISIVE}
    if all(job.gpu.name in doomed for job in jobs):
        raise HostError(doomed[jobs[0].gpu.name].detail, doomed[jobs[0].gpu.name].fix or "")
    troubles = (check for check in checks if check.status in (WARN, FAIL))
    return [notice(f"doctor-{c.name}", f"{f'{c.gpu}: ' if c.gpu else ''}{c.detail} {c.fix}") for c in troubles]


def check_jobs(facts: Facts, jobs: Sequence[Job], connection: DockerConnection, daemon: Daemon | None) -> list[Check]:
    checks = list(check_daemon(daemon)) if daemon else []
    names = {job.image for job in jobs if job.image and job.runtime == "docker" and not job.gpu.host}
    images = {name: image_env(connection, name) for name in names} if daemon else {}
    cards = {(gpu, job.runtime) for job in jobs for gpu in job.gpus if not gpu.host}
    for gpu, runtime in sorted(cards, key=lambda card: (card[0].name, card[0].key, card[1])):
        if runtime not in ("docker", "local"):
            checks.append(Check("nodes", SKIP, "Its jobs run on another machine: run doctor there.", gpu=gpu.name))
            continue
        machine, contained = facts.machines[None], daemon if runtime == "docker" else None
        checks += check_nodes(machine.root, gpu, as_user=runtime == "local" or bool(contained and contained.rootless))
        checks += check_passing(contained, machine.root, gpu) if contained else ()
        checks += check_apu(machine, gpu)
    return list(dict.fromkeys([*checks, *_check_setups(facts, jobs, images)]))


def _check_setups(facts: Facts, jobs: Sequence[Job], images: dict[str, dict[str, str] | None]) -> Iterator[Check]:
    for job in jobs:
        inherited: Mapping[str, str] = os.environ if job.runtime == "local" and facts.in_engine_container else {}
        if job.image and job.image in images and not job.gpu.host:
            inherited = images[job.image] or {}
            yield check_image(job.image, images[job.image], job.gpu, job.env)
        yield from check_job_variables(job, inherited)
