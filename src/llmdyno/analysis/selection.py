"""Stored runs from several places: each once, and the damaged ones set apart."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError, Notice, suggest
from llmdyno.results.foreign import looks_foreign, read_foreign
from llmdyno.results.store import RESULT, Run, find_runs, parse_result, scan_runs

Table = dict[str, Any]


@dataclass
class Selection:
    runs: list[Run] = field(default_factory=list)  # oldest first
    warnings: list[Notice] = field(default_factory=list)


def _read(name: str, logs: Path) -> tuple[list[Run], list[InputError]]:
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path) and path.name != RESULT:
        if not looks_foreign(path):
            raise InputError(f"{path} is not a result.", "Name a run's folder, or a folder of runs such as .logs/.")
        return [Run(path, parse_result(result, path)) for result in read_foreign(path)], []
    return scan_runs(path.resolve()) if name and os.path.exists(path) else (find_runs(logs, name), [])


def _progress(run: Run) -> tuple[bool, int]:
    """Of two copies of a run, one may have been taken before it was resumed."""
    return run.raw["status"] != "interrupted", len(run.raw.get("launches", []))


def select_runs(names: Iterable[str | os.PathLike[str]] = ()) -> Selection:
    """The runs that paths, ids, batches and labels name; with no name, the workspace's."""
    logs = Workspace.find().logs
    found: dict[object, Run] = {}
    problems: list[str] = []
    for runs, damaged in [_read(os.fspath(name), logs) for name in names] or [scan_runs(logs)]:
        problems += [error.message for error in damaged]
        for run in runs:
            identity = run.raw.get("id") or run.dir
            key = (run.dir.resolve(), identity) if run.raw.get("imported") else identity
            if key not in found or _progress(run) > _progress(found[key]):
                found[key] = run
    ordered = sorted(found.values(), key=lambda run: (run.raw.get("created") or "", run.raw.get("id") or ""))
    return Selection(ordered, [{"code": "damaged-run", "message": text} for text in dict.fromkeys(problems)])


def _gpu_names(result: Table) -> list[str]:
    cards = result.get("hardware", {}).get("gpus", [])
    return [result["gpu"], *(str(card[key]) for card in cards[:1] for key in ("product", "arch") if card.get(key))]


def narrow(runs: list[Run], gpus: Sequence[str], models: Sequence[str]) -> list[Run]:
    """The runs on these GPUs, of these models. A model's name may leave out its owner."""
    model_names = lambda result: [result["model"], result["model"].rpartition("/")[2]]  # noqa: E731
    for flag, wanted, names_of in (("--gpu", gpus, _gpu_names), ("--model", models, model_names)):
        if not wanted:
            continue
        known = {name.casefold(): name for run in runs for name in names_of(run.raw)}
        for name in wanted:
            if name.casefold() not in known:
                raise InputError(f"{flag}: none of these runs is of '{name}'.", suggest(name, known.values()))
        folded = {name.casefold() for name in wanted}
        runs = [run for run in runs if any(name.casefold() in folded for name in names_of(run.raw))]
    return runs


def require_runs(names: Sequence[str], gpus: Sequence[str] = (), models: Sequence[str] = ()) -> Selection:
    selection = select_runs(names)
    if not selection.runs:
        if selection.warnings:
            raise InputError(selection.warnings[0]["message"], "No run there is whole. Run the job again.")
        where = ", ".join(names) or Workspace.find().logs
        raise InputError(f"There are no runs in {where}.", "Start some with 'llmdyno run', or name another folder.")
    return Selection(narrow(selection.runs, gpus, models), selection.warnings)
