"""A tuned profile: the set-up that `tune` ends with, as a file that `run`, `sweep` and `serve` take."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from llmdyno.config.env import Env, read_env
from llmdyno.config.models import read_arguments
from llmdyno.config.runtimes import BARE_METAL
from llmdyno.config.yamlfile import Node, load_yaml
from llmdyno.errors import InputError, suggest
from llmdyno.files import write_atomically
from llmdyno.worker.engines import ENGINES

FORMAT = 1
FILE_NAME = "profile.yaml"
GEMM_FILES = ("tunableop", "hipblaslt", "moe")
KERNEL = "kernel-"  # and the operator's name
_TEXTS = ("model", "engine", "gpu", "arch", "image", "python", "runtime", "mounts", "revision", "proof")


@dataclass(frozen=True)
class TunedProfile:
    model: str
    engine: str
    gpu: str | None = None
    arch: str | None = None
    image: str | None = None
    python: str | None = None
    runtime: str | None = None  # local, if it was tuned on bare metal
    mounts: str | None = None  # for a warning alone: a profile cannot mount
    revision: str | None = None
    proof: str | None = None  # what was measured, for people
    tp: int = 1
    args: tuple[str, ...] = ()  # all of the engine's own flags, in place of the model list's
    env: Env = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # tuned GEMMs and kernels, by their role


def load_profile(path: Path) -> TunedProfile:
    root = load_yaml(path)
    entries = root.sections(("format", *_TEXTS, "tp", "args", "env", "files"))
    if "format" in entries and entries["format"].integer("format") > FORMAT:
        raise entries["format"].error(f"this llmdyno reads profiles up to format {FORMAT}.", "Upgrade llmdyno.")
    if lacking := [key for key in ("model", "engine") if key not in entries]:
        raise root.error(f"the profile names no {lacking[0]}.", "'llmdyno tune' writes one as profile.yaml.")
    texts = {key: entries[key].text(key).strip() for key in _TEXTS if key in entries}
    texts["engine"] = texts["engine"].lower()
    if texts["engine"] not in ENGINES:
        raise entries["engine"].error(f"'{texts['engine']}' is not an engine.", suggest(texts["engine"], ENGINES))
    if texts.get("runtime", BARE_METAL) != BARE_METAL:
        raise entries["runtime"].error(f"'runtime' can only be {BARE_METAL}.", "Leave it out for a container.")
    return TunedProfile(
        **texts,
        tp=entries["tp"].integer("tp", 1) if "tp" in entries else 1,
        args=tuple(read_arguments(entries["args"])) if "args" in entries else (),
        env=read_env(entries["env"], "env") if "env" in entries else {},
        files=_files(entries["files"], path.parent) if "files" in entries else {},
    )


def _files(node: Node, folder: Path) -> dict[str, str]:
    files = {}
    for role, item in node.mapping("files").items():
        if role not in GEMM_FILES and not (role.startswith(KERNEL) and role.removeprefix(KERNEL).isidentifier()):
            raise item.key_error(
                f"'{role}' is not a kind of tuned file.", suggest(role, [*GEMM_FILES, f"{KERNEL}rope"])
            )
        if not os.path.exists(path := folder / os.path.expanduser(item.text(role))):
            raise item.error(f"there is no {path}.", "Copy a profile together with the folder 'files' beside it.")
        files[role] = str(path.resolve())
    return files


def write_profile(profile: TunedProfile, path: Path) -> None:
    fields = {
        "format": FORMAT,
        **{key: getattr(profile, key) for key in _TEXTS},
        "tp": profile.tp,
        "args": shlex.join(profile.args),
        "env": {name: value.text for name, value in profile.env.items()},
        "files": {role: os.path.relpath(file, path.parent) for role, file in profile.files.items()},
    }
    kept = {key: value for key, value in fields.items() if value}
    write_atomically(path, yaml.safe_dump(kept, sort_keys=False, allow_unicode=True, width=2**16))


def find_profile(name: str, batches: Path) -> TunedProfile:
    """By its file, its folder, or the id of the batch that made it, or that id's start or end."""
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        return load_profile(path / FILE_NAME if path.is_dir() else path)
    known = sorted(file.parent.name for file in batches.glob(f"*/{FILE_NAME}"))
    found = [batch for batch in known if name and (batch.startswith(name) or batch.endswith(name))]
    if len(found) != 1:
        what = f"fits {len(found)} tuning runs" if found else "is neither a profile's file nor a finished tuning run"
        raise InputError(f"--tuned: '{name}' {what}.", suggest(name, found or known[-10:]) or "See 'llmdyno tune -h'.")
    return load_profile(batches / found[0] / FILE_NAME)
