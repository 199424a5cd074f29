"""A variant that is faster only at some cost is no gain, and an outcome says what lies behind it."""

import math
import random
import re

import msgspec
import pytest

from llmdyno.tune.confirming import confirm
from llmdyno.tune.history import Trial
from llmdyno.tune.measurements import BASELINE, CONFIRMATION, FINAL, SEARCH, TrialSpec, measurement_of
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.report import headline
from llmdyno.tune.space import Variant
from llmdyno.tune.summary import summarise
from llmdyno.tune.tuner import Tuner
from tests.tune.landscape import OSL, POINT, REQUESTS, SimulatedLauncher, crashed, measured_from, served
from tests.tune.test_loop import HOURS, TWO, A, B, altered, failing, speeds, tune

# Each turns a sound launch's throughput and seconds into the result of a faulty one.
FAULTS = {
    "crash": lambda speed, seconds: crashed("gpu-fault"),
    "hang": lambda speed, seconds: crashed("timeout", seconds=3 * seconds),
    "stall": lambda speed, seconds: crashed("stalled"),
    "zero": lambda speed, seconds: served(0, seconds),
    "negative": lambda speed, seconds: served(-speed, seconds),
    "nan": lambda speed, seconds: served(math.nan, seconds),
    "infinite": lambda speed, seconds: served(math.inf, seconds),
    "nothing": lambda speed, seconds: served(None, seconds),
    "refusal": lambda speed, seconds: served(
        speed, seconds, completed=REQUESTS - 1, failed=1, total_output_tokens=(REQUESTS - 1) * OSL
    ),
    "short reply": lambda speed, seconds: served(speed, seconds, requests_short=1),
    "fewer tokens": lambda speed, seconds: served(speed, seconds, total_output_tokens=REQUESTS * OSL // 2),
    "cut prompts": lambda speed, seconds: served(speed, seconds, ["input-length"]),
    "other point": lambda speed, seconds: served(speed, seconds, point=msgspec.structs.replace(POINT, isl=16)),
}


def with_fault(name, measured):
    return measured_from(FAULTS[name](measured.score, measured.seconds))


def rests_on_a(variant):
    return "a" in dict(variant.choices)


@pytest.mark.parametrize("seed", range(60))
def test_no_mix_of_faults_in_a_faster_variant_gives_a_gain(seed):
    rng = random.Random(seed)
    names = rng.sample(sorted(FAULTS), rng.randint(1, 4))
    roles = rng.sample([SEARCH, CONFIRMATION, FINAL], rng.randint(1, 3))
    chance = rng.choice([0.1, 0.3, 1])
    planted = []

    def spoil(spec, measured):
        if spec.variant == A and spec.role in roles and (not planted or rng.random() < chance):
            planted.append(rng.choice(names))
            return with_fault(planted[-1], measured)
        return measured

    launcher = altered(speeds(a=rng.uniform(1.3, 5)), spoil, card_groups=rng.choice([1, 2, 4]))
    state = summarise(tune(launcher, TWO[:1], budget=rng.choice([1, 3]) * HOURS))

    assert planted
    assert (state.confirmed, state.ratio, state.best_settings) == (False, 1, {}), planted
    assert not any(change.kept for change in state.changes), planted
    reasons = [change.reason for change in state.changes] + [trial.remark for trial in state.trials]
    assert any(re.search("failed|short|tokens a reply|other work", reason or "") for reason in reasons)


@pytest.mark.parametrize("card_groups", [1, 2, 4])
def test_the_same_variant_without_a_fault_is_confirmed(card_groups):
    state = summarise(tune(SimulatedLauncher(0, speeds(a=1.3), card_groups), TWO[:1], budget=HOURS))
    assert state.confirmed and not state.launches_left_out and not state.warnings


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_value_does_not_take_a_sound_ones_gain_with_it(name):
    def spoil(spec, measured):
        return with_fault(name, measured) if rests_on_a(spec.variant) else measured

    tuner = tune(altered(speeds(a=3, b=1.2), spoil), budget=HOURS)
    assert tuner.confirmed and tuner.best == B


def test_a_hang_is_not_excused_by_the_launch_that_it_left_no_time_for():
    final_launches = []

    def spoil(spec, measured):
        if spec.role != FINAL:
            return measured
        final_launches.append(spec)
        seconds = {3: 900, 4: 1}.get(len(final_launches))
        return measured_from(crashed("timeout", seconds)) if seconds else measured

    state = summarise(tune(altered(speeds(a=2), spoil), TWO[:1]))
    assert final_launches[2].variant == A and not state.confirmed
    assert re.search(r"but it failed in 1 of \d+ launches, against none for the baseline", headline(state))


def test_a_launch_that_only_met_the_budgets_end_is_left_out_and_not_held_against_it():
    spoil = failing(lambda spec: (spec.role, spec.variant) == (FINAL, A), times=1, cause="timeout")
    state = summarise(tune(altered(speeds(a=2), spoil), TWO[:1]))
    assert state.confirmed and "Left out of a=on: 1 of " in headline(state)


def test_requests_that_fail_on_both_sides_alike_are_stated_and_bar_nothing():
    state = summarise(tune(altered(speeds(a=2), lambda _, measured: with_fault("refusal", measured)), TWO[:1]))
    assert state.confirmed and len(re.findall(r"Left out of [^.]* requests, which failed", headline(state))) == 2


def test_a_card_that_was_left_out_gives_a_variant_no_allowance_of_crashes():
    def spoil(spec, measured):
        return crash_once(spec, on_bad_card(spec, measured))

    on_bad_card = failing(lambda spec: spec.card_group == 1)
    crash_once = failing(lambda spec: (spec.role, spec.variant) == (FINAL, A), times=1)
    assert not tune(altered(speeds(a=2), spoil, card_groups=2), TWO[:1]).confirmed


@pytest.mark.parametrize("crashes", [0, 1])
def test_a_run_that_another_release_began_goes_on_from_its_trials_but_claims_no_false_gain(crashes):
    earlier = tune(SimulatedLauncher(0, speeds(a=2)), TWO[:1]).history.trials[:-1]
    if crashes:
        earlier.insert(3, Trial(TrialSpec(A, CONFIRMATION), measured_from(crashed("gpu-fault"))))
    tuner = Tuner(SimulatedLauncher(1, speeds(a=2)), TuneOptions())
    tuner.run({}, earlier)
    assert summarise(tuner).confirmed == (not crashes)
    assert {spec.role for step in tuner.launcher.steps for spec in step} <= {FINAL}


@pytest.mark.parametrize(
    ("code", "role", "doubted"),
    [
        ("gpu-shared", FINAL, True),
        ("gpu-shared", CONFIRMATION, True),
        ("gpu-shared", BASELINE, False),
        ("cold-compile-cache", FINAL, False),
    ],
)
def test_a_gain_inherits_the_warnings_of_the_launches_behind_it(code, role, doubted):
    def warn(spec, measured):
        if (spec.role, spec.variant) != (role, Variant()):
            return measured
        return measured_from(served(measured.score, measured.seconds, [code]))

    state = summarise(tune(altered(speeds(a=4.9), warn), TWO[:1], budget=HOURS))
    assert headline(state).startswith("Confirmed: ")
    assert (code in headline(state)) == (state.warning_codes == [code]) == doubted


def test_the_headlines_figures_give_its_speed_up():
    state = summarise(tune(SimulatedLauncher(0, speeds(a=2)), TWO[:1], budget=HOURS))
    assert (state.figures.baseline[state.metric], state.figures.best[state.metric]) == (state.baseline, state.best)
    assert state.best / state.baseline == pytest.approx(state.ratio)
    rng = random.Random(0)
    for _ in range(300):
        state.baseline, state.ratio = 10 ** rng.uniform(-3, 5), rng.uniform(1.03, 20)
        state.best = state.baseline * state.ratio
        shown = re.match(r"Confirmed: (\S+)x .* from (\S+) tok/s to (\S+) tok/s", headline(state).replace(",", ""))
        assert f"{float(shown[3]) / float(shown[2]):.2f}" == shown[1]


def in_two_steps(spoil):
    """A is kept, and then B on top of it, as a later phase would."""
    tuner = Tuner(altered(speeds(a=2, b=1.5), spoil), TuneOptions(budget_s=3 * HOURS))

    def phase(_):
        confirm(tuner, "a", A)
        confirm(tuner, "b", A.turned("b", "on"))

    tuner.run({"settings": phase})
    return tuner


def test_two_sound_changes_are_both_kept():
    tuner = in_two_steps(lambda _, measured: measured)
    assert tuner.confirmed and [change.kept for change in tuner.changes] == [True, True]


@pytest.mark.parametrize("name", ["crash", "hang", "refusal", "short reply"])
@pytest.mark.parametrize("struck", [1, 2], ids=["the kept change", "both sides of a pair"])
def test_a_fault_that_shows_after_its_change_was_kept_is_not_lost_under_the_next(name, struck):
    confirmations = []

    def spoil(spec, measured):
        if spec.role == CONFIRMATION:
            confirmations.append(spec)
        second = [each for each in confirmations if "b" in dict(each.variant.choices)]
        is_second_pair = spec.role == CONFIRMATION and len(second) == 2 and rests_on_a(spec.variant)
        if is_second_pair and (spec.variant == A or struck == 2) and spec.variant not in spoilt:
            spoilt.append(spec.variant)
            return with_fault(name, measured)
        return measured

    spoilt = []
    tuner = in_two_steps(spoil)

    assert len(spoilt) == struck
    assert not tuner.confirmed and not any(change.kept for change in tuner.changes)


def test_a_hang_that_the_users_own_timeout_cuts_short_is_held_against_its_variant():
    hangs = iter([True])

    def spoil(spec, measured):
        if (spec.role, spec.variant) == (FINAL, A) and next(hangs, False):
            return measurement_of(crashed("timeout", seconds=100.2), TuneOptions(), own_limit_s=100)
        return measured

    assert not tune(altered(speeds(a=2), spoil), TWO[:1]).confirmed
