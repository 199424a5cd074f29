"""Adds other machines' runs to a folder of runs: each once, and none in another's place."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llmdyno.files import open_untrusted, regular_files, safe_name, short_hash, write_json
from llmdyno.results.store import RESULT, Run, link_newest, parse_result

ADDED, UPDATED, DUPLICATE, DIFFERS = "added", "updated", "duplicate", "differs"
ORIGINAL = "merged_from"  # in a result: the id or the GPU's name that it had, where a merge had to change one
_IDENTITY = ("gpu", "model", "batch", "job")  # a resume writes `created` anew
Result = dict[str, Any]


@dataclass(frozen=True)
class Step:
    action: str
    source: Run
    target: Run  # as it is afterwards


def original(result: Result) -> Result:
    """As it was measured, whichever merges it has been through."""
    was = result.get(ORIGINAL)
    names = {key: value for key, value in was.items() if isinstance(value, str)} if isinstance(was, dict) else {}
    return {
        key: names.get(key, value) if key in ("id", "gpu") else value
        for key, value in result.items()
        if key != ORIGINAL
    }


def _key(run: Run) -> str:
    """The same for every copy of a run, from before a resume too. With no id, only an equal result is a copy."""
    result = original(run.raw)
    known = [result["id"], *map(result.get, _IDENTITY)] if result.get("id") else result
    return json.dumps(known, sort_keys=True)


def _progress(result: Result) -> tuple[int, bool, bool]:
    return len(result.get("launches") or ()), result["status"] != "interrupted", result["status"] == "ok"


def _card(result: Result) -> str | None:
    """None where the card never answered."""
    card: Result = next(iter(result.get("hardware", {}).get("gpus", [])), {})
    return str(card["product"]) if card.get("product") else None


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
        self._runs[_key(run)] = run
        self._ids.add(run.raw.get("id"))
        self._folders.add(str(run.dir).casefold())
        if card := _card(run.raw):
            self._cards.setdefault(run.raw["gpu"], card)

    def plan(self, run: Run) -> Step:
        if (known := self._runs.get(_key(run))) is None:
            step = Step(ADDED, run, self._new(run))
        elif original(known.raw) == original(run.raw) or _progress(run.raw) < _progress(known.raw):
            step = Step(DUPLICATE, run, known)
        elif _progress(run.raw) == _progress(known.raw):
            step = Step(DIFFERS, run, known)
        else:
            names = {key: known.raw[key] for key in ("id", "gpu", ORIGINAL) if key in known.raw}
            step = Step(UPDATED, run, Run(known.dir, parse_result(original(run.raw) | names, run.dir)))
        self._remember(step.target)
        return step

    def _gpu_name(self, result: Result) -> str:
        """Reports tell GPUs apart by name, and two machines may each have a `gpu0`."""
        name, card, host = result["gpu"], _card(result), result.get("hardware", {}).get("host")
        if self.by_host and host and not name.endswith(f" on {host}"):
            name = f"{name} on {host}"
        return f"{name} ({card})" if card and self._cards.get(name, card) != card else name

    def _new(self, run: Run) -> Run:
        result, name = run.raw, self._gpu_name(run.raw)
        # A folder's name may carry a suffix that tells twins apart, unless it is just where a run was put.
        gpu_folder, model_folder = (
            part if part.startswith(safe_name(own)) else own
            for part, own in ((run.dir.parent.parent.name, name), (run.dir.parent.name, result["model"]))
        )
        parent = self.logs / safe_name(gpu_folder) / safe_name(model_folder)
        first = run_id = result.get("id") or f"{run.dir.name}-{short_hash(_key(run))}"
        while run_id in self._ids or self._taken(parent / safe_name(run_id)):
            run_id = f"{first}-{short_hash(run_id + _key(run))}"
        changes = {"gpu": name} | ({"id": run_id} if result.get("id") else {})
        was = {key: original(result)[key] for key, value in changes.items() if original(result)[key] != value}
        return Run(
            parent / safe_name(run_id), parse_result(result | changes | ({ORIGINAL: was} if was else {}), parent)
        )

    def _taken(self, folder: Path) -> bool:
        return str(folder).casefold() in self._folders or os.path.lexists(folder)


def carry_out(step: Step) -> None:
    """A new run appears whole or not at all, and an update's result is written last."""
    source, target = step.source.dir, step.target.dir
    if step.action == DUPLICATE and original(step.source.raw) == original(step.target.raw):
        _copy_files(source, target, replace=False)  # an artifact may have left the traces out
    elif step.action == UPDATED:
        _copy_files(source, target, replace=True)
        write_json(target / RESULT, step.target.raw)
    elif step.action == ADDED:
        draft = target.with_name(f".merging-{os.urandom(4).hex()}")
        try:
            _copy_files(source, draft, replace=True)
            write_json(draft / RESULT, step.target.raw)
            draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    if step.action in (ADDED, UPDATED):
        link_newest(target)


def _copy_files(source: Path, target: Path, replace: bool) -> None:
    for file in regular_files(source):
        copy = target / file.relative_to(source)
        if file == source / RESULT or (os.path.lexists(copy) and not replace):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        draft = copy.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            with open_untrusted(file) as reader, draft.open("wb") as writer:
                shutil.copyfileobj(reader, writer, 2**20)
            draft.replace(copy)
        finally:
            draft.unlink(missing_ok=True)
