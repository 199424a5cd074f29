"""Which settings to try next.

First come earlier runs' winners, then each knob's likeliest value on top of the best so far. After that Optuna's TPE
proposes set-ups, which compete with the best one's neighbours for the highest expected improvement.
"""

import math
import statistics
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Protocol

import numpy as np

from llmdyno.tune.search.effects import Array, Effects
from llmdyno.tune.space import Knob, Pairs, Setup

USUAL_NOISE = 0.02
CHANGE_COST = 0.001  # a setting that does nothing is better left alone
CLIMBS = 4
TAILS = 3  # degrees of freedom
IDLE_EFFECT = 0.015
PAIR_BLAME = 0.2  # against one setting's
LEAST_PROMISE = 0.0002  # of expected improvement, below which the search is over
_AS_IT_IS = ""


class Searcher(Protocol):
    @property
    def surveyed(self) -> bool:
        """Whether each knob has been tried."""

    def ask(self, count: int) -> list[Setup]: ...

    def tell(self, setup: Setup, score: float | None, lane: int = 0, eligible: bool = True) -> None:
        """No score is a crash. A set-up that is not eligible informs the search, but cannot win."""

    def bar(self, setup: Setup) -> None: ...

    def ranking(self) -> list[Setup]:
        """The set-ups that may win, best first."""

    def predict(self, setup: Setup) -> float: ...

    def effects(self, setup: Setup, before: Setup) -> dict[str, float]:
        """For each knob that differs, the logarithm of what its change is thought to give."""


class Search:
    def __init__(self, knobs: Sequence[Knob], seed: int = 0, known: Sequence[Setup] = ()) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.knobs, self.known, self.unturned = knobs, deque(known), deque(knobs)
        self.space: dict[str, optuna.distributions.BaseDistribution] = {
            knob.name: optuna.distributions.CategoricalDistribution([_AS_IT_IS, *knob.choices]) for knob in knobs
        }
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=0)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.samples: list[tuple[Setup, int, float]] = []
        self.counts: Counter[Setup] = Counter()
        self.crashed: list[Setup] = []
        self.barred: set[Setup] = set()
        self._model: Effects | None = None
        self._ranking: list[Setup] | None = None

    def tell(self, setup: Setup, score: float | None, lane: int = 0, eligible: bool = True) -> None:
        from optuna.trial import create_trial

        if score is None:
            self.crashed.append(setup)
            # The crash may be its company's fault, so a setting that has never worked gets a launch of its own.
            worked = {pair for other in self.counts for pair in other.choices}
            new = [pair for pair in setup.choices if pair not in worked]
            self.known.extend([Setup(tuple(new))] if len(new) == 1 else [])
        else:
            self.samples.append((setup, lane, math.log(score)))
            self.counts[setup] += 1
            self._model = self._ranking = None
        if score is None or not eligible:
            self.bar(setup)
        params = dict.fromkeys(self.space, _AS_IT_IS) | dict(setup.choices)
        self.study.add_trial(create_trial(params=params, distributions=self.space, value=score or 0.0))

    def bar(self, setup: Setup) -> None:
        self.barred.add(setup)
        self._ranking = None

    @property
    def surveyed(self) -> bool:
        return not (self.known or self.unturned)

    @property
    def model(self) -> Effects:
        self._model = self._model or Effects(self.samples, self._noise())
        return self._model

    def _noise(self) -> float:
        """Between launches of one set-up, drawn towards the usual figure while there are few."""
        groups: dict[Setup, list[float]] = {}
        for setup, _, log in self.samples:
            groups.setdefault(setup, []).append(log)
        squares = sum(len(logs) * statistics.pvariance(logs) for logs in groups.values() if len(logs) > 1)
        return math.sqrt((3 * USUAL_NOISE**2 + squares) / (3 + len(self.samples) - len(groups)))

    def _worth(self, setups: Sequence[Setup]) -> Array:
        return self.model.means(setups) - CHANGE_COST * np.array([len(setup.choices) for setup in setups])

    def ranking(self) -> list[Setup]:
        if self._ranking is None:
            setups = [setup for setup in self.counts if setup not in self.barred] or [Setup()]
            self._ranking = [setups[index] for index in np.argsort(-self._worth(setups), kind="stable")]
        return self._ranking

    def best(self) -> Setup:
        return self.ranking()[0]

    def predict(self, setup: Setup) -> float:
        return math.exp(self.model.means([setup])[0])

    def effects(self, setup: Setup, before: Setup) -> dict[str, float]:
        old, new = dict(before.choices), dict(setup.choices)
        changed = [name for name in old | new if old.get(name) != new.get(name)]
        return {
            name: math.log(self.predict(setup) / self.predict(setup.turned(name, old.get(name)))) for name in changed
        }

    def ask(self, count: int) -> list[Setup]:
        asked: list[Setup] = []
        while len(asked) < count and (setup := self._planned(asked) or self._most_promising(asked)):
            asked.append(setup)
        return asked

    def _planned(self, asked: list[Setup]) -> Setup | None:
        while self.known or self.unturned:
            if self.known:
                setup = self.known.popleft()
            else:
                knob = self.unturned.popleft()
                setup = self.best().turned(knob.name, next(iter(knob.choices)))
            if setup not in (*self.counts, *self.barred, *asked):
                return setup
        return None

    def _most_promising(self, asked: list[Setup]) -> Setup | None:
        """It climbs, since one launch that turns several harmless knobs tries all of their pairs at once."""
        if not self.knobs:
            return None
        best, survival = self.best(), self._survival()
        centres, found, most = [best, self._lean(best), self._proposal()], None, LEAST_PROMISE
        for _ in range(CLIMBS):
            near = (c.turned(k.name, label) for c in centres for k in self.knobs for label in (None, *k.choices))
            setups = [
                setup
                for setup in dict.fromkeys(near)
                if setup != best and setup not in self.barred and setup not in asked
            ]
            if not setups or (promise := self._promise(setups, best) * list(map(survival, setups))).max() <= most:
                break
            found, most = setups[int(promise.argmax())], promise.max()
            centres = [found]
        return found

    def _lean(self, setup: Setup) -> Setup:
        """Without the settings that seem to do nothing. They may be what stands in a better one's way."""
        effects = self.effects(setup, Setup())
        return Setup(tuple(pair for pair in setup.choices if effects[pair[0]] > IDLE_EFFECT))

    def _promise(self, setups: Sequence[Setup], best: Setup) -> Array:
        """The expected improvement, with the prior's heavy tails. A set-up measured often has little more to tell."""
        from scipy.stats import t

        gains = self._worth(setups) - self._worth([best])[0]
        doubts = np.maximum(self.model.doubts(setups, best), 1e-9)
        z = gains / doubts
        expected = gains * t.cdf(z, TAILS) + doubts * (TAILS + z**2) / (TAILS - 1) * t.pdf(z, TAILS)
        return expected / np.array([1 + self.counts[setup] for setup in setups])

    def _proposal(self) -> Setup:
        from optuna.trial import TrialState

        trial = self.study.ask(self.space)
        self.study.tell(trial, state=TrialState.FAIL)  # which TPE ignores; what is launched is told afterwards
        return Setup.of({name: label or None for name, label in trial.params.items()})

    def _survival(self) -> Callable[[Setup], float]:
        """A set-up's chance to launch. A crash's blame is shared by its settings, and pairs, that have never worked."""
        worked = {part for setup in self.counts for part in _parts(setup)}
        crashes = Counter(part for setup in self.crashed for part in _parts(setup))
        blames = []
        for setup in self.crashed:
            own = {p: crashes[p] ** 2 * (1 if len(p) == 1 else PAIR_BLAME) for p in _parts(setup) if p not in worked}
            blames.append({part: weight / sum(own.values()) for part, weight in own.items()})

        def chance(setup: Setup) -> float:
            if sum((pair,) not in worked for pair in setup.choices) > 1:
                return 0.0  # a crash could not be put down to either
            parts = set(_parts(setup))
            return math.prod(max(0.0, 1 - sum(w for part, w in blame.items() if part in parts)) for blame in blames)

        return chance


def _parts(setup: Setup) -> list[Pairs]:
    return [*combinations(setup.choices, 1), *combinations(setup.choices, 2)]
