"""Two sides' runs of one workload: the verdict, and what may explain it."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from llmdyno import metrics
from llmdyno.analysis import untyped
from llmdyno.analysis.outputs import OutputCheck, check_outputs
from llmdyno.analysis.statistics import FIRST_LOOK, MAX_LAUNCHES, MIN_LAUNCHES, THRESHOLD, Comparison, StoppingRule
from llmdyno.analysis.workloads import work_text
from llmdyno.errors import DynoError, InputError, Notice, notice, suggest
from llmdyno.results.store import Run

Row = dict[str, Any]

# Shown when the sides' medians are this far apart.
_CONDITIONS = {"mean_clock_mhz": 0.02, "mean_memory_clock_mhz": 0.02, "avg_power_w": 0.05, "peak_temperature_c": 0.1}
_UNTELLING = ("script", "command", "profile", "seed", "image_id", "env.DEVICE_NAME")
_LENGTH_TOLERANCE = 0.25


@dataclass(frozen=True)
class Criteria:
    metric: str | None = None  # None is each run's headline
    better: str | None = None  # higher or lower, where the metric's name does not tell
    threshold: float = THRESHOLD
    check_outputs: bool = True

    def metric_of(self, runs: Sequence[Run]) -> tuple[str, bool]:
        """The metric that judges these runs, and whether more of it is better."""
        results = [run.raw for run in runs]
        measured = [name for name in {name: 0 for r in results for name in r["metrics"]} if figures(runs, name)]
        name = self.metric or next(filter(None, map(untyped.headline, results)), None)
        if name is None and not results[0].get("point", {}).get("duration_s"):
            name = "script_s"  # a script that reports nothing is timed whole, unless it was told how long to take
        if name is None or name not in measured:
            first = results[0]
            reason = first.get("unmeasured", {}).get(name) or (first.get("failure") or {}).get("evidence")
            message = f"{first['model']} on {first['gpu']} has no {name or 'figure'}"
            hint = suggest(name, measured) if name else "Name one with --metric, or time a script with --iterations."
            raise InputError(f"{message}: {reason}" if reason else f"{message}.", hint)
        return name, metrics.higher_is_better(name, self.better)


@dataclass(frozen=True)
class Method:
    """How far to launch for a verdict. A plan stores it."""

    criteria: Criteria = Criteria()
    max_launches: int = MAX_LAUNCHES
    first_look: int = FIRST_LOOK
    budget_s: float | None = None  # of any one card's time

    def rule(self, higher_is_better: bool = True, family: int = 1) -> StoppingRule:
        return StoppingRule(self.criteria.threshold, self.max_launches, higher_is_better, family, self.first_look)

    def fixed_at(self, repeat: int) -> "Method":
        """`--repeat` asks for so many launches and one look."""
        return replace(self, max_launches=repeat, first_look=repeat) if repeat > 1 else self


def figures(runs: Sequence[Run], metric: str) -> list[float]:
    return [figure for run in runs for figure in untyped.launch_figures(run.raw, metric)]


def _median(runs: Sequence[Run], metric: str) -> float | None:
    return statistics.median(values) if (values := figures(runs, metric)) else None


def setup_facts(result: Mapping[str, Any]) -> dict[str, str]:
    """Everything recorded about how a run was made, as flat text."""
    hardware = result.get("hardware", {})
    facts = {key: result.get(key) for key in ("model", "gpu", "engine")} | {"GPUs": len(hardware.get("gpus", []))}
    for name, value in {**result.get("setup", {}), **{k: v for k, v in hardware.items() if k != "gpus"}}.items():
        facts |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    texts = {name: " ".join(map(str, v)) if isinstance(v, list) else v for name, v in facts.items() if v is not None}
    return {name: str(text) for name, text in texts.items() if text != "" and name not in _UNTELLING}


def differences(a: Sequence[Run], b: Sequence[Run]) -> Iterator[Row]:
    before, after = setup_facts(a[-1].raw), setup_facts(b[-1].raw)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield {"what": name, "a": before.get(name), "b": after.get(name)}
    for name, tolerance in _CONDITIONS.items():
        old, new = _median(a, name), _median(b, name)
        if old and new and abs(new / old - 1) > tolerance:
            label, unit = metrics.describe(name)
            yield {"what": label.lower(), "a": metrics.format_figure(old, unit), "b": metrics.format_figure(new, unit)}


def _doubts(a: Sequence[Run], b: Sequence[Run]) -> Iterator[Notice]:
    lengths = []
    for side, runs in (("A", a), ("B", b)):
        for warning in {w["code"]: w for run in runs for w in run.raw["warnings"]}.values():
            yield notice(warning["code"], f"{side}: {warning.get('message')}")
        finished = [run for run in runs if run.raw["status"] == "ok"]
        if len(finished) < len(runs):
            yield notice("unfinished-runs", f"{side}: {len(runs) - len(finished)} of {len(runs)} runs did not finish.")
        if len({tuple(sorted(setup_facts(run.raw).items())) for run in finished}) > 1:
            yield notice("mixed-setups", f"{side} pools runs of different set-ups, which widens its interval.")
        tokens, requests = _median(runs, "total_output_tokens"), _median(runs, "completed")
        lengths += [tokens / requests] if tokens and requests else []
    if len(lengths) == 2 and abs(lengths[1] / lengths[0] - 1) > _LENGTH_TOLERANCE:
        message = f"A reply has {lengths[0]:.0f} tokens in A and {lengths[1]:.0f} in B, so the work differs."
        yield notice("different-lengths", f"{message} --env SP_IGNORE_EOS=1 makes it equal.")
    if {run.raw.get("id") or run.dir for run in a} & {run.raw.get("id") or run.dir for run in b}:
        yield notice("shared-runs", "Some runs are on both sides, which draws the ratio towards 1.")


def outputs_of(a: Sequence[Run], b: Sequence[Run], criteria: Criteria) -> OutputCheck:
    """B is broken when most of its runs are: one sampled reply can go astray in any build."""
    reference = next((run.raw for run in reversed(a) if run.raw.get("outputs")), a[-1].raw)
    checks = [check_outputs(reference, run.raw) for run in b if run.raw.get("outputs")]
    if not criteria.check_outputs or not checks:
        return OutputCheck("unchecked", "No outputs were kept." if criteria.check_outputs else "The check is off.")
    broken = [check for check in checks if check.status == "broken"]
    return broken[-1] if 2 * len(broken) > len(checks) else next(c for c in checks if c.status != "broken")


def _kernels(a: Sequence[Run], b: Sequence[Run]) -> Row:
    profiled = [[run for run in runs if run.raw.get("traces")] for runs in (a, b)]
    if not all(profiled):
        return {}
    from llmdyno.traces.api import analyze
    from llmdyno.traces.difference import difference
    from llmdyno.traces.locate import traces_of_run

    # `clean` removes traces, and leaves the results that list them.
    old, new = (next((run for run in reversed(runs) if traces_of_run(run.dir)), None) for runs in profiled)
    if not (old and new):
        return {"doubt": notice("traces-removed", f"{'B' if old else 'A'}'s traces were removed: no kernel is named.")}
    try:
        moved = difference(analyze(old.dir), analyze(new.dir)).to_json()
    except DynoError as error:
        return {"doubt": notice("unreadable-trace", error.message)}
    return {"kernels": moved["kernels"], "traces": moved}


def _sentence(comparison: Comparison, metric: str, old: float | None, new: float | None) -> str:
    label, unit = metrics.describe(metric)
    counts = " and ".join(map(str, comparison.launches))
    medians = f"{metrics.format_figure(old, unit)} to {metrics.format_figure(new, unit)}"
    text = f"{label} went from {medians}: {comparison.ratio - 1:+.1%}"
    if comparison.interval is None:
        advice = f"A verdict needs {MIN_LAUNCHES} a side: measure with --repeat {FIRST_LOOK}."
        return f"{text}, from {counts} launches. {advice}"
    low, high = (f"{edge - 1:+.1%}" for edge in comparison.interval)
    return f"{text} ({comparison.confidence:.0%} interval {low} to {high}; {counts} launches)."


def conclude(
    a: Sequence[Run], b: Sequence[Run], metric: str, comparison: Comparison, criteria: Criteria, kernels: bool = True
) -> Row:
    """B against A. A side that writes nonsense has no speed worth a verdict, so that is `inconclusive`."""
    counted = [[run for run in runs if figures([run], metric)] for runs in (a, b)]
    last, outputs = counted[1][-1].raw, outputs_of(counted[0], counted[1], criteria)
    old, new = _median(a, metric), _median(b, metric)
    message = _sentence(comparison, metric, old, new)
    row = {"gpu": last["gpu"], "model": last["model"], "point": last.get("point", {}).get("id"), "metric": metric}
    row |= comparison.to_json() | {"work": work_text(last), "message": message, "outputs": asdict(outputs)}
    if outputs.status == "broken":
        row |= {"verdict": "inconclusive", "message": f"{outputs.message} {message}"}
    for side, runs, median in zip("ab", counted, (old, new), strict=True):
        row[side] = {"gpu": runs[-1].raw["gpu"], "model": runs[-1].raw["model"], "median": median}
        row[side] |= {"figures": figures(runs, metric), "runs": [run.raw.get("id") for run in runs]}
    row |= {"differences": list(differences(*counted)), "warnings": list(_doubts(a, b)), "kernels": [], "traces": None}
    row |= _kernels(a, b) if kernels else {}
    if doubt := row.pop("doubt", None):
        row["warnings"].append(doubt)
    return row


def overall(pairs: Sequence[Row], warnings: Sequence[Notice] = ()) -> Row:
    """One pair's conclusion as it is. Of several: the worst verdict, and the geometric mean of the ratios."""
    verdict = next(
        word for word in ("slower", "inconclusive", "faster", "same") if word in [p["verdict"] for p in pairs]
    )
    measured = [pair for pair in pairs if pair["ratio"]]
    # Half the rate here and twice the time there would average to no change.
    alike = len({metrics.direction(pair["metric"]) for pair in measured}) == 1
    ratio = statistics.geometric_mean(pair["ratio"] for pair in measured) if alike else None
    summary = pairs[0] if len(pairs) == 1 else {"verdict": verdict, "ratio": ratio, "interval": None, "kernels": []}
    brief = [{key: value for key, value in pair.items() if key != "traces"} for pair in pairs]
    doubts = {(w["code"], w["message"]): w for w in (*warnings, *(w for pair in pairs for w in pair["warnings"]))}
    return summary | {"pairs": brief, "warnings": list(doubts.values())}
