"""The one table of metrics: each one's label, its unit, and which way is better.

A metric that is not in the table, such as a script's own, is read from its name.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llmdyno.errors import InputError


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str = ""
    higher_is_better: bool | None = None  # None where neither way is better, or the name does not tell
    short_heading: str = ""  # for a narrow column
    alias: str = ""  # what users may type for it
    phrase: str = ""  # in a line of progress, with {} for the figure

    @property
    def is_listed(self) -> bool:
        return self.name in METRICS

    @property
    def title(self) -> str:
        """Beside figures that carry their unit. One that the table lacks goes by the name that its author gave it."""
        return self.label if self.is_listed else self.name

    @property
    def heading(self) -> str:
        """Above the figures that `cell` gives."""
        if self.short_heading:
            return self.short_heading
        return f"{self.label} {self.unit}".strip() if self.is_listed else self.name

    def cell(self, value: float | None) -> str:
        """The figure, with its unit unless `heading` has it."""
        if not self.unit and isinstance(value, int):  # a count
            return f"{value:,}"
        heading_has_unit = self.is_listed and self.unit not in ("share", *_SCALED_UNITS)
        return format_figure(value, "" if heading_has_unit else self.unit)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("output_throughput", "Output", "tok/s", True, "Out tok/s", alias="throughput", phrase="{} tok/s out"),
        Metric("input_throughput", "Input", "tok/s", True, "In tok/s", phrase="{} tok/s in"),
        Metric("prefill_throughput", "Prefill", "tok/s", True, alias="prefill", phrase="prefill {} tok/s"),
        Metric("decode_throughput", "Decode", "tok/s", True, alias="decode", phrase="decode {} tok/s"),
        Metric("cached_tokens", "Cached tokens", "", None, "Cached"),
        Metric("request_overhead_ms", "Overhead of a request", "ms", False),
        Metric("total_token_throughput", "Throughput", "tok/s", True, "Total tok/s"),
        Metric("request_throughput", "Requests", "req/s", True, "Req/s", phrase="{} req/s"),
        Metric("request_goodput", "Goodput", "req/s", True),
        Metric("failed_share", "Failed requests", "share", False),
        Metric("short_share", "Short replies", "share", False),
        Metric("median_ttft_ms", "Median TTFT", "ms", False, "TTFT ms", alias="ttft", phrase="TTFT {} ms"),
        Metric("median_tpot_ms", "Median TPOT", "ms", False, "TPOT ms", alias="tpot", phrase="TPOT {} ms"),
        Metric("median_itl_ms", "Median ITL", "ms", False, "ITL ms", alias="itl"),
        Metric("median_e2el_ms", "Median E2EL", "ms", False, "E2EL ms", alias="e2el"),
        Metric("p90_ttft_ms", "P90 TTFT", "ms", False, "p90 TTFT ms"),
        Metric("p90_tpot_ms", "P90 TPOT", "ms", False, "p90 TPOT ms"),
        Metric("p90_e2el_ms", "P90 E2EL", "ms", False, "p90 E2EL ms"),
        Metric("p99_ttft_ms", "P99 TTFT", "ms", False, "p99 TTFT ms"),
        Metric("p99_tpot_ms", "P99 TPOT", "ms", False, "p99 TPOT ms"),
        Metric("goodput_share", "Within limits", "share", True, "In limits"),
        Metric("failed_share", "Failed requests", "share", False, "Failed"),
        Metric("short_share", "Short replies", "share", False, "Short"),
        Metric("slo_concurrency", "Streams within limits", "", True),
        Metric(
            "e2e_norm_intvty",
            "Interactivity",
            "tok/s",
            True,
            "User tok/s",
            alias="interactivity",
            phrase="{} tok/s a user",
        ),
        Metric("prefix_cache_hit_rate", "Cache hits", "share", True, "Cached"),
        Metric("ideal_cache_hit_rate", "Ideal cache hits", "share", None, "Ideal"),
        Metric("cache_lost_turns", "Turns that lost the cache", "", False, "Lost turns"),
        Metric("cache_lost_s", "Cost of the lost cache", "s", False, "Lost s"),
        Metric("max_kv_cache_usage", "KV cache at most", "share", None, "KV"),
        Metric("joules_per_output_token", "Energy per output token", "J", False, "J/tok", alias="energy"),
        Metric("cost_per_million_tokens", "Cost of a million output tokens", "", False, "Cost/Mtok", alias="cost"),
        Metric("joules_per_total_token", "Energy per token", "J", False),
        Metric("total_gpu_energy_j", "Energy", "J", False),
        Metric("avg_power_w", "Mean power", "W", False),
        Metric("peak_power_w", "Peak power", "W", False),
        Metric("power_capped_percent", "Power capped", "%"),
        Metric("peak_temperature_c", "Peak temperature", "°C"),
        Metric("mean_clock_mhz", "Mean clock", "MHz"),
        Metric("mean_memory_clock_mhz", "Mean memory clock", "MHz"),
        Metric("mean_busy_percent", "Mean busy", "%"),
        Metric("peak_memory_bytes", "Peak memory", "B"),
        Metric("share_of_limit", "Share of the card's limit", "share", True, "Of limit"),
        Metric("decode_bandwidth_share", "Decode, share of bandwidth", "share", True, "Of bandwidth"),
        Metric("prefill_compute_share", "Prefill, share of compute", "share", True, "Of compute"),
        Metric("character_error_rate", "Character error rate", "share", False, "CER", alias="cer"),
        Metric("duration", "Timed window", "s", False),
        Metric("startup_s", "Start-up", "s", False),
        Metric("script_s", "Script", "s", False),
    )
}
ALIASES = {metric.alias: metric.name for metric in METRICS.values() if metric.alias}
# What reports show of any run that has them, beside its headline.
KEY_METRICS = (
    *("median_ttft_ms", "median_tpot_ms", "joules_per_output_token", "avg_power_w"),
    *("share_of_limit", "decode_bandwidth_share", "prefill_compute_share"),
)
# The latencies of a request. Each has a metric for each statistic, such as p99_ttft_ms.
LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2el": "End to end"}

# Whether more is better, by whole words of a name. The first that matches decides; None is "cannot be told".
_DIRECTIONS = (
    (r"(.*_)?([mun]?s|secs?|seconds|time|latency|joules)_per_.*", False),  # ms_per_sample
    (r".*_per_([mun]?s|sec|second|j|joule|w|watt)(_.*)?", True),  # tokens_per_s
    (r"(.*_)?(toks?|tokens|reqs?|requests|it|samples|images|[kmgt]i?b)_(s|sec)", None),  # a rate, or their time?
    (r".*_[mun]s|joules_.*|(.*_)?(seconds|duration|latency)", False),
    (r"(.*_)?(throughput|goodput|bandwidth|[kmgtp]?flops|share|intvty|speed|speedup)(_.*)?", True),
    (r".*_[sjw]", False),
)
_UNITS = {"ms": "ms", "us": "µs", "s": "s", "w": "W", "c": "°C", "mhz": "MHz", "percent": "%", "bytes": "B"}
_SCALED_UNITS = ("B", "B/s", "FLOP/s")
_ACRONYMS = {"ttft", "tpot", "itl", "e2el", "gpu", "kv", "gemm", "bf16", "fp16", "fp32", "fp8", "int8"}


@lru_cache(maxsize=4096)
def metric_named(name: str) -> Metric:
    if name in METRICS:
        return METRICS[name]
    label, unit = _label_and_unit_in(name)
    return Metric(name, label, unit, _direction_in(name))


def _direction_in(name: str) -> bool | None:
    words = re.sub(r"[\W_]+", "_", name[:200].lower().replace("/", "_per_"))
    for pattern, higher in _DIRECTIONS:
        if re.fullmatch(pattern, words):
            return higher
    return None


def _label_and_unit_in(name: str) -> tuple[str, str]:
    words = name.split("_")
    unit = ""
    if name.endswith("_per_s"):
        words, unit = words[:-2], "/s"
    elif len(words) > 1 and words[-1] in _UNITS:
        unit = _UNITS[words.pop()]
    elif "bandwidth" in words:
        unit = "B/s"
    elif "flops" in words:
        unit = "FLOP/s"
    label = " ".join(word.upper() if word in _ACRONYMS else word for word in words if word != "flops")
    return label[:1].upper() + label[1:], unit


def direction(name: str) -> bool | None:
    """Whether more of a metric is better, if that is known."""
    return metric_named(name).higher_is_better


def describe(name: str) -> tuple[str, str]:
    """A metric's label and unit."""
    metric = metric_named(name)
    return metric.label, metric.unit


def higher_is_better(name: str, stated: str | None = None) -> bool:
    """`stated` is the user's own word for it."""
    if stated not in (None, "higher", "lower"):
        raise InputError(f"--better: '{stated}' is neither 'higher' nor 'lower'.")
    if stated:
        return stated == "higher"
    known = direction(name)
    if known is None:
        raise InputError(f"The name '{name}' does not tell which way is better.", "Add --better higher or lower.")
    return known


def number(value: object) -> float | None:
    """A stored figure, if it is one."""
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        return None
    return value if abs(value) < 1e300 else None


def format_figure(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    if unit == "share":
        return f"{value:.0%}" if value >= 0.1 else f"{value:.1%}"
    if unit in _SCALED_UNITS:
        step = min(int(math.log10(abs(value)) // 3), 5) if abs(value) >= 1 else 0
        value, unit = value / 1000**step, " kMGTP"[step].strip() + unit
    digits = 0 if value == 0 or abs(value) >= 1000 else min(6, max(1, 2 - math.floor(math.log10(abs(value)))))
    return f"{value:,.{digits}f} {unit}".strip()


def format_metric(metrics: Mapping[str, Any], name: str) -> str:
    return format_figure(number(metrics.get(name)), describe(name)[1])
