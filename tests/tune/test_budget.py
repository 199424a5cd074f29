"""Short budgets, with the launch times of real engines."""

import shlex
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from llmdyno.tune.ahead import confirming_command
from llmdyno.tune.confirming import confirm
from llmdyno.tune.leads import Lead
from llmdyno.tune.measurements import BASELINE, CONFIRMATION, FINAL, SEARCH
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.report import headline
from llmdyno.tune.search.loop import tune_settings
from llmdyno.tune.search.proposals import Search
from llmdyno.tune.space import Variant
from llmdyno.tune.summary import summarise
from llmdyno.tune.tuner import Tuner
from tests.tune.landscape import SimulatedLauncher, crashed, measured_from, served
from tests.tune.test_loop import HOURS, MANY, A, B, altered, speeds, tune

MINUTES = 60
TUNED = Variant().with_files({"moe": "files/moe"})


class TimedLauncher(SimulatedLauncher):
    """`seconds(variant, is_cold)` is a launch's time. One that has too little is cut off, as the executor does."""

    def __init__(self, truth, seconds, seed=0):
        super().__init__(seed, truth)
        self.seconds, self.seen = seconds, set()

    def measure(self, specs, seconds):
        measured = []
        for spec in specs:
            needed = self.seconds(spec.variant, spec.variant not in self.seen)
            whole = replace(self.launch(spec), seconds=needed)
            measured.append(whole if needed <= seconds else measured_from(crashed("timeout", seconds)))
            self.seen.add(spec.variant)
            self.spent += measured[-1].seconds
            seconds -= measured[-1].seconds
        return measured


def graphs_cost(cold_s):
    def seconds(variant, is_cold):
        if "a" in dict(variant.choices):
            return cold_s if is_cold else 50
        return 55 if is_cold and variant == Variant() else 28

    return seconds


def roles_of(tuner):
    return [trial.role for trial in tuner.history]


@pytest.mark.parametrize("cold_s", [50, 80, 110, 150])
@pytest.mark.parametrize("minutes", [8, 17])
def test_graphs_are_confirmed_in_minutes_and_with_no_idle_setting(minutes, cold_s):
    tuner = tune(TimedLauncher(speeds(a=5), graphs_cost(cold_s)), MANY, budget=minutes * MINUTES)
    assert tuner.confirmed and tuner.final.ratio == pytest.approx(5, rel=0.1)
    assert tuner.best == A or minutes > 8
    assert 0.75 < tuner.launcher.spent / tuner.options.budget_s <= 1


def test_the_only_confirmation_that_fits_is_the_last_comparison_and_it_judges_quality():
    tuner = tune(SimulatedLauncher(0, speeds(a=1.5)), MANY, budget=20 * MINUTES)
    assert tuner.confirmed and CONFIRMATION not in roles_of(tuner) and tuner.final.launches == (3, 3)

    launcher = SimulatedLauncher(0, speeds(a=1.5))
    sound = launcher.launch
    wrong = {"forced": [-1.5], "greedy": []}
    launcher.launch = lambda spec: replace(sound(spec), quality=wrong) if spec.role == FINAL else sound(spec)
    state = summarise(tune(launcher, MANY[:1], budget=15 * MINUTES))
    assert not state.confirmed and "log-probabilities move" in state.changes[0].reason and not state.unconfirmed


@pytest.mark.parametrize("budget", [400, 500, 700, 1200, 3000])
def test_with_no_gain_the_search_spends_the_whole_budget(budget):
    tuner = tune(SimulatedLauncher(0, speeds()), MANY, budget=budget)
    assert 0 <= tuner.budget.remaining < 2 * tuner.cost()


def test_a_lead_that_no_comparison_fits_is_shown_as_unconfirmed():
    state = summarise(tune(SimulatedLauncher(0, speeds(a=5)), MANY, budget=300))
    assert (state.confirmed, state.ratio, state.best_settings) == (False, 1, {})
    assert state.unconfirmed.settings == {"a": "on"} and state.unconfirmed.ratio == pytest.approx(5, rel=0.1)
    assert "No gain confirmed" in headline(state) and "Unconfirmed: a=on looked " in headline(state)


def test_one_phase_reaches_its_confirmation_in_eight_minutes():
    def phase(tuner):
        tuner.launcher.spent += 35  # the survey's eager launch
        assert tuner.spare() > 80
        tuner.launcher.spent += tuner.spare()
        confirm(tuner, "tuned", TUNED)

    launcher = TimedLauncher(
        lambda variant: 1.2 if variant.files else 1,
        lambda variant, is_cold: 45 + is_cold * (5 if variant.files else 65),
    )
    tuner = Tuner(launcher, TuneOptions(budget_s=8 * MINUTES))
    tuner.run({"triton": phase})
    assert tuner.confirmed and tuner.final.launches == (3, 3) and launcher.spent <= 8 * MINUTES
    assert sorted(trial.role for trial in tuner.final_trials if trial.variant == Variant()) == [BASELINE] * 2 + [FINAL]
    assert "by 3 launches a side, 2 of the baseline's from the run's start." in headline(summarise(tuner))


@pytest.mark.parametrize("budget", [320, 350, 420])
def test_a_drift_is_no_gain_where_the_baselines_first_launches_count(budget):
    def phase(tuner):
        tuner.launcher.spent += 30
        confirm(tuner, "tuned", TUNED)

    def drifting(spec):
        launcher.launches += 1
        return measured_from(served(1000 * 1.02**launcher.launches, 45))

    launcher = TimedLauncher(speeds(), lambda variant, is_cold: 45)
    launcher.launches, launcher.launch = 0, drifting
    tuner = Tuner(launcher, TuneOptions(budget_s=budget))
    tuner.run({"triton": phase})
    assert tuner.final.launches == (3, 3) and not tuner.confirmed


def test_nothing_is_launched_over_and_over_that_surely_gains_less_than_the_threshold():
    tuner = Tuner(SimulatedLauncher(0, speeds(a=1.05)), TuneOptions(threshold=0.5))
    tuner.run({"settings": partial(tune_settings, search=Search(MANY[:2], least_gain=0.5))})
    assert (roles_of(tuner).count(SEARCH), tuner.stop_reason) == (3, "exhausted")


def test_launches_that_helped_to_choose_a_small_gain_never_confirm_it():
    tuners = [tune(SimulatedLauncher(0, speeds(a=1.2)), MANY[:1], budget=budget) for budget in range(550, 950, 50)]
    assert any(tuner.confirmed for tuner in tuners)
    assert all(trial.role == FINAL for tuner in tuners for trial in tuner.final_trials)


def test_a_winner_sheds_what_does_nothing_but_not_what_another_setting_needs():
    loaded = Variant.of({"a": "on", "b": "on", "c": "x", "d": "x"})

    def together(variant):
        return 1.5 if variant.includes(A) and variant.includes(B) else 1

    for truth, winner in ((speeds(a=1.5), A), (together, A.turned("b", "on"))):
        noiseless = altered(truth, lambda spec, measured, truth=truth: replace(measured, score=truth(spec.variant)))
        state = summarise(tune(noiseless, MANY[:4], HOURS, [loaded]))
        assert state.confirmed and state.best_setup == str(winner)
        assert [change.name for change in state.changes if change.kept] == [str(winner)]


def test_a_gain_beyond_doubt_needs_three_launches_a_side_and_a_small_one_gets_more():
    large, small = (tune(SimulatedLauncher(0, speeds(a=gain)), MANY[:1]) for gain in (3, 1.2))
    assert [roles_of(tuner).count(CONFIRMATION) for tuner in (large, small)] == [6, 10]


def test_an_interrupted_run_names_its_best_so_far():
    def stop_at_the_third_trial(tuner):
        if roles_of(tuner).count(SEARCH) == 3:
            raise KeyboardInterrupt

    tuner = Tuner(SimulatedLauncher(0, speeds(a=2)), TuneOptions(), stop_at_the_third_trial)
    with pytest.raises(KeyboardInterrupt):
        tuner.run({"settings": partial(tune_settings, search=Search(MANY))})
    tuner.interrupt()
    state = summarise(tuner)
    assert (state.stop_reason, state.confirmed, state.unconfirmed.setup) == ("interrupted", False, "a=on")


@pytest.mark.parametrize(("gain", "ratio"), [(1.3, 1.3), (0.8, None)])
def test_a_run_stopped_in_a_confirmation_tells_what_its_launches_have_shown(gain, ratio):
    def stop_after_two_pairs(tuner):
        if roles_of(tuner).count(CONFIRMATION) == 4:
            raise KeyboardInterrupt

    def phase(tuner):
        tuner.leads.of_search = Lead(TUNED, Variant(), 2.0, 1, "triton")
        confirm(tuner, "tuned", TUNED)

    launcher = SimulatedLauncher(0, lambda variant: gain if variant.files else 1)
    tuner = Tuner(launcher, TuneOptions(), stop_after_two_pairs)
    with pytest.raises(KeyboardInterrupt):
        tuner.run({"triton": phase})
    tuner.interrupt()
    lead = summarise(tuner).unconfirmed
    assert (lead and (lead.ratio, lead.launches)) == (ratio and (pytest.approx(ratio, rel=0.05), 2))


@pytest.mark.parametrize(("gain", "budget"), [(5, 300), (1.3, 500)])
def test_the_command_for_a_lead_has_a_budget_that_confirms_it(gain, budget):
    first = tune(SimulatedLauncher(0, speeds(a=gain)), MANY, budget=budget)
    batch = SimpleNamespace(plan=SimpleNamespace(command_line="llmdyno tune 'my model' --budget=5m --conc 4 --yes"))
    *typed, _, minutes, _, target = shlex.split(confirming_command(first, first.lead, batch))
    assert typed == ["llmdyno", "tune", "my model", "--conc", "4", "--yes"]

    launcher, seconds = SimulatedLauncher(1, speeds(a=gain)), int(minutes.removesuffix("m")) * MINUTES
    second = tune(launcher, MANY, seconds, [first.lead.variant], target=float(target.removesuffix("x")) - 1)
    assert second.confirmed and second.best.includes(A) and second.stop_reason == "target-reached"


def slower_in_the_last_comparison():
    def change(spec, measured):
        is_slowed = spec.role == FINAL and spec.variant == A
        return replace(measured, score=900 if is_slowed else 1200 if spec.variant == A else 1000)

    return altered(speeds(), change)


def test_what_the_last_comparison_refutes_is_not_called_a_lead():
    state = summarise(tune(slower_in_the_last_comparison(), MANY[:1]))
    lead = state.unconfirmed
    assert (lead.is_refuted, lead.ratio, lead.launches) == (True, pytest.approx(0.9), state.final.launches[1])
    assert "Unconfirmed" not in headline(state) and "but had 0.90x the speed" in headline(state)


def test_a_run_stopped_in_its_last_comparison_counts_those_launches_too():
    def stop_after_four_pairs(tuner):
        if roles_of(tuner).count(FINAL) == 8:
            raise KeyboardInterrupt

    tuner = Tuner(slower_in_the_last_comparison(), TuneOptions(), stop_after_four_pairs)
    with pytest.raises(KeyboardInterrupt):
        tuner.run({"settings": partial(tune_settings, search=Search(MANY[:1]))})
    tuner.interrupt()
    lead = summarise(tuner).unconfirmed
    assert lead.launches > 4
    assert lead.ratio == pytest.approx((1.2 ** (lead.launches - 4) * 0.9**4) ** (1 / lead.launches))


@pytest.mark.parametrize("ratio", [1.0011, 1.004, 1.018, 1.04, 1.3, 40])
def test_the_commands_target_lies_between_no_gain_and_the_lead(ratio):
    tuner = tune(SimulatedLauncher(0, speeds()), MANY, budget=300, threshold=0.001)
    batch = SimpleNamespace(plan=SimpleNamespace(command_line="llmdyno tune m"))
    command = confirming_command(tuner, Lead(A, Variant(), ratio, 1, "settings"), batch)
    assert 1 < float(command.split()[-1].removesuffix("x")) < ratio


def test_a_part_of_the_winner_whose_one_launch_was_unlucky_gets_another():
    unlucky = iter([0.96])

    def change(spec, measured):
        true = 1000 * speeds(a=1.6)(spec.variant)
        return replace(measured, score=true * (next(unlucky, 1) if spec.variant == A else 1))

    tuner = tune(altered(speeds(a=1.6), change), MANY, budget=30 * MINUTES)
    assert tuner.confirmed and tuner.best == A
