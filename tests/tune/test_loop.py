"""The loop itself, on a made-up engine whose true speeds are known."""

import itertools
import math
from dataclasses import replace
from functools import partial

import pytest

from llmdyno.analysis.statistics import compare_samples
from llmdyno.tune.confirming import confirm
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.quality import QualityCheck, Unmeasurable, distance
from llmdyno.tune.search.loop import tune_settings
from llmdyno.tune.search.proposals import Search
from llmdyno.tune.space import Choice, Knob, Variant
from llmdyno.tune.summary import summarise
from llmdyno.tune.tuner import Tuner
from llmdyno.worker.kernels.quality import score_in
from tests.tune import landscape
from tests.tune.landscape import SimulatedLauncher, crashed, measured_from

HOURS = 3600
TWO = [Knob(name, {"on": Choice()}) for name in "ab"]
A, B = Variant.of({"a": "on"}), Variant.of({"b": "on"})


def speeds(**gains):
    return lambda variant: math.prod(gains.get(name, 1) for name, _ in variant.choices)


def tune(launcher, knobs=TWO, budget=3 * HOURS, known=(), **options):
    tuner = Tuner(launcher, TuneOptions(budget_s=budget, **options))
    tuner.run({"settings": partial(tune_settings, search=Search(knobs, 0, known))})
    return tuner


def state_of(tuner):
    return summarise(tuner).to_json()


def trials_of(tuner):
    return [(trial.spec, trial.measured) for trial in tuner.history]


def altered(truth, change, card_groups=1):
    """A launcher whose every launch passes through `change(spec, measurement)`."""
    launcher = SimulatedLauncher(0, truth, card_groups)
    launch = launcher.launch
    launcher.launch = lambda spec: change(spec, launch(spec))
    return launcher


@pytest.mark.slow
def test_the_landscape_is_as_stated_and_most_of_its_gain_is_found_within_the_budget():
    best = Variant.of({"seqs": "2", "tokens": "3", "backend": "2", "aiter": "1", "graphs": "2"})
    assert landscape.speed(best) == pytest.approx(1.3)
    tuner = tune(SimulatedLauncher(1), landscape.knobs(1))
    assert tuner.confirmed and landscape.speed(tuner.best) > 1.2 and tuner.launcher.spent <= 3 * HOURS


@pytest.mark.slow
def test_settings_that_do_nothing_give_no_claim():
    assert not any(tune(SimulatedLauncher(seed, speeds()), budget=HOURS).confirmed for seed in range(20))


def test_the_reported_gain_comes_from_the_last_launches_alone_and_shares_add_up():
    tuner = tune(SimulatedLauncher(0, speeds(a=1.5, b=1.2)))
    state = state_of(tuner)
    last = [(spec, measured) for spec, measured in trials_of(tuner) if spec.role == "final"]
    assert trials_of(tuner)[-len(last) :] == last
    assert [spec.variant == Variant() for spec, _ in last[:4]] == [True, False, False, True]
    sides = ([m.score for r, m in last if r.variant == variant] for variant in (Variant(), tuner.best))
    assert state["ratio"] == compare_samples(*sides).ratio and state["interval"][0] < 1.8 < state["interval"][1]
    [change] = state["changes"]
    share = math.log(1.5) / math.log(1.8)
    assert change["parts"] == pytest.approx({"a=on": share, "b=on": 1 - share}, abs=0.05)


@pytest.mark.parametrize("lucky", [{"search"}, {"search", "gate"}])
def test_a_gain_that_later_launches_do_not_repeat_is_not_handed_over(lucky):
    def flatter(spec, measured):
        return replace(measured, score=measured.score * (1.3 if spec.variant == A and spec.role in lucky else 1))

    state = state_of(tune(altered(speeds(), flatter), TWO[:1]))
    assert state["changes"][0]["kept"] == ("gate" in lucky)
    assert (state["confirmed"], state["ratio"], state["best_settings"]) == (False, 1.0, {})


@pytest.mark.parametrize("roles", [{"search", "gate"}, {"gate"}])
@pytest.mark.parametrize(
    "fault", [{"over_limit": 0.3}, {"quality": {"forced": [-1.5], "greedy": []}}, {"score": None, "failure": "unknown"}]
)
def test_the_fastest_setup_loses_if_it_misses_the_limits_is_wrong_or_crashes(fault, roles):
    def spoil(spec, measured):
        return replace(measured, **fault) if "a" in dict(spec.variant.choices) and spec.role in roles else measured

    tuner = tune(altered(speeds(a=2, b=1.2), spoil))
    assert tuner.confirmed and tuner.best == B


def failing(when, times=math.inf, cause="gpu-fault"):
    count = itertools.count()
    return lambda r, measured: measured_from(crashed(cause)) if when(r) and next(count) < times else measured


@pytest.mark.parametrize("role", ["gate", "final"])
@pytest.mark.parametrize(
    ("variant", "times", "cause", "confirmed"),
    [
        (A, 1, "gpu-fault", False),
        (A, 2, "gpu-fault", False),
        (A, 2, "disk-full", True),
        (Variant(), 2, "unknown", True),
    ],
)
def test_a_failed_launch_is_replaced_but_a_variant_that_crashes_more_than_the_baseline_is_no_gain(
    role, variant, times, cause, confirmed
):
    spoil = failing(lambda spec: (spec.role, spec.variant) == (role, variant), times, cause)
    state = state_of(tune(altered(speeds(a=2), spoil), TWO[:1], budget=HOURS))
    assert state["confirmed"] == confirmed
    if confirmed:
        assert min(state["final"]["launches"]) == 3 and state["crashes"] == []
    else:
        [change] = state["changes"]
        assert not change["kept"]
        assert change["reason"].startswith("2 " if times == 2 else "it failed in 1 of ")


@pytest.mark.parametrize("card_group", [0, 1])
def test_a_card_on_which_the_baseline_fails_is_left_out(card_group):
    tuner = tune(altered(speeds(a=2), failing(lambda spec: spec.card_group == card_group), card_groups=2))
    assert tuner.confirmed and tuner.history.dropped == {card_group: "gpu-fault"}
    assert sum(bool(spec.evaluate and m.score) for spec, m in trials_of(tuner) if spec.role == "baseline") == 2
    assert not tune(
        altered(speeds(a=2), failing(lambda spec: spec.card_group == card_group, 1), card_groups=2)
    ).history.dropped


MANY = [*TWO, *(Knob(name, dict.fromkeys("xyz", Choice())) for name in "cdefgh")]


def test_a_value_that_fails_the_evaluation_does_not_take_the_others_gain_with_it():
    def judge(spec, measured):
        evaluation = {"code": 0, "score": 0.5 if "b" in dict(spec.variant.choices) else 0.9}
        return replace(measured, quality={"evaluation": evaluation}) if spec.evaluate else measured

    tuner = tune(altered(speeds(a=1.3, b=1.15), judge), MANY, budget=HOURS)
    assert tuner.confirmed and {"a", "b"} & dict(tuner.best.choices).keys() == {"a"}


@pytest.mark.parametrize("cached", [True, False])
def test_a_leader_that_is_slow_to_start_does_not_end_the_run(cached):
    def compile_(spec, measured):
        cold = "b" in dict(spec.variant.choices) and not (cached and spec.variant in seen)
        seen.add(spec.variant)
        return replace(measured, seconds=400) if cold else measured

    seen = set()
    tuner = tune(altered(speeds(a=1.3, b=1.1), compile_), budget=HOURS)
    assert tuner.confirmed and dict(tuner.best.choices).keys() == {"a", "b"} and tuner.budget.remaining >= 0


def test_a_large_gain_is_confirmed_before_the_search_goes_on():
    roles = [spec.role for spec, _ in trials_of(tune(SimulatedLauncher(0, speeds(a=2)), MANY, budget=HOURS))]
    assert roles.index("gate") == 2 + len(MANY) and "search" in roles[roles.index("gate") :]


def test_a_setup_that_meets_the_limits_is_named_when_the_baseline_does_not():
    def late(spec, measured):
        return replace(measured, over_limit=0 if spec.variant == B else 0.5)

    state = state_of(tune(altered(speeds(b=0.9), late), known=[B], limits={"ttft": 1}))
    assert (state["confirmed"], state["limits_met"], state["within_limits"]) == (False, False, "b=on")


@pytest.mark.parametrize(
    ("line", "score"),
    [
        ("0.9", 0.9),
        ("91 %", 91),
        ("accuracy: .5", 0.5),
        ('{"acc": 1e-2}', 0.01),
        ("3 passed in 0.1s", None),
        ("", None),
    ],
)
def test_an_evaluations_score_is_read_from_its_last_line(line, score):
    assert score_in(line) == score


def test_a_kernel_that_the_trace_does_not_show_is_rejected():
    tuner = Tuner(SimulatedLauncher(0, speeds(a=2)), TuneOptions(budget_s=HOURS))
    tuner.run({"kernels": lambda tuner: confirm(tuner, "a", A, check_trace=lambda _: "it is not there")})
    assert [(change.kept, change.reason) for change in tuner.changes] == [(False, "it is not there")]


def test_a_target_ends_the_search_and_an_earlier_winner_goes_first():
    tuner = tune(SimulatedLauncher(0, speeds(a=1.5, b=1.5)), known=[B], target=0.3)
    assert [spec.variant for spec, _ in trials_of(tuner) if spec.role == "search"] == [B]
    assert tuner.stop_reason == "target-reached"


@pytest.mark.parametrize("card_groups", [1, 3, 8])
@pytest.mark.parametrize("budget", [200, 900, 2400])
def test_the_budget_holds_and_every_card_runs_both_sides(card_groups, budget):
    tuner = tune(SimulatedLauncher(0, speeds(a=1.5), card_groups), budget=budget)
    assert tuner.launcher.spent <= budget and (tuner.confirmed or budget < 2400)
    assert tuner.confirmed or (tuner.stop_reason, tuner.best) == ("budget", Variant())
    for step in (step for step in tuner.launcher.steps if step[0].role in ("gate", "final")):
        assert (
            len({(spec.card_group, spec.variant) for spec in step})
            == len(step)
            == 2 * len({r.card_group for r in step})
        )


def test_a_budget_with_no_margin_to_spare_still_confirms_a_large_gain():
    tuner = tune(SimulatedLauncher(0, speeds(a=6)), budget=1400)
    assert tuner.confirmed and tuner.launcher.spent <= 1400


def test_the_tolerance_is_measured_on_the_baseline():
    baseline = {"forced": [-1.0, -2.0], "regrouped": [-1.02, -2.0], "greedy": [[["a", -0.5], ["b", -1], ["c", -1]]]}
    check = QualityCheck.measured_on([baseline, baseline])
    assert check.tolerance == pytest.approx(0.03)
    assert check.objection(baseline | {"forced": [-1.02, -2.02]}) is None
    assert "move by 0.05" in check.objection(baseline | {"forced": [-1.1, -2.0]})
    assert check.objection(baseline | {"forced": [None, -2.0]}) and check.objection(None)
    # After the first other token, the contexts differ.
    assert distance(baseline, baseline | {"greedy": [[["a", -0.5], ["x", -1.2], ["y", -9]]]}) == pytest.approx(0.1)
    assert check.objection(baseline | {"forced": [math.nan, -2.0]})
    with pytest.raises(Unmeasurable, match="no log-probabilities"):
        QualityCheck.measured_on([{"error": "no log-probabilities"}])
