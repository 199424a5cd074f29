"""Variants that may be faster than the best so far, but that no comparison has confirmed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from llmdyno.tune.space import Variant

NO_TIME_TO_CONFIRM = "no time was left to confirm it"


@dataclass(frozen=True)
class Lead:
    """A variant that may be faster than the best so far, and that no launch has spoken against."""

    variant: Variant
    over: Variant
    ratio: float | None  # None where it was never timed
    launches: int  # of the variant, behind that ratio
    phase: str  # that made it
    reason: str = NO_TIME_TO_CONFIRM  # why it is not confirmed


@dataclass
class Leads:
    of_search: Lead | None = None
    unsettled: list[Lead] = field(default_factory=list)  # of confirmations that gave no answer
    looked_at: list[Lead] = field(default_factory=list)  # of single launches

    def likeliest_first(self) -> list[Lead]:
        """A comparison says more than single launches, and those more than none."""
        searched = [self.of_search] if self.of_search else []
        single = _fastest_first([*searched, *self.looked_at])
        return [*_fastest_first(self.unsettled), *single, *searched, *self.unsettled]


def _fastest_first(leads: Sequence[Lead]) -> list[Lead]:
    """Those that were timed."""
    return sorted((lead for lead in leads if lead.ratio), key=lambda lead: -(lead.ratio or 0))
