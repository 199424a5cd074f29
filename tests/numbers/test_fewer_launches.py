"""Early verdicts, short windows and the forecast, in `compare`, the gate and `bisect`."""

import random
import re

import pytest
from msgspec.structs import replace

from llmdyno.analysis.comparison import Method
from llmdyno.analysis.forecast import launches_within, resolvable
from llmdyno.commands import bisect, compare_setups, gate
from llmdyno.orchestrator.forecasting import Forecaster, with_forecast
from llmdyno.orchestrator.gating import gated
from llmdyno.plan.job import Plan
from llmdyno.results.verdicts import write_conclusion
from llmdyno.worker.steady import ROUGH, Steady
from tests.numbers.made_batch import MadeSession, ab_plan, bisect_plan, card, ended, job, point, sound, stored
from tests.numbers.test_gating import gate_plan, save_baseline
from tests.support.in_process import llmdyno, llmdyno_json

CHECKED = Steady(check=True)


def timed(speed, note=None, window_s=30.0):
    """A launch that takes 20 s beside its window."""
    warnings = [{"code": note, "message": ""}] if note else []
    return replace(sound(speed), seconds=20 + window_s, window={"seconds": window_s}, warnings=warnings)


def compared(logs, launch, method=None, *points):
    session = MadeSession(logs, ab_plan(method or Method(), *points), launch)
    return session, compare_setups.drive(session).verdicts


def b_at(speed):
    return lambda job, point, number: sound((100 if job.side == "A" else speed) * (1 + number / 1000))


@pytest.mark.parametrize(
    ("speed", "word", "launches"),
    [(50, "slower", (3, 3)), (200, "faster", (3, 5)), (59, "slower", (5, 5)), (170, "faster", (5, 5))],
)
def test_only_a_difference_beyond_two_speeds_ends_early_and_a_faster_b_launches_as_often_as_ever(
    speed, word, launches, logs
):
    session, [verdict] = compared(logs, b_at(speed))
    assert (verdict.verdict, verdict.launches, tuple(session.launched.values())) == (word, launches, launches)
    assert [note["code"] for note in verdict.notes] == ["early-verdict"] * (launches != (5, 5))


def test_a_noisy_twofold_difference_still_ends_early_but_not_one_that_is_mostly_noise():
    rule = Method().rule()
    assert rule.judge_at(3, [100, 104, 96], [52, 54, 49]).verdict == "slower"
    assert rule.judge_at(3, [100, 115, 87], [50, 57, 44]).verdict == "inconclusive"


def test_each_round_says_how_long_it_is_until_the_next_look(logs, capsys):
    compared(logs, lambda *_: timed(100))
    assert "Launch 5 of A, then B (compared after 5, in about " in "".join(capsys.readouterr())


def test_a_far_faster_b_that_crashes_in_its_fifth_launch_fails(logs):
    def launch(job, point, number):
        return ended() if (job.side, number) == ("B", 4) else b_at(200)(job, point, number)

    _, [verdict] = compared(logs, launch)
    assert (verdict.verdict, verdict.at_fault) == ("failed", "B")


def test_a_set_number_of_launches_and_a_plan_of_the_release_never_end_early(logs):
    for method in (Method().fixed_at(5), Method.from_json({})):
        assert compared(logs, b_at(50), method)[1][0].launches == (5, 5)
    save_baseline(logs, job())
    assert gated(Plan(command="run", jobs=[job()]), "main", Method(), strict=False, repeat=4).jobs[0].repeat == 5


def test_the_bar_for_an_early_verdict_rises_with_the_cards_kind_and_its_past(logs):
    def bar(own, runs=()):
        plan = with_forecast(Plan(command="run", jobs=[own]), Forecaster(Method(), [own], list(runs)))
        return plan.state["method"]["early_beyond"]

    assert bar(job()) == 1.75
    assert bar(job(gpus=(replace(card(), arch="gfx1201"),))) == 2.2
    assert bar(job(), stored(logs, job(), [sound(100), sound(180), sound(100)])) == 1.98


def test_a_gate_fails_early_and_that_regression_can_be_accepted(logs):
    save_baseline(logs, job())
    session = MadeSession(logs, gate_plan(job()), b_at(50))
    conclusion = gate.drive(session)
    assert (conclusion.exit_code, conclusion.verdicts[0].launches) == (4, (5, 3))
    session.store()
    write_conclusion(logs / ".batches" / session.batch.id, conclusion.verdicts, conclusion.json, 4)
    assert "only 3 launches" in llmdyno("baseline", "save", "main", "--from", session.batch.id).stderr
    assert gate.drive(MadeSession(logs, gate_plan(job()), b_at(50))).verdicts[0].verdict == "same"
    [other] = stored(logs, job(id="other"), [sound()] * 3)
    assert "needs 5 launches" in llmdyno("baseline", "save", "main", "--from", other.dir, code=2).stderr


def windows(session, series):
    return [own.points[0].steady for own in session.batch.jobs if own.series == series]


@pytest.mark.parametrize(
    ("a_note", "b_note", "b_speed", "later"),
    [
        ("steady-early", "steady-early", 100, Steady()),
        ("steady-early", "whole-window", 100, CHECKED),
        ("roughly-steady", "roughly-steady", 100, CHECKED),
        ("roughly-steady", "roughly-steady", 50, Steady(tolerance=ROUGH)),
        ("whole-window", "whole-window", 50, CHECKED),
    ],
)
def test_windows_end_early_only_after_both_sides_first_have_agreed(a_note, b_note, b_speed, later, logs):
    def launch(job, point, number):
        speed, note = (100, a_note) if job.side == "A" else (b_speed, b_note)
        return timed(speed, note if point.steady.check else "short-load")

    session, _ = compared(logs, launch, None, point(steady=CHECKED))
    assert windows(session, "A0")[:3] == windows(session, "B0")[:3] == [CHECKED, later, later]


@pytest.mark.parametrize(("baseline_note", "later"), [("steady-early", Steady()), (None, CHECKED)])
def test_a_gates_windows_end_early_only_if_the_baselines_could_have_and_never_roughly(baseline_note, later, logs):
    save_baseline(logs, job(), launches=[timed(100, baseline_note)] * 5)
    session = MadeSession(logs, gate_plan(job(point(steady=CHECKED))), lambda *_: timed(50, "steady-early"))
    gate.drive(session)
    assert windows(session, "0") == [CHECKED, later]


def test_bisect_finds_a_halving_with_three_launches_a_side(logs):
    def launch(job, point, number):
        return sound((100 if int(job.image) < 5 else 50) + number / 10)

    conclusion = bisect.drive(MadeSession(logs, bisect_plan(Method(), 8), launch))
    assert (conclusion.json["first_bad"], conclusion.json["confirmed"]) == ("5", True)
    assert conclusion.verdicts[0].launches == (3, 3)


@pytest.mark.parametrize(
    ("flags", "steady"),
    [
        ([], {"tolerance": 0.01, "least_s": 5, "check": True}),
        (["--conc", "4", "--threshold", "1.5%"], {"tolerance": 0.005, "least_s": 5, "check": True}),
        (["--duration", "30"], None),
        (["--iterations", "9"], None),
        (["--conc", "4", "--requests", "40"], None),
        (["--rate", "4"], None),
        (["--metric", "throughput,ttft"], None),
    ],
)
def test_a_window_may_end_early_unless_its_length_is_set_or_a_latency_is_judged(flags, steady, workspace, monkeypatch):
    (workspace / "m").mkdir()
    (workspace / "m/config.json").write_text("{}")
    plans = []
    monkeypatch.setattr(compare_setups, "start", lambda facts, plan, options: plans.append(plan) or 0)
    llmdyno("compare", "./m", "--gpu", "cpu", "--b", "X=1", *flags)
    assert [own.points[0].to_json().get("steady") for own in plans[0].jobs] == [steady, steady]


def test_the_forecast_counts_earlier_launches_and_holds_to_the_budget(logs):
    own = job(point(steady=CHECKED))
    speeds = (98, 100, 102, 100, 100)
    launches = [timed(100, "steady-early"), *(timed(speed, "short-load", 10) for speed in speeds)]
    runs = stored(logs, own, [replace(launch, index=index) for index, launch in enumerate(launches)])
    forecast = Forecaster(Method(budget_s=500), [own, own], runs).forecast()
    # The first round takes 2 x 50 s, and each later one 2 x 30 s.
    assert [(look.launches, look.seconds) for look in forecast.looks] == [(3, 220), (5, 340)]
    assert (forecast.last.launches, forecast.noise) == (7, pytest.approx(0.01265, abs=0.0001))
    assert not (forecast.times_are_assumed or forecast.noise_is_assumed)
    assert "holds about 7 launches each" in forecast.message
    assert re.search(r"3 launches each, .*: a factor of 1\.7[5-9] or more", forecast.message)

    plan = with_forecast(Plan(command="run", jobs=[own, own]), Forecaster(Method(budget_s=200), [own, own], runs))
    assert [warning["code"] for warning in plan.warnings] == ["budget-too-short"]
    assert [launches_within(budget, 100, 60) for budget in (99, 100, 219, 220)] == [0, 1, 2, 3]


@pytest.mark.parametrize(("launches", "noise"), [(3, 0.02), (5, 0.03), (10, 0.05)])
def test_a_difference_that_the_forecast_calls_resolved_gets_its_verdict_about_four_times_in_five(launches, noise):
    rule, draw = Method().rule(), random.Random(launches)
    gain = 1 + resolvable(rule, launches, noise)
    found = 0
    for _ in range(500):
        a, b = ([speed * draw.lognormvariate(0, noise) for _ in range(launches)] for speed in (1, gain))
        found += rule.judge_at(launches, a, b).verdict == "faster"
    assert 0.68 < found / 500 < 0.88


def test_a_dry_run_gives_the_forecast_and_says_what_it_assumes(workspace):
    (workspace / "m").mkdir()
    (workspace / "m/config.json").write_text("{}")
    words = ["compare", "./m", "--gpu", "cpu", "--b", "X=1", "--dry-run"]
    forecast = llmdyno_json(*words)["forecast"]
    assert [look["launches"] for look in forecast["looks"]] == [3, 5, 10, 20]
    assert forecast["times_are_assumed"] and forecast["noise_is_assumed"]
    assert "There can be no verdict" in llmdyno(*words, "--budget", "1m").stdout
