"""Serving runs in other tools' formats: InferenceX's `agg_bmk.json`, and `vllm bench serve`'s JSON.

Each row also carries the run's `warnings`, a key that both tools' readers ignore.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from llmdyno.analysis.pareto import gpu_count
from llmdyno.hardware.cards import card_by_name
from llmdyno.results.foreign import COUNTS, ENERGY, LATENCY, RATES
from llmdyno.worker.engines.flags import expert_parallel

Result = Mapping[str, Any]

_BACKENDS = {"completions": "openai", "chat": "openai-chat", "embeddings": "openai-embeddings"}
_PRECISIONS = {"fp4": "fp4", "fp8": "fp8", "int4": "int4", "awq": "int4", "gptq": "int4", "int8": "int8"}
_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "half": "fp16", "float32": "fp32", "float": "fp32"}


def is_serving(result: Result) -> bool:
    return result.get("point", {}).get("workload") == "serving"


def inferencex_rows(results: Iterable[Result]) -> list[dict[str, Any]]:
    """A row for each serving run that ended well. Its figures have no way to say 'failed'."""
    return [_inferencex_row(result) for result in results if is_serving(result) and result.get("status") == "ok"]


def _inferencex_row(result: Result) -> dict[str, Any]:
    point, metrics, setup = result["point"], result.get("metrics", {}), result.get("setup", {})
    settings, origin, gpus = setup.get("settings", {}), point.get("origin", {}), gpu_count(result)
    total, output = metrics.get("total_token_throughput"), metrics.get("output_throughput")
    row = {
        "hw": _hardware(result),
        "image": setup.get("image") or "",
        "model": result.get("model"),
        "infmax_model_prefix": origin.get("model_prefix") or str(result.get("model")).rpartition("/")[2].lower(),
        "framework": result.get("engine") or "unknown",
        "precision": origin.get("precision") or _precision(result),
        "spec_decoding": str(settings.get("speculation") or "none").partition(":")[0],
        "conc": point.get("conc") or round(metrics.get("max_concurrent_requests") or 0),
        "isl": point.get("isl") or _mean_length(metrics, "total_input_tokens"),
        "osl": point.get("osl") or _mean_length(metrics, "total_output_tokens"),
        "tp": gpus // ((settings.get("pp") or 1) * (settings.get("pcp") or 1)),
        "pp": settings.get("pp") or 1,
        "dcp_size": settings.get("dcp") or 1,
        "pcp_size": settings.get("pcp") or 1,
        "ep": expert_parallel(settings),
        "disagg": False,
        "is_multinode": False,
        "dp_attention": "true" if settings.get("dp_attention") else "false",
        "tput_per_gpu": None if total is None else total / gpus,
        "output_tput_per_gpu": None if output is None else output / gpus,
        "input_tput_per_gpu": None if total is None else (total - (output or 0)) / gpus,
    }
    for name, value in metrics.items():
        if re.fullmatch(f"{LATENCY}_ms", name):
            row[name.removesuffix("_ms")] = None if value is None else value / 1000
            if name.endswith("_tpot_ms"):
                row[name.replace("tpot_ms", "intvty")] = 1000 / value if value else None
    return row | {name: metrics[name] for name in ENERGY if name in metrics} | {"warnings": result.get("warnings", [])}


def _mean_length(metrics: Mapping[str, Any], total: str) -> int | None:
    return round(metrics[total] / metrics["completed"]) if metrics.get(total) and metrics.get("completed") else None


def _hardware(result: Result) -> str:
    """As InferenceX spells cards: `mi355x`. It is the card that ran, whatever runner the config named."""
    gpus = result.get("hardware", {}).get("gpus") or [{}]
    name = str(gpus[0].get("product") or result.get("gpu"))
    if result.get("imported"):
        return name
    card = card_by_name(name)
    return re.sub(r"\s+", "", card.name if card else name).lower()


def _precision(result: Result) -> str:
    """The checkpoint's quantisation, from its config or its name; else the data type that it ran in."""
    known = result.get("estimate") or {}
    name = " ".join([*(known.get("formats") or ()), str(result.get("model")).rpartition("/")[2].lower()])
    dtype = str(known.get("dtype") or result.get("setup", {}).get("settings", {}).get("dtype") or "unknown")
    return next((precision for mark, precision in _PRECISIONS.items() if mark in name), _DTYPES.get(dtype, dtype))


def vllm_result(result: Result) -> dict[str, Any]:
    """What `vllm bench serve --save-result` would hold. Unlike there, a figure that was not measured is null."""
    point, metrics = result.get("point", {}), result.get("metrics", {})
    backend = _BACKENDS[point.get("endpoint", "completions")]
    date = re.sub(r"[-:]", "", str(result.get("created") or "")[:19]).replace("T", "-")
    known = re.compile(f"{LATENCY}_ms|spec_decode_.*|max_concurrent_requests|max_output_tokens_per_s")
    return {
        "date": date,
        "endpoint_type": backend,
        "backend": backend,
        "label": result.get("label"),
        "model_id": result.get("model"),
        "tokenizer_id": result.get("model"),
        "num_prompts": point.get("requests") or (metrics.get("completed") or 0) + (metrics.get("failed") or 0),
        # As its --metadata would add them.
        **{key: value for key in ("gpu", "engine") if (value := result.get(key))},
        **{key: value for key in ("isl", "osl") if (value := point.get(key))},
        "request_rate": point.get("rate") or "inf",
        "burstiness": point.get("burstiness", 1.0),
        "max_concurrency": point.get("conc"),
        **{name: metrics.get(name) for name in (*COUNTS, *RATES)},
        **{name: value for name, value in metrics.items() if known.fullmatch(name)},
        "warnings": result.get("warnings", []),
    }
