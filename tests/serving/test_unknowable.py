"""Servers that hide or misstate what they do: a figure is right, or it is null with a reason."""

import json
import socket
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmdyno.worker.load import driver
from llmdyno.worker.load.framing import Malformed, Response
from llmdyno.worker.load.measure import measure
from llmdyno.worker.load.search import Search, search
from llmdyno.worker.load.spec import Load
from llmdyno.worker.load.target import Redirected, parse_url
from tests.serving.paced import codes

TOKEN_TIMES = ("median_ttft_ms", "p99_tpot_ms", "mean_itl_ms", "max_output_tokens_per_s")
BUFFERS = [
    "buffer=4096 exact",
    "buffer=1000000",
    "buffer=1000000 unchunked",
    "buffer=1024",
    "buffer=300 exact tpot=0.1",
    "timer=0.45",
    "ttft=0.3 timer=0.37",
    "encoding=gzip no-flush",
    "buffer=4096 bundle=3",
    "buffer=1000000 no-usage",
]
LATE_BUFFERS = [
    "tpot=0.06 let-through=1 buffer=4096 exact",
    "tpot=0.06 let-through=1 buffer=1000000",
    "tpot=0.06 let-through=3 buffer=2048",
]
NO_BUFFERS = ["bundle=4", "step=4", "step=4 all-steps", "step=17", "bundle=31", "tpot=0", "tpot=0.0002", "dribble"]


@pytest.fixture(scope="module")
def streams(paced):
    def run(options):
        return paced.measure(f"ttft=0.1 tpot=0.02 {options}", osl=32, conc=2, requests=2, limits={"ttft": 1e6})[0]

    with ThreadPoolExecutor(12) as threads:
        return {options: threads.submit(run, options) for options in BUFFERS + LATE_BUFFERS + NO_BUFFERS}


@pytest.mark.parametrize("options", BUFFERS)
@pytest.mark.slow
def test_a_buffered_stream_has_no_token_times(streams, options):
    outcome = streams[options].result()
    assert "buffered-stream" in codes(outcome)
    for name in (*TOKEN_TIMES, "goodput_share"):
        assert outcome.metrics[name] is None
        assert "buffered" in outcome.unmeasured[name]
    assert outcome.metrics["total_output_tokens"] == 64
    assert outcome.metrics["median_e2el_ms"] > 700
    assert {json.loads(line)["ttft_ms"] for line in outcome.sample_lines()} == {None}


@pytest.mark.parametrize("options", LATE_BUFFERS)
def test_a_buffer_that_lets_the_first_token_through_hides_only_the_gaps(streams, options):
    outcome = streams[options].result()
    assert codes(outcome) == {"buffered-stream"}
    for name in ("median_itl_ms", "max_output_tokens_per_s"):
        assert outcome.metrics[name] is None
        assert "buffered" in outcome.unmeasured[name]
    assert outcome.metrics["median_tpot_ms"] == pytest.approx(60, rel=0.25)
    assert outcome.metrics["median_ttft_ms"] < 800


@pytest.mark.parametrize("options", NO_BUFFERS)
def test_speculation_and_speed_are_not_buffering(streams, options):
    outcome = streams[options].result()
    assert codes(outcome) == set()
    assert None not in [outcome.metrics[name] for name in TOKEN_TIMES]


def test_a_search_does_not_judge_limits_that_a_buffer_hides(paced):
    target = parse_url(paced.url("buffer=1000000 tpot=0.02"))[0]
    load, bounds = Load(isl=8, osl=8, limits={"tpot": 5}), Search(requests_per_stream=1, warmup_per_stream=0)
    outcome, trials = search(load, bounds, lambda trial: measure(target, "paced", trial))
    assert (outcome.metrics["slo_concurrency"], len(trials)) == (None, 1)
    assert "buffered" in outcome.unmeasured["slo_concurrency"]
    assert codes(outcome) == {"buffered-stream", "slo-unfinished"}


@pytest.mark.parametrize(
    ("options", "tokens", "warned"),
    [
        ("no-usage", 32, {"no-usage"}),
        ("no-usage stop-at=8", 8, {"no-usage", "short-outputs"}),
        ("no-usage stop-at=8 late-finish=0", 8, {"no-usage", "short-outputs"}),
        ("refuse=stream_options", 32, {"no-usage", "adapted-requests"}),
        ("usage-keys=prompt_tokens stop-at=8", 8, {"no-usage", "short-outputs"}),
        ("usage-keys=prompt_tokens+total_tokens bundle=4", 32, set()),
        ("claims=32.0 bundle=4", 32, set()),
        ("claims=0", 32, {"no-usage"}),
        ("claims=-3", 32, {"no-usage"}),
        ("claims=true", 32, {"no-usage"}),
        ("claims=1", 32, {"wrong-usage"}),
        ("claims=64", 32, {"wrong-usage"}),
        ("claims=64 stop-at=8", 8, {"wrong-usage", "short-outputs"}),
    ],
)
def test_only_tokens_that_came_are_counted(paced, options, tokens, warned):
    outcome, _ = paced.measure(options, osl=32, requests=2)
    assert (outcome.metrics["total_output_tokens"], codes(outcome)) == (2 * tokens, warned)


@pytest.mark.parametrize(("options", "code"), [("no-usage", "no-usage"), ("claims=500", "wrong-usage")])
def test_uncounted_chunks_of_several_tokens_give_no_count(paced, options, code):
    outcome, _ = paced.measure(f"{options} bundle=4", osl=32, requests=2, limits={"tpot": 1e6})
    assert codes(outcome) == {code}
    for name in ("total_output_tokens", "output_throughput", "total_token_throughput", "mean_tpot_ms", "goodput_share"):
        assert outcome.metrics[name] is None
        assert "no true count" in outcome.unmeasured[name]
    assert outcome.metrics["median_ttft_ms"] > 0


def test_a_length_in_the_extra_body_is_the_one_that_was_asked_for(paced):
    outcome, _ = paced.measure("bundle=4", osl=4, requests=1, extra_body={"max_tokens": 20})
    assert (outcome.metrics["total_output_tokens"], codes(outcome)) == (20, set())


@pytest.mark.parametrize(
    ("options", "body", "choices"),
    [
        ("", {"n": 2}, 2),
        ("joint bundle=2", {"n": 3}, 3),
        ("choices=2 role-first late-finish=0", {}, 2),
        ("no-usage", {"n": 2}, 2),
        ("claims=9", {"n": 2}, 2),
        ("claims=27", {"best_of": 3}, 1),
    ],
)
def test_each_choice_is_timed_by_itself(paced, options, body, choices):
    outcome, log = paced.measure(f"tpot=0.05 {options}", endpoint="chat", osl=9, requests=1, extra_body=body)
    true_tpot = 1000 * (log[0]["last"] - log[0]["first"]) / 8
    assert outcome.metrics["median_tpot_ms"] == pytest.approx(true_tpot, rel=0.25)
    assert outcome.metrics["mean_itl_ms"] > 0.75 * true_tpot
    assert (outcome.metrics["total_output_tokens"], outcome.metrics["requests_counted"]) == (9 * choices, 1)
    assert ("several-choices" in codes(outcome)) == (choices > 1)


UNDER_A_LIMIT = """
import json, resource, sys
from llmdyno.worker.load.descriptors import OutOfSockets
from llmdyno.worker.load.measure import measure
from llmdyno.worker.load.spec import Load
from llmdyno.worker.load.target import parse_url
resource.setrlimit(resource.RLIMIT_NOFILE, (64, int(sys.argv[2])))
try:
    metrics = measure(parse_url(sys.argv[1])[0], "paced", Load(isl=8, osl=2, **json.loads(sys.argv[3]))).metrics
    print(metrics["completed"], "completed")
except OutOfSockets as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("hard", "load", "words"),
    [
        (512, {"conc": 200, "requests": 400}, "400 completed"),
        (64, {"conc": 30, "requests": 60}, "60 completed"),
        (64, {"conc": 200, "requests": 400}, "needs 200 connections, and this process's limit of 64 open files"),
        (64, {"conc": None, "rate": 5000, "requests": 400}, "used up this process's limit of 64 open files"),
    ],
)
def test_the_limit_of_open_files_is_raised_or_named(paced, hard, load, words):
    url = paced.url("gather=400" if "rate" in load else "")
    command = [sys.executable, "-c", UNDER_A_LIMIT, url, str(hard), json.dumps(load)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert words in done.stdout
    assert not done.stderr
    assert bool(paced.log(url)) == ("needs" not in words)


def test_compressed_errors_and_model_lists_are_read(paced):
    outcome, _ = paced.measure("encoding=gzip fault=503")
    assert "HTTP 503: no capacity" in outcome.failure
    assert parse_url(paced.url("encoding=gzip"))[0].models() == ["paced"]


def test_an_unknown_compression_is_named(paced):
    assert "compressed with br" in paced.measure("encoding=br")[0].failure


@pytest.mark.parametrize(("zeros", "words"), [(65 * 2**20, "unpacks to more than 64 MiB"), (0, "cannot be unpacked")])
def test_a_bad_compressed_body_is_refused(zeros, words):
    body = zlib.compress(bytes(zeros), 1) if zeros else b"data: plain"
    with pytest.raises(Malformed, match=words):
        Response().feed(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + body)


@pytest.mark.parametrize(("status", "warmup"), [(301, 1), (307, 0), (308, 2)])
def test_a_redirect_within_the_server_is_followed_with_the_key(paced, status, warmup):
    target = parse_url(paced.url(f"redirect={status} key=terces"), "secret")[0]
    outcome = measure(target, "paced", Load(isl=8, osl=4, requests=3, warmup=warmup))
    assert (outcome.metrics["completed"], outcome.metrics["failed"], codes(outcome)) == (3, 0, {"redirected"})
    assert target.models() == ["paced"]


def test_a_redirect_to_another_server_is_named_and_not_followed(paced):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        target = parse_url(paced.url(f"redirect=308 to-port={port}"), "secret")[0]
        outcome = measure(target, "paced", Load(isl=8, osl=4, requests=2, request_timeout=20))
        assert f"HTTP 308: it redirects to another server, http://127.0.0.1:{port}/" in outcome.failure
        with pytest.raises(Redirected):
            target.call("GET", "/v1/models")
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


@pytest.mark.parametrize(
    "location", ["https://127.0.0.1:1/v1", "//localhost:1/v1", "http://127.0.0.1:1@[::1]/?k=s", ""]
)
def test_another_scheme_or_host_is_another_server(location):
    with pytest.raises(Redirected) as caught:
        parse_url("127.0.0.1:1")[0].redirect_path("/v1", location)
    assert "@" not in str(caught.value) and "k=s" not in str(caught.value)


def test_a_redirect_loop_ends(paced):
    assert "HTTP 307: it redirects to /" in paced.measure("redirect=307 loop")[0].failure


@pytest.mark.parametrize("warmup", [0, 1])
@pytest.mark.parametrize(
    "options", ["vocab=1024", "vocab=256 terse", "vocab=32", "vocab=29500", "vocab=512 status=500 terse"]
)
def test_token_ids_shrink_to_the_vocabulary(paced, options, warmup):
    outcome, log = paced.measure(f"{options} keep", osl=2, requests=40, conc=4, warmup=warmup)
    assert (outcome.metrics["completed"], outcome.metrics["total_input_tokens"]) == (40, 40 * 32)
    assert len({tuple(entry["body"]["prompt"][:8]) for entry in log[-40:]}) == 40
    assert codes(outcome) == {"adapted-requests"}


def test_words_are_checked_by_llama_servers_tokenizer_too(paced):
    _, log = paced.measure("text-only tokenize=llama split=w", isl=200)
    assert {entry["prompt_tokens"] for entry in log} == {200}


TEXT = "word " * 64


@pytest.mark.parametrize("requests", [4, 201])
@pytest.mark.parametrize(
    ("options", "prompt", "changed"),
    [
        ("reports-hits cache-prompt", {"prompt": TEXT}, False),
        ("metrics", {"prompt": TEXT}, True),
        ("reports-hits", {"messages": [{"role": "user", "content": [{"type": "text", "text": TEXT}]}]}, True),
        ("refuse=cache_salt", {"messages": [{"role": "user", "content": TEXT}]}, True),
    ],
)
def test_repeated_prompts_miss_a_cache_that_takes_no_salt(paced, options, prompt, changed, requests):
    endpoint = "chat" if "messages" in prompt else "completions"
    load = {"endpoint": endpoint, "prompts": [prompt], "osl": 1, "conc": 4, "requests": requests}
    outcome, log = paced.measure(f"no-salt keep {options}", **load)
    timed = log[-requests:]
    assert (outcome.metrics["completed"], sum(entry["hits"] for entry in timed)) == (requests, 0)
    assert all(entry["body"]["ignore_eos"] for entry in timed)
    assert (timed[0]["body"].get("prompt") != TEXT) == changed
    assert codes(outcome) == {"adapted-requests"}
    assert len(log) <= requests + 10  # a long load is not run twice


@pytest.mark.parametrize(
    ("load", "warned"),
    [({"requests": 2}, {"cache-unchecked"}), ({"requests": 1}, set()), ({"requests": 2, "reuse_cache": True}, set())],
)
def test_repeats_to_a_server_that_hides_its_cache_are_doubted(paced, load, warned):
    assert codes(paced.measure("no-salt", prompts=[{"prompt": TEXT}], **load)[0]) == warned


@pytest.mark.parametrize(
    ("options", "kind", "count", "fails"),
    [
        ("fault=503 every=10", "refused", 2, False),
        ("fault=429 every=6", "refused", 3, True),
        ("fault=500 every=2", "errored", 10, True),
        ("fault=error every=20", "errored", 1, False),
        ("fault=cut every=4", "cut_short", 5, True),
        ("stop-at=3", "short", 20, False),
    ],
)
def test_each_request_counts_or_has_a_reason_not_to(paced, options, kind, count, fails):
    outcome, _ = paced.measure(options, requests=20, osl=4)
    expected = dict.fromkeys(("refused", "errored", "cut_short", "short"), 0)
    expected |= {"sent": 20, "counted": 20 - count, kind: count}
    assert {name: outcome.metrics[f"requests_{name}"] for name in expected} == expected
    assert outcome.metrics["short_share" if kind == "short" else "failed_share"] == count / 20
    assert (outcome.failure is not None) == fails


def test_replies_that_may_end_by_themselves_are_not_short(paced):
    assert paced.measure("stop-at=3", ignore_eos=False)[0].metrics["requests_counted"] == 4


def test_a_load_that_was_given_up_has_failed_however_few_requests_did(paced, monkeypatch):
    monkeypatch.setattr(driver, "SILENCE", 1.5)
    outcome, _ = paced.measure("fault=hang every=20", requests=100, osl=3)
    assert outcome.metrics["failed_share"] == 1 / 20
    assert "given up" in outcome.failure
