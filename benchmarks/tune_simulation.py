"""The whole tuning loop on a made-up engine with 2% noise: false claims, the share of the best gain, and a peer.

python benchmarks/tune_simulation.py [--runs N] [--first-seed N] [--budget SECONDS]
"""

import argparse
import json
import statistics
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from llmdyno.tune.options import TuneOptions
from llmdyno.tune.search.loop import tune_settings
from llmdyno.tune.search.proposals import Search
from llmdyno.tune.tuner import Tuner
from tests.tune.landscape import BEST_GAIN, RandomSearch, SimulatedLauncher, knobs, speed


def tune(seed, budget, searcher=Search, flat=False):
    tuner = Tuner(SimulatedLauncher(seed, partial(speed, flat=flat)), TuneOptions(budget_s=budget))
    tuner.run({"settings": partial(tune_settings, search=searcher(knobs(seed), seed))})
    return tuner


def reached(tuner):
    """Of the best gain, by the true speed of what the run hands over."""
    return (speed(tuner.best) - 1) / BEST_GAIN if tuner.confirmed else 0.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--budget", type=float, default=3 * 3600)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.runs)
    flat = [tune(seed, given.budget, flat=True) for seed in seeds]
    ours = [tune(seed, given.budget) for seed in seeds]
    peer = [reached(tune(seed, given.budget, RandomSearch)) for seed in seeds]
    shares = list(map(reached, ours))
    claims = [tuner for tuner in ours if tuner.confirmed]
    figures = {
        "runs": given.runs,
        "false_claims": statistics.fmean(tuner.confirmed for tuner in flat),
        "mean_share_of_best_gain": statistics.fmean(shares),
        "median_share_of_best_gain": statistics.median(shares),
        "runs_at_90_percent": statistics.fmean(share >= 0.9 for share in shares),
        "random_mean_share_of_best_gain": statistics.fmean(peer),
        "runs_ahead_of_random": statistics.fmean(a > b for a, b in zip(shares, peer, strict=True)),
        "intervals_that_hold_the_truth": statistics.fmean(
            t.final.interval[0] <= speed(t.best) <= t.final.interval[1] for t in claims
        ),
        "mean_launches": statistics.fmean(len(tuner.history.trials) for tuner in ours),
        "most_of_budget": max(tuner.launcher.spent for tuner in (*flat, *ours)) / given.budget,
    }
    print(json.dumps(figures, indent=1))
    met = figures["false_claims"] <= 0.05 and figures["mean_share_of_best_gain"] >= max(0.9, statistics.fmean(peer))
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
