"""Verdicts on runs that are stored: two sets of them, or the sides of a batch that has ended."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from llmdyno.analysis.comparison import Criteria, Goal, Method
from llmdyno.analysis.judging import Compare, Evidence, failure_text, judge, name_kernels, no_verdict
from llmdyno.analysis.pairing import Pair, case_text, pair_up
from llmdyno.analysis.statistics import CONFIDENCE, compare_figures
from llmdyno.errors import InputError, Notice, notice
from llmdyno.results.store import Run, read_run
from llmdyno.results.verdicts import Verdict

References = dict[str, list[Run] | str]  # by the ids of a job's points: the baseline's runs, or why there are none


@dataclass
class Judgement:
    verdicts: list[Verdict] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def judge_stored(a: Sequence[Run], b: Sequence[Run], criteria: Criteria) -> Judgement:
    """For launches whose number did not depend on what they gave."""

    def comparer(goal: Goal, family: int) -> Compare:
        confidence = 1 - (1 - CONFIDENCE) / family  # many verdicts must not mean many false alarms
        return partial(
            compare_figures, threshold=goal.threshold, confidence=confidence, higher_is_better=goal.higher_is_better
        )

    pairs, warnings = pair_up(a, b)
    judgement = _judge_pairs(pairs, criteria, comparer)
    judgement.warnings += warnings
    return judgement


def judge_sequential(pairs: Sequence[Pair], method: Method) -> Judgement:
    """For launches that stopped once a verdict was clear.

    Where they stopped depends on their noise, which the metrics share, so a plain interval would be too bold. The
    rule that stopped them allows for every look at which they might have, whatever the metric.
    """
    return _judge_pairs(pairs, method.criteria, lambda goal, family: method.rule(goal, family).judge)


def sides_of(runs: Sequence[Run]) -> list[Pair]:
    """Of one A/B batch."""
    a, b = ([run for run in runs if run.result.side == side] for side in "AB")
    if not (a and b):
        return []
    if not all(run.result.series for run in (*a, *b)):
        return pair_up(a, b)[0]
    pairs: dict[tuple[str, str], Pair] = {}
    for index, own in enumerate((a, b)):
        for run in own:
            number = (run.result.series or "")[1:]
            pairs.setdefault((number, run.result.point.id), ([], []))[index].append(run)
    return [pair for pair in pairs.values() if all(pair)]


def references_of(stored: Any, first_point: str) -> References:
    """Of one job of a gate's plan. In the first release's plans, a job has one point."""
    by_point = stored if isinstance(stored, dict) else {first_point: stored}
    references: References = {}
    for point, found in by_point.items():
        references[point] = found if isinstance(found, str) else [read_run(Path(folder)) for folder in found]
    return references


def against_baseline(runs: Sequence[Run], state: Mapping[str, Any]) -> list[Pair]:
    """Of one gate's batch, with the state of its plan."""
    groups: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.result.series or "", run.result.point.id), []).append(run)
    stored = {str(number): found for number, found in enumerate(state["references"])}
    references: dict[str, References] = {}
    pairs = []
    for (series, point), own in groups.items():
        if series not in references:
            references[series] = references_of(stored.get(series, {}), point)
        found = references[series].get(point)
        if isinstance(found, list):
            pairs.append((found, own))
    return pairs


def with_criteria(method: Method, asked: Criteria) -> Method:
    """What is not asked for anew stays as the batch had it."""
    own = method.criteria
    criteria = Criteria(
        metrics=asked.metrics or own.metrics,
        threshold=own.threshold if asked.threshold is None else asked.threshold,
        check_outputs=asked.check_outputs and own.check_outputs,
    )
    return dataclasses.replace(method, criteria=criteria)


def _judge_pairs(pairs: Sequence[Pair], criteria: Criteria, comparer: Callable[[Goal, int], Compare]) -> Judgement:
    judgement = Judgement()
    by_pair = []
    for a, b in pairs:
        goals, lacking = _goals(a, b, criteria)
        by_pair.append([Evidence.of(a, b, goal) for goal in goals])
        for error in lacking:
            judgement.warnings.append(notice("not-compared", f"{case_text(b[0])} is left out: {error.message}"))
    family = sum(evidence.has_figures for own in by_pair for evidence in own)
    if not family:
        raise _no_figures(*pairs[-1], criteria)
    for choice in criteria.metrics:
        only = Criteria((choice,))
        if judgement.warnings and not any(_goals(a, b, only)[0] for a, b in pairs):
            raise _no_figures(*pairs[-1], only)  # it is mistyped

    for (a, b), own in zip(pairs, by_pair, strict=True):
        verdicts = [judge(evidence, comparer(evidence.goal, family), criteria) for evidence in own]
        # Traces are slow to read.
        if len(pairs) == 1 or any(verdict.verdict in ("faster", "slower") for verdict in verdicts):
            name_kernels(verdicts, a, b)
        judgement.verdicts += verdicts
    return judgement


def _goals(a: Sequence[Run], b: Sequence[Run], criteria: Criteria) -> tuple[list[Goal], list[InputError]]:
    """Those that either side has: that the other lacks one is worth a verdict. Then, why both lack the rest."""
    goals, lacking = criteria.goals(a)
    errors = []
    for choice, error in lacking.items():
        of_b = dataclasses.replace(criteria, metrics=(choice,)).goals(b)[0]
        goals += [goal for goal in of_b if goal not in goals]
        if not of_b:
            errors.append(error)
    return goals, errors


def _no_figures(a: Sequence[Run], b: Sequence[Run], criteria: Criteria) -> InputError:
    """Why a pair cannot be compared by any of the metrics."""
    goals, lacking = criteria.goals(a)
    if not goals:
        return next(iter(lacking.values()))
    evidence = Evidence.of(a, b, goals[0])
    side, runs = ("B", b) if evidence.a_conduct.figures else ("A", a)
    verdict = no_verdict(evidence, failure_text(side, runs, goals[0].metric))
    return InputError(verdict.message, "Mend that, or name another metric with --metric.")
