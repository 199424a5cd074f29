"""From flags and config files to a sweep's points. It touches no GPU and no hub."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from llmdyno.config.inferencex import read_master
from llmdyno.config.models import load_models
from llmdyno.config.sweep_file import Entry, Sweep, is_sweep_file, read_sweeps
from llmdyno.config.workspace import DEFAULTS, Workspace
from llmdyno.config.yamlfile import load_yaml
from llmdyno.errors import InputError, suggest
from llmdyno.files import safe_name, write_atomically
from llmdyno.plan.sweep import SweepPoint, expand
from llmdyno.plan.sweep_jobs import PromptFile
from llmdyno.plan.sweep_selection import Filters, Selection, select
from llmdyno.workloads import TYPES
from llmdyno.workloads.datasets import Dataset, load_dataset


@dataclass(frozen=True)
class SweepRequest:
    flags: Sweep
    configs: list[str] = field(default_factory=list)
    filters: Filters = field(default_factory=Filters)
    smoke: bool = False


def gather_points(
    workspace: Workspace, request: SweepRequest
) -> tuple[list[SweepPoint], Selection, dict[str, PromptFile]]:
    selection = select(_entries(workspace, request), request.filters, request.flags)
    listed = load_models(workspace.yaml_file("models"), TYPES)
    embedders = {model.name.casefold() for model in listed if model.type == "embedding"}
    prompts = _Prompts(workspace, "prompts" in request.flags.options)
    sweeps = []
    for sweep in map(prompts.resolve, selection.sweeps):
        for model in sweep.axes.get("model", ()):
            usual = {"endpoint": "embeddings"} if model.casefold() in embedders else {}
            sweeps.append(replace(sweep, axes=sweep.axes | {"model": [model]}, options=usual | sweep.options))
        if "model" not in sweep.axes:
            where = f"{sweep.where}: the sweep '{sweep.key}'" if sweep.where else "The sweep"
            raise InputError(
                f"{where} names no model.", "Pass --model, or name a sweep: 'llmdyno sweep --help' shows how."
            )
    return expand(sweeps), selection, prompts.files


def _shelved(workspace: Workspace) -> dict[str, Path]:
    """The files of yaml/sweeps, by name. The workspace's own stand in for the defaults."""
    folders = (root / "yaml/sweeps" for root in (DEFAULTS, workspace.root))
    files = (path for folder in folders for path in sorted(folder.glob("*.y*ml")) if not path.name.startswith("."))
    return {path.stem: path for path in files}


def _entries(workspace: Workspace, request: SweepRequest) -> list[Entry]:
    shelved = _shelved(workspace)
    if not request.configs and not request.filters.keys and request.filters.changed is None:
        return [Entry(request.flags.key, sweeps=[Sweep(request.flags.key)])]
    files = []
    for name in request.configs:
        if not (path := Path(name).expanduser()).exists() and name not in shelved:
            raise InputError(f"There is no config at {path}.", suggest(name, shelved))
        files.append(path if path.exists() else shelved[name])
    entries: dict[str, tuple[Entry, Path]] = {}
    for file in dict.fromkeys(files or shelved.values()):
        root = load_yaml(file)
        for entry in read_sweeps(root) if is_sweep_file(root) else read_master(root):
            earlier = entries.get(entry.key, (None, None))[1]
            if earlier and (files or earlier.parent == file.parent):
                raise InputError(f"Both {earlier} and {file} have the key '{entry.key}'.", "Rename one of the two.")
            entries[entry.key] = entry, file
    return [entry for entry, _ in entries.values()]


@dataclass
class _Prompts:
    """Reads each set of prompts once, and leaves it in the cache for the launches."""

    workspace: Workspace
    from_flag: bool
    files: dict[str, PromptFile] = field(default_factory=dict)
    read: dict[tuple[str, Path | None], Dataset] = field(default_factory=dict)

    def resolve(self, sweep: Sweep) -> Sweep:
        if not (named := sweep.options.get("prompts")):
            return sweep
        base = None if self.from_flag else Path(sweep.where.rpartition(":")[0]).parent
        if (dataset := self.read.get((named, base))) is None:
            dataset = self.read[named, base] = load_dataset(self.workspace, named, base)
            path = self.workspace.cache / "prompts" / safe_name(dataset.name, ".json")
            write_atomically(path, json.dumps(dataset.prompts))
            self.files[dataset.name] = PromptFile(str(path), dataset.pictures)
        return replace(sweep, options=dataset.options(sweep.options))
