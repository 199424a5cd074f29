"""Figures and warnings from telemetry.csv, cut to a timed window."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from llmdyno.errors import Notice, notice
from llmdyno.files import open_untrusted
from llmdyno.worker.sensors import COLUMNS, HARDWARE, LOWERED_CAP, POWER_CAP, THERMAL

MAX_FILE_BYTES = 2**28
MIN_COVERAGE = 0.8  # a sensor that answered for less of the window says nothing about the whole
SHORT_WINDOW_S = 10  # power sampled on an H200 read 21% under its counter over 2 s, and 3.5% under over 10 s
MIN_ENERGY_WINDOW_S = 0.5  # sensors refresh about ten times a second
THROTTLED_SHARE = 0.05
MOSTLY_CAPPED = 0.5
CLOCK_DRIFT = 0.05
_MARGIN_S = 10.0

Series = list[tuple[float, float]]
_THROTTLE_ADVICE = {
    THERMAL: "it was at its temperature limit for {}. Check its cooling.",
    HARDWARE: "its hardware slowed it for {}. Check its power supply and cooling.",
    LOWERED_CAP: "it was held at a power cap below its default for {}. Raise the cap to see its full speed.",
}


@dataclass
class CardLog:
    series: dict[str, Series] = field(default_factory=dict)
    throttle: list[tuple[float, str]] = field(default_factory=list)


def rows_of(path: Path, width: int) -> Iterator[list[str]]:
    with suppress(OSError), open_untrusted(path) as file:
        while (line := file.readline(1000)) and file.tell() < MAX_FILE_BYTES:
            cells = line.decode("ascii", "replace").rstrip("\r\n").split(",")
            if len(cells) == width and line.endswith(b"\n"):
                yield cells


def read_log(path: Path, start: float = -math.inf, end: float = math.inf) -> dict[int, CardLog]:
    """Each card's readings between two times. Damaged rows and cells are left out."""
    cards: dict[int, CardLog] = {}
    for cells in rows_of(path, len(COLUMNS)):
        with suppress(ValueError):
            if not start <= (time := float(cells[0])) <= end or math.isinf(time):
                continue
            card = cards.get(index := int(cells[1])) or cards.setdefault(index, CardLog())
            if card.throttle and time <= card.throttle[-1][0]:
                continue
            card.throttle.append((time, cells[-1]))
            for name, cell in zip(COLUMNS[2:-1], cells[2:-1], strict=True):
                if cell and 0 <= (value := float(cell)) < 1e18:
                    card.series.setdefault(name, []).append((time, value))
    return cards


def value_at(series: Series, time: float) -> float:
    index = bisect_left(series, (time, -1.0))
    if index in (0, len(series)):
        return series[min(index, len(series) - 1)][1]
    (t0, v0), (t1, v1) = series[index - 1 : index + 1]
    return v0 + (v1 - v0) * (time - t0) / (t1 - t0)


def _cut(card: CardLog, name: str, start: float, end: float) -> Series:
    """A sensor's readings in the window, with its edges interpolated. Empty if they do not cover it."""
    series = card.series.get(name, [])
    if not series:
        return []
    start_seen, end_seen = max(start, series[0][0]), min(end, series[-1][0])
    inside = [point for point in series if start_seen < point[0] < end_seen]
    asked = sum(start_seen < time < end_seen for time, _ in card.throttle)
    if end_seen - start_seen < MIN_COVERAGE * (end - start) or len(inside) < MIN_COVERAGE * asked:
        return []
    return [(start_seen, value_at(series, start_seen)), *inside, (end_seen, value_at(series, end_seen))]


def _mean(series: Series) -> float:
    area = sum((t1 - t0) * (v0 + v1) / 2 for (t0, v0), (t1, v1) in pairwise(series))
    return area / (series[-1][0] - series[0][0])


def _peak(series: Series) -> float:
    """Of the real readings: the two edges are interpolated."""
    return max(value for _, value in series[1:-1] or series)


def _average(values: list[float]) -> float:
    return sum(values) / len(values)


# name: (column, over time, over cards)
_FIGURES: dict[str, tuple[str, Callable[[Series], float], Callable[[list[float]], float]]] = {
    "peak_power_w": ("power_w", _peak, max),
    "peak_temperature_c": ("temperature_c", _peak, max),
    "mean_clock_mhz": ("clock_mhz", _mean, _average),
    "mean_memory_clock_mhz": ("memory_clock_mhz", _mean, _average),
    "mean_busy_percent": ("busy_percent", _mean, _average),
    "peak_memory_bytes": ("memory_bytes", _peak, max),
}


def _watts(card: CardLog, start: float, end: float) -> tuple[float | None, bool]:
    """A card's mean power, and whether its energy counter gave it."""
    counter = _cut(card, "energy_j", start, end)
    # A counter that stands still is not wired up, and one that runs backwards was reset.
    if counter and counter[-1][1] > counter[0][1] and all(a[1] <= b[1] for a, b in pairwise(counter)):
        return (counter[-1][1] - counter[0][1]) / (counter[-1][0] - counter[0][0]), True
    power = _cut(card, "power_w", start, end)
    return (_mean(power) or None) if power else None, False


def _energy(
    cards: list[CardLog], start: float, end: float, metrics: dict[str, Any], gpus: list[dict[str, Any]]
) -> tuple[dict[str, float | str], list[Notice]]:
    """Each energy figure, or the reason why there is none."""
    names = ("avg_power_w", "total_gpu_energy_j", "joules_per_output_token", "joules_per_total_token")
    # The partitions of one card share its sensors, and count once.
    boards = {gpu.get("sysfs") or index: card for index, (gpu, card) in enumerate(zip(gpus, cards, strict=True))}
    readings = [_watts(card, start, end) for card in boards.values()]
    watts = [value for value, _ in readings if value is not None]
    if len(watts) < len(readings):
        return dict.fromkeys(names, "no power sensor answered throughout the timed window"), []
    if end - start < MIN_ENERGY_WINDOW_S:
        return dict.fromkeys(names, "the timed window was too short for the power sensor"), []
    joules = sum(watts) * (end - start)
    written = metrics.get("total_output_tokens") or 0
    tokens = written + (metrics.get("total_input_tokens") or 0)
    figures: dict[str, float | str] = {
        "avg_power_w": _average(watts),
        "total_gpu_energy_j": joules,
        "joules_per_output_token": joules / written if written else "no output tokens were counted",
        "joules_per_total_token": joules / tokens if tokens else "no tokens were counted",
    }
    warnings: list[Notice] = []
    if end - start < SHORT_WINDOW_S and not all(counted for _, counted in readings):
        message = f"Energy comes from power samples, which are rough over less than {SHORT_WINDOW_S} s. Run for longer."
        warnings.append(notice("energy-short-window", message))
    if any(gpu.get("integrated") for gpu in gpus):
        message = "This GPU shares a power sensor with the CPU, so power and energy include the CPU's."
        warnings.append(notice("energy-includes-cpu", message))
    return figures, warnings


def _throttled_share(card: CardLog, start: float, end: float, *reasons: str) -> float:
    flags = [text.split("+") for time, text in card.throttle if start <= time <= end]
    return sum(any(reason in flag for reason in reasons) for flag in flags) / max(len(flags), 1)


def _clock_drift(card: CardLog, start: float, end: float) -> str | None:
    third = (end - start) / 3
    early, late = _cut(card, "clock_mhz", start, start + third), _cut(card, "clock_mhz", end - third, end)
    if end - start < SHORT_WINDOW_S or not early or not late:
        return None
    before, after = _mean(early), _mean(late)
    if not before or abs(after / before - 1) <= CLOCK_DRIFT:
        return None
    return f"clock went from {before:.0f} to {after:.0f} MHz"


def _card_warnings(name: str, card: CardLog, start: float, end: float) -> Iterator[Notice]:
    is_throttled = False
    for reason, advice in _THROTTLE_ADVICE.items():
        share = _throttled_share(card, start, end, reason)
        if share >= THROTTLED_SHARE:
            is_throttled = True
            yield notice("throttled", f"{name} throttled: " + advice.format(f"{share:.0%} of the window"))
    drift = _clock_drift(card, start, end)
    capped = _throttled_share(card, start, end, POWER_CAP)
    at_the_cap = f"{name} sat at its power cap for {capped:.0%} of the timed window"
    if drift and capped >= THROTTLED_SHARE:
        yield notice("power-cap", f"{at_the_cap}, and its {drift}. Its speed depends on the cap and on its cooling.")
    elif capped >= MOSTLY_CAPPED:
        yield notice("at-power-cap", f"{at_the_cap}, so the cap sets its speed.")
    elif drift and is_throttled:
        yield notice("clock-drift", f"{name}'s {drift} within the timed window, as it throttled.")
    elif drift:
        advice = "Warm up for longer, or check its cooling."
        yield notice("clock-drift", f"{name}'s {drift} within the timed window. {advice}")


def summarize(
    path: Path, window: dict[str, Any], metrics: dict[str, Any], gpus: list[dict[str, Any]]
) -> tuple[dict[str, float | None], dict[str, str], list[Notice]]:
    """The metrics to add to a launch's own, the reason for each that is null, and warnings."""
    start, end = window.get("start"), window.get("end")
    if start is None or end is None or end <= start or not gpus:
        return {}, {}, []
    log = read_log(path, start - _MARGIN_S, end + _MARGIN_S)
    cards = [log.get(index, CardLog()) for index in range(len(gpus))]
    figures, warnings = _energy(cards, start, end, metrics, gpus)
    for name, (column, over_time, over_cards) in _FIGURES.items():
        cuts = [_cut(card, column, start, end) for card in cards]
        missing = f"the sensor for {column} did not answer throughout the timed window"
        figures[name] = over_cards([over_time(cut) for cut in cuts]) if all(cuts) else missing
    if capped := max(_throttled_share(card, start, end, POWER_CAP, LOWERED_CAP) for card in cards):
        figures["power_capped_percent"] = 100 * capped
    for gpu, card in zip(gpus, cards, strict=True):
        warnings += _card_warnings(gpu.get("name") or "The GPU", card, start, end)
    values = {name: None if isinstance(value, str) else round(value, 6) for name, value in figures.items()}
    return values, {name: value for name, value in figures.items() if isinstance(value, str)}, warnings
