"""The loop itself, on a made-up engine whose true speeds are known."""

import itertools
import math
from dataclasses import replace
from functools import partial

import pytest

from llmdyno.analysis.statistics import compare_samples
from llmdyno.tune.measurements import Measurement
from llmdyno.tune.order import Order
from llmdyno.tune.quality import QualityGate, distance
from llmdyno.tune.search.loop import tune_settings
from llmdyno.tune.search.proposals import Search
from llmdyno.tune.space import Choice, Knob, Setup
from llmdyno.tune.summary import summarise
from llmdyno.tune.tuner import Terms, Tuner
from llmdyno.worker.kernels.quality import score_in
from tests.tune import landscape
from tests.tune.landscape import SimulatedBench

HOURS = 3600
TWO = [Knob(name, {"on": Choice()}) for name in "ab"]
A, B = Setup.of({"a": "on"}), Setup.of({"b": "on"})


def speeds(**gains):
    return lambda setup: math.prod(gains.get(name, 1) for name, _ in setup.choices)


def tune(bench, knobs=TWO, budget=3 * HOURS, known=(), **terms):
    tuner = Tuner(bench, Terms(budget, **terms))
    tuner.run({"settings": partial(tune_settings, search=Search(knobs, 0, known))})
    return tuner


def altered(truth, change, lanes=1):
    """A bench whose every launch passes through `change(request, measurement)`."""
    bench = SimulatedBench(0, truth, lanes)
    launch = bench.launch
    bench.launch = lambda request: change(request, launch(request))
    return bench


def test_the_landscape_is_as_stated_and_most_of_its_gain_is_found_within_the_budget():
    best = Setup.of({"seqs": "2", "tokens": "3", "backend": "2", "aiter": "1", "graphs": "2"})
    assert landscape.speed(best) == pytest.approx(1.3)
    tuner = tune(SimulatedBench(1), landscape.knobs(1))
    assert tuner.confirmed and landscape.speed(tuner.best) > 1.2 and tuner.bench.spent <= 3 * HOURS


def test_settings_that_do_nothing_give_no_claim():
    assert not any(tune(SimulatedBench(seed, speeds()), budget=HOURS).confirmed for seed in range(20))


def test_the_reported_gain_comes_from_the_last_launches_alone_and_shares_add_up():
    tuner = tune(SimulatedBench(0, speeds(a=1.5, b=1.2)))
    state = summarise(tuner, Order())
    last = [(request, measured) for request, measured in tuner.trials if request.role == "final"]
    assert tuner.trials[-len(last) :] == last
    assert [request.setup == Setup() for request, _ in last[:4]] == [True, False, False, True]
    sides = ([m.score for r, m in last if r.setup == setup] for setup in (Setup(), tuner.best))
    assert state["ratio"] == compare_samples(*sides).ratio and state["interval"][0] < 1.8 < state["interval"][1]
    [change] = state["changes"]
    share = math.log(1.5) / math.log(1.8)
    assert change["parts"] == pytest.approx({"a=on": share, "b=on": 1 - share}, abs=0.05)


@pytest.mark.parametrize("lucky", [{"search"}, {"search", "gate"}])
def test_a_gain_that_later_launches_do_not_repeat_is_not_handed_over(lucky):
    def flatter(request, measured):
        return replace(measured, score=measured.score * (1.3 if request.setup == A and request.role in lucky else 1))

    state = summarise(tune(altered(speeds(), flatter), TWO[:1]), Order())
    assert state["changes"][0]["kept"] == ("gate" in lucky)
    assert (state["confirmed"], state["ratio"], state["best_settings"]) == (False, 1.0, {})


@pytest.mark.parametrize("roles", [{"search", "gate"}, {"gate"}])
@pytest.mark.parametrize(
    "fault", [{"over_limit": 0.3}, {"quality": {"forced": [-1.5], "greedy": []}}, {"score": None, "failure": "unknown"}]
)
def test_the_fastest_setup_loses_if_it_misses_the_limits_is_wrong_or_crashes(fault, roles):
    def spoil(request, measured):
        return replace(measured, **fault) if "a" in dict(request.setup.choices) and request.role in roles else measured

    tuner = tune(altered(speeds(a=2, b=1.2), spoil))
    assert tuner.confirmed and tuner.best == B


def failing(when, times=math.inf, cause="gpu-fault"):
    count = itertools.count()
    return lambda r, measured: Measurement(None, 40, cause) if when(r) and next(count) < times else measured


@pytest.mark.parametrize("role", ["gate", "final"])
@pytest.mark.parametrize(
    ("setup", "times", "cause", "confirmed"),
    [(A, 1, "gpu-fault", True), (A, 2, "gpu-fault", False), (A, 2, "disk-full", True), (Setup(), 2, "unknown", True)],
)
def test_a_failed_launch_is_replaced_but_a_setup_that_crashes_twice_is_no_gain(role, setup, times, cause, confirmed):
    spoil = failing(lambda request: (request.role, request.setup) == (role, setup), times, cause)
    state = summarise(tune(altered(speeds(a=2), spoil), TWO[:1], budget=HOURS), Order())
    assert state["confirmed"] == confirmed
    if confirmed:
        assert min(state["final"]["launches"]) == 3 and state["crashes"] == [cause] * (setup == A and times == 1)
    else:
        reason = state["unconfirmed"]["reason"] if role == "final" else state["changes"][0]["reason"]
        assert reason.startswith("2 ") and "gpu-fault" in reason


@pytest.mark.parametrize("lane", [0, 1])
def test_a_card_on_which_the_baseline_fails_is_left_out(lane):
    tuner = tune(altered(speeds(a=2), failing(lambda request: request.lane == lane), lanes=2))
    assert tuner.confirmed and tuner.dropped == {lane: "gpu-fault"}
    assert sum(bool(request.evaluate and m.score) for request, m in tuner.trials if request.role == "baseline") == 2
    assert not tune(altered(speeds(a=2), failing(lambda request: request.lane == lane, 1), lanes=2)).dropped


MANY = [*TWO, *(Knob(name, dict.fromkeys("xyz", Choice())) for name in "cdefgh")]


def test_a_value_that_fails_the_evaluation_does_not_take_the_others_gain_with_it():
    def judge(request, measured):
        evaluation = {"code": 0, "score": 0.5 if "b" in dict(request.setup.choices) else 0.9}
        return replace(measured, quality={"evaluation": evaluation}) if request.evaluate else measured

    tuner = tune(altered(speeds(a=1.3, b=1.15), judge), MANY, budget=HOURS)
    assert tuner.confirmed and {"a", "b"} & dict(tuner.best.choices).keys() == {"a"}


@pytest.mark.parametrize("cached", [True, False])
def test_a_leader_that_is_slow_to_start_does_not_end_the_run(cached):
    def compile_(request, measured):
        cold = "b" in dict(request.setup.choices) and not (cached and request.setup in seen)
        seen.add(request.setup)
        return replace(measured, seconds=400) if cold else measured

    seen = set()
    tuner = tune(altered(speeds(a=1.3, b=1.1), compile_), budget=HOURS)
    assert tuner.confirmed and dict(tuner.best.choices).keys() == ({"a", "b"} if cached else {"a"})


def test_a_large_gain_is_gated_before_the_search_goes_on():
    roles = [request.role for request, _ in tune(SimulatedBench(0, speeds(a=2)), MANY, budget=HOURS).trials]
    assert roles.index("gate") == 2 + len(MANY) and "search" in roles[roles.index("gate") :]


def test_a_setup_that_meets_the_limits_is_named_when_the_baseline_does_not():
    def late(request, measured):
        return replace(measured, over_limit=0 if request.setup == B else 0.5)

    state = summarise(tune(altered(speeds(b=0.9), late), known=[B]), Order(limits={"ttft": 1}))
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
    tuner = Tuner(SimulatedBench(0, speeds(a=2)), Terms(HOURS))
    tuner.run({"kernels": lambda tuner: tuner.gate("a", A, seen=lambda _: "it is not there")})
    assert [(change.kept, change.reason) for change in tuner.changes] == [(False, "it is not there")]


def test_a_target_ends_the_search_and_an_earlier_winner_goes_first():
    tuner = tune(SimulatedBench(0, speeds(a=1.5, b=1.5)), known=[B], target=0.3)
    assert [request.setup for request, _ in tuner.trials if request.role == "search"] == [B]
    assert tuner.stop_reason == "target-reached"


@pytest.mark.parametrize("lanes", [1, 3, 8])
@pytest.mark.parametrize("budget", [200, 900, 2400])
def test_the_budget_holds_and_every_card_runs_both_sides(lanes, budget):
    tuner = tune(SimulatedBench(0, speeds(a=1.5), lanes), budget=budget)
    assert tuner.bench.spent <= budget and (tuner.confirmed or budget < 2400)
    assert tuner.confirmed or (tuner.stop_reason, tuner.best) == ("budget", Setup())
    for step in (step for step in tuner.bench.steps if step[0].role in ("gate", "final")):
        assert len({(request.lane, request.setup) for request in step}) == len(step) == 2 * len({r.lane for r in step})


def test_a_budget_with_no_margin_to_spare_still_confirms_a_large_gain():
    tuner = tune(SimulatedBench(0, speeds(a=6)), budget=1400)
    assert tuner.confirmed and tuner.bench.spent <= 1400


def test_the_tolerance_is_measured_on_the_baseline():
    baseline = {"forced": [-1.0, -2.0], "regrouped": [-1.02, -2.0], "greedy": [[["a", -0.5], ["b", -1], ["c", -1]]]}
    gate = QualityGate.measured_on([baseline, baseline])
    assert gate.tolerance == pytest.approx(0.03)
    assert gate.objection(baseline | {"forced": [-1.02, -2.02]}) is None
    assert "move by 0.05" in gate.objection(baseline | {"forced": [-1.1, -2.0]})
    assert gate.objection(baseline | {"forced": [None, -2.0]}) and gate.objection(None)
    # After the first other token, the contexts differ.
    assert distance(baseline, baseline | {"greedy": [[["a", -0.5], ["x", -1.2], ["y", -9]]]}) == pytest.approx(0.1)
    assert QualityGate.measured_on([{"error": "no log-probabilities"}]) == "no log-probabilities"
