"""`llmdyno doctor`: every check, for the jobs that `run` would plan."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from llmdyno.config.models import ModelEntry
from llmdyno.doctor.check import FAIL, OK, SKIP, WARN, Check
from llmdyno.doctor.daemon import Daemon
from llmdyno.doctor.devices import check_driver
from llmdyno.doctor.disk import DOCKER_ROOT, check_disks
from llmdyno.doctor.environment import check_hub_token, check_shell, check_token_file
from llmdyno.doctor.hosts import check_hosts
from llmdyno.doctor.preflight import check_jobs
from llmdyno.errors import EXIT_HOST_NOT_READY, EXIT_OK, DynoError, HostError
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.runtimes.docker_client import DockerConnection
from llmdyno.orchestrator.facts import gather_facts, require_linux
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Skip
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import make_job, place
from llmdyno.report.console import print_json, say

_ORDER = ("config", "host", "driver", "nodes", "docker", "engine", "image", "apu", "disk", "tokens", "variables")
_STYLES = {OK: None, SKIP: "dim", WARN: "yellow", FAIL: "bold red"}


def doctor(options: LaunchOptions, as_json: bool) -> int:
    checks = examine(options)
    counts = Counter(check.status for check in checks)
    if as_json:
        print_json({"ready": not counts[FAIL], "checks": [asdict(check) for check in checks]})
    for check in () if as_json else checks:
        card = f"{check.gpu}: " if check.gpu else ""
        say(f"{check.status:<5} {check.name:<12} {card}{check.detail}", _STYLES[check.status])
        if check.fix:
            say(f"{'fix:':>18} {check.fix}")
    tally = f"{counts[FAIL]} failed, {counts[WARN]} warned, {counts[OK]} passed"
    say(f"\n{'Not ready' if counts[FAIL] else 'Ready'}: {tally}.")
    return EXIT_HOST_NOT_READY if counts[FAIL] else EXIT_OK


def examine(options: LaunchOptions) -> list[Check]:
    require_linux()
    try:
        facts = gather_facts([], options)
        wanted = any(slot.gpu.vendor != "cpu" and not slot.gpu.host for slot in facts.slots)
    except HostError:  # there is no GPU, and the rest is still worth checking
        facts, wanted = gather_facts([], replace(options, gpus=("cpu",))), True
    jobs = _jobs(facts, options)
    checks = [*_check_config(facts), *check_hosts(facts, jobs, thorough=True)]
    on_cluster = (options.runtime or facts.workspace.settings.runtime) == "slurm"
    if not (on_cluster or all(slot.gpu.host for slot in facts.slots)):
        checks += check_driver(facts.machines[None], wanted)
    workspace, connection, daemon = facts.workspace, DockerConnection(), None
    folders = {"the logs": workspace.logs, "the cache": workspace.cache}
    if not facts.hub_dir.is_relative_to(workspace.cache):
        folders["the weights"] = facts.hub_dir
    if any(job.runtime == "docker" and not job.gpu.host for job in jobs):
        try:
            connection.require()
            daemon = Daemon.ask(connection)
        except DynoError as error:
            checks.append(Check("docker", FAIL, facts.vault.redactor().text(error.message), error.hint))
    if daemon and not daemon.desktop and os.path.isdir(root := str(daemon.info.get("DockerRootDir"))):
        folders[DOCKER_ROOT] = Path(root)
    checks += [*check_jobs(facts, jobs, connection, daemon), *_check_engines(facts, jobs), *check_disks(folders)]
    checks += [*check_token_file(facts), check_hub_token(facts), *check_shell(os.environ)]
    return sorted(checks, key=lambda check: _ORDER.index(check.name.partition("-")[0]))


def _jobs(facts: Facts, options: LaunchOptions) -> list[Job]:
    """Models bring their own images and variables. A card that none of them runs on is checked all the same."""
    slots = [slot for slot in facts.slots if not slot.missing]

    def jobs_of(model: ModelEntry) -> list[Job]:
        groups = [group for group in place(model, slots, 1) if not isinstance(group, Skip)]
        task = "script" if model.script and not model.type else "offline"
        return [job for group in groups if isinstance(job := make_job(facts, model, group, options, task), Job)]

    listed = [job for model in facts.models for job in jobs_of(model)]
    covered = {job.gpu for job in listed}
    return listed + [job for job in jobs_of(ModelEntry("any")) if job.gpu not in covered]


def _check_config(facts: Facts) -> Iterator[Check]:
    for warning in facts.warnings:
        yield Check("config", WARN, warning["message"], "Correct that line.")
    for slot in facts.slots:
        if slot.entry.disabled:
            yield Check("nodes", SKIP, "It is disabled.", gpu=slot.gpu.name)
        elif slot.missing and not facts.machines[slot.gpu.host].unreachable:
            fix = "`llmdyno gpus` lists the cards, and `llmdyno init` records their addresses in .config/gpus.yaml."
            if "/dev/" in slot.missing and slot.gpu.arch:
                fix = "Run `sudo modprobe amdgpu`. Inside a container, pass the node in with --device."
            yield Check("nodes", FAIL, slot.missing, fix, slot.gpu.name)
    if all(slot.entry.disabled for slot in facts.slots):
        yield Check("config", FAIL, "Every GPU is disabled.", "Enable one in .config/gpus.yaml, or use --gpu cpu.")


def _check_engines(facts: Facts, jobs: list[Job]) -> Iterator[Check]:
    workspace = facts.workspace
    folders = {"workspace": workspace.root, "config": workspace.config, "cache": workspace.cache, "hub": facts.hub_dir}
    runtimes = Runtimes({name: str(path) for name, path in folders.items()})
    for job in {(job.engine, job.python): job for job in jobs if job.runtime != "docker" and not job.gpu.host}.values():
        try:
            runtimes.of(job).check(job)
            yield Check("engine", OK, f"{job.engine} can start under the {job.runtime} runtime")
        except DynoError as error:
            yield Check("engine", FAIL, error.message, error.hint)
