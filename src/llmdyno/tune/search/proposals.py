"""Which settings to try next.

First come earlier runs' winners, then each knob's likeliest value on top of the best so far. After that Optuna's TPE
proposes variants, which compete with the best one's neighbours for the highest expected improvement.
"""

import math
import statistics
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Protocol

import numpy as np

from llmdyno.tune.search.effects import Array, Effects
from llmdyno.tune.space import Knob, Pairs, Variant

USUAL_NOISE = 0.02
CHANGE_COST = 0.001  # a setting that does nothing is better left alone
CLIMBS = 4
TAILS = 3  # degrees of freedom
IDLE_EFFECT = 0.015
NO_EFFECT, MOST_SHED = 0.005, 0.03  # a winner sheds what gives less than the first, and never more than the second
SHED_WITHIN, TRY_WITHIN = 1.5, 2.5  # standard deviations of a loss that may be noise
SURE_WITHIN = 3  # standard deviations
PAIR_BLAME = 0.2  # against one setting's
LEAST_IMPROVEMENT = 0.0002  # expected; below it the search is over
_AS_IT_IS = ""


class Searcher(Protocol):
    @property
    def has_tried_each_knob(self) -> bool:
        """Whether each knob has been tried."""

    def ask(self, count: int) -> list[Variant]: ...

    def tell(self, variant: Variant, score: float | None, card_group: int = 0, eligible: bool = True) -> None:
        """No score is a crash. A variant that is not eligible informs the search, but cannot win."""

    def bar(self, variant: Variant) -> None: ...

    def without_scores(self) -> "Searcher":
        """A search that goes on with what this one has not tried."""

    def ranking(self) -> list[Variant]:
        """The variants that may win, best first."""

    def lean(self, variant: Variant) -> Variant:
        """The fewest of its settings that have been launched, and were as fast."""

    def leaner(self, variant: Variant) -> Variant:
        """Without the settings that may well do nothing. Only a launch can tell."""

    def predict(self, variant: Variant) -> float: ...

    def effects(self, variant: Variant, before: Variant) -> dict[str, float]:
        """For each knob that differs, the logarithm of what its change is thought to give."""


class Search:
    def __init__(
        self,
        knobs: Sequence[Knob],
        seed: int = 0,
        known: Sequence[Variant] = (),
        rooms: Mapping[str, float] | None = None,
        least_gain: float = 0.0,
    ) -> None:
        """`rooms` bounds the share of the baseline's time that a knob can save. Less than `least_gain` is not kept."""
        import optuna

        self.seed, self.rooms, self.least_gain = seed, rooms or {}, least_gain
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.knobs, self.known, self.unturned = knobs, deque(known), list(knobs)
        self.space: dict[str, optuna.distributions.BaseDistribution] = {
            knob.name: optuna.distributions.CategoricalDistribution([_AS_IT_IS, *knob.choices]) for knob in knobs
        }
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=0)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.samples: list[tuple[Variant, int, float]] = []
        self.counts: Counter[Variant] = Counter()
        self.crashed: list[Variant] = []
        self.barred: set[Variant] = set()
        self._model: Effects | None = None
        self._ranking: list[Variant] | None = None

    def tell(self, variant: Variant, score: float | None, card_group: int = 0, eligible: bool = True) -> None:
        from optuna.trial import create_trial

        if score is None:
            self.crashed.append(variant)
            # The crash may be its company's fault, so a setting that has never worked gets a launch of its own.
            worked = {pair for other in self.counts for pair in other.choices}
            new = [pair for pair in variant.choices if pair not in worked]
            self.known.extend([Variant(tuple(new))] if len(new) == 1 else [])
        else:
            self.samples.append((variant, card_group, math.log(score)))
            self.counts[variant] += 1
            self._model = self._ranking = None
        if score is None or not eligible:
            self.bar(variant)
        params = dict.fromkeys(self.space, _AS_IT_IS)
        for knob in self.knobs:  # another release may have launched values that have no trial today
            params |= {name: label for name, label in variant.choices if name == knob.name and label in knob.choices}
        self.study.add_trial(create_trial(params=params, distributions=self.space, value=score or 0.0))

    def bar(self, variant: Variant) -> None:
        self.barred.add(variant)
        self._ranking = None

    def without_scores(self) -> "Search":
        search = Search(self.knobs, self.seed, self.known, self.rooms, self.least_gain)
        search.unturned, search.barred = list(self.unturned), set(self.barred)
        return search

    @property
    def has_tried_each_knob(self) -> bool:
        return not (self.known or self._unturned_knobs())

    def open_knobs(self) -> list[Knob]:
        """Those that may still gain something. What they could save weighs more as the rest gets faster."""
        gain = max(1.0, self.predict(self.best()) / self.predict(Variant()))
        return [knob for knob in self.knobs if self.rooms.get(knob.name, math.inf) * gain >= self.least_gain / 2]

    def _unturned_knobs(self) -> list[Knob]:
        return [knob for knob in self.open_knobs() if knob in self.unturned]

    @property
    def model(self) -> Effects:
        self._model = self._model or Effects(self.samples, self._noise())
        return self._model

    def _noise(self) -> float:
        """Between launches of one variant, drawn towards the usual figure while there are few."""
        groups: dict[Variant, list[float]] = {}
        for variant, _, log in self.samples:
            groups.setdefault(variant, []).append(log)
        squares = sum(len(logs) * statistics.pvariance(logs) for logs in groups.values() if len(logs) > 1)
        return math.sqrt((3 * USUAL_NOISE**2 + squares) / (3 + len(self.samples) - len(groups)))

    def _merit(self, variants: Sequence[Variant]) -> Array:
        return self.model.means(variants) - CHANGE_COST * np.array([len(variant.choices) for variant in variants])

    def ranking(self) -> list[Variant]:
        if self._ranking is None:
            variants = [variant for variant in self.counts if variant not in self.barred] or [Variant()]
            self._ranking = [variants[index] for index in np.argsort(-self._merit(variants), kind="stable")]
        return self._ranking

    def best(self) -> Variant:
        return self.ranking()[0]

    def predict(self, variant: Variant) -> float:
        return math.exp(self.model.means([variant])[0])

    def effects(self, variant: Variant, before: Variant) -> dict[str, float]:
        old, new = dict(before.choices), dict(variant.choices)
        changed = [name for name in old | new if old.get(name) != new.get(name)]
        return {
            name: math.log(self.predict(variant) / self.predict(variant.turned(name, old.get(name))))
            for name in changed
        }

    def lean(self, variant: Variant) -> Variant:
        parts = [other for other in self.ranking() if variant.includes(other)]
        losses, doubts = self._losses(parts, variant)
        allowed = np.clip(SHED_WITHIN * doubts, NO_EFFECT, MOST_SHED)
        as_good = [part for part, is_as_good in zip(parts, losses <= allowed, strict=True) if is_as_good]
        return min(as_good, key=lambda part: len(part.choices), default=variant)

    def leaner(self, variant: Variant) -> Variant:
        lean = variant
        while fewer := [other for other in _without_one(lean) if other not in self.barred]:
            losses, doubts = self._losses(fewer, variant)
            excess = losses - np.maximum(TRY_WITHIN * doubts, NO_EFFECT)
            if excess.min() > 0:
                break
            lean = fewer[int(excess.argmin())]
        return lean

    def _losses(self, parts: Sequence[Variant], whole: Variant) -> tuple[Array, Array]:
        """By how much each is slower, as a logarithm, and the standard deviation of that."""
        return self.model.means([whole]) - self.model.means(parts), self.model.deviations(parts, whole)

    def ask(self, count: int) -> list[Variant]:
        asked: list[Variant] = []
        while len(asked) < count:
            variant = self._planned(asked) or self._most_promising(asked)
            if variant is None:
                break
            asked.append(variant)
        return asked

    def _planned(self, asked: list[Variant]) -> Variant | None:
        while not self.has_tried_each_knob:
            if self.known:
                variant = self.known.popleft()
            else:
                knob = self._unturned_knobs()[0]
                self.unturned.remove(knob)
                variant = self.best().turned(knob.name, next(iter(knob.choices)))
            if variant not in (*self.counts, *self.barred, *asked):
                return variant
        return None

    def _most_promising(self, asked: list[Variant]) -> Variant | None:
        """It climbs, since one launch that turns several harmless knobs tries all of their pairs at once."""
        if not self.open_knobs():
            return None
        best, survival = self.best(), self._survival()
        centres = [best, self._without_idle_settings(best), self._proposal()]
        excluded = {best, *self.barred, *asked, *(self.counts if self._all_fall_short() else ())}
        found, most = None, LEAST_IMPROVEMENT
        for _ in range(CLIMBS):
            variants = self._neighbours(centres, excluded)
            if not variants:
                break
            improvements = self._expected_improvement(variants, best) * list(map(survival, variants))
            if improvements.max() <= most:
                break
            found, most = variants[int(improvements.argmax())], improvements.max()
            centres = [found]
        return found

    def _all_fall_short(self) -> bool:
        """Whether surely nothing launched so far gains enough to be kept. Launching it again would decide nothing."""
        losses, doubts = self._losses(self.ranking(), Variant())
        return bool((SURE_WITHIN * doubts - losses).max() < math.log1p(self.least_gain))

    def _neighbours(self, centres: Sequence[Variant], excluded: set[Variant]) -> list[Variant]:
        """The centres, and whatever differs from one of them in one knob."""
        near, knobs = [], self.open_knobs()
        for centre in centres:
            for knob in knobs:
                near += [centre.turned(knob.name, label) for label in (None, *knob.choices)]
        return [variant for variant in dict.fromkeys(near) if variant not in excluded]

    def _without_idle_settings(self, variant: Variant) -> Variant:
        """Without the settings that seem to do nothing. They may be what stands in a better one's way."""
        effects = self.effects(variant, Variant())
        return Variant(tuple(pair for pair in variant.choices if effects[pair[0]] > IDLE_EFFECT))

    def _expected_improvement(self, variants: Sequence[Variant], best: Variant) -> Array:
        """The expected improvement, with the prior's heavy tails. A variant measured often has little more to tell."""
        from scipy.stats import t

        gains = self._merit(variants) - self._merit([best])[0]
        deviations = np.maximum(self.model.deviations(variants, best), 1e-9)
        z = gains / deviations
        expected = gains * t.cdf(z, TAILS) + deviations * (TAILS + z**2) / (TAILS - 1) * t.pdf(z, TAILS)
        return expected / np.array([1 + self.counts[variant] for variant in variants])

    def _proposal(self) -> Variant:
        from optuna.trial import TrialState

        trial = self.study.ask(self.space)
        self.study.tell(trial, state=TrialState.FAIL)  # which TPE ignores; what is launched is told afterwards
        return Variant.of({knob.name: trial.params[knob.name] or None for knob in self.open_knobs()})

    def _survival(self) -> Callable[[Variant], float]:
        """A variant's chance to launch. A crash is blamed on its settings, and pairs, that have never worked."""
        worked = {part for variant in self.counts for part in _parts(variant)}
        crashes = Counter(part for variant in self.crashed for part in _parts(variant))
        blames = []
        for variant in self.crashed:
            own = {}
            for part in _parts(variant):
                if part not in worked:
                    own[part] = crashes[part] ** 2 * (1 if len(part) == 1 else PAIR_BLAME)
            blames.append({part: weight / sum(own.values()) for part, weight in own.items()})

        def chance(variant: Variant) -> float:
            if sum((pair,) not in worked for pair in variant.choices) > 1:
                return 0.0  # a crash could not be put down to either
            parts = set(_parts(variant))
            return math.prod(max(0.0, 1 - sum(w for part, w in blame.items() if part in parts)) for blame in blames)

        return chance


def _without_one(variant: Variant) -> list[Variant]:
    return [variant.turned(name, None) for name, _ in variant.choices]


def _parts(variant: Variant) -> list[Pairs]:
    return [*combinations(variant.choices, 1), *combinations(variant.choices, 2)]
