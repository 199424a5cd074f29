"""Gives each phase its turn. The time that later phases leave goes back to those that their share cut short."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llmdyno.tune.tuner import Tuner

Turn = Callable[[], "Unfinished | None"]
Phase = Callable[["Tuner"], "Unfinished | None"]

_WENT_TO_AN_EARLIER_PHASE = "the budget held one comparison, which went to an earlier phase"


@dataclass(frozen=True)
class Unfinished:
    """What a phase gives when it lacked the time to go on."""

    go_on: Turn
    untried: str | None = None  # the change that is rejected if no other turn comes
    reason: str = ""


def run_phases(tuner: "Tuner", phases: Mapping[str, Phase]) -> list[str]:
    """Gives the phases that never began."""
    waiting = {
        name: Unfinished(partial(phase, tuner), f"the phase {name}", _WENT_TO_AN_EARLIER_PHASE)
        for name, phase in phases.items()
    }
    lacked_time: dict[str, bool] = {}
    while waiting:
        waiting = _run_round(tuner, waiting, lacked_time)
    tuner.short_of_time = any(lacked_time.values())
    return [name for name in phases if name not in lacked_time]


def _run_round(
    tuner: "Tuner", waiting: Mapping[str, Unfinished], lacked_time: dict[str, bool]
) -> dict[str, Unfinished]:
    """Gives the phases for the next round. The last one is never among them, since it had all the time."""
    names, next_round = list(waiting), {}
    for index, name in enumerate(names):
        if tuner.reaches_target(tuner.gain):
            return {}
        tuner.phase, later_phases = name, names[index + 1 :]
        if tuner.is_over:
            _give_up(tuner, waiting[name])
            continue
        tuner.budget.begin_phase(name, later_phases)
        tuner.short_of_time = False
        unfinished = waiting[name].go_on()
        lacked_time[name] = tuner.short_of_time
        if unfinished and later_phases:
            next_round[name] = unfinished
        elif unfinished:
            _give_up(tuner, unfinished)
    return next_round


def _give_up(tuner: "Tuner", unfinished: Unfinished) -> None:
    if unfinished.untried:
        tuner.reject(unfinished.untried, unfinished.reason)
