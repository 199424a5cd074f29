"""The whole tuning loop on a made-up engine with 2% noise: false claims, the share of the best gain, and a peer.

python benchmarks/tune_simulation.py [--landscape held-out|practice] [--runs N] [--first-seed N] [--budget SECONDS]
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
from tests.tune.landscape import HELD_OUT, PRACTICE, RandomSearch, SimulatedLauncher

LANDSCAPES = {"held-out": HELD_OUT, "practice": PRACTICE}


def tune(landscape, seed, budget, searcher=Search, flat=False):
    tuner = Tuner(SimulatedLauncher(seed, partial(landscape.speed, flat=flat)), TuneOptions(budget_s=budget))
    tuner.run({"settings": partial(tune_settings, search=searcher(landscape.knobs(seed), seed))})
    return tuner


def reached(landscape, tuner):
    """Of the best gain, by the true speed of what the run hands over."""
    return (landscape.speed(tuner.best) - 1) / landscape.best_gain if tuner.confirmed else 0.0


def idle_settings(landscape, winner):
    """Those without which it would be no slower."""
    speed = landscape.speed(winner)
    return sum((landscape.speed(winner.turned(name, None)) or 0) >= speed for name, _ in winner.choices)


def one_seed(landscape, seed, budget):
    ours = tune(landscape, seed, budget)
    flat = tune(landscape, seed, budget, flat=True)
    row = {
        "seed": seed,
        "share": reached(landscape, ours),
        "random_share": reached(landscape, tune(landscape, seed, budget, RandomSearch)),
        "false_claim": flat.confirmed,
        "launches": len(ours.history.trials),
        "of_budget": ours.launcher.spent / budget,
        "flat_of_budget": flat.launcher.spent / budget,
    }
    if ours.confirmed:
        low, high = ours.final.interval
        row["interval_holds"] = low <= landscape.speed(ours.best) <= high
        row["idle_settings"] = idle_settings(landscape, ours.best)
    print(json.dumps(row), flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--landscape", choices=LANDSCAPES, default="held-out")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=8000)
    parser.add_argument("--budget", type=float, default=3 * 3600)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.runs)
    rows = [one_seed(LANDSCAPES[given.landscape], seed, given.budget) for seed in seeds]

    def mean(name):
        return statistics.fmean(row[name] for row in rows if name in row)

    figures = {
        "runs": given.runs,
        "false_claims": mean("false_claim"),
        "runs_at_90_percent": statistics.fmean(row["share"] >= 0.9 for row in rows),
        "mean_share_of_best_gain": mean("share"),
        "random_mean_share_of_best_gain": mean("random_share"),
        "intervals_that_hold_the_truth": mean("interval_holds"),
        "idle_settings_in_a_winner": mean("idle_settings"),
        "mean_launches": mean("launches"),
        "mean_of_budget": mean("of_budget"),
        "most_of_budget": max(max(row["of_budget"], row["flat_of_budget"]) for row in rows),
    }
    print(json.dumps(figures, indent=1))
    met = figures["false_claims"] <= 0.05 and figures["runs_at_90_percent"] >= 0.8
    sys.exit(0 if met and mean("share") >= mean("random_share") else "A target was missed.")


if __name__ == "__main__":
    main()
