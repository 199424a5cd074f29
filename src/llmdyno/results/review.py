"""Checks and figures that need a whole run, made just before its result is written."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from llmdyno.errors import Notice, notice
from llmdyno.results.roofs import DECODE, PREFILL, shares
from llmdyno.results.samples import Sample, read_iterations

DRIFT = 0.05
MIN_ITERATIONS = 9
TWO_SPEEDS = 1.1
_ABOVE_THE_LIMIT = 1.05


def _cache_warnings(launches: list[dict[str, Any]]) -> Iterator[Notice]:
    counts = [launch["cache_files"] for launch in launches if launch["cache_files"]]
    if any(count["end"] > count["start"] for count in counts):
        message = "Kernels were compiled inside the timed window, which slows it. Run it again: they are cached now."
        yield notice("compiled-in-window", message)
    elif any(count["start"] and not count["launch"] for count in counts):
        yield notice("cold-compile-cache", "The compile cache was empty, so start-up took longer than it will again.")


def _pace(replies: Sequence[Sample]) -> float:
    """Seconds a step. Unlike an iteration's length, it does not depend on how long the sampled replies were."""
    longest = max(replies, key=lambda reply: reply.decode_steps)
    return (longest.decode_s or 0) / longest.decode_steps if longest.decode_steps else longest.end - longest.start


def _drift(iterations: list[list[Sample]]) -> Iterator[Notice]:
    """The first and the last third differ, and by more than either varies."""
    if len(iterations) < MIN_ITERATIONS:
        return
    paces, third = [_pace(replies) for replies in iterations], len(iterations) // 3
    early, late = (statistics.quantiles(part, n=4) for part in (paces[:third], paces[-third:]))
    if late[1] and abs(change := early[1] / late[1] - 1) > DRIFT and (early[2] < late[0] or late[2] < early[0]):
        advice = "It was still warming up." if change > 0 else "Look for heat, or for other work on the machine."
        yield notice("drift", f"The speed changed by {change:+.0%} within a timed window. {advice}")


def _spread(launches: list[dict[str, Any]]) -> Iterator[Notice]:
    speeds = sorted(speed for launch in launches if (speed := launch["metrics"].get("output_throughput")))
    if speeds and speeds[-1] > TWO_SPEEDS * speeds[0] > 0:
        message = (
            f"Its launches ran at {speeds[0]:.4g} to {speeds[-1]:.4g} tokens/s, so the median is not to be trusted."
        )
        yield notice("unsteady", f"{message} Some cards settle on one of two speeds at each start.")


def _add_shares(result: dict[str, Any], launches: list[tuple[dict[str, Any], list[list[Sample]]]]) -> None:
    found = [shares(result, iterations) for _, iterations in launches]
    for (launch, _), own in zip(launches, found, strict=True):
        launch["metrics"] = launch["metrics"] | {n: None if isinstance(v, str) else v for n, v in own.items()}
        launch["unmeasured"] = launch["unmeasured"] | {n: v for n, v in own.items() if isinstance(v, str)}
    for name in (DECODE, PREFILL):
        values = [value for own in found if not isinstance(value := own[name], str)]
        result["metrics"][name] = statistics.median(values) if values else None
        if not values:
            result["unmeasured"][name] = found[0][name]
        elif result["metrics"][name] > _ABOVE_THE_LIMIT:
            message = f"{name} is above 1: the weights fit the card's cache, or its probe was disturbed or is stale."
            result["warnings"].append(notice("above-the-limit", message))


def review(result: dict[str, Any], folder: Path) -> None:
    """Add to the result what follows from it as a whole."""
    timed = [launch for launch in result["launches"] if launch["kind"] == "timed" and launch["status"] == "ok"]
    workload = result["point"].get("workload")
    result["warnings"] += [*_cache_warnings(result["launches"]), *_spread(timed)]
    if workload == "probe":  # its load changes from test to test, and the clock with it
        for part in (result, *result["launches"]):
            part["warnings"] = [warning for warning in part["warnings"] if warning["code"] != "clock-drift"]
    if not timed or workload in ("script", "serving", "probe"):
        return
    launches = [(launch, read_iterations(folder / (launch["dir"] or ""))) for launch in timed]
    result["warnings"] += [warning for _, iterations in launches for warning in _drift(iterations)][:1]
    if workload == "text":
        _add_shares(result, launches)
