"""A made-up engine, for running the real tuning loop thousands of launches at a time.

The landscape was fixed before the search was written. Its best set-up is 30% faster than the baseline. Two of its
gains need two settings together, one setting is a trap, and three combinations crash.
"""

import itertools
import math
import random

from llmdyno.tune.measurements import Measurement
from llmdyno.tune.space import Choice, Knob, Setup

SIZES = {"seqs": 4, "tokens": 4, "share": 2, "kv": 1, "backend": 3, "aiter": 1, "blas": 1, "graphs": 3, "draft": 2}
SIZES |= {"stream": 2, "block": 2}
EFFECTS = {
    (("seqs", 1),): 0.02,
    (("seqs", 2),): 0.06,
    (("seqs", 3),): 0.04,
    (("seqs", 4),): -0.03,
    (("tokens", 1),): -0.08,
    (("tokens", 3),): 0.03,
    (("tokens", 4),): 0.01,
    (("seqs", 2), ("tokens", 3)): 0.03,
    (("backend", 1),): 0.04,
    (("backend", 2),): -0.02,
    (("backend", 3),): -0.15,
    (("backend", 2), ("aiter", 1)): 0.10,
    (("graphs", 1),): -0.35,
    (("graphs", 2),): 0.06,
    (("draft", 1),): 0.03,
    (("draft", 2),): -0.10,
    (("draft", 1), ("graphs", 2)): -0.07,
    (("blas", 1),): -0.04,
}
CRASHES = [(("share", 2),), (("kv", 1), ("backend", 2)), (("graphs", 3), ("seqs", 2))]
BEST_GAIN = 0.30
NOISE = 0.02
START_S, WINDOW_S, CRASH_S = 60, 30, 40


def _effect(values):
    if any(all(pair in values for pair in crash) for crash in CRASHES):
        return None
    return sum(size for needs, size in EFFECTS.items() if all(pair in values for pair in needs))


def _largest_effect():
    names = sorted({name for needs in EFFECTS for name, _ in needs})
    every = itertools.product(*([(name, value) for value in range(SIZES[name] + 1)] for name in names))
    return max(_effect(set(values)) or 0 for values in every)


_SCALE = math.log(1 + BEST_GAIN) / _largest_effect()


def knobs(seed):
    """In an order of the seed's own, so that the order tells the search nothing."""
    rng = random.Random(f"order {seed}")
    labels = {name: rng.sample(range(1, size + 1), size) for name, size in SIZES.items()}
    return [
        Knob(name, {str(value): Choice() for value in labels[name]}) for name in rng.sample(list(SIZES), len(SIZES))
    ]


def speed(setup, flat=False):
    """The true speed over the baseline's, or None for a crash."""
    effect = _effect({(name, int(value)) for name, value in setup.choices})
    return None if effect is None else 1.0 if flat else math.exp(_SCALE * effect)


class SimulatedBench:
    def __init__(self, seed, truth=speed, lanes=1):
        self.rng, self.truth, self.lanes = random.Random(seed), truth, lanes
        self.spent = 0.0
        self.steps = []

    def launch(self, request):
        if (true := self.truth(request.setup)) is None:
            return Measurement(None, CRASH_S, failure="gpu-out-of-memory")
        figure = 1000 * true * math.exp(self.rng.gauss(0, NOISE))
        weak = request.floor is not None and figure < request.floor
        seconds = START_S + WINDOW_S / true / (2 if weak else 1)
        return Measurement(figure, seconds, ended_early=weak, quality={"forced": [-1.0], "greedy": []})

    def measure(self, requests, seconds):
        results = list(map(self.launch, requests))
        lanes = [
            sum(m.seconds for r, m in zip(requests, results, strict=True) if r.lane == n) for n in range(self.lanes)
        ]
        self.spent += max(lanes)
        self.steps.append(requests)
        return results


class RandomSearch:
    """The peer: uniform draws, and the best single figure wins. It runs inside the same loop, gates and budget."""

    surveyed = True

    def __init__(self, knobs, seed):
        self.knobs, self.rng, self.figures, self.barred = knobs, random.Random(seed), {}, set()

    def ask(self, count):
        draws = [{knob.name: self.rng.choice([None, *knob.choices]) for knob in self.knobs} for _ in range(count)]
        return [Setup.of(draw) for draw in draws]

    def tell(self, setup, score, lane=0, eligible=True):
        if score is not None:
            self.figures.setdefault(setup, []).append(math.log(score))

    def bar(self, setup):
        self.barred.add(setup)

    def predict(self, setup):
        return math.exp(sum(self.figures[setup]) / len(self.figures[setup]))

    def ranking(self):
        return sorted((s for s in self.figures if s not in self.barred), key=self.predict, reverse=True) or [Setup()]

    def effects(self, setup, before):
        return {}
