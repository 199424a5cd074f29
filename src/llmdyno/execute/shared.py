"""What all of a batch's jobs have in common while it runs."""

import time
from dataclasses import dataclass, field

from llmdyno.errors import Failure
from llmdyno.execute.background import BackgroundWork
from llmdyno.execute.batch import Batch
from llmdyno.execute.follow import Follower
from llmdyno.execute.host_trouble import DiskWatch
from llmdyno.execute.prepare import Preparer
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.updates import Listener, StopRequests
from llmdyno.plan.env import Vault
from llmdyno.plan.job import Job


@dataclass(frozen=True)
class Postponement:
    """Why the host's state stopped a job."""

    failure: Failure
    may_pass: bool = True  # so the job gets another turn at the batch's end
    stops_every_job: bool = False
    time: float = field(default_factory=time.monotonic)


@dataclass
class Shared:
    batch: Batch
    runtimes: Runtimes
    preparer: Preparer
    vault: Vault
    listener: Listener
    stops: StopRequests
    disks: DiskWatch
    dropped: dict[tuple[str | None, str | None], Failure] = field(default_factory=dict)  # by host and GPU key
    postponed: dict[str, Postponement] = field(default_factory=dict)  # by job
    followers: dict[str, Follower] = field(default_factory=dict)
    background: BackgroundWork = field(default_factory=BackgroundWork)

    def why_dropped(self, job: Job) -> Failure | None:
        """Why this job's host, or one of its cards, takes no more launches."""
        places = [(job.gpu.host, None), *((gpu.host, gpu.key) for gpu in job.gpus)]
        for place in places:
            if place in self.dropped:
                return self.dropped[place]
        return None

    def pause(self, seconds: float) -> None:
        """A stop cuts it short."""
        deadline = time.monotonic() + seconds
        while not self.stops and time.monotonic() < deadline:
            time.sleep(0.1)
