"""What a metric's name means: its unit, and which way is better."""

import math
import re
from collections.abc import Mapping
from typing import Any

from llmdyno.errors import InputError

# Whether more is better, by whole words of a name. The first that matches decides; None is "cannot be told".
_DIRECTIONS = (
    (r"(.*_)?([mun]?s|secs?|seconds|time|latency|joules)_per_.*", False),  # ms_per_sample
    (r".*_per_([mun]?s|sec|second|j|joule|w|watt)(_.*)?", True),  # tokens_per_s
    (r"(.*_)?(toks?|tokens|reqs?|requests|it|samples|images|[kmgt]i?b)_(s|sec)", None),  # a rate, or their time?
    (r".*_[mun]s|joules_.*|(.*_)?(seconds|duration|latency)", False),
    (r"(.*_)?(throughput|goodput|bandwidth|[kmgtp]?flops|share|intvty|speed|speedup)(_.*)?", True),
    (r".*_[sjw]", False),
)
# The figure that stands for a run, by what its workload measures.
_HEADLINES = ("output_throughput", "total_token_throughput", "request_throughput", "read_bandwidth")
_NOT_A_SCRIPTS_OWN = re.compile(r"script_s|startup_s|duration|joules_.*|.*_[jw]")
_LABELS = {
    "output_throughput": ("Output", "tok/s"),
    "total_token_throughput": ("Throughput", "tok/s"),
    "request_throughput": ("Requests", "req/s"),
    "request_goodput": ("Goodput", "req/s"),
    "joules_per_output_token": ("Energy per output token", "J"),
    "joules_per_total_token": ("Energy per token", "J"),
    "total_gpu_energy_j": ("Energy", "J"),
    "avg_power_w": ("Mean power", "W"),
    "decode_bandwidth_share": ("Decode, share of bandwidth", "share"),
    "prefill_compute_share": ("Prefill, share of compute", "share"),
    "duration": ("Timed window", "s"),
}
_UNITS = {"ms": "ms", "us": "µs", "s": "s", "w": "W", "c": "°C", "mhz": "MHz", "percent": "%", "bytes": "B"}
_ACRONYMS = {"ttft", "tpot", "itl", "e2el", "gpu", "kv", "gemm", "bf16", "fp16", "fp32", "fp8", "int8"}


def number(value: object) -> float | None:
    """A stored figure, if it is one."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < math.inf:
        return None
    return value if abs(value) < 1e300 else None


def direction(name: str) -> bool | None:
    """Whether more of a metric is better, if its name tells."""
    words = re.sub(r"[\W_]+", "_", name[:200].lower().replace("/", "_per_"))
    return next((higher for pattern, higher in _DIRECTIONS if re.fullmatch(pattern, words)), None)


def higher_is_better(name: str, stated: str | None = None) -> bool:
    if stated not in (None, "higher", "lower"):
        raise InputError(f"--better: '{stated}' is neither 'higher' nor 'lower'.")
    if (known := direction(name) if stated is None else stated == "higher") is None:
        raise InputError(f"The name '{name}' does not tell which way is better.", "Add --better higher or lower.")
    return known


def headline(result: Mapping[str, Any]) -> str | None:
    """The metric by which a run is judged, unless the user names another."""
    measured = [name for name, value in result.get("metrics", {}).items() if (number(value) or 0) > 0]
    choices = [name for name in _HEADLINES if name in measured] + [name for name in measured if direction(name)]
    if (result.get("point") or {}).get("workload") == "script":
        # A time that the script reports tells more than its whole life, most of which may be imports.
        choices += [name for name in measured if direction(name) is False and not _NOT_A_SCRIPTS_OWN.fullmatch(name)]
    return next(iter(choices), None)


def launch_figures(result: Mapping[str, Any], metric: str) -> list[float]:
    """One figure for each timed launch that ended well."""
    timed = [launch for launch in result.get("launches", []) if launch.get("kind", "timed") == "timed"]
    if not timed and result.get("status") == "ok":
        timed = [result]
    figures = (number(launch.get("metrics", {}).get(metric)) for launch in timed if launch.get("status", "ok") == "ok")
    return [figure for figure in figures if figure is not None and figure > 0]


def describe(name: str) -> tuple[str, str]:
    """A metric's label and unit."""
    if name in _LABELS:
        return _LABELS[name]
    words = name.split("_")
    unit = "B/s" if "bandwidth" in words else "FLOP/s" if "flops" in words else ""
    if name.endswith("_per_s"):
        words, unit = words[:-2], "/s"
    elif len(words) > 1 and words[-1] in _UNITS:
        unit = _UNITS[words.pop()]
    label = " ".join(word.upper() if word in _ACRONYMS else word for word in words if word != "flops")
    return label[:1].upper() + label[1:], unit


def format_figure(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    if unit == "share":
        return f"{value:.0%}" if value >= 0.1 else f"{value:.1%}"
    if unit in ("B", "B/s", "FLOP/s"):
        step = min(int(math.log10(abs(value)) // 3), 5) if abs(value) >= 1 else 0
        value, unit = value / 1000**step, " kMGTP"[step].strip() + unit
    digits = 0 if value == 0 or abs(value) >= 1000 else min(6, max(1, 2 - math.floor(math.log10(abs(value)))))
    return f"{value:,.{digits}f} {unit}".strip()


def format_metric(metrics: Mapping[str, Any], name: str) -> str:
    return format_figure(number(metrics.get(name)), describe(name)[1])
