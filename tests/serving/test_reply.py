"""A reply means the same however the network cuts it up."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmdyno.worker.load.engine_metrics import parse
from llmdyno.worker.load.framing import Malformed
from llmdyno.worker.load.reply import Reply
from llmdyno.worker.load.sample import Sample
from llmdyno.worker.load.search import highest_passing
from llmdyno.worker.load.target import parse_url

HEAD = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
TEXTS = st.lists(st.sampled_from(["a", "é", '"', "\\", "\n", '","x":"', "data: [DONE]", "0", "\r\n"]), max_size=3).map(
    "".join
)


def chunk(event):
    data = f"data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


def token(text, finish=None):
    return chunk({"choices": [{"text": text, "finish_reason": finish}]})


def ending(tokens):
    return chunk({"choices": [], "usage": {"completion_tokens": tokens}}) + chunk("[DONE]") + b"0\r\nA: b\r\n\r\n"


def read(parts):
    reply = Reply(Sample(0, None, None), streamed=True)
    reply.read(list(enumerate(parts)))
    reply.close(len(parts))
    return reply


@given(st.lists(TEXTS, min_size=1, max_size=12), st.data())
def test_each_token_has_the_time_of_the_read_that_completed_it(texts, data):
    stream, ends = HEAD, []
    for text in texts:
        stream += token(text)
        ends.append(len(stream))
    stream += ending(len(texts))
    places = st.one_of(st.integers(1, len(stream) - 1), st.sampled_from([len(HEAD), *ends]))
    cuts = sorted({*data.draw(st.lists(places, max_size=25)), len(stream)})
    reply = read([stream[start:end] for start, end in zip([0, *cuts], cuts, strict=False)])
    assert reply.response.complete and reply.sample.failure is None
    assert list(reply.sample.times) == [next(at for at, cut in enumerate(cuts) if cut >= end - 2) for end in ends]


def test_a_chunk_that_only_resembles_the_last_is_parsed():
    parts = [HEAD, token("a"), token("b"), token("c") + token("d"), token("e", "abort"), ending(5)]
    sample = read(parts).sample
    assert (list(sample.times), sample.failure) == ([1, 2, 3, 3, 4], "stream_error")


@pytest.mark.parametrize("answer", [b"SSH-2.0-OpenSSH\r\n", HEAD + b"-5\r\n", HEAD + chunk("[1]"), HEAD + b"f" * 70000])
def test_nonsense_is_malformed(answer):
    with pytest.raises(Malformed):
        read([answer])


@pytest.mark.parametrize(
    ("typed", "url", "endpoint"),
    [
        ("localhost:8000", "http://localhost:8000/v1", None),
        (" http://127.0.0.1:8000/v1/ ", "http://127.0.0.1:8000/v1", None),
        ("https://localhost/proxy/v1/chat/completions?key=s", "https://localhost/proxy/v1", "chat"),
        ("http://[::1]:80/api/v3", "http://[::1]/api/v3", None),
        ("http://localhost:1/completions", "http://localhost:1", "completions"),
    ],
)
def test_urls_as_people_type_them(typed, url, endpoint):
    target, found = parse_url(typed)
    assert (target.url, found) == (url, endpoint)


def test_metrics_add_over_ranks_but_shares_are_averaged():
    text = """# HELP sglang:token_usage The token usage
sglang:token_usage{dp_rank="0"} 0.2
sglang:token_usage{dp_rank="1"} 0.4
sglang:num_queue_reqs{dp_rank="0"} 1e1
sglang:num_queue_reqs{dp_rank="1"} 2.0 1700000000
sglang:num_running_reqs NaN
sglang:num_retracted_requests_total 3
vllm:num_preemptions_created 1.7e9
vllm:spec_decode_num_accepted_tokens_per_pos_total{position="0"} 9
"""
    assert parse(text) == pytest.approx({"kv": 0.3, "waiting": 12, "preemptions": 3})


@given(st.integers(0, 1200), st.integers(1, 8), st.integers(8, 1024))
def test_the_search_finds_the_edge_in_few_trials(edge, lowest, highest):
    tried = []
    found = highest_passing(lambda conc: tried.append(conc) or conc <= edge, lowest, highest)
    best = min(edge, highest)
    assert found is None if edge < lowest else best / 1.05 <= found <= best
    assert len(tried) == len(set(tried)) <= 16
