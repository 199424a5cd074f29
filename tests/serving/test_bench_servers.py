"""`bench`, as a user runs it, against servers whose truth is 300 ms to the first token and 30 ms a token."""

import json

import pytest

from tests.serving.paced import codes
from tests.support.cli import llmdyno_json


def bench(paced, options, *flags):
    url = paced.url(f"ttft=0.3 tpot=0.03 {options}")
    return llmdyno_json("bench", url, "--model", "m", "--osl", 32, "--requests", 2, "--warmup", 0, *flags)


def test_a_proxy_that_flushes_by_size_hides_the_token_times(paced):
    run = bench(paced, "buffer=4096 exact")
    assert codes(run) == {"buffered-stream"}
    assert (run["metrics"]["median_ttft_ms"], run["metrics"]["median_tpot_ms"]) == (None, None)


def test_tokens_that_never_came_are_not_counted(paced):
    assert bench(paced, "no-usage stop-at=8")["metrics"]["total_output_tokens"] == 2 * 8


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ("", ["--extra-body", '{"n": 2}']),
        ("encoding=gzip", []),
        ("redirect=308", []),
        ("multi-line", []),
    ],
    ids=["two choices", "gzip", "redirect", "events of several lines"],
)
def test_the_true_pace_is_found(paced, options, flags):
    metrics = bench(paced, options, *flags)["metrics"]
    assert metrics["completed"] == 2
    assert metrics["median_tpot_ms"] == pytest.approx(30, rel=0.25)


def test_a_small_vocabulary_still_gets_prompts_of_an_exact_length(paced):
    url = paced.url("vocab=1024 keep")
    run = llmdyno_json("bench", url, "--model", "m", "--isl", 64, "--osl", 2, "--requests", 2)
    token_ids = paced.log(url)[-1]["body"]["prompt"]
    assert (len(token_ids), codes(run)) == (64, {"adapted-requests"})
    assert max(token_ids) < 1024


def test_a_repeated_prompt_misses_a_cache_that_ignores_the_salt(paced, tmp_path):
    (prompts := tmp_path / "prompts.jsonl").write_text(json.dumps({"prompt": "word " * 300}))
    run = bench(paced, "no-salt reports-hits metrics", "--prompts", prompts)
    assert run["metrics"]["prefix_cache_hit_rate"] == 0
