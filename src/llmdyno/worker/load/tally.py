"""Which of a load's requests count, why the others do not, and whether the load has failed."""

from dataclasses import dataclass

from .driver import Phase
from .sample import FAILURES, Sample
from .spec import Load

FAILED_SHARE = 0.1  # of the requests, beyond which the survivors' figures would mislead
_BUSY = (503, 529)


@dataclass
class Tally:
    """Each request that ended is in exactly one field."""

    counted: int = 0
    short: int = 0  # these completed, but did less work than was asked
    refused: int = 0
    errored: int = 0
    cut_short: int = 0

    @property
    def failed(self) -> int:
        return self.refused + self.errored + self.cut_short

    @property
    def sent(self) -> int:
        return self.counted + self.short + self.failed

    def metrics(self) -> dict[str, float | None]:
        return {
            "requests_sent": self.sent,
            "requests_counted": self.counted,
            "requests_refused": self.refused,
            "requests_errored": self.errored,
            "requests_cut_short": self.cut_short,
            "requests_short": self.short,
            "failed_share": self._share(self.failed),
            "short_share": self._share(self.short),
        }

    def _share(self, count: int) -> float | None:
        return count / self.sent if self.sent else None


def tally(load: Load, phase: Phase) -> Tally:
    found = Tally()
    for sample in phase.samples:
        if sample.failure is None and load.ignore_eos and sample.came_short:
            found.short += 1
        elif sample.failure is None:
            found.counted += 1
        elif _was_refused(sample):
            found.refused += 1
        elif sample.failure in ("cut_off", "timeout"):
            found.cut_short += 1
        elif sample.failure in FAILURES:  # the rest were in flight when the load was stopped
            found.errored += 1
    return found


def _was_refused(sample: Sample) -> bool:
    if sample.failure == "http":
        return sample.status < 500 or sample.status in _BUSY
    return sample.failure == "connect"


def first_failed(phase: Phase) -> Sample | None:
    return next((sample for sample in phase.samples if sample.failure in FAILURES), None)


def failure(load: Load, phase: Phase) -> str | None:
    """Why the load's figures must not be used, if so."""
    found, first = tally(load, phase), first_failed(phase)
    if first is None:
        return None if found.sent else "No request ended."
    evidence = f"{found.failed} of {found.sent} requests failed. The first: {first.error}"
    if phase.abandoned:
        return f"The server stopped answering, and the load was given up. {evidence}"
    if found.failed > FAILED_SHARE * found.sent:
        return evidence
    return None
