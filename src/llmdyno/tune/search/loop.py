"""The phase that searches the engine's settings."""

from dataclasses import replace
from itertools import takewhile

from llmdyno.tune.measurements import Request
from llmdyno.tune.search.proposals import Searcher
from llmdyno.tune.space import Setup
from llmdyno.tune.tuner import HOST_CAUSES, Trial, Tuner

WEAK = 0.75  # of the best score; a first wave of requests is a rough measure
LARGE_GAIN = 1.5
COLD = 1.5  # times a launch of the best so far
LIMIT_PENALTY = 0.9  # steers the search away from set-ups that miss the latency limits


def tune_settings(tuner: Tuner, search: Searcher) -> None:
    told = _tell(tuner, search, 0)
    while not tuner.reached(tuner.gain):
        while not _is_due_a_gate(tuner, search):
            if not (seconds := _time_for_a_trial(tuner, _whole(tuner, _leader(tuner, search)))):
                break
            if not (setups := _warm_up(tuner, search, seconds) or search.ask(len(tuner.lanes))):
                break
            tuner.measure(_requests(tuner, search, setups), seconds)
            told = _tell(tuner, search, told)
        leader, before = _leader(tuner, search), _settings(tuner.best)
        if _promise(tuner, search, leader) <= 1 + tuner.terms.threshold:
            return
        parts, kept = search.effects(leader, before), tuner.gate(str(leader), _whole(tuner, leader))
        if kept:
            labels = dict(leader.choices)
            tuner.changes[-1].parts = {f"{name}={labels.get(name, 'as before')}": log for name, log in parts.items()}
        elif tuner.changes[-1].reason.startswith("no time"):
            return
        told = _tell(tuner, search, told)  # a gate's launches may inform the search, though never the other way round
        if not kept:
            search.bar(leader)


def _leader(tuner: Tuner, search: Searcher) -> Setup:
    """The best of the gains that there is time to confirm; with none, the best."""
    ranking = search.ranking()
    gains = takewhile(lambda setup: _promise(tuner, search, setup) > 1 + tuner.terms.threshold, ranking)
    return next((setup for setup in gains if tuner.can_gate(_whole(tuner, setup))), ranking[0])


def _warm_up(tuner: Tuner, search: Searcher, seconds: float) -> list[Setup]:
    """A first launch fills the compile caches. If its time makes the best look too costly, a second one decides."""
    best = search.ranking()[0]
    launches = sum(_settings(request.setup) == best for request, _ in tuner.trials)
    cost = tuner.cost(_whole(tuner, best))
    return [best] if launches == 1 and COLD * tuner.cost(tuner.best) < cost <= seconds else []


def _requests(tuner: Tuner, search: Searcher, setups: list[Setup]) -> list[Request]:
    """The user's evaluation runs until each value has passed it once, so that no lossy one can lead the search."""
    floor = WEAK * search.predict(search.ranking()[0])
    judged = (r for r, m in tuner.trials if r.evaluate and not m.ended_early and not tuner.objection(m, True))
    passed = {pair for request in judged for pair in request.setup.choices}
    requests = []
    for lane, setup in zip(tuner.lanes, (_whole(tuner, setup) for setup in setups), strict=False):
        evaluate = tuner.quality.evaluated and not passed.issuperset(setup.choices)
        requests.append(Request(setup, "search", lane, None if tuner.scores(setup) else floor, evaluate))
    return requests


def _time_for_a_trial(tuner: Tuner, leader: Setup) -> float | None:
    """The first is tried even on a tight budget: a set-up that is much faster also shortens its own gate."""
    if tuner.affords(tuner.cost(leader), leader):
        return tuner.spare(leader)
    if not tuner.can_gate(leader) and tuner.affords(tuner.cost(leader)):  # it may have been slow from compiling
        return tuner.spare()
    first = all(request.role != "search" for request, _ in tuner.trials)
    return tuner.left() if first and tuner.left() >= tuner.cost(leader) else None


def _settings(setup: Setup) -> Setup:
    return replace(setup, files=())


def _whole(tuner: Tuner, setup: Setup) -> Setup:
    """With what earlier phases kept."""
    return replace(setup, files=tuner.best.files)


def _promise(tuner: Tuner, search: Searcher, setup: Setup) -> float:
    return search.predict(setup) / search.predict(_settings(tuner.best))


def _is_due_a_gate(tuner: Tuner, search: Searcher) -> bool:
    """Most gains wait for the search's end. A large one is secured early, in case that last gate fails."""
    promise = _promise(tuner, search, leader := _leader(tuner, search))
    wanted = tuner.reached(tuner.gain * promise) or (promise >= LARGE_GAIN and search.surveyed)
    return wanted and promise > 1 + tuner.terms.threshold and tuner.can_gate(_whole(tuner, leader))


def _tell(tuner: Tuner, search: Searcher, told: int) -> int:
    for request, measured in (trial for trial in tuner.trials[told:] if _counts(tuner, trial)):
        setup = _settings(request.setup)
        if request.setup != tuner.best and tuner.objection(measured, request.evaluate):
            search.tell(setup, None)
        elif measured.score and measured.over_limit:
            search.tell(setup, measured.score * LIMIT_PENALTY / (1 + measured.over_limit), request.lane, False)
        elif measured.score:
            search.tell(setup, measured.score, request.lane, not measured.ended_early)
    return len(tuner.trials)


def _counts(tuner: Tuner, trial: Trial) -> bool:
    return trial[0].setup.files == tuner.best.files and trial[1].failure not in HOST_CAUSES
