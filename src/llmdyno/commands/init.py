"""`init`: write gpus.yaml, and copy the default files."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from llmdyno.config.gpus import GpuEntry, load_gpus
from llmdyno.config.models import load_models
from llmdyno.config.workspace import DEFAULTS, Workspace
from llmdyno.config.yamlfile import find_yaml, parse_yaml
from llmdyno.errors import HostError, InputError
from llmdyno.execute.sites.machines import Machines
from llmdyno.files import regular_files, write_atomically
from llmdyno.hardware.inventory import default_entries, find
from llmdyno.report.console import say
from llmdyno.text import read_text

_HEADER = """\
# This machine's GPUs. Edit freely: 'llmdyno init' only ever adds cards that are not here.
# An entry may also have `env`, `image`, `disabled`, and env under a model's name.
gpus:
"""


def _lines(entry: GpuEntry, indent: str) -> list[str]:
    fields = [f"name: {json.dumps(entry.name)}", f"device: {entry.device}"]
    fields += [f'pci: "{entry.pci}"'] if entry.pci else []
    fields += [f"partition: {entry.partition}"] if entry.partition is not None else []
    fields += ["disabled: true  # a small integrated GPU"] if entry.disabled else []
    return [f"{indent}{'  ' if number else '- '}{field}" for number, field in enumerate(fields)]


def with_entries(text: str, source: str, entries: list[GpuEntry]) -> str:
    """The file with entries added at the end of its list. Every line that it had stays, comments too."""
    lines, sections = text.rstrip("\n").split("\n"), parse_yaml(text, source).mapping("the file")
    if "gpus" not in sections:
        return "\n".join([*lines, "gpus:", *(line for entry in entries for line in _lines(entry, "  ")), ""])
    start = sections["gpus"].key_line
    later = [node.key_line - 1 for node in sections.values() if node.key_line > start]
    end = min(
        [*later, *(n for n in range(start, len(lines)) if lines[n].startswith(("...", "---")))], default=len(lines)
    )
    dash = next(filter(None, (re.match(r"( *)-(\s|$)", line) for line in lines[start:end])), None)
    if sections["gpus"].sequence("gpus") and not dash:
        added = "\n".join(line for entry in entries for line in _lines(entry, "  "))
        raise InputError(f"{source}:{start}: a list in brackets cannot be added to.", f"Add these yourself:\n{added}")
    if not dash:
        lines[start - 1] = re.sub(r":\s*(\[\s*\]|null|~)", ":", lines[start - 1], count=1)
    while end > start and not lines[end - 1].strip():
        end -= 1
    lines[end:end] = [line for entry in entries for line in _lines(entry, dash[1] if dash else "  ")]
    return "\n".join([*lines, ""])


def write_gpus(workspace: Workspace, required: bool) -> dict[str, Any]:
    machine, file = Machines()[None], find_yaml(workspace.config, "gpus")
    names = [model.name for model in load_models(workspace.yaml_file("models"))]
    entries = [entry for entry in (load_gpus(file, names)[0] if file else []) if not entry.host]
    known = {gpu.key for entry in entries if (gpu := find(entry, machine))}
    added = [entry for entry, gpu in zip(default_entries(machine), machine.gpus, strict=True) if gpu.key not in known]
    if not (file or added):
        if required:
            hint = "'llmdyno doctor' checks the driver, and '--gpu cpu' runs on the CPU."
            raise HostError("No GPU was found, so there is nothing to write.", hint)
        return {"file": None, "added": []}
    file = file or workspace.config / "gpus.yaml"
    if added:
        text = with_entries(read_text(file) if file.exists() else _HEADER, str(file), added)
        crlf = file.exists() and b"\r\n" in file.read_bytes()
        mode = file.stat().st_mode & 0o777 if file.exists() else 0o666
        write_atomically(file.resolve(), text.replace("\n", "\r\n") if crlf else text, mode)
    for entry in added:
        say(f"Added {entry.name} ({entry.device})" + (", disabled as a small integrated GPU" if entry.disabled else ""))
    for entry in (entry for entry in entries if not find(entry, machine)):
        say(f"Kept {entry.name}, which is not in this machine now ({entry.where})")
    say(f"Wrote {file}" if added else f"{file} has every card already.")
    return {"file": str(file), "added": [entry.name for entry in added]}


def copy_defaults(workspace: Workspace) -> list[str]:
    copied = []
    for source in (file for part in ("yaml", "images", "scripts/container") for file in regular_files(DEFAULTS / part)):
        target: Path = workspace.root / source.relative_to(DEFAULTS)
        taken = target.exists() or (target.suffix == ".yaml" and target.with_suffix(".yml").exists())
        if not taken and "__pycache__" not in source.parts:
            target.parent.mkdir(parents=True, exist_ok=True)
            copied.append(str(shutil.copyfile(source, target)))
    say(f"Copied {len(copied)} default files into {workspace.root}")
    return copied
