"""How often the verdicts are wrong, under seeded noise whose truth is known.

python benchmarks/noise_simulation.py [TRIALS]
"""

import sys
from collections import Counter

import numpy as np

from llmdyno.analysis.soundness import Conduct, allowed, find_fault
from llmdyno.analysis.statistics import StoppingRule, compare_samples

LEVELS = (0.01, 0.03, 0.10)
GATE_MODELS = 20


def two_speeds(random, shape, slow_share):
    """Each launch is fast or slow for its whole life, with a little jitter around either speed."""
    slow = (random.random(shape) < slow_share) - slow_share
    return -0.98 * slow / np.sqrt(slow_share * (1 - slow_share)) + 0.2 * random.standard_normal(shape)


# Each has a standard deviation of 1.
NOISES = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "heavy-tailed": lambda random, shape: random.standard_t(3, shape) / np.sqrt(3),
    "two-speed 50:50": lambda random, shape: two_speeds(random, shape, 0.5),
    "two-speed 80:20": lambda random, shape: two_speeds(random, shape, 0.2),
}


def fixed(baseline, candidate):
    return compare_samples(baseline[:5], candidate[:5])


def stopping(baseline, candidate):
    return StoppingRule().decide(lambda count: (baseline[:count], candidate[:count]))


def gate(baseline, candidate):
    return StoppingRule(family=GATE_MODELS).decide(lambda count: (baseline[:5], candidate[:count]))


def simulate(rule, noise, level, truth, trials):
    """The share of trials with each verdict, with it by 10 launches, and whose interval covers the truth."""
    random = np.random.default_rng([list(NOISES).index(noise), round(level * 1000), round(truth * 1000)])
    figures = 100 * np.exp(level * NOISES[noise](random, (trials, 2, 20))) * np.array([[1], [truth]])
    counts = Counter()
    for baseline, candidate in figures.tolist():
        outcome = rule(baseline, candidate)
        counts[outcome.verdict] += 1
        counts[f"{outcome.verdict} by 10"] += outcome.launches[1] <= 10
        counts["different"] += outcome.verdict in ("faster", "slower")
        counts["covered"] += outcome.interval[0] <= truth <= outcome.interval[1]
        counts["launches"] += outcome.launches[1]
    return Counter({name: count / trials for name, count in counts.items()})


def correlated(random, noise, level, trials, metrics):
    """Figures by trial, metric, side and launch. A launch's metrics share half of their noise."""
    shared = NOISES[noise](random, (trials, 1, 2, 20))
    own = NOISES[noise](random, (trials, metrics, 2, 20))
    return 100 * np.exp(level * (shared + own) / np.sqrt(2))


def judge_point(rule, metrics, stored):
    """As a batch does: every metric is judged at each look, until all are clear at once."""
    for count in rule.looks:
        outcomes = [rule.judge(a[:5] if stored else a[:count], b[:count]) for a, b in metrics]
        if all(outcome.verdict != "inconclusive" for outcome in outcomes):
            break
    return outcomes


def simulate_metrics(noise, level, truth, trials, points=1, stored=True, repeat=None):
    """Three speeds, a constant accuracy and a count of errors that is mostly 0. `truth` moves the first speed."""
    random = np.random.default_rng([list(NOISES).index(noise), round(level * 1000), round(truth * 1000), points])
    speeds = correlated(random, noise, level, trials, 3)
    speeds[:, 0, 1] *= truth
    accuracy, errors = np.full((trials, 1, 2, 20), 0.75), random.poisson(0.3, (trials, 1, 2, 20))
    # Where less is better, the negative is judged: only the words of the verdicts depend on the direction.
    figures = np.concatenate([speeds, accuracy, -errors], axis=1)
    rule = StoppingRule(family=5 * points, max_launches=repeat or 20, first_look=repeat or 5)
    counts = Counter()
    for metrics in figures.tolist():
        outcomes = judge_point(rule, metrics, stored)
        counts["any slower"] += any(outcome.verdict == "slower" for outcome in outcomes)
        counts["any different"] += any(outcome.differs for outcome in outcomes)
        counts["caught"] += outcomes[0].verdict == "slower"
    return Counter({name: count / trials for name, count in counts.items()})


def simulate_judging_again(noise, trials):
    """Equal set-ups stop by one metric and are then judged on another. The share that is called different."""
    random = np.random.default_rng([list(NOISES).index(noise), 7])
    rule, wrong = StoppingRule(), 0
    for first, second in correlated(random, noise, 0.10, trials, 2).tolist():
        count = stopping(*first).launches[1]
        wrong += rule.judge(second[0][:count], second[1][:count]).differs
    return wrong / trials


def simulate_conduct(truth, trials, length_noise=0.0, crashes=(0, 0)):
    """The verdicts once the rule on failing sides has had its say. `crashes` is each side's chance a launch."""
    random = np.random.default_rng([round(truth * 1000), 11])
    figures = 100 * np.exp(0.01 * random.standard_normal((trials, 2, 20))) * np.array([[1], [truth]])
    lengths = 200 * np.exp(length_noise * random.standard_normal((trials, 2, 20)))
    counts = Counter()
    for sides, side_lengths in zip(figures.tolist(), lengths.tolist(), strict=True):
        outcome = stopping(*sides)
        count = outcome.launches[1]
        conducts = [
            Conduct(
                own[:count],
                faults=["crash"] * random.negative_binomial(count, 1 - chance),
                reply_lengths=replies[:count],
            )
            for own, replies, chance in zip(sides, side_lengths, crashes, strict=True)
        ]
        counts[outcome.verdict if allowed(outcome.verdict, find_fault(*conducts)) else "void"] += 1
    return Counter({name: count / trials for name, count in counts.items()})


def several_metrics(trials):
    missed = False
    print(f"\nFive metrics at once, {trials} trials a case. False alarms are of all verdicts together.")
    print("noise            level  gate of 1  gate of 20  A/B different  with --repeat 3  -5% caught by the gate of 1")
    for noise in NOISES:
        for level in LEVELS:
            one = simulate_metrics(noise, level, 1, trials)["any slower"]
            many = 1 - (1 - simulate_metrics(noise, level, 1, trials, GATE_MODELS)["any slower"]) ** GATE_MODELS
            both_ways = simulate_metrics(noise, level, 1, trials, stored=False)["any different"]
            few = simulate_metrics(noise, level, 1, trials, stored=False, repeat=3)["any different"]
            caught = simulate_metrics(noise, level, 0.95, trials)["caught"]
            print(f"{noise:<17}{level:>5.0%}{one:>11.1%}{many:>12.1%}{both_ways:>15.1%}{few:>17.1%}{caught:>12.1%}")
            missed |= max(one, many, both_ways, few) > 0.06
    again = max(simulate_judging_again(noise, trials) for noise in NOISES)
    print(f"Judged again on another metric, equal set-ups are called different at most {again:.1%} of the time.")
    return missed or again > 0.06


def failing_sides(trials):
    missed = False
    print("\nWith the rule on sides that fail, at 1% normal noise")
    print("case                                   A/A same  -5% caught  +5% called faster")
    for title, healthy, conduct in (
        ("sound, replies of a set length", True, {}),
        ("sound, launches' replies vary by 5%", True, {"length_noise": 0.05}),
        ("sound, launches' replies vary by 10%", True, {"length_noise": 0.10}),
        ("both crash in 1 launch of 100", False, {"crashes": (0.01, 0.01)}),
        ("B crashes in 1 launch of 3", False, {"crashes": (0, 1 / 3)}),
    ):
        equal, slower, faster = (simulate_conduct(truth, trials, **conduct) for truth in (1, 0.95, 1.05))
        print(f"{title:<37}{equal['same']:>10.2%}{slower['slower']:>12.2%}{faster['faster']:>19.2%}")
        missed |= healthy and min(equal["same"], slower["slower"], faster["faster"]) < 0.99
    return missed


def main(trials):
    missed = False
    print(f"{trials} trials a case. A/A: equal set-ups. -5%: the candidate is 5% slower.")
    print("rule      noise            level  A/A different  worst coverage  A/A same  -5% caught  A/A launches")
    for rule in (fixed, stopping):
        for noise in NOISES:
            for level in LEVELS:
                equal, slower = (simulate(rule, noise, level, truth, trials) for truth in (1, 0.95))
                coverage = min(equal["covered"], slower["covered"])
                print(
                    f"{rule.__name__:<10}{noise:<17}{level:>5.0%}{equal['different']:>15.2%}{coverage:>16.2%}"
                    f"{equal['same']:>10.1%}{slower['slower']:>12.1%}{equal['launches']:>14.1f}"
                )
                missed |= equal["different"] > 0.06 or coverage < 0.93
                if (noise, level) == ("normal", 0.01):
                    same, caught = equal["same by 10"], slower["slower by 10"]
                    print(f"{'':10}within 10 launches: same {same:.2%}, caught {caught:.2%}")
                    missed |= same < 0.90 or caught < 0.95
    print(f"\nA gate over {GATE_MODELS} models, against 5 stored launches each")
    print("noise            level  nights with a false alarm  A/A same  -5% caught  -10% caught")
    for noise in NOISES:
        for level in LEVELS:
            equal, small, large = (simulate(gate, noise, level, truth, trials) for truth in (1, 0.95, 0.9))
            nights = 1 - (1 - equal["slower"]) ** GATE_MODELS
            print(
                f"{noise:<17}{level:>5.0%}{nights:>27.1%}{equal['same']:>10.1%}{small['slower']:>12.1%}{large['slower']:>13.1%}"
            )
            missed |= nights > 0.06
    missed |= several_metrics(trials // 2)
    missed |= failing_sides(trials)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000))
