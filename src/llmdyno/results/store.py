"""Where results lie, and reading them back."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from llmdyno.errors import InputError, suggest
from llmdyno.files import open_untrusted, write_json
from llmdyno.metrics import number
from llmdyno.results.result import FORMAT, Result
from llmdyno.stored import Json

RESULT = "result.json"
MAX_RESULT_BYTES = 64 * 2**20
# Links in a model's folder, into its newest run.
NEWEST = ("cmd.log", "hipblaslt.log", "sorted_hipblaslt.log")
_REQUIRED = ("format", "gpu", "model", "status", "metrics", "warnings")


@dataclass(frozen=True)
class Run:
    dir: Path
    result: Result

    @cached_property
    def raw(self) -> dict[str, Any]:
        """For readers that still take a result as a dict."""
        return self.result.to_json()

    def to_json(self) -> Json:
        return self.result.to_json() | {"dir": str(self.dir)}


def new_batch_id() -> str:
    """Sorts by time (UTC, to the millisecond), and is unique across machines. A run's id begins with its batch's."""
    now = time.time()
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{int(now % 1 * 1000):03x}{os.urandom(3).hex()}"


def read_run(folder: Path) -> Run:
    file = folder / RESULT
    try:
        with open_untrusted(file) as opened:
            size = os.fstat(opened.fileno()).st_size
            data = _decode(opened.read(min(size, MAX_RESULT_BYTES)))
    except (OSError, ValueError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) else f"it is not whole JSON ({error})"
        raise InputError(f"Cannot read {file}: {reason}.", "Run the job again, or remove its folder.") from None
    return Run(folder, parse_result(data, file))


def _decode(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except ValueError:  # the slower parser also takes NaN, and half of a surrogate pair
        return json.loads(content, parse_constant=lambda _: None)


def parse_result(data: Any, file: Path) -> Result:
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
        message = f"{file} has format {data['format']}, and this llmdyno reads up to {FORMAT}."
        raise InputError(message, "Upgrade llmdyno.")
    for key in _REQUIRED:
        if not isinstance(data, dict) or data.get(key) is None:
            raise InputError(f"{file} is not a result: its '{key}' is missing or damaged.", "Remove its folder.")
    try:
        return Result.from_json(data)
    except (msgspec.ValidationError, UnicodeError):
        _mend(data)
    try:
        return Result.from_json(data)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{file} is not a result: {error}.", "Remove its folder.") from None


def _mend(data: Json) -> None:
    """A stray value, such as a figure that is no number, must not cost a whole run."""
    if data.get("outputs") is None:
        data.pop("outputs", None)
    launches = data.get("launches")
    for part in (data, *(launches if isinstance(launches, list) else ())):
        if not isinstance(part, dict):
            continue
        if isinstance(part.get("metrics"), dict):
            part["metrics"] = {name: number(value) for name, value in part["metrics"].items()}
        if isinstance(part.get("failure"), dict):
            blank = dict.fromkeys(("cause", "evidence", "advice"), "")
            part["failure"] = blank | {key: value for key, value in part["failure"].items() if value is not None}
        for warning in part["warnings"] if isinstance(part.get("warnings"), list) else ():
            if isinstance(warning, dict):
                warning.setdefault("message", "")


def write_result(folder: Path, result: Result) -> None:
    write_json(folder / RESULT, result.to_json())


def run_folders(path: Path) -> Iterator[Path]:
    """Every folder with a result at or below `path`, in name order, following no link."""
    for parent, folders, names in os.walk(path):
        folders[:] = [] if RESULT in names else sorted(name for name in folders if name != ".batches")
        if RESULT in names:
            yield Path(parent)


def scan_runs(path: Path) -> tuple[list[Run], list[InputError]]:
    """The runs below `path`, oldest first, and an error for each that is damaged."""
    runs, damaged = [], []
    for folder in run_folders(path.parent if path.name == RESULT else path):
        try:
            runs.append(read_run(folder))
        except InputError as error:
            damaged.append(error)
    return sorted(runs, key=lambda run: (run.result.id or run.dir.name, run.dir)), damaged


def find_runs(logs: Path, name: str) -> list[Run]:
    """The runs that a path, a run's id, a batch's id or a label names, oldest first."""
    for path in (Path(name).expanduser(), logs / name):
        if name and os.path.exists(path):
            runs, damaged = scan_runs(path.resolve())
            if runs:
                return runs
            if damaged:
                raise damaged[0]
    runs, _ = scan_runs(logs)
    for key in ("id", "batch", "label"):
        if found := [run for run in runs if getattr(run.result, key) == name]:
            return found
    known = [text for run in reversed(runs[-200:]) for text in (run.result.label, run.result.id) if text]
    hint = suggest(name, known) or "Name a run by its folder, its id or its label."
    raise InputError(f"'{name}' names no run in {logs}.", hint)


def link_newest(run_folder: Path) -> None:
    """Point the model's folder at this run, unless a newer one is there."""
    parent = run_folder.parent
    with suppress(OSError):
        if (parent / "latest").exists() and os.readlink(parent / "latest") > run_folder.name:
            return
    with suppress(OSError):  # some shares have no links
        for name, target in {
            "latest": run_folder.name,
            **{name: f"{run_folder.name}/{name}" for name in NEWEST},
        }.items():
            link = parent / name
            if link.exists() and not link.is_symlink():
                link.rename(parent / f"{name}.{int(link.stat().st_mtime)}.old")  # from before runs had folders
            if (parent / target).exists():
                draft = parent / f".{name}.{os.urandom(4).hex()}"
                draft.symlink_to(target)
                draft.replace(link)
            else:
                link.unlink(missing_ok=True)
