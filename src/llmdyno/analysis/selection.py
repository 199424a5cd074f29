"""Stored runs from several places: each once, and the damaged ones set apart."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError, Notice, suggest
from llmdyno.results.foreign import looks_foreign, read_foreign
from llmdyno.results.result import Result
from llmdyno.results.store import RESULT, Run, UnreadableRun, parse_result, scan_named, scan_runs


@dataclass
class Selection:
    runs: list[Run] = field(default_factory=list)  # oldest first
    warnings: list[Notice] = field(default_factory=list)


def _read(name: str, logs: Path) -> tuple[list[Run], list[UnreadableRun]]:
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path) and path.name != RESULT:
        if not looks_foreign(path):
            raise InputError(f"{path} is not a result.", "Name a run's folder, or a folder of runs such as .logs/.")
        return [Run(path, parse_result(result, path)) for result in read_foreign(path)], []
    if name and os.path.exists(path):
        return scan_runs(path.resolve())
    return scan_named(logs, name)


def _progress(run: Run) -> tuple[bool, int]:
    """Of two copies of a run, one may have been taken before it was resumed."""
    return run.result.status != "interrupted", len(run.result.launches)


def _identity(run: Run) -> object:
    """The same for every copy of a run."""
    identity = run.result.id or run.dir
    return (run.dir.resolve(), identity) if run.result.imported else identity


def select_runs(names: Iterable[str | os.PathLike[str]] = ()) -> Selection:
    """The runs that paths, ids, batches and labels name; with no name, the workspace's."""
    logs = Workspace.find().logs
    scans = [_read(os.fspath(name), logs) for name in names] or [scan_runs(logs)]
    found: dict[object, Run] = {}
    warnings: dict[str, Notice] = {}
    for runs, unreadable in scans:
        for error in unreadable:
            warnings[error.message] = error.to_notice()
        for run in runs:
            key = _identity(run)
            if key not in found or _progress(run) > _progress(found[key]):
                found[key] = run
    ordered = sorted(found.values(), key=lambda run: (run.result.created or "", run.result.id or ""))
    return Selection(ordered, list(warnings.values()))


def _gpu_names(result: Result) -> list[str]:
    card = result.card
    return [name for name in (result.gpu, card.folder, card.product, card.arch) if name]


def _model_names(result: Result) -> list[str]:
    """A model's name may leave out its owner."""
    return [result.model, result.model.rpartition("/")[2]]


def _only(
    runs: list[Run],
    flag: str,
    wanted: Sequence[str],
    names_of: Callable[[Result], list[str]],
    match: Callable[[str, Collection[str]], set[str]],
) -> list[Run]:
    if not wanted:
        return runs
    known = dict.fromkeys(name for run in runs for name in names_of(run.result))
    matching: set[str] = set()
    for name in wanted:
        matches = match(name, known)
        if not matches:
            raise InputError(f"{flag}: none of these runs is of '{name}'.", suggest(name, known))
        matching |= matches
    return [run for run in runs if matching.intersection(names_of(run.result))]


def _spelled_as(name: str, known: Iterable[str]) -> set[str]:
    return {other for other in known if other.casefold() == name.casefold()}


def _same_gpu(name: str, known: Collection[str]) -> set[str]:
    """A GPU goes by its own name, or else by any name of its card, such as 7900xtx."""
    if exact := _spelled_as(name, known):
        return exact
    from llmdyno.hardware.cards import card_by_name

    card = card_by_name(name)
    return {other for other in known if card and card_by_name(other) == card}


def narrow(runs: list[Run], gpus: Sequence[str], models: Sequence[str]) -> list[Run]:
    """The runs on these GPUs, of these models."""
    runs = _only(runs, "--gpu", gpus, _gpu_names, _same_gpu)
    return _only(runs, "--model", models, _model_names, _spelled_as)


def require_runs(names: Sequence[str], gpus: Sequence[str] = (), models: Sequence[str] = ()) -> Selection:
    selection = select_runs(names)
    if not selection.runs:
        if selection.warnings:
            raise InputError(selection.warnings[0]["message"], "No run there is whole. Run the job again.")
        where = ", ".join(names) or Workspace.find().logs
        raise InputError(f"There are no runs in {where}.", "Start some with 'llmdyno run', or name another folder.")
    return Selection(narrow(selection.runs, gpus, models), selection.warnings)
