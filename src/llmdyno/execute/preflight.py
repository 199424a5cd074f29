"""The checks that cost milliseconds, for the GPUs and images of some jobs. They run before every batch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from llmdyno.config.runtimes import DEFAULT_CONTAINER, RUNTIMES
from llmdyno.doctor.check import FAIL, WARN, Check
from llmdyno.doctor.environment import check_token_file
from llmdyno.errors import HostError, Notice, notice
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.sites.machines import HOSTS_AT_ONCE
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job


def check_before_batch(facts: Facts, jobs: Sequence[Job], runtimes: Runtimes) -> list[Notice]:
    """Warnings, since one card's trouble must not stop the others. Raises HostError if no job can work."""
    checks = [*check_jobs(facts, jobs, runtimes), *check_token_file(facts)]
    doomed = {check.gpu: check for check in checks if _is_decisive(check)}
    if all(job.gpu.name in doomed for job in jobs):
        first = doomed[jobs[0].gpu.name]
        raise HostError(first.detail, first.fix or "")
    return [_warning(check) for check in checks if check.status in (WARN, FAIL)]


def _is_decisive(check: Check) -> bool:
    """An image's list of targets, or a variable, only suggests a failure. The nodes and the runtime decide it."""
    return check.status == FAIL and (check.name == "nodes" or check.name in RUNTIMES)


def _warning(check: Check) -> Notice:
    card = f"{check.gpu}: " if check.gpu else ""
    return notice(f"doctor-{check.name}", f"{card}{check.detail} {check.fix}")


def check_jobs(facts: Facts, jobs: Sequence[Job], runtimes: Runtimes, thorough: bool = False) -> list[Check]:
    """What each runtime finds on each host. `thorough` adds the slower checks, and the hosts that have no job."""
    groups: dict[tuple[str, str | None], list[Job]] = {}
    for job in jobs:
        groups.setdefault((job.runtime, job.gpu.host), []).append(job)
    if thorough:
        busy_hosts = {job.gpu.host for job in jobs}
        for slot in facts.slots:
            if slot.gpu.host and slot.gpu.host not in busy_hosts and not slot.entry.disabled:
                groups[DEFAULT_CONTAINER, slot.gpu.host] = []

    def examine(place: tuple[str, str | None]) -> list[Check]:
        name, host = place
        found = runtimes.on(name, host).examine(facts, groups[place], thorough)
        return [_naming_host(check, host) for check in found]

    checks: list[Check] = []
    with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
        for found in pool.map(examine, groups):
            checks += found
    return list(dict.fromkeys(checks))


def _naming_host(check: Check, host: str | None) -> Check:
    if host is None or check.gpu or host in check.detail:
        return check
    return replace(check, detail=f"{host}: {check.detail}")
