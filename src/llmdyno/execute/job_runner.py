"""Takes one job from wherever its journal stands to its results."""

import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from llmdyno.errors import DynoError, Failure, Unreachable, notice
from llmdyno.execute import steps
from llmdyno.execute.batch import Batch
from llmdyno.execute.chores import Chores
from llmdyno.execute.collect import Collector, drop_large_files, read_launch_log
from llmdyno.execute.follow import Follower
from llmdyno.execute.journal import OpenLaunch, Record, Step
from llmdyno.execute.launch_events import LaunchEvents
from llmdyno.execute.prepare import Preparer, error_text
from llmdyno.execute.record import blank_record, card_in_use, excerpt, explain, make_record
from llmdyno.execute.reports import point_reports
from llmdyno.execute.result import build_result
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.runtimes.base import Ending, Handle, Image, Launch
from llmdyno.execute.sites.base import patience_s
from llmdyno.execute.updates import Finished, Listener, Phase, StopRequests, Warned
from llmdyno.files import free_bytes
from llmdyno.hardware.gpu import Gpu
from llmdyno.plan.env import Vault
from llmdyno.plan.job import Job
from llmdyno.results.host import read_facts
from llmdyno.results.store import link_newest, write_result
from llmdyno.units import format_bytes
from llmdyno.worker import protocol
from llmdyno.worker.scrub import scrub

MIN_FREE_BYTES = 2 * 2**20  # the least in which a launch can be staged and recorded
RETRY_PAUSE_S = 2
T = TypeVar("T")


@dataclass
class Shared:
    """What all of a batch's jobs have in common."""

    batch: Batch
    runtimes: Runtimes
    preparer: Preparer
    vault: Vault
    listener: Listener
    stops: StopRequests
    dropped: dict[tuple[str | None, str | None], Failure] = field(default_factory=dict)  # by host and GPU key
    followers: dict[str, Follower] = field(default_factory=dict)
    chores: Chores = field(default_factory=Chores)


class JobRunner:
    def __init__(self, shared: Shared, job: Job) -> None:
        self.shared, self.job, self.batch = shared, job, shared.batch
        self.history = self.batch.history[job.id]
        self.runtime = shared.runtimes.of(job)
        self.redactor = shared.vault.redactor()
        self.runs = {point.id: self.batch.run_folder(job, point) for point in job.points}

    def run(self) -> None:
        try:
            while launch := self.history.open or self._next():
                if failure := not self.history.open and self._dropped():
                    return self._write_results(final=False, failure=failure)
                if not self._carry_out(launch):
                    return None  # a server, which stays up
        except Unreachable as error:
            advice = f"When it is back, 'llmdyno resume {self.batch.id}' collects what ran and runs the rest."
            cause = "host-unreachable" if self.job.gpu.host else "unknown"
            failure = Failure(cause=cause, evidence=self.redactor.text(str(error)), advice=advice)
            self.shared.dropped[self.job.gpu.host, None] = failure
            return self._write_results(final=False, failure=failure)
        final = steps.next_launch(self.job, self.history.records) is None
        return self._write_results(final) if self.history.records else None

    def _next(self) -> Step | None:
        return None if self.shared.stops else steps.next_launch(self.job, self.history.records)

    def _dropped(self) -> Failure | None:
        keys = [(self.job.gpu.host, None), *((gpu.host, gpu.key) for gpu in self.job.gpus)]
        return next((self.shared.dropped[key] for key in keys if key in self.shared.dropped), None)

    def _tell(self, text: str) -> None:
        self.shared.listener(Phase(self.job, text))

    def _patiently(self, call: Callable[[], T]) -> T:
        deadline = time.monotonic() + patience_s()
        while True:
            try:
                return call()
            except Unreachable as error:
                if self.shared.stops or time.monotonic() > deadline:
                    raise
                self._tell(f"waiting: {error}")
                time.sleep(1)

    def _carry_out(self, launch: Step) -> bool:
        reattached = self.history.open is not None
        if not reattached and (failure := self._start(launch)):
            self._log_failure(launch, failure)
        elif self.history.open:
            if (record := self._follow(self.history.open, reattached)) is None:
                return False
            self._close(record, self.history.open.handle)
        return True

    def _log_failure(self, launch: Step, failure: Failure) -> None:
        for point in launch.asked:
            with suppress(OSError):
                self.runs[point].mkdir(parents=True, exist_ok=True)
                with (self.runs[point] / protocol.LOG).open("a") as log:
                    log.write(f"llmdyno: error: {failure['evidence']}\n")
        record = blank_record(launch, failure)
        if not self.history.open:
            record.again = None  # downloads have had their retries
        self._close(record, self.history.open.handle if self.history.open else None)

    def _image(self) -> Image | None:
        ready = self.shared.preparer.ready[self.job.id]
        if not wait([ready], 1).done:
            self._tell("waiting for its download")
        while not self.shared.stops:
            if wait([ready], 0.5).done:
                return ready.result()
        return None

    def _obstacle(self) -> Failure | None:
        site = self.runtime.site
        for place, free in ((self.batch.logs, free_bytes(self.batch.logs)), (site.cache, site.free_bytes())):
            if free < MIN_FREE_BYTES:
                return explain(self.job, f"OSError: No space left on device: {place} has {format_bytes(free)} free")
        return None

    def _strangers(self) -> list[str]:
        """With another launch on the card, its processes are no strangers; the follower looks again later."""
        site = self.runtime.site
        found = site.strangers(self.job.gpus, None, thorough=True)
        return [] if found and any(gpu.key in site.holders() for gpu in self.job.gpus) else found

    def _start(self, step: Step) -> Failure | None:
        """Gives the failure if the launch could not start."""
        job = self.job
        if job.failure:
            return job.failure
        try:
            if (image := self._image()) is None:
                return None
            if failure := self._patiently(self._obstacle):
                return failure
            strangers = self._patiently(self._strangers)
            if strangers and self.batch.plan.limits.require_idle:
                return card_in_use(f"{job.gpu.name} is in use by {', '.join(strangers)}.")
            launch = self._describe(step, image)
            handle = self.runtime.handle(launch)
            offsets = {point: self._open_log(point, step) for point in step.asked}
            entry = OpenLaunch(
                **step.step_fields(),
                handle=handle,
                offsets=offsets,
                timeout_s=launch.timeout_s,
                other_processes=strangers,
            )
            self.batch.log("launch", job=job.id, launch=entry)
            self._tell("starting" if step.kind != "profile" else "starting the profile launch")
            self._start_once(launch, handle)
        except Unreachable:
            raise
        except Exception as error:  # whatever stops a job must be named in its result, and must not stop the others
            return explain(job, self.redactor.text(error_text(error)))
        return None

    def _start_once(self, launch: Launch, handle: Handle) -> None:
        try:
            self.runtime.start(launch, handle)
        except Unreachable:
            # The request may have arrived, and only its answer been lost.
            ending = self._patiently(lambda: self.runtime.poll(handle))
            if ending and ending.ended == "lost":
                self._patiently(lambda: self.runtime.remove(handle))
                self.runtime.start(launch, handle)

    def _describe(self, step: Step, image: Image) -> Launch:
        job, vault = self.job, self.shared.vault
        return Launch(
            id=f"{self.batch.id}-{job.id}-{step.index}",
            batch=self.batch.id,
            job=job,
            kind=step.kind,
            points=tuple(point for point in job.points if point.id in step.asked),
            image=image,
            trace=step.trace,
            library_logs=step.library_logs,
            secret_env={name: vault.values[key] for name, key in job.secrets.items() if key in vault.values},
            hidden=tuple(vault.hidden),
            wait_s=self.batch.plan.limits.wait_s,
            timeout_s=self._time_left(),
        )

    def _time_left(self) -> float | None:
        own = steps.time_left(self.job, self.history.records)
        if not (shared := self.job.shared_timeout):
            return own
        sharers = (self.batch.history[job.id] for job in self.batch.jobs if job.shared_timeout == shared)
        left = shared[1] - sum(record.seconds for history in sharers for record in history.records)
        return max(0.1, min(left, own or left))

    def _open_log(self, point: str, step: Step) -> int:
        self.runs[point].mkdir(parents=True, exist_ok=True)
        with (self.runs[point] / protocol.LOG).open("ab") as log:
            if step.dir:
                log.write(f"\n=== llmdyno: launch {step.index} ({step.kind}) ===\n".encode())
            size = log.tell()
        link_newest(self.runs[point])
        return size

    def _follow(self, launch: OpenLaunch, reattached: bool) -> Record | None:
        shared, handle, first = self.shared, launch.handle, launch.asked[0]
        mirror = self.runs[first] / protocol.LOG
        with suppress(OSError):
            os.truncate(mirror, launch.offsets[first])
        follower = Follower(
            job=self.job,
            runtime=self.runtime,
            handle=handle,
            events=LaunchEvents(self.redactor),
            mirror=mirror,
            timeout_s=launch.timeout_s,
            require_idle=self.batch.plan.limits.require_idle and not reattached,
            listener=shared.listener,
            stops=shared.stops,
            downloading=lambda: shared.preparer.downloading,
            other_processes=set(launch.other_processes),
        )
        for other in list(shared.followers.values()):
            if other.job.gpu.host == self.job.gpu.host:
                other.beside.add(f"{self.job.model} on {self.job.gpu.name}")
                follower.beside.add(f"{other.job.model} on {other.job.gpu.name}")
        shared.followers[self.job.id] = follower
        try:
            if reattached and not shared.stops:
                self.runtime.reattach(handle)
            unwatched = reattached and self._patiently(lambda: self.runtime.poll(handle)) is not None
            ending = follower.follow(reattached)
        finally:
            del shared.followers[self.job.id]
        return self._collect(launch, follower, ending, unwatched) if ending else None

    def _collect(self, launch: OpenLaunch, follower: Follower, ending: Ending, unwatched: bool) -> Record:
        out = self._patiently(lambda: self.runtime.collect(launch.handle))
        if ending.is_unrecorded:  # the supervisor did not live to mask the files
            scrub(out, self.redactor)
            if not set(self.job.secrets.values()) <= self.shared.vault.values.keys():
                shutil.rmtree(out / protocol.SCRIPT_FILES, ignore_errors=True)  # nor do we know all that to mask
        own_words = ending.output + (f"llmdyno: error: {ending.record['error']}\n" if "error" in ending.record else "")
        log = self.redactor.mask(read_launch_log(out) + own_words.encode(errors="replace"))
        text = excerpt(log)
        record = make_record(launch, follower, ending, text, unwatched)
        record.host_facts = read_facts(out / protocol.HOST_FACTS)
        record.points = point_reports(self.job, record, follower.events, ending, out, text)
        if record.cause == "disk-full":
            record.warnings += self.redactor.within(drop_large_files(out))
        collector = Collector(out, {point: self.runs[point] for point in launch.asked}, launch.dir, self.redactor)
        collector.collect(log, launch.offsets, launch.kind == "timed", launch.library_logs)
        record.warnings += collector.warnings
        return record

    def _remove(self, handle: Handle) -> None:
        try:
            self._patiently(lambda: self.runtime.remove(handle))
        except (DynoError, Unreachable) as error:
            message = (
                f"Launch {handle['id']} could not be removed: {error}. 'llmdyno stop {self.batch.id}' tries again."
            )
            self.shared.listener(Warned(notice("launch-not-removed", message)))

    def _close(self, record: Record, handle: Handle | None) -> None:
        self.batch.log("collected", job=self.job.id, record=record)
        if handle is None:
            return
        ended_well = record.status == "ok" and record.exit_code is not None
        if ended_well and self.runtime.removes_in_background:
            self.shared.chores.later(partial(self._remove, handle))
        else:
            self._remove(handle)
        if not ended_well:
            with suppress(Unreachable):
                self._check_cards(record, handle)
        if record.again == "transient":
            time.sleep(RETRY_PAUSE_S)

    def _check_cards(self, record: Record, handle: Handle) -> None:
        """After a fault or a hang the driver may be resetting the card, so it gets some time."""
        site = self.runtime.site
        suspect = record.cause in ("gpu-fault", "stalled", "gpu-not-visible", "unknown")

        def trouble(gpu: Gpu) -> str | None:
            if site.holders().get(gpu.key, {}).get("launch") == handle["id"]:
                return "a process that will not die still holds it"
            return site.card_fault(gpu) if suspect else None

        deadline = time.monotonic() + patience_s() / 10
        for gpu in self.job.gpus:
            while (reason := trouble(gpu)) and time.monotonic() < deadline and not self.shared.stops:
                self._tell(f"checking the card: {reason}")
                time.sleep(0.5)
            if reason and not self.shared.stops:
                evidence = f"{gpu.name} was dropped from the batch after {self.job.model} ran on it: {reason}."
                advice = (
                    f"Read dmesg, and reset the card or reboot. 'llmdyno resume {self.batch.id}' then runs its jobs."
                )
                self.shared.dropped[gpu.host, gpu.key] = {"cause": "gpu-fault", "evidence": evidence, "advice": advice}
                self.shared.listener(Warned(notice("gpu-dropped", evidence)))

    def _write_results(self, final: bool, failure: Failure | None = None) -> None:
        """With `failure`, the points that are left get it for now, and a resume still runs them."""
        points, results = steps.progress_of(self.job, self.history.records), []
        for point in self.job.points:
            progress, folder = points[point.id], self.runs[point.id]
            if failure and progress.status == "ok" and len(progress.timed) < self.job.repeat:
                progress.status, progress.failure = "failed", failure
            results.append(result := build_result(self.batch, self.job, point, progress))
            self.batch.despite_full_disk(partial(write_result, folder, result))
            link_newest(folder)
        if final:
            self.batch.log("finished", job=self.job.id, statuses=[result.status for result in results])
        self.shared.listener(Finished(self.job, results))
