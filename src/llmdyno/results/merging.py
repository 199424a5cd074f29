"""Adds other machines' runs to a folder of runs: each once, and none in another's place."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from llmdyno.files import open_untrusted, regular_files, safe_name, short_hash, write_json
from llmdyno.results.result import Result
from llmdyno.results.store import RESULT, Run, link_newest, write_result
from llmdyno.results.verdicts import CONCLUSION, MERGED_BATCHES, StoredConclusion

ADDED, UPDATED, DUPLICATE, DIFFERS = "added", "updated", "duplicate", "differs"


@dataclass(frozen=True)
class Step:
    action: str
    source: Run
    target: Run  # as it is afterwards


def original(result: Result) -> Result:
    """As it was measured, whichever merges it has been through."""
    was = result.merged_from or {}
    return replace(result, id=was.get("id") or result.id, gpu=was.get("gpu") or result.gpu, merged_from=None)


def _key(run: Run) -> str:
    """The same for every copy of a run, from before a resume too. With no id, only an equal result is a copy."""
    result = original(run.result)
    if not result.id:
        return json.dumps(result.to_json(), sort_keys=True)
    return json.dumps([result.id, result.gpu, result.model, result.batch, result.job])  # a resume writes `created` anew


def _progress(result: Result) -> tuple[int, bool, bool]:
    return len(result.launches), result.status != "interrupted", result.is_ok


def _are_copies(one: Run, other: Run) -> bool:
    return original(one.result) == original(other.result)


class Merger:
    def __init__(self, logs: Path, present: list[Run], by_host: bool = False) -> None:
        self.logs, self.by_host = logs, by_host
        self._runs: dict[str, Run] = {}
        self._ids: set[object] = set()
        self._folders: set[str] = set()
        self._cards: dict[str, str] = {}  # what each GPU's name means here
        for run in present:
            self._remember(run)

    def _remember(self, run: Run) -> None:
        result = run.result
        self._runs[_key(run)] = run
        self._ids.add(result.id)
        self._folders.add(str(run.dir).casefold())
        if result.card.product:  # None where the card never answered
            self._cards.setdefault(result.gpu, result.card.product)

    def plan(self, run: Run) -> Step:
        known = self._runs.get(_key(run))
        if known is None:
            step = Step(ADDED, run, self._new(run))
        elif _are_copies(known, run) or _progress(run.result) < _progress(known.result):
            step = Step(DUPLICATE, run, known)
        elif _progress(run.result) == _progress(known.result):
            step = Step(DIFFERS, run, known)
        else:
            kept = known.result
            updated = replace(run.result, id=kept.id, gpu=kept.gpu, merged_from=kept.merged_from)
            step = Step(UPDATED, run, Run(known.dir, updated))
        self._remember(step.target)
        return step

    def _gpu_name(self, result: Result) -> str:
        """Reports tell GPUs apart by name, and two machines may each have a `gpu0`."""
        name, card, host = result.gpu, result.card.product, result.hardware.host
        if self.by_host and host and not name.endswith(f" on {host}"):
            name = f"{name} on {host}"
        if card and self._cards.get(name, card) != card:
            return f"{name} ({card})"
        return name

    def _new(self, run: Run) -> Run:
        gpu = self._gpu_name(run.result)
        gpu_folder = _folder_name(run.dir.parent.parent, gpu)
        parent = self.logs / gpu_folder / _folder_name(run.dir.parent, run.result.model)
        first = run_id = run.result.id or f"{run.dir.name}-{short_hash(_key(run))}"
        while run_id in self._ids or self._taken(parent / safe_name(run_id)):
            run_id = f"{first}-{short_hash(run_id + _key(run))}"
        measured = original(run.result)
        result = replace(measured, gpu=gpu, id=run_id if measured.id else measured.id)
        was: dict[str, str | None] = {}
        if result.gpu != measured.gpu:
            was["gpu"] = measured.gpu
        if result.id != measured.id:
            was["id"] = measured.id
        result.merged_from = was or None
        return Run(parent / safe_name(run_id), result)

    def _taken(self, folder: Path) -> bool:
        return str(folder).casefold() in self._folders or os.path.lexists(folder)


def _folder_name(folder: Path, name: str) -> str:
    """A folder's name may carry a suffix that tells twins apart, unless it is just where a run was put."""
    return safe_name(folder.name if folder.name.startswith(safe_name(name)) else name)


def carry_out(step: Step) -> None:
    """A new run appears whole or not at all, and an update's result is written last."""
    source, target = step.source.dir, step.target.dir
    if step.action == DUPLICATE and _are_copies(step.source, step.target):
        _copy_files(source, target, overwrite=False)  # an artifact may have left the traces out
    elif step.action == UPDATED:
        _copy_files(source, target, overwrite=True)
        write_result(target, step.target.result)
    elif step.action == ADDED:
        draft = target.with_name(f".merging-{os.urandom(4).hex()}")
        try:
            _copy_files(source, draft, overwrite=True)
            write_result(draft, step.target.result)
            draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    if step.action in (ADDED, UPDATED):
        link_newest(target)


def carry_conclusion(conclusion: StoredConclusion, steps: list[Step], logs: Path) -> None:
    """Store an arriving batch's verdicts, with its runs and GPUs under the names that they have here."""
    own = [step for step in steps if step.source.result.batch == conclusion.batch]
    is_further_along = any(step.action in (ADDED, UPDATED) for step in own)
    folder = logs / MERGED_BATCHES / safe_name(conclusion.batch)
    if (folder / CONCLUSION).exists() and not is_further_along:
        return
    ids = {step.source.result.id: step.target.result.id for step in own}
    gpus = {step.source.result.gpu: step.target.result.gpu for step in own}
    for verdict in conclusion.verdicts:
        verdict.gpu = gpus.get(verdict.gpu, verdict.gpu)
        for side in filter(None, (verdict.a, verdict.b)):
            side.gpu = gpus.get(side.gpu, side.gpu)
            side.runs = [ids.get(run_id, run_id) for run_id in side.runs]
    write_json(folder / CONCLUSION, conclusion.to_json())


def _copy_files(source: Path, target: Path, overwrite: bool) -> None:
    for file in regular_files(source):
        copy = target / file.relative_to(source)
        if file in (source / RESULT, source / CONCLUSION) or (os.path.lexists(copy) and not overwrite):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        draft = copy.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            with open_untrusted(file) as reader, draft.open("wb") as writer:
                shutil.copyfileobj(reader, writer, 2**20)
            draft.replace(copy)
        finally:
            draft.unlink(missing_ok=True)
