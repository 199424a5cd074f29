"""The table of engines, and what each says of its own flags."""

import pytest

from llmdyno.worker.engines import ENGINES, SCRIPT_ENGINE, engine_named
from tests.engines.contract import EngineContract


class TestEachEngine(EngineContract):
    @pytest.fixture(params=ENGINES)
    def engine(self, request):
        return ENGINES[request.param]


def test_each_is_entered_under_its_own_name_and_no_user_can_choose_the_scripts():
    assert list(ENGINES) == [engine.name for engine in ENGINES.values()]
    assert engine_named("script") is SCRIPT_ENGINE and "script" not in ENGINES


@pytest.mark.parametrize(
    ("engine", "args", "settings"),
    [
        ("vllm", "-tp 4 --max_model_len=8k -q fp8", {"tp": "4", "max_model_len": "8k", "quantization": "fp8"}),
        ("vllm", "--no-enforce-eager -pcp 2", {"eager": "False", "pcp": "2"}),
        ("vllm", "--seed 1 --seed -2", {"seed": "-2"}),
        ("sglang", "--tp 2 --max-running-requests 8", {"tp": "2", "max_num_seqs": "8"}),
        ("sglang", "--disable-radix-cache --chunked-prefill-size -1", {"prefix_caching": "False"}),
        (
            "atom",
            "--kv_cache_dtype fp8 --no-enable_prefix_caching",
            {"kv_cache_dtype": "fp8", "prefix_caching": "False"},
        ),
        ("transformers", "--attn-implementation sdpa", {"attention_backend": "sdpa"}),
    ],
)
def test_raw_flags_are_read_back_as_neutral_settings(engine, args, settings):
    assert ENGINES[engine].settings_in(args.split()) == settings


def test_only_sglang_needs_its_expert_ranks_to_divide_tp():
    assert ENGINES["sglang"].refusal({"tp": 4, "ep": 3}) == "ep 3 does not divide tp 4"
    assert ENGINES["sglang"].refusal({"tp": 4, "ep": True}) is None
    assert ENGINES["vllm"].refusal({"tp": 4, "ep": 3}) is None


def test_random_weights_are_asked_for_in_each_engines_words():
    assert ENGINES["atom"].random_weight_flags == ("--load_dummy",)  # it has no --load-format
    assert ENGINES["atom"].asks_for_random_weights(["--load-dummy", "zero"])
    assert ENGINES["vllm"].asks_for_random_weights(["--load_format=dummy"])
    assert not ENGINES["vllm"].asks_for_random_weights(["--load-format", "dummy", "--load-format", "auto"])
    assert SCRIPT_ENGINE.asks_for_random_weights(["--load-format", "dummy"])


def test_a_script_gets_every_engines_variables():
    assert SCRIPT_ENGINE.launch_variables("/c") == {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_CACHE_ROOT": "/c/vllm",
        "SGLANG_HOST_IP": "127.0.0.1",
    }
