"""`bench --depth`, against a server that keeps its own count of what it computed."""

import json
from pathlib import Path

import pytest

from tests.depth.server import stepping_server
from tests.support.in_process import llmdyno, llmdyno_json

SMALL = ("--isl", 64, "--osl", 6, "--iterations", 2)


def bench(depth, *flags, code=0, **traits):
    with stepping_server(**traits) as server:
        return llmdyno_json("bench", server.url, "--depth", depth, *SMALL, *flags, code=code), server.received


def codes(run):
    return {warning["code"] for warning in run["warnings"]}


def test_the_server_computes_just_what_each_test_is_of():
    answer, received = bench("0,9k")
    shallow, deep = answer["runs"]

    rewind, prefill, decode = (9216, 9216, 1), (9216 + 64, 9216, 1), (9217, 9216, 7)
    seen = [(entry["input"], entry["cached"], entry["output"]) for entry in received]
    assert seen.count(prefill) == 3 and seen.count(decode) == 2 and seen.count(rewind) == 6
    assert seen.count((1, 0, 7)) == 2
    assert [entry for entry in seen if entry[0] - entry[1] > 64] == [(4096, 0, 1), (8192, 4096, 1), (9216, 8192, 1)]
    assert [run["metrics"]["cached_tokens"] for run in (shallow, deep)] == [0, 9216]

    lines = [json.loads(line) for line in Path(deep["dir"], "samples.jsonl").read_text().splitlines()]
    speeds = [64_000 / line["ttft_ms"] for line in lines if line["test"] == "prefill"]
    assert deep["metrics"]["prefill_throughput"] == pytest.approx(sum(speeds) / 2, rel=0.01)
    assert deep["metrics"]["completed"] == 4


@pytest.mark.parametrize(("flags", "traits"), [(["--chat"], {}), ([], {"takes_ids": False})])
def test_words_do_where_token_ids_do_not(flags, traits):
    run, _ = bench(256, *flags, **traits)

    assert run["metrics"]["cached_tokens"] == 256 and run["metrics"]["prefill_throughput"] > 0


@pytest.mark.parametrize(
    ("depth", "capacity", "iterations"), [(32, 10**9, 30), (0, 1, 300)], ids=["every prompt kept", "the last one kept"]
)
def test_no_new_token_is_in_the_cache_by_chance(depth, capacity, iterations):
    """There are some 200 words, so among this many random tests two would nearly always open alike."""
    with stepping_server(block=1, capacity=capacity, takes_ids=False, seconds_a_step=0) as server:
        llmdyno("bench", server.url, "--depth", depth, "--isl", 8, "--osl", 2, "--iterations", iterations, "--json")

    tests = [
        entry for entry in server.received if (entry["input"], entry["output"]) in {(depth + 8, 1), (depth + 1, 3)}
    ]
    assert [entry["cached"] for entry in tests[-2 * iterations :]] == [depth] * (2 * iterations)


@pytest.mark.parametrize("reports_hits", [True, False])
def test_with_no_cache_there_is_only_decode(reports_hits):
    run, _ = bench(256, capacity=0, reports_hits=reports_hits, seconds_a_token=0.0001)

    assert run["metrics"]["prefill_throughput"] is None and "cache" in run["unmeasured"]["prefill_throughput"]
    assert run["metrics"]["decode_throughput"] > 0 and "depth-not-cached" in codes(run)


def test_the_depths_share_one_table():
    with stepping_server() as server:
        lines = llmdyno("bench", server.url, "--depth", "0,128,512", *SMALL).stdout.splitlines()

    [heading] = [number for number, line in enumerate(lines) if line.startswith("Test")]
    assert [line.split()[0] for line in lines[heading + 2 : heading + 5]] == [f"pp64-tg6-d{n}" for n in (0, 128, 512)]


def test_a_duration_ends_the_iterations():
    with stepping_server() as server:
        once = llmdyno_json("bench", server.url, "--depth", 64, *SMALL, "--duration", "0.001s")
        timed = llmdyno_json("bench", server.url, "--depth", 64, "--osl", 1, "--duration", "0.3s")

    assert once["metrics"]["completed"] == 2 and timed["metrics"]["duration"] > 0.25


def test_a_stream_that_is_held_back_gives_no_decode():
    run, _ = bench(256, "--osl", 30, "--iterations", 1, buffers=True)

    assert run["metrics"]["decode_throughput"] is None and run["metrics"]["prefill_throughput"] > 0


def test_a_server_that_cuts_prompts_fails():
    answer, _ = bench("1k,2k", code=1, cuts_at=512)

    assert "counted 512 of a prompt's 1,088 tokens" in answer["runs"][0]["failure"]["evidence"]
    assert answer["not_begun"] == 1


def test_a_depth_beyond_the_context_is_refused_before_any_is_run():
    answer, received = bench("0,1k", code=2, context=1024)

    assert "--depth 959 would fit" in json.dumps(answer) and received == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["bench", "URL", "--depth", "1k", "--conc", 4], "one request at a time"),
        (["bench", "URL", "--depth", "1k", "--embeddings"], "embeddings endpoint"),
        (["bench", "URL", "--depth", "deep"], "not a number of tokens"),
        (["bench", "URL", "--depth", "1k", "--extra-body", '{"n": 2}'], "each test's own"),
    ],
)
def test_flags_that_cannot_go_with_it(flags, words):
    with stepping_server() as server:
        shown = llmdyno(*(server.url if flag == "URL" else flag for flag in flags), code=2)

    assert words in " ".join(shown.stderr.split())
