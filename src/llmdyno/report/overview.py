"""What a report says about many runs at once. The HTML and the Markdown both show this; runs go by their index."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from llmdyno.analysis.pareto import tradeoffs
from llmdyno.analysis.statistics import compare_samples
from llmdyno.analysis.untyped import headline, launch_figures
from llmdyno.analysis.workloads import work_key, work_text
from llmdyno.metrics import direction, number

Row = dict[str, Any]
K = TypeVar("K", bound=Hashable)

VARIANTS_SHOWN = 4
HISTORY_LENGTH = 500


def grouped(indexes: Iterable[int], key: Callable[[int], K]) -> dict[K, list[int]]:
    groups: dict[K, list[int]] = {}
    for index in indexes:
        groups.setdefault(key(index), []).append(index)
    return groups


class Overview:
    def __init__(self, results: Sequence[Mapping[str, Any]]) -> None:
        self.results = results  # oldest first
        self.metrics = [headline(result) for result in results]
        kinds = [result.get("point", {}).get("workload") for result in results]
        self.probes = [index for index, kind in enumerate(kinds) if kind == "probe"]
        self.benchmarks = [index for index, kind in enumerate(kinds) if kind != "probe"]
        self.serving = [index for index, kind in enumerate(kinds) if kind == "serving"]

    def value(self, index: int) -> float | None:
        result = self.results[index]
        return number(result["metrics"].get(self.metrics[index])) if result["status"] == "ok" else None

    def _case(self, index: int) -> tuple[str, str]:
        """A model and its work, at any load."""
        return self.results[index]["model"], work_key(self.results[index], "conc", "rate")

    def _setup(self, index: int) -> str:
        result = self.results[index]
        setup = result.get("setup", {})
        parts = [*map(result.get, ("engine", "label", "side")), result.get("point", {}).get("server")]
        return json.dumps([*parts, *map(setup.get, ("image", "args", "env", "mounts"))], sort_keys=True)

    def _newest_batch(self, indexes: list[int]) -> list[int]:
        newest = self.results[indexes[-1]].get("batch")
        return [index for index in indexes if self.results[index].get("batch") == newest] if newest else indexes[-1:]

    def _heading(self, index: int, load: bool = False) -> Row:
        return {"model": self.results[index]["model"], "work": work_text(self.results[index], load)}

    def _cell(self, indexes: list[int]) -> list[int]:
        """For each engine's newest batch and each set-up in it, the best point."""
        engines = grouped(indexes, lambda index: self.results[index].get("engine")).values()
        setups = grouped((index for runs in engines for index in self._newest_batch(runs)), self._setup).values()
        best = [max(reversed(runs), key=lambda index: self.value(index) or 0) for runs in setups]
        return sorted(sorted(best, key=lambda index: -(self.value(index) or 0))[:VARIANTS_SHOWN])

    @cached_property
    def gpus(self) -> list[str]:
        return sorted({self.results[index]["gpu"] for index in self.benchmarks})

    @cached_property
    def matrix(self) -> list[Row]:
        rows = []
        for _, indexes in sorted(grouped(self.benchmarks, self._case).items()):
            by_gpu = grouped(indexes, lambda index: self.results[index]["gpu"])
            cells = [self._cell(by_gpu[gpu]) if gpu in by_gpu else [] for gpu in self.gpus]
            rows.append(self._heading(indexes[-1]) | {"cells": cells})
        return rows

    @cached_property
    def failures(self) -> list[int]:
        return [index for index, result in enumerate(self.results) if result["status"] != "ok"][::-1]

    def _step(self, before: int, after: int, metric: str) -> Row:
        old, new = (launch_figures(self.results[index], metric) for index in (before, after))
        if not (old and new):
            return {"ratio": None, "verdict": "inconclusive"}
        comparison = compare_samples(old, new, higher_is_better=direction(metric) is not False)
        return {"ratio": comparison.ratio, "verdict": comparison.verdict}

    @cached_property
    def histories(self) -> list[Row]:
        """Each pair's runs of the same work over time, and its last step."""

        def pair(index: int) -> tuple[object, ...]:
            result = self.results[index]
            server = str(result.get("point", {}).get("server"))
            return result["model"], result["gpu"], work_key(result), result.get("engine"), server, self.metrics[index]

        rows = []
        # A comparison's sides are experiments, and no part of the record.
        kept = (index for index in self.benchmarks if not self.results[index].get("side"))
        dated = (index for index in kept if self.value(index) and self.results[index].get("created"))
        for indexes in grouped(dated, pair).values():
            if len(self._newest_batch(indexes)) < len(indexes):
                step = self._step(indexes[-2], indexes[-1], str(self.metrics[indexes[-1]]))
                rows.append(self._heading(indexes[-1], load=True) | step | {"runs": indexes[-HISTORY_LENGTH:]})
        return sorted(rows, key=lambda row: (row["verdict"] != "slower", row["model"], row["work"]))

    @cached_property
    def sweeps(self) -> list[Row]:
        """The newest curve of each card and server, for each model and pair of lengths."""

        def server(index: int) -> str:
            result = self.results[index]
            own = result.get("point", {}).get("server") or result.get("engine")
            return ", ".join(str(part) for part in (result["gpu"], own, result.get("label")) if part)

        def load(index: int) -> float:
            point = self.results[index]["point"]
            return point.get("rate") or point.get("conc") or 0

        sweeps = []
        for indexes in grouped(filter(self.value, self.serving), self._case).values():
            curves = {
                name: sorted(runs if self.results[runs[-1]].get("imported") else self._newest_batch(runs), key=load)
                for name, runs in grouped(indexes, server).items()
            }
            shown = {id(self.results[index]): index for runs in curves.values() for index in runs}
            points = [
                {"run": shown[id(p.result)], "user": p.per_user, "gpu": p.per_gpu, "front": p.on_front, "knee": p.knee}
                for curve in tradeoffs(self.results[index] for index in shown.values()).values()
                for p in curve
            ]
            if len(shown) > 1:
                series = [{"name": name, "runs": runs} for name, runs in curves.items()]
                sweeps.append(self._heading(indexes[-1]) | {"curves": series, "tradeoffs": points})
        return sweeps[::-1]

    @cached_property
    def limits(self) -> list[int]:
        """The newest probe of each card and image."""

        def card(index: int) -> tuple[object, ...]:
            return self.results[index]["gpu"], self.results[index].get("setup", {}).get("image")

        return [runs[-1] for runs in grouped(filter(self.value, self.probes), card).values()]

    @cached_property
    def current(self) -> list[int]:
        """The runs that the matrix shows."""
        return [index for row in self.matrix for cell in row["cells"] for index in cell]
