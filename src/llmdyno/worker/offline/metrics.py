"""An offline run's figures, by the definitions of `vllm bench serve`."""

import math
import statistics
from typing import Any, NamedTuple

from .base import Reply


class Iteration(NamedTuple):
    start: float
    end: float
    replies: list[Reply]


def _percentile(ordered: list[float], percent: float) -> float:
    position = (len(ordered) - 1) * percent / 100
    low, high = math.floor(position), math.ceil(position)
    return ordered[low] + (ordered[high] - ordered[low]) * (position - low)


def _spread(name: str, seconds: list[float]) -> dict[str, float | None]:
    names = [f"{statistic}_{name}_ms" for statistic in ("mean", "median", "std", "p99")]
    if not seconds:
        return dict.fromkeys(names)
    ms = sorted(value * 1000 for value in seconds)
    figures = statistics.fmean(ms), _percentile(ms, 50), statistics.pstdev(ms), _percentile(ms, 99)
    return dict(zip(names, figures, strict=True))


def summarize(
    iterations: list[Iteration], seconds: float, workload: str
) -> tuple[dict[str, Any], dict[str, str], list[dict[str, str]]]:
    """The metrics, the reason for each that is null, and warnings."""
    replies = [reply for iteration in iterations for reply in iteration.replies]
    generates = workload != "embedding"
    tokens_in = sum(reply.input_tokens for reply in replies)
    tokens_out = sum(reply.output_tokens or 0 for reply in replies)
    per_token = [
        reply.decode_s / (reply.output_tokens - 1)
        for reply in replies
        if reply.decode_s is not None and reply.output_tokens and reply.output_tokens > 1
    ]
    metrics = {
        "duration": seconds,
        "iterations": len(iterations),
        "completed": len(replies),
        "failed": 0,  # a request that fails ends the launch
        "total_input_tokens": tokens_in,
        "total_output_tokens": tokens_out if generates else None,
        "request_throughput": len(replies) / seconds,
        "input_throughput": tokens_in / seconds,
        "output_throughput": tokens_out / seconds if generates else None,
        "total_token_throughput": (tokens_in + tokens_out) / seconds,
        **_spread("ttft", [reply.ttft_s for reply in replies if reply.ttft_s is not None]),
        **_spread("tpot", per_token),
    }
    reason = "the engine gave no times for its requests" if generates else "an embedding model writes no tokens"
    unmeasured = {name: reason for name, value in metrics.items() if value is None}
    warnings = []
    if generates and tokens_out <= len(replies):
        unmeasured |= {name: "no reply had two tokens" for name in unmeasured if "tpot" in name}
        warnings.append({"code": "no-decode", "message": "No reply had two tokens, so no decoding was measured."})
    if cached := sum(reply.cached_tokens for reply in replies):
        message = f"{cached / tokens_in:.0%} of the input came from the prefix cache, which flatters every figure."
        warnings.append({"code": "prefix-cache-hit", "message": message})
    return metrics, unmeasured, warnings
