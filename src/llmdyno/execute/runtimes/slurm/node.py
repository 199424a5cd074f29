"""The Slurm job itself: find the GPUs that it was given, record them, and run the launch on them."""

import dataclasses
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from llmdyno.errors import Notice, notice
from llmdyno.execute.prepare import error_text
from llmdyno.execute.record import card_in_use
from llmdyno.execute.runtimes.base import Ending
from llmdyno.execute.runtimes.docker import DockerRuntime
from llmdyno.execute.runtimes.slurm import images, ticket
from llmdyno.execute.runtimes.slurm.allocation import given_gpus
from llmdyno.execute.runtimes.slurm.containers import supervisor_command
from llmdyno.execute.runtimes.slurm.request import Request
from llmdyno.execute.runtimes.staging import describe_gpu
from llmdyno.execute.sites.here import Here
from llmdyno.hardware.discovery import discover
from llmdyno.worker import protocol
from llmdyno.worker.context import KnownFailure

KILL_AFTER_S = 20  # Slurm's own SIGKILL, usually at 30 s, would not reach a Docker container


class ComputeNode(Here):
    def discard(self, folder: Path) -> None:
        """The login node has yet to collect it."""


class SlurmJob:
    def __init__(self, folder: str) -> None:
        self.signalled: float | None = None
        self.child: subprocess.Popen[bytes] | None = None
        signal.signal(signal.SIGTERM, self._on_signal)
        self.ticket = ticket.Ticket(folder)
        order = self.ticket.redeem()
        self.launch, self.handle, self.request = order.launch, order.handle, Request.of(order.launch.job)
        self.folders = {name: Path(path) for name, path in order.folders.items()}
        self.site = ComputeNode(self.folders["cache"])
        self.warnings: list[Notice] = []
        self.facts: dict[str, Any] = {}

    def _on_signal(self, *_: object) -> None:
        self.signalled = self.signalled or time.monotonic()
        if self.child:
            self.child.terminate()  # not every way in which Slurm tracks processes signals them all

    def run(self) -> int:
        done: dict[str, Any] = {"ended": "error", "code": None}
        try:
            self._place()
            record = (self._in_docker() if self.request.container == "docker" else self._as_child()).record
            done = {name: record.get(name) for name in done}
        except KnownFailure as failure:
            done["refusal"] = {name: getattr(failure, name) for name in ("cause", "evidence", "advice")}
        except Exception as error:  # the login node reads this output, and names the cause
            print(error_text(error), file=sys.stderr, flush=True)
        self.ticket.write(ticket.DONE, **done, signalled=bool(self.signalled))
        return 1 if done["ended"] or done["code"] else 0

    def _place(self) -> None:
        machine, job, env = discover(), self.launch.job, os.environ
        cores, node = tuple(sorted(os.sched_getaffinity(0))), env.get("SLURMD_NODENAME") or machine.name
        first, *others = given_gpus(job, dataclasses.replace(machine, name=node), env)
        # A Docker container is outside the job's control group, so the supervisor keeps it to Slurm's CPUs.
        gpus = (msgspec.structs.replace(first, cores=cores), *others)
        self.launch = dataclasses.replace(self.launch, job=msgspec.structs.replace(job, gpus=gpus))
        slurm = {"job": env["SLURM_JOB_ID"], "node": node, "partition": env.get("SLURM_JOB_PARTITION")}
        slurm |= {"gpus": env.get("SLURM_JOB_GPUS"), "container": self.request.container}
        hardware = {"host": node, "kernel": machine.kernel, "driver": machine.drivers[first.vendor]}
        holders = self.site.holders()
        self.facts = {
            "placement": {"hardware": hardware | {"gpus": list(map(describe_gpu, gpus))}, "setup": {"slurm": slurm}},
            "beside": sorted({f"{note.get('model')} on {note.get('gpu')}" for note in holders.values()}),
        }
        self.ticket.write(ticket.PLACED, **self.facts)
        if first.product and job.gpu.product and first.product != job.gpu.product:
            message = f"These figures are filed under {job.gpu.name}, but {node}'s card is {first.product}."
            self.warnings.append(notice("other-card", message))
        other_processes = (
            "" if any(gpu.key in holders for gpu in gpus) else ", ".join(self.site.other_processes(gpus, None, True))
        )
        if other_processes and self.request.require_idle:
            raise KnownFailure(**card_in_use(f"{first.name} on {node} is in use by {other_processes}."))
        if other_processes:
            self.warnings.append(notice("gpu-shared", f"Another process was using {first.name}: {other_processes}."))

    def _warn(self) -> None:
        for warning in self.warnings:
            protocol.emit(Path(self.handle["folder"], "out"), "warning", **warning)

    def _as_child(self) -> Ending:
        staged = supervisor_command(self.request.container, self.launch, self.handle, self.site, self.folders)
        with staged as (command, env):
            self._warn()
            if self.signalled:
                return Ending.unrecorded("interrupted")
            folder = Path(self.handle["folder"], "out", protocol.SCRIPT_FILES)
            self.child = subprocess.Popen(command, env=env, cwd=folder, stdin=subprocess.DEVNULL)
            code = self.child.wait()
        if code < 0:
            return Ending.unrecorded("killed", 128 - code)
        return Ending({"ended": "error" if code else None, "code": code})

    def _in_docker(self) -> Ending:
        docker = DockerRuntime(self.site, self.folders)
        docker.check(self.launch.job)
        launch = dataclasses.replace(self.launch, image=images.batch_build(docker, self.launch))
        self.facts["placement"]["setup"] |= {"image_id": launch.image["id"], "image_digest": launch.image["digest"]}
        self.ticket.write(ticket.PLACED, **self.facts)
        if self.signalled:
            return Ending.unrecorded("interrupted")
        try:
            docker.start(launch, self.handle)
            self._warn()
            while not (ending := docker.poll(self.handle)):
                if self.signalled:
                    docker.stop(self.handle, force=time.monotonic() - self.signalled > KILL_AFTER_S)
                time.sleep(0.5)
            docker.collect(self.handle)
        finally:
            docker.remove(self.handle)
        print(ending.output, end="", file=sys.stderr, flush=True)
        return ending
