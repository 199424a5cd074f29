"""Several phases in one budget."""

import shlex
from functools import partial
from types import SimpleNamespace

import pytest

from llmdyno.tune.ahead import confirming_command
from llmdyno.tune.confirming import confirm
from llmdyno.tune.measurements import FINAL, SEARCH
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.search.loop import tune_settings
from llmdyno.tune.search.proposals import Search
from llmdyno.tune.space import Choice, Knob, Variant
from llmdyno.tune.summary import summarise, unconfirmed_lead
from llmdyno.tune.tuner import Tuner
from llmdyno.tune.turns import Unfinished
from tests.tune.test_budget import TimedLauncher
from tests.tune.test_loop import MANY, speeds

LAUNCH_S = 70
IDLE_THEN_LAST = [Knob(name, {"on": Choice()}) for name in [*(f"idle{n}" for n in range(16)), "last"]]
BATCH = SimpleNamespace(
    plan=SimpleNamespace(command_line="llmdyno tune m --kernel a.py --kernel-command='my agent' --yes")
)


def nothing_to_tune(tuner):
    tuner.reject(tuner.phase, "nothing to tune")


def tuned_file(tuner, launches=2):
    if tuner.time_to_prepare(launches * tuner.cost()) is None:
        return Unfinished(partial(tuned_file, tuner, launches), "the file", "no time")
    tuner.launcher.spent += launches * LAUNCH_S
    confirm(tuner, "the file", tuner.best.with_files({"moe": "files/moe"}))
    return None


def search(knobs, known=()):
    return partial(tune_settings, search=Search(knobs, 0, known, least_gain=0.03))


def tune(phases, launches, gain_of_file=1.0, threshold=0.03, seed=0, **gains):
    def truth(variant):
        uses_file = variant.files and "backend" not in dict(variant.choices)
        return speeds(**gains)(variant) * (gain_of_file if uses_file else 1)

    options = TuneOptions(budget_s=launches * LAUNCH_S, phases=tuple(phases), threshold=threshold)
    tuner = Tuner(TimedLauncher(truth, lambda *_: LAUNCH_S, seed), options)
    tuner.run(phases)
    assert tuner.budget.remaining >= 0
    return tuner


def test_the_search_gets_the_time_that_later_phases_leave():
    others = dict.fromkeys(("triton", "gemms", "kernels"), nothing_to_tune)
    tuner = tune({"settings": search(IDLE_THEN_LAST)} | others, 40, last=4)
    assert tuner.confirmed and ("last", "on") in tuner.best.choices
    assert [change.phase for change in tuner.changes if change.reason == "nothing to tune"] == list(others)


@pytest.mark.parametrize("launches", [15, 30, 60])
def test_with_no_gain_the_whole_budget_is_spent(launches):
    tuner = tune({"settings": search(MANY), "kernels": nothing_to_tune}, launches)
    assert tuner.stop_reason == "budget" and tuner.budget.remaining < 2 * tuner.cost()


def test_a_search_that_ends_in_its_second_turn_does_not_blame_the_budget():
    no_room = dict.fromkeys((knob.name for knob in IDLE_THEN_LAST), 0.0)
    known = [Variant.of({knob.name: "on"}) for knob in IDLE_THEN_LAST]
    phases = {"settings": partial(tune_settings, search=Search(IDLE_THEN_LAST, 0, known, no_room, least_gain=0.5))}
    tuner = tune(phases | dict.fromkeys(("triton", "gemms", "kernels"), nothing_to_tune), 40, threshold=0.5)
    assert (sum(trial.role == SEARCH for trial in tuner.history), tuner.stop_reason) == (len(known), "exhausted")


def test_a_files_gain_is_not_credited_to_the_settings_that_are_tried_after_it():
    tuner = tune(
        {"settings": search(IDLE_THEN_LAST), "triton": tuned_file, "kernels": nothing_to_tune}, 60, gain_of_file=2
    )
    assert any(trial.role == SEARCH and trial.variant.files for trial in tuner.history)
    assert tuner.confirmed and tuner.best == Variant().with_files({"moe": "files/moe"})
    assert [change.name for change in tuner.changes] == ["the file", "kernels"]


def test_a_phase_that_had_no_time_to_begin_gets_another_turn():
    tuner = tune({"triton": partial(tuned_file, launches=12), "kernels": nothing_to_tune}, 35, gain_of_file=1.5)
    assert tuner.confirmed and [change.name for change in tuner.changes] == ["kernels", "the file"]


def test_it_is_rejected_once_if_that_is_too_short_as_well():
    tuner = tune({"triton": partial(tuned_file, launches=50), "kernels": nothing_to_tune}, 35)
    assert [(change.phase, change.reason) for change in tuner.changes][1:] == [("triton", "no time")]
    assert tuner.stop_reason == "budget"


def test_the_command_for_a_lead_of_settings_leaves_out_the_phase_that_would_take_its_comparison():
    first = tune({"triton": tuned_file, "settings": search(MANY)}, 6, gain_of_file=2, a=4)
    assert summarise(first).unconfirmed.setup == "a=on"
    words = shlex.split(confirming_command(first, unconfirmed_lead(first), BATCH))
    assert words[:5] == ["llmdyno", "tune", "m", "--yes", "--budget"] and words[-2:] == ["--phases", "settings"]


@pytest.mark.parametrize("seed", range(6))
def test_the_search_goes_on_from_what_was_kept_and_not_from_its_leader_before_that(seed):
    knobs = [Knob("backend", {"on": Choice()}), *IDLE_THEN_LAST]
    phases = {"settings": search(knobs), "triton": tuned_file} | dict.fromkeys(("gemms", "kernels"), nothing_to_tune)
    tuner = tune(phases, 70, gain_of_file=1.4, seed=seed, backend=1.01, last=1.25)
    assert tuner.confirmed and tuner.launcher.truth(tuner.best) == pytest.approx(1.75)
    assert all(tuner.history.whole(change.variant) for change in tuner.changes if change.kept)


@pytest.mark.parametrize("gain_at_last", [1.0, 1.2, 1.5])
def test_a_target_that_only_looked_reached_is_told_with_the_phases_that_it_cost(gain_at_last):
    def truth(variant):
        gain = gain_at_last if tuner.phase == FINAL else 1.5
        return 100 * (gain if variant.files else 1)

    phases = {"triton": tuned_file} | dict.fromkeys(("gemms", "kernels"), nothing_to_tune)
    options = TuneOptions(budget_s=80 * LAUNCH_S, phases=tuple(phases), target=0.3)
    tuner = Tuner(TimedLauncher(truth, lambda *_: LAUNCH_S, 0), options)
    tuner.run(phases)
    rejected = [row for row in summarise(tuner).changes if not row.kept]
    if gain_at_last == 1.5:
        assert (tuner.stop_reason, rejected) == ("target-reached", [])
    else:
        [row] = rejected
        assert row.name == "what was left to try (not begun: gemms, kernels)"
        assert row.reason.startswith("the target looked reached") and tuner.stop_reason != "target-reached"
