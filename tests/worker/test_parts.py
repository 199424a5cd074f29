import json
from pathlib import Path

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmdyno import worker
from llmdyno.execute.collect import read_launch_log
from llmdyno.results import engine_log
from llmdyno.worker.context import KnownFailure
from llmdyno.worker.gpu_check import verify
from llmdyno.worker.offline.base import Reply
from llmdyno.worker.offline.metrics import Iteration, summarize
from llmdyno.worker.offline.vllm import _profiler_flags
from llmdyno.worker.redaction import Redactor, is_secret_name
from llmdyno.worker.supervisor.log import BoundedLog

SECRETS = ["abab1", "hf_long-secret", "1abc", 'qu"ote/d']
PIECES = st.sampled_from([*SECRETS, "ab", "hf_lo", "\n", " ", "http://u:passw0rd@h/", "://", ":", "x"])


@given(st.lists(PIECES, max_size=12), st.lists(st.integers(1, 7), min_size=1))
def test_a_stream_is_redacted_however_it_is_cut(pieces, sizes):
    data, stream, output, offset = "".join(pieces).encode(), Redactor(SECRETS), b"", 0
    for size in sizes * len(data):
        output += stream.feed(data[offset : offset + size])
        offset += size
    output += stream.flush()

    assert not any(secret.encode() in output for secret in [*SECRETS, "passw0rd"])
    if not set(pieces) & {*SECRETS, "ab", "http://u:passw0rd@h/"}:
        assert output == data


def test_escaped_forms_are_redacted_too():
    text = Redactor(SECRETS).text(json.dumps(SECRETS[3]) + " qu%22ote%2Fd")

    assert text == '"[redacted]" [redacted]'


def test_a_pin_is_masked_but_not_inside_a_figure():
    assert Redactor(["1234"]).text("pin 1234. 912345 0.1234 1234.5") == "pin [redacted]. 912345 0.1234 1234.5"


def test_which_names_are_secret():
    secret = ["HF_TOKEN", "OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "my_secret", "APIKEY", "TOKEN2"]
    plain = ["SP_MAX_TOKENS", "TOKENIZERS_PARALLELISM", "MONKEY", "KEYBOARD", "VLLM_MAX_NUM_BATCHED_TOKENS"]

    assert [name for name in secret + plain if is_secret_name(name)] == secret


@given(st.integers(0, 2000), st.integers(1, 300))
def test_a_bounded_log_keeps_its_start_and_end_and_counts_the_rest(tmp_path_factory, length, chunk):
    out = tmp_path_factory.mktemp("log")
    data, log = bytes(48 + number % 43 for number in range(length)), BoundedLog(out, 400)
    for offset in range(0, length, chunk):
        log.write(data[offset : offset + chunk])
    log.file.close()

    kept = read_launch_log(out)

    if length <= 400:
        assert kept == data
    else:
        start, note, end = kept.split(b"\n")
        assert (start, end) == (data[:200], data[-len(end) :]) and 100 <= len(end) <= 200
        assert f" {length - 200 - len(end):,} bytes".encode() in note


def test_offline_metrics_equal_numpys():
    replies = [
        Reply(10, count, ttft_s=ttft, decode_s=decode)
        for count, ttft, decode in [(5, 0.1, 2), (1, 0.3, 0), (11, 0.7, 3)]
    ]

    metrics, unmeasured, warnings = summarize([Iteration(0, 2, replies), Iteration(2, 4, replies[:1])], 4, "text")

    ttft, tpot = numpy.array([100, 300, 700, 100]), numpy.array([500, 300, 500])
    assert (metrics["output_throughput"], metrics["input_throughput"], metrics["request_throughput"]) == (5.5, 10, 1)
    expected = [ttft.mean(), numpy.median(ttft), ttft.std(), numpy.percentile(ttft, 99), tpot.mean()]
    names = ["mean_ttft_ms", "median_ttft_ms", "std_ttft_ms", "p99_ttft_ms", "mean_tpot_ms"]
    assert [metrics[name] for name in names] == pytest.approx(expected)
    assert not unmeasured and not warnings


def test_what_an_engine_does_not_give_is_null_with_a_reason():
    metrics, unmeasured, warnings = summarize([Iteration(0, 1, [Reply(10, 4, cached_tokens=5)])], 1, "text")

    assert metrics["median_ttft_ms"] is None and "no times" in unmeasured["median_ttft_ms"]
    assert warnings[0]["code"] == "prefix-cache-hit" and "50%" in warnings[0]["message"]


@pytest.mark.parametrize(
    ("seen", "cause"),
    [
        ([], "gpu-not-visible"),
        ([("0000:04", "gfx1100")], "visibility-conflict"),
        ([(None, "gfx1036")], "visibility-conflict"),
        ([("0000:03", "gfx1100"), ("0000:04", "gfx1100")], "visibility-conflict"),
    ],
)
def test_the_worker_refuses_a_gpu_that_is_not_the_planned_one(seen, cause):
    planned = [{"name": "g", "vendor": "amd", "pci": "0000:03:00.0", "arch": "gfx1100", "arch_overridden": False}]

    def survey(gpus):
        return {"rocm": "7.2", "gpus": [{"name": "n", "bus": bus, "arch": arch, "uuid": ""} for bus, arch in gpus]}

    verify(planned, survey([("0000:03", "gfx1100")]), "vllm")
    with pytest.raises(KnownFailure) as caught:
        verify(planned, survey(seen), "vllm")
    assert caught.value.cause == cause


def test_a_vllm_with_no_profiler_config_gets_the_variables(monkeypatch):
    monkeypatch.setattr("os.environ", env := {})

    assert _profiler_flags({"model"}, Path("/t"), shapes=True) == []
    assert [env[f"VLLM_TORCH_PROFILER_{name}"] for name in ("DIR", "RECORD_SHAPES", "WITH_STACK")] == ["/t", "1", "0"]


def test_start_up_and_memory_are_read_from_an_engines_log():
    log = """
        (Worker_TP0 pid=7) INFO Model loading took 7.5 GiB memory and 4.25 seconds
        (Worker_TP1 pid=8) INFO Model loading took 7.5 GiB memory and 4.31 seconds
        INFO torch.compile took 21.5 s in total
        INFO Available KV cache memory: 10.25 GiB
        INFO GPU KV cache size: 74,624 tokens, Maximum concurrency for 8,192 tokens per request: 9.11x
    """

    assert engine_log.memory(log) == {
        "weight_bytes": 7.5 * 2**30,
        "kv_cache_bytes": 10.25 * 2**30,
        "kv_cache_tokens": 74624,
    }
    assert engine_log.stages(log) == {"engine: weights": 4.25, "engine: compile": 21.5}


def test_the_worker_never_names_the_package_since_it_is_delivered_under_another_name():
    sources = {path: path.read_text() for path in Path(worker.__file__).parent.rglob("*.py")}

    assert len(sources) > 20
    assert [path for path, text in sources.items() if "from llmdyno." in text or "import llmdyno\n" in text] == []
