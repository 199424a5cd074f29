"""What the executor tells whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass

from llmdyno.errors import Notice
from llmdyno.plan.job import Job
from llmdyno.results.result import Metrics, Result


@dataclass(frozen=True)
class Download:
    text: str = ""  # its progress; empty once it is over


@dataclass(frozen=True)
class Phase:
    job: Job
    text: str
    minor: bool = False  # a fine step, which is not worth a line of a log


@dataclass(frozen=True)
class Figures:
    """A point has been timed."""

    job: Job
    point: str
    metrics: Metrics


@dataclass(frozen=True)
class Finished:
    job: Job
    results: list[Result]


@dataclass(frozen=True)
class Warned:
    warning: Notice


Update = Download | Phase | Figures | Finished | Warned
Listener = Callable[[Update], None]


class StopRequests:
    """A plain count, which a signal handler may touch safely. One asks launches to stop, and a second kills them."""

    count = 0

    def __bool__(self) -> bool:
        return self.count > 0
