"""`compare`: of stored runs, or of two traces."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llmdyno.analysis.comparison import Criteria, conclude, figures, overall
from llmdyno.analysis.pairing import case_text, pair_up
from llmdyno.analysis.selection import require_runs
from llmdyno.analysis.statistics import CONFIDENCE, compare_samples
from llmdyno.errors import EXIT_JOB_FAILED, EXIT_OK, EXIT_REGRESSION, InputError, notice
from llmdyno.report.comparison import print_comparison, shown_verdict
from llmdyno.report.console import json_wanted, print_json
from llmdyno.results.foreign import looks_foreign
from llmdyno.results.store import RESULT, run_folders


def exit_code(pairs: Sequence[dict[str, Any]], fail_if_slower: bool) -> int:
    words = set(map(shown_verdict, pairs))
    if "broken" in words or (fail_if_slower and "slower" in words):
        return EXIT_REGRESSION
    return EXIT_JOB_FAILED if "failed" in words else EXIT_OK


def _is_trace(name: str) -> bool:
    """Any file that is no result is taken for a trace, so that the trace reader says what is wrong with it."""
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path):
        return path.name != RESULT and not looks_foreign(path)
    if not os.path.isdir(path) or next(run_folders(path), None):
        return False
    from llmdyno.traces.api import is_trace

    return is_trace(path)


def _compare_traces(a: str, b: str) -> int:
    from llmdyno.commands.analyze import newest_profiled, resolve
    from llmdyno.report.trace_difference import print_difference
    from llmdyno.traces.api import analyze
    from llmdyno.traces.difference import difference

    moved = difference(*(analyze(newest_profiled(resolve(name), name)) for name in (a, b)))
    if json_wanted():
        print_json(moved.to_json())
    else:
        print_difference(moved)
    return EXIT_OK


def compare_stored(
    a: str, b: str, criteria: Criteria, gpus: Sequence[str], models: Sequence[str], fail_if_slower: bool
) -> int:
    if _is_trace(a) or _is_trace(b):
        return _compare_traces(a, b)
    sides = [require_runs([name], gpus, models) for name in (a, b)]
    matched, warnings = pair_up(sides[0].runs, sides[1].runs)
    judged = []
    for old, new in matched:
        try:
            metric, higher = criteria.metric_of(old)
            Criteria(metric, criteria.better).metric_of(new)
            judged.append((old, new, metric, higher))
        except InputError as error:
            if len(matched) == 1:
                raise
            warnings.append(notice("not-compared", f"{case_text(new[0])} is left out: {error.message}"))
    if not judged:
        raise InputError(warnings[-1]["message"], "No pair has figures on both sides.")
    confidence = 1 - (1 - CONFIDENCE) / len(judged)  # many pairs must not mean many false alarms
    pairs = []
    for old, new, metric, higher in judged:
        samples = figures(old, metric), figures(new, metric)
        comparison = compare_samples(*samples, criteria.threshold, confidence=confidence, higher_is_better=higher)
        pairs.append(conclude(old, new, metric, comparison, criteria, len(judged) == 1 or comparison.differs))
    summary = overall(pairs, [*sides[0].warnings, *sides[1].warnings, *warnings])
    print_comparison(pairs, summary)
    if json_wanted():
        print_json(summary)
    return exit_code(pairs, fail_if_slower)
