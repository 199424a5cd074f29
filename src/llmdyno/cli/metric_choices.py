"""Reads what --metric is given: names, each with its own direction and threshold."""

import re
from collections.abc import Sequence
from dataclasses import replace

from llmdyno.analysis.comparison import MetricChoice
from llmdyno.cli import values
from llmdyno.errors import InputError
from llmdyno.metrics import ALIASES, direction

_FORM = "Write NAME[:higher|lower][:THRESHOLD], as in throughput,ttft:10%,accuracy:higher:1%."
_HEADLINE = "throughput"  # whichever rate the workload has


def metric_choices(texts: Sequence[str], better: str | None) -> tuple[MetricChoice, ...]:
    """`better` is --better. Of several metrics, it describes those whose names do not tell."""
    choices = [_choice(item) for text in texts for item in _split(text, ",") if item.strip()]
    if texts and not choices:
        raise InputError("--metric names no metric.", _FORM)
    if better:
        choices = _with_direction(choices, better)
    by_name: dict[str | None, MetricChoice] = {}
    for choice in choices:
        if _lacks_direction(choice):
            hint = f"Write {choice.name}:higher or {choice.name}:lower, or add --better."
            raise InputError(f"The name '{choice.name}' does not tell which way is better.", hint)
        if by_name.setdefault(choice.name, choice) != choice:
            raise InputError(f"--metric describes {choice.name or _HEADLINE} in two ways.", "Keep one.")
    return tuple(by_name.values())


def _split(text: str, separator: str) -> list[str]:
    """A backslash keeps a separator in the name."""
    return re.split(rf"(?<!\\){separator}", text)


def _choice(item: str) -> MetricChoice:
    parts = [part.strip() for part in _split(item, ":")]
    better = threshold = None
    while len(parts) > 1:
        last = parts[-1].lower()
        if last in ("higher", "lower") and better is None:
            better = last
        elif re.fullmatch(r"[-+]?[\d.]+ ?[%x]?", last) and threshold is None:
            threshold = values.threshold(last, "--metric")
        else:
            break  # the colon is part of the name
        parts.pop()
    name = re.sub(r"\\([,:])", r"\1", ":".join(parts))
    if not name or name.endswith(":"):
        raise InputError(f"--metric: '{item}' is not clear.", _FORM)
    if name.lower() == _HEADLINE:
        return MetricChoice(None, better, threshold)
    return MetricChoice(ALIASES.get(name.lower(), name), better, threshold)


def _with_direction(choices: list[MetricChoice], better: str) -> list[MetricChoice]:
    if not any(choice.name for choice in choices):
        raise InputError("--better describes the metric that --metric names.", "Add --metric.")
    if len(choices) == 1 and choices[0].better in (None, better):
        return [replace(choices[0], better=better)]
    if not any(map(_lacks_direction, choices)):
        raise InputError("It is not clear which metric --better describes.", _FORM)
    return [replace(choice, better=better) if _lacks_direction(choice) else choice for choice in choices]


def _lacks_direction(choice: MetricChoice) -> bool:
    return choice.name is not None and choice.better is None and direction(choice.name) is None
