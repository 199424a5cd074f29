import importlib.util
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import llmdyno
from llmdyno.analysis.statistics import (
    StoppingRule,
    _rank_chance,
    compare_figures,
    compare_samples,
    interleaved,
    mean_interval,
)
from tests.support.cli import REPOSITORY

spec = importlib.util.spec_from_file_location("noise_simulation", REPOSITORY / "benchmarks/noise_simulation.py")
simulation = importlib.util.module_from_spec(spec)
spec.loader.exec_module(simulation)

QUIET = [100, 100.5, 99.5, 100.2, 99.8]
samples = st.lists(st.integers(500, 2000), min_size=3, max_size=12, unique=True)


def scaled(values, factor):
    return [value * factor for value in values]


@given(samples, samples)
def test_the_interval_is_welchs_on_logarithms(baseline, candidate):
    expected = stats.ttest_ind(np.log(candidate), np.log(baseline), equal_var=False).confidence_interval(0.96)
    outcome = llmdyno.compare_samples(baseline, candidate)
    assert outcome.interval == pytest.approx(np.exp(expected))
    assert outcome.ratio == pytest.approx(stats.gmean(candidate) / stats.gmean(baseline))


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        (scaled(QUIET, 1.05), "faster"),
        (scaled(QUIET, 0.95), "slower"),
        (scaled(QUIET, 1.015), "same"),  # real, and too small to matter
        (scaled(QUIET, 1.028), "inconclusive"),
        ([60, 140, 75, 120, 80], "inconclusive"),
    ],
)
def test_verdicts(candidate, verdict):
    assert compare_samples(QUIET, candidate).verdict == verdict


def test_a_longer_latency_is_slower_and_keeps_its_ratio():
    outcome = compare_samples(QUIET, scaled(QUIET, 1.2), higher_is_better=False)
    assert (outcome.verdict, outcome.ratio) == ("slower", pytest.approx(1.2))


def test_two_launches_give_no_interval_however_far_apart():
    outcome = compare_samples([100, 100.1], scaled(QUIET, 9))
    assert (outcome.verdict, outcome.interval) == ("inconclusive", None)
    assert mean_interval([100, 101]) is None


def test_figures_without_spread():
    assert compare_samples([7, 7, 7], np.array([7, 7, 7])).verdict == "same"
    assert compare_samples([7, 7, 7], [14, 14, 14]).interval == pytest.approx((2, 2))


@pytest.mark.parametrize("bad", [[], [1, 2, 0], [1, 2, -1], [1, 2, math.nan], [1, 2, math.inf], [1, 2, None]])
def test_a_figure_that_is_no_measurement_is_refused(bad):
    with pytest.raises(ValueError, match="candidate"):
        compare_samples(QUIET, bad)


@pytest.mark.parametrize("count", [*range(3, 35), 100])
def test_one_set_ups_interval_is_students_or_barely_wider(count):
    logs = np.random.default_rng(count).normal(4, 0.05, count)
    exact = stats.t.ppf(0.975, count - 1) * stats.sem(logs)
    low, high = np.log(mean_interval(np.exp(logs).tolist()))
    assert (low + high) / 2 == pytest.approx(logs.mean())
    assert 0.999 <= (high - low) / 2 / exact <= 1.025


@given(st.lists(st.integers(1, 1000), min_size=8, max_size=16, unique=True))
def test_the_rank_test_is_mann_and_whitneys(values):
    expected = stats.mannwhitneyu(values[5:], values[:5], alternative="greater", method="exact").pvalue
    assert _rank_chance(values[:5], values[5:]) == pytest.approx(expected)


@pytest.mark.parametrize(("most", "looks"), [(3, [3]), (5, [5]), (8, [5, 8]), (20, [5, 10, 20]), (21, [5, 10, 20, 21])])
def test_looks(most, looks):
    assert StoppingRule(max_launches=most).looks == looks


def test_a_spent_budget_ends_the_looks():
    asked = []

    def measure(count):
        asked.append(count)
        return [60, 140, 75, 120, 80, 90, 110][:count], [65, 130, 70, 125, 85, 95, 100][:count]

    outcome = StoppingRule().decide(measure)
    assert (asked, outcome.verdict, outcome.launches) == ([5, 10], "inconclusive", (7, 7))


def test_a_large_family_can_still_raise_an_alarm_at_the_last_look():
    rule = StoppingRule(max_launches=5, family=1000)
    assert rule.judge(QUIET, scaled(QUIET, 0.5)).verdict == "slower"


def test_the_order_of_launches_cancels_a_steady_drift():
    order = interleaved(0, 5) + interleaved(5, 10)
    assert sum(slot for slot, side in enumerate(order) if side) == sum(range(20)) / 2


@pytest.mark.parametrize("rule", [simulation.fixed, simulation.stopping])
@pytest.mark.parametrize("noise", simulation.NOISES)
def test_error_rates(rule, noise):
    shares = simulation.simulate(rule, noise, 0.10, 1, 2000)
    assert shares["different"] <= 0.06
    assert shares["covered"] >= 0.93


@pytest.mark.parametrize("rule", [simulation.fixed, simulation.stopping])
def test_power_at_one_percent_noise(rule):
    assert simulation.simulate(rule, "normal", 0.01, 0.95, 2000)["slower by 10"] >= 0.95
    assert simulation.simulate(rule, "normal", 0.01, 1, 2000)["same by 10"] >= 0.90


def test_many_two_speed_cards_do_not_mean_many_false_alarms():
    alarms = simulation.simulate(simulation.gate, "two-speed 50:50", 0.10, 1, 4000)["slower"]
    assert alarms * simulation.GATE_MODELS <= 0.06


@pytest.mark.parametrize("repeat", [None, 3])
def test_several_metrics_share_one_allowance_of_false_alarms(repeat):
    shares = simulation.simulate_metrics("normal", 0.10, 1, 1000, stored=False, repeat=repeat)
    assert shares["any different"] <= 0.06


def test_figures_that_may_be_zero_get_welchs_interval_of_the_figures_themselves():
    before, after = [0, 3, 1, 2, 4], [5, 7, 6, 9, 4, 6]
    expected = stats.ttest_ind(after, before, equal_var=False).confidence_interval(0.96)
    found = compare_figures(before, after, higher_is_better=False)
    assert (found.verdict, found.ratio) == ("slower", pytest.approx(np.mean(after) / 2))
    assert found.interval == pytest.approx([1 + edge / 2 for edge in expected])
