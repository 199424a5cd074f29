"""What the engine says of itself on /metrics while it is loaded."""

import math
import re
import threading
from collections import defaultdict
from statistics import fmean

from ..engines import ENGINES
from .target import Target, Unreachable

# A server's names tell which engine it is, so every engine's are looked for.
_NAMES = {name: reading for engine in ENGINES.values() for name, reading in engine.metric_names.items()}
_AVERAGED = ("kv", "accept_rate", "accept_length")  # over ranks; the others add up
_LINE = re.compile(rf"^({'|'.join(_NAMES)})(?:_total)?(?:\{{.*\}})? +(\S+)", re.MULTILINE)
# Answering takes the server's own event loop some milliseconds, so it is asked seldom once a load has lasted.
_PAUSES = (0.25, 0.5, 1.0, 2.0)
_GAUGES = {"kv": "kv_cache_usage", "waiting": "requests_waiting", "running": "requests_running"}

Reading = dict[str, float]


def parse(text: str) -> Reading:
    series: dict[str, list[float]] = defaultdict(list)
    for name, digits in _LINE.findall(text):
        try:
            if math.isfinite(value := float(digits)):
                series[_NAMES[name]].append(value)
        except ValueError:
            continue
    return {name: fmean(values) if name in _AVERAGED else sum(values) for name, values in series.items()}


class EngineWatch:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.before: Reading = {}
        self.during: list[Reading] = []
        self.after: Reading = {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)

    def _read(self) -> Reading:
        try:
            status, text = self.target.call("GET", "/metrics", timeout=5)
        except Unreachable:
            return {}
        return parse(text) if status == 200 else {}

    def __enter__(self) -> "EngineWatch":
        self.before = self._read()
        if self.before:
            self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        if self.before:
            self._thread.join()
            self.after = self._read()

    def _poll(self) -> None:
        while not self._ended.wait(_PAUSES[min(len(self.during), len(_PAUSES) - 1)]):
            self.during.append(self._read())

    def _growth(self, name: str) -> float | None:
        """A counter may be absent until its first count, and falls when the server restarts."""
        growth = self.after.get(name, math.nan) - self.before.get(name, 0)
        return growth if growth >= 0 else None

    def _seen(self, name: str) -> list[float]:
        return [reading[name] for reading in self.during if name in reading]

    def figures(self) -> tuple[dict[str, float | None], str]:
        """The figures, and the reason for those that are None. Speculation's appear only where it ran."""
        figures: dict[str, float | None] = {}
        for gauge, name in _GAUGES.items():
            values = self._seen(gauge)
            figures |= {f"mean_{name}": fmean(values) if values else None, f"max_{name}": max(values, default=None)}
        figures["preemptions"] = self._growth("preemptions")
        queries, hits = self._growth("cache_queries"), self._growth("cache_hits")
        figures["prefix_cache_hit_rate"] = (
            None if queries is None or hits is None else hits / queries if queries else 0.0
        )
        drafts, drafted, accepted = map(self._growth, ("drafts", "draft_tokens", "accepted_tokens"))
        lengths = [length for length in self._seen("accept_length") if length > 0]
        if drafts and drafted and accepted is not None:
            figures["spec_decode_acceptance_rate"] = 100 * accepted / drafted
            figures["spec_decode_acceptance_length"] = 1 + accepted / drafts
        elif lengths:
            rates = [r["accept_rate"] for r in self.during if r.get("accept_length") and "accept_rate" in r]
            figures["spec_decode_acceptance_rate"] = 100 * fmean(rates) if rates else None
            figures["spec_decode_acceptance_length"] = fmean(lengths)
        if not self.before:
            return figures, "the server has no /metrics of vLLM's or SGLang's kind"
        return figures, "the server's /metrics did not give it during this load"
