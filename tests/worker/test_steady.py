"""When a window may end early, on made-up speeds and times."""

import random
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from llmdyno.worker.load.sample import Sample
from llmdyno.worker.load.spec import Load
from llmdyno.worker.load.waves import Waves
from llmdyno.worker.offline.base import Point, Reply
from llmdyno.worker.steady import SHORT_WINDOW, Steady, SteadyWatch
from llmdyno.worker.tasks import offline
from tests.serving.paced import codes, paced_server


def window(speed_at, **leave):
    """The speeds of its seconds, of 30 at most, and its notes."""
    watch, speeds = SteadyWatch(Steady(**leave)), []
    for second in range(30):
        speeds.append(speed_at(second))
        watch.add(speeds[-1], 1)
        if watch.may_end(second + 1, 30):
            break
    return speeds, watch.notes(SHORT_WINDOW, f"{len(speeds)} of 30 s")


def test_a_flat_speed_ends_the_window_at_its_least_length():
    speeds, [note] = window(lambda second: 100)
    assert (len(speeds), note["code"]) == (5, "short-window")
    assert "after 5 of 30 s" in note["message"]


@pytest.mark.parametrize("speed_at", [lambda second: 100 + 10 * (-1) ** second, lambda second: 0])
def test_a_scattered_or_idle_window_runs_whole(speed_at):
    speeds, notes = window(speed_at)
    assert (len(speeds), notes) == (30, [])


@pytest.mark.parametrize("seed", range(20))
def test_a_drifting_speed_gives_the_whole_windows_figure(seed):
    noise = random.Random(seed)
    slope = noise.uniform(-0.5, 0.5)
    whole = [100 + slope * second + noise.gauss(0, 0.1) for second in range(30)]
    speeds, _ = window(whole.__getitem__)
    assert sum(speeds) / len(speeds) == pytest.approx(sum(whole) / 30, rel=0.01)


@pytest.mark.parametrize(
    ("later_speed", "code", "change"),
    [(100, "steady-early", "+0.0%"), (96, "roughly-steady", "+2.0%"), (90, "whole-window", "+5.3%")],
)
def test_a_check_runs_whole_and_says_what_ending_early_would_have_changed(later_speed, code, change):
    speeds, [note] = window(lambda second: 100 if second < 15 else later_speed, check=True)
    assert (len(speeds), note["code"]) == (30, code)
    assert change in note["message"]


@pytest.mark.parametrize(
    ("length", "seconds", "notes"),
    [
        ({"duration_s": 30, "steady": {"check": False}}, 6, ["short-window"]),
        ({"duration_s": 30, "steady": {"check": True}}, 30, ["steady-early"]),
        ({"duration_s": 30}, 30, []),
        ({"iterations": 9, "steady": {"check": False}}, 18, []),
    ],
)
def test_the_offline_loop_gives_the_same_figure_at_any_length(length, seconds, notes, tmp_path, monkeypatch):
    timed = {"start": 0.0, "seconds": 0.0}
    monkeypatch.setattr(offline, "time", SimpleNamespace(monotonic=lambda: timed["seconds"]))

    def iteration(max_tokens):
        timed["seconds"] += 2
        return [Reply(4, max_tokens, "text")]

    context = MagicMock()
    context.window.return_value.__enter__.return_value = timed
    context.point_folder.return_value = tmp_path
    work = {"workload": "text", "prompts": [[{"text": "a"}]], "sampling": {"max_tokens": 100}, "chat_template": False}
    offline._measure(context, SimpleNamespace(run=iteration, memory=dict), Point.of(work | length, {}), MagicMock())
    _, metrics, _, warnings = context.report.call_args.args
    assert (timed["seconds"], metrics["output_throughput"]) == (seconds, 50)
    assert [warning["code"] for warning in warnings] == notes


def requests_sent(first_wave_s=2.0, failing=None):
    """Of 80, in waves of 4 that take 2 s each."""
    waves, samples = Waves.of(Load(conc=4, requests=80, steady=Steady())), []
    while len(samples) < 80 and not waves.may_end(samples, start=0):
        index = len(samples)
        failure = "http" if index == failing else None
        samples.append(Sample(index, 8, None, ended=first_wave_s + 2 * (index // 4), failure=failure))
    return len(samples)


def test_a_load_ends_after_a_whole_wave_unless_its_ramp_would_weigh_or_a_request_failed():
    assert requests_sent() == 12
    # A ramp of 1 s is 1/41 of the whole load. Only from 15 waves on is its share within 1% of that.
    assert requests_sent(first_wave_s=3) == 60
    assert requests_sent(failing=5) == 80


@pytest.mark.parametrize("unlike", [{"rate": 2.0}, {"duration": 9.0}, {"length_ratio": 0.8}, {"ignore_eos": False}])
def test_a_load_whose_waves_differ_runs_whole(unlike):
    assert Waves.of(Load(conc=4, requests=80, steady=Steady(), **unlike)) is None


def test_a_real_load_ends_early_with_every_request_answered():
    with paced_server() as paced:
        steady = Steady(tolerance=0.5, least_s=1)
        outcome, log = paced.measure("ttft=0.2 tpot=0.05", conc=2, requests=60, steady=steady)
    assert outcome.metrics["completed"] == len(log) < 60 and len(log) % 2 == 0
    assert outcome.metrics["failed"] == 0 and "short-load" in codes(outcome)
