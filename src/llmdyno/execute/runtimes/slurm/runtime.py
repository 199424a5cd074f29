"""The login node's side: submit a launch, follow it through the shared file system, and ask Slurm how it ended."""

import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

import llmdyno
from llmdyno.doctor.check import SKIP, Check
from llmdyno.errors import HostError, InputError, Notice, Unreachable
from llmdyno.execute.journal import Overrides
from llmdyno.execute.runtimes.base import Ending, Handle, Image, Launch, Runtime, SlotRequest, cards_of
from llmdyno.execute.runtimes.container_view import refuse_private
from llmdyno.execute.runtimes.local import LocalRuntime, engine_python
from llmdyno.execute.runtimes.slurm import client, endings, images, ticket
from llmdyno.execute.runtimes.slurm.client import Entry, Refused
from llmdyno.execute.runtimes.slurm.request import Request, resources
from llmdyno.execute.runtimes.slurm.slots import cluster_slots
from llmdyno.execute.runtimes.slurm.ticket import Order, Ticket, job_name
from llmdyno.execute.sites.base import Site, patience_s
from llmdyno.execute.sites.here import Here
from llmdyno.files import short_hash
from llmdyno.hardware.gpu import Gpu
from llmdyno.hardware.inventory import Slot
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job
from llmdyno.units import format_duration

# A checkout that was never installed is found by its path.
_ENTRY = f"""import sys
sys.path.append(sys.argv[1])
from {__package__}.node import SlurmJob
sys.exit(SlurmJob(sys.argv[2]).run())"""
_QUEUE_FULL = re.compile(r"MaxSubmitJob|GrpSubmitJob|temporarily una")
_PASSING = re.compile(rf"{_QUEUE_FULL.pattern}|Required node not available|nodes are busy")
_SETTLED = (ticket.SUBMITTED, ticket.STOPPED, ticket.GAVE_UP, ticket.DONE)  # nothing is left to submit


class LoginNode(Here):
    """It shares the nodes' files, but their cards and leases are their own."""

    poll_s = 0.5

    def holders(self) -> dict[str, dict[str, Any]]:
        return {}

    def other_processes(self, gpus: tuple[Gpu, ...], own_pid: int | None, thorough: bool) -> list[str]:
        return []

    def card_fault(self, gpu: Gpu) -> str | None:
        return None


class SlurmRuntime(Runtime):
    def __init__(self, site: Site, folders: dict[str, Path]) -> None:
        super().__init__(LoginNode(site.cache), folders)
        self.tickets = site.cache / "slurm"
        self.queue = client.Queue()
        self._started: dict[str, tuple[Launch, float]] = {}  # those in this process's charge, and when
        self._deferred: dict[str, float] = {}  # when to submit again
        self._ended_at: dict[str, float] = {}

    @classmethod
    def slots(cls, request: SlotRequest) -> tuple[list[Slot], list[Notice]]:
        return cluster_slots(request)

    def check(self, job: Job) -> None:
        if job.publish:
            hint = "Take an allocation with salloc, and serve inside it with --runtime local or docker."
            raise InputError("A server cannot be left running under Slurm.", hint)
        self._check_container(job, Request.of(job).container)
        try:
            flags = resources(job, job.timeout_s or job.launch_timeout_s)
            client.call("sbatch", "--test-only", *flags, script="#!/bin/sh\n")
        except Unreachable as error:
            raise HostError(f"{error}.", "Check it with 'scontrol ping', and try again.") from None
        except Refused as error:
            if not _PASSING.search(error.message):
                raise InputError(error.message, f"It refuses: sbatch {shlex.join(flags)}") from None

    def _check_container(self, job: Job, container: str) -> None:
        if container == "none":
            return LocalRuntime(self.site, self.folders).check(job)
        for mount in job.mounts:
            refuse_private(Path(mount.source), self.folders)
        file = container != "docker" and images.named_file(job.image or "", self.folders["workspace"])
        if container != "docker" and not file and not images.program(container):
            hint = "Load its module, or name an image file with --docker-image."
            raise HostError(f"{container} is not installed here, and is needed to convert {job.image}.", hint)
        return None

    def examine(self, facts: Facts, jobs: Sequence[Job], thorough: bool) -> Iterator[Check]:
        for gpu in cards_of(jobs):
            yield Check("nodes", SKIP, "Its jobs run on another machine: run doctor there.", gpu=gpu.name)
        yield from super().examine(facts, jobs, thorough)

    def prepare(self, job: Job, progress: Callable[[str], None] | None) -> Image | None:
        container = Request.of(job).container
        if container == "none":
            python = engine_python(job, self.folders)
            return {"id": f"local-{short_hash(python)}", "digest": None, "python": python}
        if container == "docker":
            return {"id": job.image or "", "digest": None}  # each node has its own images, and the job records which
        return images.image_file(container, job.image or "", self.folders, progress)

    def handle(self, launch: Launch) -> Handle:
        return self._handle(launch.id)

    def _handle(self, launch_id: str) -> Handle:
        folder = self.site.cache / "launches" / launch_id
        return {"id": launch_id, "folder": str(folder), "ticket": str(self.tickets / launch_id)}

    def start(self, launch: Launch, handle: Handle) -> None:
        folders = {name: str(path) for name, path in self.folders.items()}
        Ticket(handle["ticket"]).issue(Order(launch, handle, folders, issued_at=time.time()))
        self._started[launch.id] = launch, time.monotonic()
        self._submit(launch, Ticket(handle["ticket"]))

    def reattach(self, handle: Handle) -> None:
        """The time in the queue counts from the first submission, whoever made it."""
        own = Ticket(handle["ticket"])
        order = own.pending_order()
        if order is None or order.issued_at is None:
            return
        self._started[handle["id"]] = order.launch, time.monotonic() - (time.time() - order.issued_at)
        settled = any(own.read(name) is not None for name in _SETTLED)
        if own.read(ticket.DEFERRED) and not settled:
            self._deferred[handle["id"]] = time.monotonic() + patience_s() / 10

    def _submit(self, launch: Launch, own: Ticket) -> None:
        command = shlex.join([sys.executable, "-c", _ENTRY, str(Path(llmdyno.__file__).parents[1]), str(own.folder)])
        flags = [f"--job-name={job_name(launch.id)}", f"--chdir={own.folder}", f"--output={ticket.OUTPUT}"]
        flags += resources(launch.job, launch.timeout_s)
        self._deferred.pop(launch.id, None)
        try:
            answer = client.call("sbatch", "--parsable", *flags, script=f"#!/bin/sh\nexec {command}\n")
        except (Refused, Unreachable) as error:
            if isinstance(error, Refused) and not _QUEUE_FULL.search(error.message):
                raise
            # A busy controller often takes a job long after sbatch has given up, so it gets time to show.
            own.write(ticket.DEFERRED, why="its queue is full" if isinstance(error, Refused) else "it does not answer")
            self._deferred[launch.id] = time.monotonic() + patience_s() / 10
        else:
            own.write(ticket.SUBMITTED, id=answer.splitlines()[-1].partition(";")[0])
        finally:
            self.queue.outdate()

    def queued(self, handle: Handle) -> str | None:
        own = Ticket(handle["ticket"])
        if (entry := self.queue.entries().get(job_name(handle["id"]))) is None:
            deferred = own.read(ticket.DEFERRED)
            return f"waiting to submit to Slurm: {deferred.get('why')}" if deferred else None
        if entry.state != "PENDING":
            return None if entry.ended else f"starting on {entry.node} (Slurm job {entry.id})"
        start = f", expected at {entry.start[:16].replace('T', ' ')}" if entry.start[:1].isdigit() else ""
        return f"pending in Slurm (job {entry.id}{'' if entry.reason == 'None' else f', {entry.reason}'}{start})"

    def poll(self, handle: Handle, thorough: bool = True) -> Ending | None:
        """An exit record alone does not say who sent the signal, and the job may still be using its files."""
        return self.vanished(handle) if thorough or self.exit_record(handle) else None

    def vanished(self, handle: Handle) -> Ending | None:
        own, recorded = Ticket(handle["ticket"]), self.exit_record(handle)
        entry = self.queue.entries(soon=bool(recorded)).get(job_name(handle["id"]))
        if handle["id"] in self._deferred and (entry or own.output() is not None):  # only sbatch's answer was lost
            del self._deferred[handle["id"]]
            if entry:
                own.write(ticket.SUBMITTED, id=entry.id)
        if handle["id"] in self._deferred or (entry and entry.state == "PENDING"):
            self._keep_waiting(handle, entry)
            return None
        done = own.read(ticket.DONE)
        # A site's epilogue may take minutes, and has nothing to add about a job that ended by itself.
        by_itself = done is not None and not done.get("signalled") and recorded and not recorded.record.get("code")
        if entry and not entry.ended and not (entry.state == "COMPLETING" and by_itself):
            return None
        if entry and entry.state in ("COMPLETED", "FAILED") and done is None and not self._files_are_overdue(handle):
            return None
        return self._ending(handle, entry, done or {})

    def _keep_waiting(self, handle: Handle, entry: Entry | None) -> None:
        if handle["id"] not in self._started:
            return
        (launch, since), own = self._started[handle["id"]], Ticket(handle["ticket"])
        waited = time.monotonic() - since
        if launch.wait_s is not None and waited > launch.wait_s and not (entry and entry.reason == "None"):
            reason = entry.reason if entry else (own.read(ticket.DEFERRED) or {}).get("why")
            own.write(ticket.GAVE_UP, why=f"after {format_duration(waited)} ({reason})")
            self._cancel(handle)
        elif time.monotonic() >= self._deferred.get(launch.id, float("inf")):
            try:
                self._submit(launch, own)
            except Refused as error:  # such as a reservation that has ended meanwhile
                advice = "Check the partition, the limits and --sbatch-arg, and run it again."
                own.write(ticket.DONE, refusal={"cause": "refused", "evidence": error.message, "advice": advice})

    def _files_are_overdue(self, handle: Handle) -> bool:
        """A shared file system may show a node's last files a minute after Slurm has shown its end."""
        return time.monotonic() - self._ended_at.setdefault(handle["id"], time.monotonic()) > patience_s() / 5

    def _ending(self, handle: Handle, entry: Entry | None, done: dict[str, Any]) -> Ending:
        own = Ticket(handle["ticket"])
        submitted, placed, output = own.read(ticket.SUBMITTED), own.read(ticket.PLACED), own.output()
        entry = entry or (client.accounted(submitted["id"]) if submitted else None) or endings.from_output(output or "")
        with suppress(OSError):
            os.listdir(Path(handle["folder"], "out"))  # or NFS may still say that there is no exit record
        ending = self.exit_record(handle)
        verdict = msgspec.convert({"beside": [], **(placed or {})}, Overrides)
        if ending and not (ending.record.get("ended") or ending.record.get("code")):
            return Ending(ending.record, verdict=verdict)
        if gave_up := own.read(ticket.GAVE_UP):
            advice = "Raise --wait or leave it out. A shorter --time-limit often starts sooner."
            verdict |= endings.failed("queue-wait", f"It was still pending in Slurm {gave_up['why']}.", advice)
        elif own.read(ticket.STOPPED) is not None:
            pass  # by us, so the executor knows why
        elif "refusal" in done:
            verdict |= endings.failed(**done["refusal"])
        elif entry and (reason := endings.verdict(entry, ran=output is not None)):
            verdict |= reason
        elif entry and entry.state == "FAILED" and not placed and not done:
            verdict |= self._never_began(entry, output)
        unrecorded = Ending.unrecorded(done.get("ended") or ("killed" if entry or placed else "lost"), done.get("code"))
        return Ending((ending or unrecorded).record, output or "", verdict)

    def _never_began(self, entry: Entry, output: str | None) -> Overrides:
        said = (output or "").strip().splitlines()[-1:] or [f"It wrote nothing to {self.tickets}."]
        advice = f"The nodes must see the workspace, its cache and {sys.executable} at the same paths as here."
        return endings.failed("not-shared", f"Slurm job {entry.id} could not begin on {entry.node}: {said[0]}", advice)

    def _cancel(self, handle: Handle) -> None:
        self._deferred.pop(handle["id"], None)
        with suppress(Refused):  # it has ended meanwhile
            client.cancel(job_name(handle["id"]))
        self.queue.outdate()

    def stop(self, handle: Handle, force: bool = False) -> None:
        """Slurm itself follows its SIGTERM with a SIGKILL."""
        Ticket(handle["ticket"]).write(ticket.STOPPED)
        self._cancel(handle)

    def pid(self, handle: Handle) -> int | None:
        return None

    def remove(self, handle: Handle) -> None:
        entry = self.queue.entries().get(job_name(handle["id"]))
        if entry and not entry.ended and entry.state != "COMPLETING":
            self._cancel(handle)
        for known in (self._started, self._deferred, self._ended_at):
            known.pop(handle["id"], None)
        self.site.discard(Path(handle["ticket"]))
        super().remove(handle)

    def leftovers(self, batch: str) -> list[Handle]:
        folders = (*self.tickets.glob(f"{batch}-*"), *self.site.launch_folders(batch))
        live = (name for name, entry in self.queue.entries().items() if not entry.ended and entry.state != "COMPLETING")
        queued = (name.removeprefix(job_name("")) for name in live if name.startswith(job_name(f"{batch}-")))
        return [self._handle(launch_id) for launch_id in sorted({*(folder.name for folder in folders), *queued})]
