"""The phases that run a tuner, in budgets that hardly hold them. Only the launches are simulated."""

import shlex
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from llmdyno.tune import triton_phase, tuned_files
from llmdyno.tune.ahead import confirming_command
from llmdyno.tune.gemms import phase as gemms_phase
from llmdyno.tune.measurements import CONFIRMATION
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.report import headline
from llmdyno.tune.search.loop import tune_settings
from llmdyno.tune.search.proposals import Search
from llmdyno.tune.summary import summarise
from llmdyno.tune.tuner import Tuner
from tests.tune.landscape import SimulatedLauncher, crashed, measured_from
from tests.tune.test_loop import MANY

NOWHERE = Path("/nonexistent")
ENDLESS = 1000


@dataclass
class World:
    """The times are those of `transformers` on an H200."""

    gain: float | None = 1.3  # of TunableOp's file. With None it crashes.
    gain_of_a: float = 1.0
    gain_of_attention: float = 1.3
    tuning_s: float = ENDLESS
    proof_s: float = 15
    launch_s: float = 25
    first_launch_s: float = 51
    first_tuned_launch_s: float = 25
    card_speeds: list[float] = field(default_factory=lambda: [1.0])

    def speed(self, variant):
        if "tunableop" in dict(variant.files):
            return self.gain
        if "attention" in dict(variant.files):
            return self.gain_of_attention
        return self.gain_of_a if "a" in dict(variant.choices) else 1


class Launcher(SimulatedLauncher):
    batch = SimpleNamespace(folder=NOWHERE, plan=SimpleNamespace(command_line="llmdyno tune m"))

    def __init__(self, world, seed):
        super().__init__(seed, world.speed, len(world.card_speeds))
        self.world, self.seen = world, set()

    def measure(self, specs, seconds):
        measured, used = [], [0.0] * self.card_groups
        for spec in specs:
            needed, left = self._seconds(spec.variant), seconds - used[spec.card_group]
            whole = replace(self.launch(spec), seconds=needed)
            if whole.score:
                whole = replace(whole, score=whole.score * self.world.card_speeds[spec.card_group])
            measured.append(whole if needed <= left else measured_from(crashed("timeout", left)))
            used[spec.card_group] += measured[-1].seconds
        self.spent += max(used)
        return measured

    def _seconds(self, variant):
        is_first = variant not in self.seen
        self.seen.add(variant)
        if is_first and variant.files:
            return self.world.first_tuned_launch_s
        return self.world.first_launch_s if len(self.seen) == 1 and is_first else self.world.launch_s

    def launch_one(self, wanted, seconds):
        needed = self.world.proof_s if wanted.role == "proof" else 4 + min(self.world.tuning_s, wanted.job[0].seconds)
        self.spent += min(needed, seconds)
        status = "ok" if needed <= seconds else "timeout"
        result = SimpleNamespace(is_ok=status == "ok", status=status, failure=None, unknown={})
        return SimpleNamespace(dir=NOWHERE, result=result)

    def survey(self, _tuner):
        return SimpleNamespace(dir=NOWHERE, result=SimpleNamespace(is_ok=True))

    def remember(self, work):
        return work()

    def remark(self, _phase, _text):
        pass

    def job(self, _variant):
        return None


@pytest.fixture(autouse=True)
def no_files(monkeypatch):
    monkeypatch.setattr(tuned_files, "side_job", lambda _job, points: points)
    monkeypatch.setattr(tuned_files, "short_job", lambda job: job)
    monkeypatch.setattr(tuned_files, "with_choices", lambda job, _choices: job)
    monkeypatch.setattr(tuned_files, "_store", lambda *_: NOWHERE)
    monkeypatch.setattr(tuned_files, "_copy_to_batch", lambda folders, *_: {role: role for role in folders})
    monkeypatch.setattr(tuned_files, "uses", lambda *_: 3)
    monkeypatch.setattr(gemms_phase, "analysis_of", lambda _: {})
    monkeypatch.setattr(gemms_phase.ranking, "improved_shapes", lambda _: 1)
    monkeypatch.setattr(gemms_phase, "_shapes_by_role", lambda *_: {"tunableop": ["a shape"]})
    monkeypatch.setattr(triton_phase, "_shapes_by_role", lambda *_: {"moe": {"name": "a.json", "flags": []}})


def tuner_and_phases(budget, phases=("gemms",), seed=0, **world):
    launcher = Launcher(World(**world), seed)
    every_phase = {
        "settings": partial(tune_settings, search=Search(MANY)),
        "triton": partial(triton_phase.tune_triton, launcher=launcher),
        "gemms": partial(gemms_phase.tune_gemms, launcher=launcher),
    }
    return Tuner(launcher, TuneOptions(budget_s=budget, phases=phases)), {name: every_phase[name] for name in phases}


def tune(budget, **more):
    tuner, phases = tuner_and_phases(budget, **more)
    tuner.run(phases)
    assert tuner.launcher.spent <= budget + 1e-6
    state = summarise(tuner)
    if tuner.lead:
        state.unconfirmed.command = confirming_command(tuner, tuner.lead, tuner.launcher.batch)
    return state


def test_a_quick_tuner_is_confirmed_though_a_slow_one_would_have_left_no_time():
    state = tune(225, tuning_s=2)
    assert state.confirmed and state.ratio == pytest.approx(1.3, rel=0.05)


def test_a_slow_one_leaves_a_lead_that_one_launch_has_timed():
    state = tune(225)
    assert not state.confirmed and state.spent_s > 0.85 * 225
    assert (state.unconfirmed.ratio, state.unconfirmed.launches) == (pytest.approx(1.3, rel=0.07), 1)


@pytest.mark.parametrize(
    ("gain", "reason"), [(0.7, "in the one launch"), (1, "in the one launch"), (None, "a launch failed")]
)
def test_that_launch_can_rule_it_out(gain, reason):
    state = tune(225, gain=gain)
    assert state.unconfirmed is None and reason in state.changes[-1].reason


def test_it_is_held_against_the_baseline_on_its_own_card():
    state = tune(170, card_speeds=[1.0, 1.5])
    assert state.unconfirmed.ratio == pytest.approx(1.3, rel=0.07)


@pytest.mark.parametrize(
    ("budget", "world"),
    [
        (150, {}),
        (200, {"proof_s": 60}),
        (170, {"tuning_s": 2, "first_tuned_launch_s": 110, "first_launch_s": 25}),
        (225, {"tuning_s": 2, "first_tuned_launch_s": 500}),
    ],
    ids=["no time for the proof", "the proof is cut off", "the one launch is cut off", "the comparison is cut off"],
)
def test_the_budgets_end_is_no_fault_of_the_file(budget, world):
    state = tune(budget, **world)
    assert (state.stop_reason, state.unconfirmed.setup, state.unconfirmed.ratio) == ("budget", "tunableop", None)
    assert state.unconfirmed.command and "too short to try anything" not in headline(state)


def test_a_budget_that_holds_no_tuner_says_so():
    assert "too short to try anything" in headline(tune(100))


def test_only_the_last_phase_takes_the_comparisons_time():
    state = tune(225, phases=("gemms", "triton"), tuning_s=2)
    assert [change.reason for change in state.changes if change.phase == "gemms"] == ["no time was left to tune them"]


def test_a_small_lead_does_not_hide_the_searchs_large_one():
    state = tune(200, phases=("settings", "gemms"), gain=1.1, gain_of_a=5, tuning_s=2)
    assert [trial.setup for trial in state.trials if trial.role == CONFIRMATION] == ["tunableop"]
    assert (state.unconfirmed.setup, state.unconfirmed.ratio) == ("a=on", pytest.approx(5, rel=0.07))


def test_the_command_for_a_lead_runs_its_phase_alone_and_confirms_it():
    command = tune(260, phases=("settings", "triton", "gemms")).unconfirmed.command
    *_, minutes, flag, phase = shlex.split(command)
    assert (flag, phase) == ("--phases", "gemms")
    assert tune(60 * int(minutes.removesuffix("m")), seed=1).confirmed


def test_a_run_stopped_in_that_launch_keeps_the_lead():
    tuner, phases = tuner_and_phases(225)
    measure = tuner.launcher.measure

    def stop_at_the_file(specs, seconds):
        if specs[0].variant.files:
            raise KeyboardInterrupt
        return measure(specs, seconds)

    tuner.launcher.measure = stop_at_the_file
    with pytest.raises(KeyboardInterrupt):
        tuner.run(phases)
    tuner.interrupt()
    assert summarise(tuner).unconfirmed.setup == "tunableop"


def tune_attention_and_moe(monkeypatch, budget, in_use, **world):
    shapes = {"attention": {}, "moe": {"name": "a.json", "flags": []}}
    monkeypatch.setattr(triton_phase, "_shapes_by_role", lambda *_: shapes)
    monkeypatch.setattr(tuned_files, "uses", lambda role, _log: int(role in in_use))
    return tune(budget, phases=("triton",), **world)


@pytest.mark.parametrize("budget", [240, 420, 1200])
@pytest.mark.parametrize("in_use", [("attention", "moe"), ("attention",)])
def test_the_winner_holds_only_the_files_that_a_launch_used(monkeypatch, budget, in_use):
    state = tune_attention_and_moe(monkeypatch, budget, in_use)
    assert state.confirmed and state.best_setup == ", ".join(in_use)
    unused = [change for change in state.changes if "did not use" in change.reason]
    assert ["MoE" in change.name for change in unused] == [True] * (2 - len(in_use))


@pytest.mark.parametrize("budget", [330, 1200], ids=["one comparison", "two comparisons"])
def test_files_that_no_launch_used_are_neither_a_winner_nor_a_lead(monkeypatch, budget):
    state = tune_attention_and_moe(monkeypatch, budget, in_use=())
    assert not state.confirmed and state.unconfirmed is None
    assert {change.reason for change in state.changes} == {"the next launch did not use it"}


@pytest.mark.parametrize("gain", [0.7, 1.3])
def test_a_single_launch_speaks_for_the_file_that_it_used(monkeypatch, gain):
    lead = tune_attention_and_moe(monkeypatch, 180, ("attention",), gain_of_attention=gain).unconfirmed
    if gain < 1:
        assert lead is None
    else:
        assert (lead.setup, lead.ratio) == ("attention", pytest.approx(1.3, rel=0.07))


def test_where_one_cards_launch_is_cut_off_the_others_is_the_proof(monkeypatch):
    world = {"seed": 632, "first_tuned_launch_s": 150, "card_speeds": [1, 1]}
    state = tune_attention_and_moe(monkeypatch, 406, ("attention",), **world)
    assert {trial.setup for trial in state.trials if trial.figure} == {"the baseline", "attention"}
