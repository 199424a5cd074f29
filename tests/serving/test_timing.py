"""The client's times against the server's own."""

import re
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest

PACE = "ttft=0.5 tpot=0.05"
pytestmark = pytest.mark.xdist_group("timing")
QUIRKS = {
    "plain": ("completions", ""),
    "chat": ("chat", ""),
    "role-only first chunk": ("chat", "role-first"),
    "reasoning": ("chat", "role-first reasoning=reasoning"),
    "reasoning_content": ("chat", "role-first reasoning=reasoning_content"),
    "reasoning twice": ("chat", "reasoning=reasoning+reasoning_content"),
    "late usage chunk": ("chat", "late-usage=0.2"),
    "late finish chunk": ("chat", "late-finish=0.2"),
    "late finish chunk, completions": ("completions", "late-finish=0.2"),
    "several tokens a chunk": ("completions", "bundle=4"),
    "tokens with no text": ("completions", "blank-tokens"),
    "tokens with no text, chat": ("chat", "role-first blank-tokens late-finish=0.2"),
    "empty chunk before the first token": ("completions", "blank-first"),
    "comments": ("completions", "comments"),
    "usage in every chunk": ("completions", "running-usage"),
    "usage beside the last text": ("completions", "usage-with-text"),
    "no usage": ("completions", "no-usage"),
    "no usage, tokens with no text": ("completions", "no-usage blank-tokens"),
    "an event for each token of a step": ("completions", "step=4"),
    "chunks numbered as choices": ("chat", "numbered"),
    "gzip": ("completions", "encoding=gzip"),
    "gzip, each event alone": ("chat", "encoding=gzip members"),
    "deflate": ("completions", "encoding=deflate dribble"),
    "deflate with no header": ("completions", "encoding=deflate raw unchunked"),
    "events of several lines": ("chat", "multi-line crlf dribble"),
    "CR, a BOM, named pings": ("completions", "cr bom pings"),
    "split reads": ("completions", "dribble"),
    "CRLF, no space": ("completions", "crlf no-space"),
    "no [DONE]": ("completions", "no-done"),
    "ended by the close": ("completions", "unchunked"),
    "body never ends": ("completions", "linger"),
    "together": ("chat", "role-first blank-first reasoning=reasoning bundle=3 comments late-finish=0.2 crlf"),
}


def errors(paced, quirk, streams, slower=1):
    endpoint, options = QUIRKS[quirk]
    options = re.sub(r"=(0\.\d+)", lambda seconds: f"={float(seconds[1]) * slower}", f"{PACE} {options}")
    outcome, log = paced.measure(options, endpoint=endpoint, conc=streams, requests=streams, osl=13)
    metrics = outcome.metrics
    assert (metrics["completed"], metrics["failed"], metrics["total_output_tokens"]) == (streams, 0, 13 * streams)
    log = log[:streams]  # any later request is a probe
    ttft = median(1000 * (entry["first"] - entry["received"]) for entry in log)
    tpot = median(1000 * (entry["last"] - entry["first"]) / (entry["tokens"] - 1) for entry in log)
    return abs(metrics["median_ttft_ms"] / ttft - 1), abs(metrics["median_tpot_ms"] / tpot - 1)


def best_errors(paced, quirk, streams):
    """A busy machine adds a fixed delay, which a slower pace drowns. A client's fault costs 8% or more at any pace."""
    for slower in (1, 2, 4, 16, 64):
        if max(found := errors(paced, quirk, streams, slower)) < 0.03:
            break
    return found


@pytest.fixture(scope="module")
def single_streams(paced):
    with ThreadPoolExecutor(8) as threads:
        return {quirk: threads.submit(best_errors, paced, quirk, 1) for quirk in QUIRKS}


@pytest.mark.parametrize("quirk", QUIRKS)
@pytest.mark.slow
def test_one_stream_is_within_three_percent(single_streams, quirk):
    assert max(single_streams[quirk].result()) < 0.03


@pytest.mark.parametrize("quirk", ["plain", "together"])
@pytest.mark.slow
def test_256_streams_are_within_three_percent(paced, quirk):
    assert max(best_errors(paced, quirk, 256)) < 0.03


def test_2000_streams_are_held_at_once(paced):
    outcome, log = paced.measure("gather=2000 tpot=0.05", conc=2000, requests=2000, osl=4, request_timeout=120)
    assert (outcome.metrics["completed"], outcome.metrics["max_concurrent_requests"]) == (2000, 2000)
    assert max(entry["received"] for entry in log) < min(entry["first"] for entry in log)
