"""Prompts, arrivals, failures and warnings, against the paced server."""

import base64
import io
import json
import sys
import time
from dataclasses import replace
from itertools import pairwise

import numpy
import pytest
from PIL import Image
from scipy import stats

from llmdyno.worker.load import connection, driver, events
from llmdyno.worker.load.doubts import doubts
from llmdyno.worker.load.driver import Hooks, Phase
from llmdyno.worker.load.sample import Sample
from llmdyno.worker.load.spec import Load
from llmdyno.worker.load.summary import summarise
from tests.serving.paced import codes


def test_token_ids_give_exact_lengths_and_no_two_prompts_begin_alike(paced):
    logs = [paced.measure("keep", isl=100, requests=20, warmup=2)[1] for _ in range(2)]
    prompts = [entry["body"]["prompt"] for log in logs for entry in log]
    assert {len(prompt) for prompt in prompts} == {100}
    assert len({tuple(prompt[:4]) for prompt in prompts}) == 44
    body = logs[0][0]["body"]
    assert (body["max_tokens"], body["ignore_eos"], body["temperature"]) == (8, True, 0)


def test_lengths_span_the_ratio_and_repeat_with_the_seed(paced):
    def lengths(seed):
        log = paced.measure("ttft=0 tpot=0", isl=20, osl=10, length_ratio=0.8, requests=60, seed=seed)[1]
        return [(entry["prompt_tokens"], entry["tokens"]) for entry in log]

    found = lengths(1)
    assert ({isl for isl, _ in found}, {osl for _, osl in found}) == ({16, 17, 18, 19, 20}, {8, 9, 10})
    assert found == lengths(1) != lengths(2)


@pytest.mark.parametrize("options", ["tokenize", "tokenize split=w"])
def test_chat_prompts_are_exact_with_the_template(paced, options):
    outcome, log = paced.measure(options, endpoint="chat", isl=200)
    assert [entry["prompt_tokens"] for entry in log] == [200] * 4
    assert codes(outcome) == set()


def test_a_wrong_input_length_is_reported(paced):
    outcome, log = paced.measure("split=", endpoint="chat", isl=200)
    assert outcome.metrics["total_input_tokens"] == sum(entry["prompt_tokens"] for entry in log) == 4 * 407
    assert codes(outcome) == {"input-length"}


@pytest.mark.parametrize("warmup", [0, 2])
@pytest.mark.parametrize("options", ["text-only", "strict", "text-only strict"])
def test_a_server_that_refuses_ids_or_extras_gets_what_it_takes(paced, options, warmup):
    outcome, log = paced.measure(f"{options} keep", warmup=warmup)
    assert (outcome.metrics["completed"], outcome.metrics["failed"], outcome.metrics["total_input_tokens"]) == (
        4,
        0,
        128,
    )
    assert isinstance(log[-1]["body"]["prompt"], str) == ("text-only" in options)
    assert ("ignore_eos" in log[-1]["body"]) == ("strict" not in options)


def test_shared_prefixes_hit_the_cache_without_a_warning(paced):
    outcome, log = paced.measure("metrics keep", isl=128, prefix_len=64, prefixes=2, warmup=2)
    assert len({tuple(entry["body"]["prompt"][:64]) for entry in log}) == 2
    assert (outcome.metrics["prefix_cache_hit_rate"], codes(outcome)) == (0.5, set())


@pytest.mark.parametrize(("options", "hit_rate"), [("metrics", 0), ("cached=8", 0.25)])
def test_repeated_prompts_miss_the_cache_or_warn(paced, options, hit_rate):
    outcome, _ = paced.measure(options, prompts=[{"prompt": "word " * 32}])
    assert outcome.metrics["prefix_cache_hit_rate"] == hit_rate
    assert codes(outcome) == ({"prefix-cache-hit"} if hit_rate else set())


def test_given_prompts_keep_their_own_lengths_and_some_outputs(paced):
    prompts = [{"prompt": "a", "osl": 3}, {"messages": [{"role": "user", "content": "b"}], "reply_characters": 20}]
    outcome, log = paced.measure(prompts=prompts, osl=None, requests=2, endpoint="chat")
    assert sorted(entry["tokens"] for entry in log) == [3, 5]
    assert {"prompt": "a", "text": " The quick,"} in outcome.outputs


def test_pictures_are_whole_and_never_repeat(paced):
    _, log = paced.measure("keep", endpoint="chat", pictures=2, picture_size=(40, 30), requests=2)
    parts = [part for entry in log for part in entry["body"]["messages"][0]["content"] if "image_url" in part]
    pictures = [Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].split(",")[1]))) for part in parts]
    assert [picture.size for picture in pictures] == [(40, 30)] * 4
    assert len({picture.tobytes() for picture in pictures}) == 4


def test_embeddings_have_a_latency_and_no_token_times(paced):
    outcome, _ = paced.measure("ttft=0.03", endpoint="embeddings")
    assert outcome.metrics["median_e2el_ms"] >= 25
    assert outcome.metrics["total_token_throughput"] == pytest.approx(128 / outcome.metrics["duration"])
    assert outcome.metrics["median_ttft_ms"] is outcome.metrics["output_throughput"] is None
    assert outcome.unmeasured["median_ttft_ms"] == "embeddings generate no tokens"


@pytest.mark.parametrize("burstiness", [1, 0.25])
def test_arrivals_follow_their_distribution(paced, burstiness):
    outcome, _ = paced.measure(conc=None, rate=1000, burstiness=burstiness, requests=500, osl=1)
    gaps = [later.due - earlier.due for earlier, later in pairwise(outcome.timed.samples)]
    assert stats.kstest(gaps, stats.gamma(burstiness, scale=0.001 / burstiness).cdf).pvalue > 0.01
    assert all(sample.sent >= sample.due for sample in outcome.timed.samples)


def test_an_open_loop_counts_the_wait_for_a_stream(paced):
    outcome, log = paced.measure("ttft=0.02", conc=1, rate=2000, requests=24, osl=1)
    assert max(entry["active"] for entry in log) == 1
    assert outcome.timed.samples[-1].ttft > 24 * 0.019 - 0.05


@pytest.mark.parametrize(("service", "expected"), [(0.09, []), (0.15, ["overloaded"])])
def test_a_queue_that_grows_is_reported(service, expected):
    phase = Phase("timed", 100)
    for index in range(100):  # ten arrivals a second, served one at a time
        ended = max([index / 10, *(sample.ended for sample in phase.samples)]) + service
        phase.samples.append(Sample(index, 1, None, due=index / 10, ended=ended, counted=True))
    metrics = {"client_cpu_share": 0, "median_ttft_ms": 100}
    assert [warning["code"] for warning in doubts(Load(rate=10), phase, metrics)] == expected


def test_the_standard_library_is_enough(paced, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvloop", None)
    monkeypatch.setattr(events, "_decode", json.loads)
    outcome, _ = paced.measure("role-first dribble fault=cut every=4", endpoint="chat", conc=3, requests=6)
    assert (outcome.metrics["failed_cut_off"], outcome.metrics["total_output_tokens"]) == (1, 40)


def test_a_duration_ends_the_load(paced):
    began = time.monotonic()
    outcome, _ = paced.measure("ttft=0.2", requests=None, duration=2, conc=2)
    assert 2 <= time.monotonic() - began < 60
    assert outcome.metrics["completed"] > 0 == outcome.metrics["failed"]


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("503", "http", "HTTP 503: no capacity"),
        ("error", "stream_error", "engine died"),
        ("error-event", "stream_error", "engine died"),
        ("cut", "cut_off", "closed the connection"),
        ("ends-early", "cut_off", "ended before the reply"),
        ("garbage", "malformed", "not JSON"),
        ("unstreamed", "malformed", "not a stream"),
        ("hang", "timeout", "within 6 s"),
    ],
)
def test_failures_are_counted_by_kind_and_enter_no_figure(paced, fault, kind, words):
    outcome, log = paced.measure(f"fault={fault} every=3", requests=5, request_timeout=6 if fault == "hang" else 600)
    metrics = outcome.metrics
    assert (len(log), metrics["completed"], metrics["failed"], metrics[f"failed_{kind}"]) == (5, 4, 1, 1)
    assert metrics["total_output_tokens"] == 32
    assert words in outcome.warnings[0]["message"]


def test_when_all_fail_nothing_reads_zero(paced):
    outcome, _ = paced.measure("fault=500", requests=None, duration=60)
    assert outcome.metrics["failed"] == driver.GIVE_UP_AFTER
    assert outcome.metrics["mean_ttft_ms"] is outcome.metrics["output_throughput"] is None
    assert set(outcome.unmeasured) == {name for name, value in outcome.metrics.items() if value is None}


def test_a_silent_server_ends_the_load(paced, monkeypatch):
    monkeypatch.setattr(driver, "SILENCE", 0.2)
    outcome, _ = paced.measure("fault=hang", requests=100)
    assert (outcome.metrics["failed_timeout"], outcome.metrics["completed"]) == (1, 0)


def test_a_server_that_hangs_up_between_requests_fails_none(paced, monkeypatch):
    monkeypatch.setattr(connection, "STALE_WITHIN", 60)
    outcome, log = paced.measure("hang-up", requests=30, conc=3, osl=2)
    assert (outcome.metrics["completed"], len(log)) == (30, 30)


@pytest.mark.parametrize(("options", "code"), [("short", "short-outputs"), ("metrics preempt", "preempted")])
def test_doubtful_figures_carry_a_warning(paced, options, code):
    assert codes(paced.measure(options)[0]) == {code}


def test_a_stalled_client_blames_itself(paced):
    outcome, _ = paced.measure(
        "tpot=0.02", hooks=Hooks(should_stop=lambda: bool(time.sleep(0.1))), conc=None, rate=50, requests=20
    )
    assert "client-bound" in {warning["code"] for warning in outcome.warnings}


def test_the_engines_own_figures_are_recorded(paced):
    outcome, _ = paced.measure("metrics speculate scraped=5", conc=5, requests=5)
    wanted = {"max_kv_cache_usage": 0.05, "max_requests_running": 5, "mean_requests_waiting": 3}
    wanted |= {"spec_decode_acceptance_rate": 37.5, "spec_decode_acceptance_length": 2.5}
    assert {name: outcome.metrics[name] for name in wanted} == wanted
    assert codes(outcome) == {"speculation-on-random"}


def test_the_figures_follow_from_the_samples(paced):
    outcome, _ = paced.measure("bundle=2", conc=4, requests=40, warmup=3, osl=30, length_ratio=0.03)
    rows = [json.loads(line) for line in outcome.sample_lines()]
    timed, metrics = [row for row in rows if row["phase"] == "timed"], outcome.metrics
    assert (len(rows), len(timed)) == (43, 40)
    series = {name: [row[f"{name}_ms"] for row in timed] for name in ("ttft", "e2el")}
    series["tpot"] = [(r["e2el_ms"] - r["ttft_ms"]) / (r["output_tokens"] - 1) for r in timed if r["output_tokens"] > 1]
    series["itl"] = [gap for row in timed for gap in row["itl_ms"]]
    for name, values in series.items():
        expected = [numpy.mean(values), numpy.median(values), numpy.std(values), *numpy.percentile(values, [90, 99.9])]
        found = [metrics[f"{statistic}_{name}_ms"] for statistic in ("mean", "median", "std", "p90", "p99.9")]
        assert found == pytest.approx(expected, abs=0.002)
    seconds = max(row["ended_s"] for row in timed)
    assert metrics["output_throughput"] == pytest.approx(sum(row["output_tokens"] for row in timed) / seconds, rel=1e-4)
    # A limit in the widest gap parts the requests at any speed, and no rounding moves one across it.
    below, above = max(pairwise(sorted(series["e2el"])), key=lambda pair: pair[1] - pair[0])
    limited = replace(outcome.load, limits={"ttft": 1e6, "e2el": (below + above) / 2})
    goodput = summarise(limited, outcome.timed, exact_input=True)[0]["request_goodput"]
    assert goodput == pytest.approx(sum(e2el <= below for e2el in series["e2el"]) / seconds, rel=1e-4)
