"""Gets images and weights, in the plan's order and ahead of the jobs, so that no GPU waits under a lease."""

import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from llmdyno.causes.diagnose import JobFacts, diagnose, is_transient
from llmdyno.errors import DynoError, Unreachable
from llmdyno.execute.batch import Batch
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.runtimes.base import Image
from llmdyno.execute.sites.base import patience_s
from llmdyno.execute.updates import Download, Listener, StopRequests
from llmdyno.files import free_bytes
from llmdyno.hub import weights as hub
from llmdyno.plan.job import Job
from llmdyno.units import format_bytes

RETRY_DELAYS_S = (2, 10, 30)
T = TypeVar("T")


def image_key(job: Job) -> str:
    return " ".join(str(part) for part in (job.runtime, job.gpu.host, job.image or job.engine, job.python))


def error_text(error: BaseException) -> str:
    """As a log would show it, for the diagnosis."""
    if isinstance(error, DynoError | Unreachable):
        return str(error) if str(error).startswith("Error") else f"Error: {error}"
    return "".join(traceback.format_exception(error))


class Preparer:
    def __init__(
        self, batch: Batch, runtimes: Runtimes, token: str | None, listener: Listener, stops: StopRequests
    ) -> None:
        self.batch, self.runtimes, self.token, self.listener, self.stops = batch, runtimes, token, listener, stops
        self.ready: dict[str, Future[Image]] = {}
        self.downloading: str | None = None
        self._outcomes: dict[Any, Future[Any]] = {}

    def begin(self, jobs: Sequence[Job]) -> None:
        """A thread for each host, so that a dead one holds up no other."""
        by_host: dict[str | None, list[Job]] = {}
        for job in jobs:
            if not job.failure:
                self.ready[job.id] = Future()
                by_host.setdefault(job.gpu.host, []).append(job)
        for own in by_host.values():
            threading.Thread(target=self._prepare_all, args=(own,), daemon=True).start()

    def _prepare_all(self, jobs: list[Job]) -> None:
        # What needs no download comes first: those jobs can start, and their images are pinned at once.
        absent: set[str] = set()
        for fetch in (False, True):
            for job in jobs:
                if self.stops or self.ready[job.id].done() or (not fetch and image_key(job) in absent):
                    continue
                try:
                    image = self._image(job, fetch)
                    if image is None:
                        absent.add(image_key(job))
                    elif fetch or not (job.weights and (job.weights.as_on_disk().missing or job.gpu.host)):
                        self._weights(job)
                        self.ready[job.id].set_result(image)
                except Exception as error:  # it becomes the failure of the jobs that needed this
                    self.ready[job.id].set_exception(error)
            self.listener(Download())

    def _once(self, key: Any, work: Callable[[], T]) -> T:
        mine: Future[T] = Future()
        if self._outcomes.setdefault(key, mine) is mine:
            try:
                mine.set_result(self._with_retries(work))
            except Exception as error:
                mine.set_exception(error)
        return self._outcomes[key].result()

    def _with_retries(self, work: Callable[[], T]) -> T:
        delays, silent_until = list(RETRY_DELAYS_S), None
        while True:
            try:
                return work()
            except Exception as error:
                failure = diagnose(error_text(error), JobFacts())
                if isinstance(error, Unreachable):
                    silent_until = silent_until or time.monotonic() + patience_s()
                    delay = RETRY_DELAYS_S[0] if time.monotonic() < silent_until else None
                else:
                    delay = delays.pop(0) if delays and failure and is_transient(failure) else None
                if self.stops or delay is None:
                    raise
                self.listener(Download(f"trying again in {delay} s: {failure and failure.evidence}"))
                time.sleep(delay)

    def _image(self, job: Job, fetch: bool) -> Image | None:
        key = image_key(job)
        if key not in self.batch.images:
            progress = (lambda text: self.listener(Download(text))) if fetch else None
            if image := self._once((key, fetch), lambda: self.runtimes.of(job).prepare(job, progress)):
                self.batch.log("image", key=key, image=image)
        return self.batch.images.get(key)

    def _weights(self, job: Job) -> None:
        if (weights := job.weights and job.weights.as_on_disk()) is None or weights.path is None:
            return
        if weights.missing:
            self._once((weights.path, weights.missing), lambda: self._download(weights, job.revision))
        if job.gpu.host:
            self.listener(Download(f"copying {weights.name} to {job.gpu.host}"))
            site = self.runtimes.site(job.gpu.host)
            self._once((weights.path, job.gpu.host), lambda: site.provide(Path(weights.path or "").resolve()))

    def _download(self, weights: hub.Weights, revision: str | None) -> None:
        total, free = weights.download_bytes, free_bytes(Path(weights.hub_dir or ""))
        if total - hub.downloaded_bytes(weights) > free:
            sizes = f"needs {format_bytes(total)}, and {weights.hub_dir} has {format_bytes(free)}"
            raise DynoError(f"No space left on device: {weights.name} {sizes}")
        over = threading.Event()

        def show() -> None:
            while True:
                done = format_bytes(min(hub.downloaded_bytes(weights), total))
                self.listener(Download(f"downloading {weights.name}: {done} of {format_bytes(total)}"))
                if over.wait(1):
                    return

        shower = threading.Thread(target=show, daemon=True)
        shower.start()
        self.downloading = f"the download of {weights.name}"
        try:
            hub.download(weights, revision, self.token)
        finally:
            self.downloading = None
            over.set()
            shower.join()
