"""Runs a batch's unfinished jobs, the cards side by side."""

import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from llmdyno.errors import DynoError, Unreachable, notice
from llmdyno.execute.batch import BEAT_S, Batch
from llmdyno.execute.host_trouble import DiskWatch, unwritable
from llmdyno.execute.job_runner import JobRunner
from llmdyno.execute.prepare import Preparer, error_text
from llmdyno.execute.queue import CardQueues
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.shared import Postponement, Shared
from llmdyno.execute.sites.base import patience_s
from llmdyno.execute.updates import Listener, Phase, StopRequests, Warned
from llmdyno.plan.env import Vault
from llmdyno.plan.job import Job
from llmdyno.units import format_gib

POOL_JOBS = 32  # in a scheduler's queue at once


class Executor:
    def __init__(self, batch: Batch, runtimes: Runtimes, vault: Vault, token: str | None, listener: Listener) -> None:
        self.batch, self.listener, self.stops = batch, listener, StopRequests()
        preparer = Preparer(batch, runtimes, token, listener, self.stops)
        self.shared = Shared(batch, runtimes, preparer, vault, listener, self.stops, DiskWatch(batch.folder))
        self._last_finished = 0.0  # when a job last got its final results
        self._ended: SimpleQueue[Job | None] = SimpleQueue()
        self._running: dict[str, Job] = {}
        self._promised: dict[str | None, int] = {}  # RAM, by host, to the jobs that are running
        self._idle_ram: dict[str | None, int] = {}  # what was available with none of ours running
        self._waiting_since: dict[str, float] = {}  # for RAM, by job

    def stop(self) -> None:
        """Safe to call from a signal handler."""
        self.stops.count += 1
        self._ended.put(None)

    def run(self) -> None:
        """Until every job has had its turn, or a stop. May be called again after jobs were appended."""
        postponed = self.shared.postponed
        jobs = [job for job in self.batch.unfinished() if job.id not in postponed]
        self._run_all(jobs)
        # What stopped a job may have passed while the others ran.
        again = [job for job in jobs if self._deserves_another_turn(job)]
        if again and not self.stops:
            for job in again:
                del postponed[job.id]
            self.shared.preparer.forget_failures()
            self._run_all([self.batch.job(job.id) for job in again])

    def _deserves_another_turn(self, job: Job) -> bool:
        postponement = self.shared.postponed.get(job.id)
        return postponement is not None and postponement.may_pass and postponement.time < self._last_finished

    def _run_all(self, jobs: list[Job]) -> None:
        # What an earlier orchestrator left running holds its cards, so it comes first, and is collected even on a stop.
        jobs = sorted(jobs, key=lambda job: not self._is_open(job))
        self.shared.preparer.begin(jobs)
        queues = CardQueues(jobs)
        while True:
            while job := self._next_to_begin(queues):
                queues.take(job)
                self._begin(job)
            waiting = bool(queues.heads())
            if not self._running and (not waiting or self.stops):
                break
            if self.batch.beat():
                self.stop()
            with suppress(Empty):
                if ended := self._ended.get(timeout=1 if waiting else BEAT_S):
                    del self._running[ended.id]
                    self._promised[ended.gpu.host] -= ended.ram_bytes
                    queues.done(ended)
        self.shared.background.finish()

    def _is_open(self, job: Job) -> bool:
        return self.batch.history[job.id].open is not None

    def _next_to_begin(self, queues: CardQueues) -> Job | None:
        for job in queues.heads():
            if self._is_open(job) or self._may_start(job):
                return job
        return None

    def _begin(self, job: Job) -> None:
        self._running[job.id] = job
        self._promised[job.gpu.host] = self._promised.get(job.gpu.host, 0) + job.ram_bytes
        threading.Thread(target=self._run_job, args=(job,), daemon=True).start()

    def _run_job(self, job: Job) -> None:
        try:
            JobRunner(self.shared, job).run()
            if self.batch.history[job.id].statuses is not None:
                self._last_finished = time.monotonic()
        except Exception as error:  # such as a disk that stays full; the journal still holds, so a resume finishes it
            text = self.shared.vault.redactor().text(str(error) if isinstance(error, OSError) else error_text(error))
            if isinstance(error, OSError):
                self.shared.postponed[job.id] = Postponement(unwritable(text), stops_every_job=True)
            message = f"{job.model} on {job.gpu.name} has no result yet: {text}"
            self.listener(Warned(notice("job-unfinished", message)))
        finally:
            self._ended.put(job)

    def _may_start(self, job: Job) -> bool:
        limit = self.batch.plan.limits.max_jobs or (POOL_JOBS if job.gpu.pool else None)
        return (
            not self.stops
            and not (limit and len(self._running) >= limit)
            and (bool(job.failure or job.gpu.pool) or self._has_ram(job))
        )

    def _has_ram(self, job: Job) -> bool:
        """A job that has only just started has not taken its RAM yet, so what was promised counts too."""
        host = job.gpu.host
        if (available := self.shared.runtimes.site(host).available_ram()) is None:
            return True
        if not (promised := self._promised.get(host, 0)):
            self._idle_ram[host] = available
        room = min(available, self._idle_ram.setdefault(host, available + promised) - promised)
        if room >= job.ram_bytes:
            return True
        if job.id not in self._waiting_since:
            self._waiting_since[job.id] = time.monotonic()
            text = f"waiting for host RAM ({format_gib(job.ram_bytes)} needed, {format_gib(max(room, 0))} free)"
            self.listener(Phase(job, text))
        if promised:
            return False
        # Our own jobs will free nothing more. Another batch's may; else the need, an estimate, is put to the test.
        wait_s = self.batch.plan.limits.wait_s
        others = bool(self.shared.runtimes.site(host).holders())
        if others and time.monotonic() - self._waiting_since[job.id] < (
            12 * patience_s() if wait_s is None else wait_s
        ):
            return False
        message = f"{job.model} may need {format_gib(job.ram_bytes)} of RAM, and starts with {format_gib(room)} free."
        self.listener(Warned(notice("low-host-memory", message)))
        return True

    def clear_leftovers(self) -> None:
        """Remove what exists of this batch's launches, but for those that are still to be collected."""
        wanted = {history.open.handle["id"] for history in self.batch.history.values() if history.open}
        for job in {(job.runtime, job.gpu.host): job for job in self.batch.jobs}.values():
            with suppress(Unreachable, DynoError):  # a dead host's leftovers wait for the next time
                runtime = self.shared.runtimes.of(job)
                for handle in runtime.leftovers(self.batch.id):
                    if handle["id"] not in wanted:
                        runtime.remove(handle)
