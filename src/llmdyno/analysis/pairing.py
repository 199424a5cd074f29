"""Which of B's stored runs answer to which of A's."""

from collections.abc import Sequence
from typing import NamedTuple

from llmdyno.analysis.workloads import unlike, work_key, work_text
from llmdyno.errors import InputError, Notice, notice
from llmdyno.results.store import Run


class Case(NamedTuple):
    """Runs of one case are repeats of each other."""

    work: str
    model: str
    gpu: str
    gpus: int
    server: str


# What must agree beside the work, from the strictest on. The first that pairs anything decides.
_LEVELS = (
    *(("model", "gpu", "gpus", "server"), ("model", "gpu", "gpus"), ("model", "gpus", "server"), ("model", "gpus")),
    *(("model",), ("gpu",), ()),
)


def _cases(runs: Sequence[Run], coarse: bool) -> dict[Case, list[Run]]:
    cases: dict[Case, list[Run]] = {}
    for run in runs:
        result = run.raw
        server = f"{result.get('engine')} {result.get('point', {}).get('server')}"
        case = Case(work_key(result, coarse=coarse), result["model"], result["gpu"], run.result.gpu_count, server)
        cases.setdefault(case, []).append(run)
    return cases


def _unique(cases: dict[Case, list[Run]], fields: Sequence[str]) -> dict[tuple[object, ...], list[Run]]:
    found: dict[tuple[object, ...], list[list[Run]]] = {}
    for case, runs in cases.items():
        found.setdefault((case.work, *(getattr(case, name) for name in fields)), []).append(runs)
    return {key: groups[0] for key, groups in found.items() if len(groups) == 1}


def case_text(run: Run) -> str:
    return f"{run.raw['model']} on {run.raw['gpu']} ({work_text(run.raw)})"


def pair_up(a: Sequence[Run], b: Sequence[Run]) -> tuple[list[tuple[list[Run], list[Run]]], list[Notice]]:
    """The pairs, and a warning for what has no partner. Runs of unlike work are never paired."""
    coarse = any(run.raw.get("imported") for run in (*a, *b))
    sides = _cases(a, coarse), _cases(b, coarse)
    for fields in _LEVELS:
        old, new = (_unique(cases, fields) for cases in sides)
        if pairs := [(runs, new[key]) for key, runs in old.items() if key in new]:
            break
    else:
        if {case.work for case in sides[0]} & {case.work for case in sides[1]}:
            raise InputError("It is not clear which runs to compare with which.", "Narrow them with --gpu or --model.")
        reasons = "; ".join(unlike(a[-1].raw, b[-1].raw))
        hint = "Speeds compare only on the same work. To launch both on it: llmdyno compare MODEL --a ... --b ..."
        raise InputError(f"A and B ran different workloads: {reasons}.", hint)
    warnings = []
    for index, cases in enumerate(sides):
        paired = {id(pair[index]) for pair in pairs}
        if alone := [case_text(runs[0]) for runs in cases.values() if id(runs) not in paired]:
            more = f", and {len(alone) - 3} more" if len(alone) > 3 else ""
            warnings.append(notice("unpaired-runs", f"Only {'AB'[index]} has {'; '.join(alone[:3])}{more}."))
    return pairs, warnings
