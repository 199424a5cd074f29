"""What a tuning run keeps in its batch's folder, for people and other programs. The journal alone resumes it."""

import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from llmdyno import __version__
from llmdyno.config.env import Value
from llmdyno.config.profiles import TunedProfile, write_profile
from llmdyno.config.runtimes import BARE_METAL
from llmdyno.execute.batch import Batch
from llmdyno.files import open_untrusted, write_json
from llmdyno.plan.job import Job
from llmdyno.tune.jobs import Manifest
from llmdyno.tune.space import ORIGIN

FORMAT = 1
STATE, MANIFEST, REPORT = "state.json", "manifest.json", "reports/report.md"
MOST_BYTES = 64 * 2**20


def read_bytes(path: Path) -> bytes:
    """A file that a job may have written, or nothing."""
    with suppress(OSError), open_untrusted(path) as file:
        return file.read(MOST_BYTES)
    return b""


def read_json(path: Path) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(read_bytes(path))
    return None


def read_state(folder: Path) -> dict[str, Any]:
    return state if isinstance(state := read_json(folder / STATE), dict) else {}


def write_manifest(batch: Batch, manifest: Manifest) -> None:
    about = {"format": FORMAT, "batch": batch.id, "llmdyno": __version__, "command": batch.plan.command_line}
    write_json(batch.folder / MANIFEST, about | msgspec.to_builtins(manifest))


def link_runs(batch: Batch, jobs: list[Job]) -> None:
    """The runs lie with all the others, under their card and model."""
    (links := batch.folder / "runs").mkdir(exist_ok=True)
    for job in jobs:
        for run in (batch.run_folder(job, point) for point in job.points):
            name = f"{run.name.removeprefix(f'{batch.id}-')}-{job.tune and job.tune['role']}"
            with suppress(OSError):  # it is there already, or the share has no links
                (links / name).symlink_to(os.path.relpath(run, links))


def write_setup(path: Path, job: Job, variables: Collection[str], proof: str) -> Path:
    """Of the variables, the workspace's own apply again by themselves, and secrets are never stored."""
    own = [name for name in job.env if name in variables or job.env_origin.get(name) == ORIGIN]
    files = {}
    for role, file in ((role, Path(name)) for role, name in job.tuned_files.items()):
        kept = file if file.is_relative_to(path.parent) else path.parent / "files" / "earlier" / role / file.name
        if not kept.exists():  # of the profile that this run started from
            kept.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if file.is_dir() else shutil.copyfile)(file, kept)
        files[role] = str(kept)
    profile = TunedProfile(
        model=job.model,
        engine=job.engine,
        gpu="cpu" if job.gpu.vendor == "cpu" else job.gpu.product or job.gpu.name,
        arch=job.gpu.arch,
        image=job.image,
        python=job.python if job.runtime == BARE_METAL else None,
        runtime=BARE_METAL if job.runtime == BARE_METAL else None,
        mounts=", ".join(f"{mount.source}:{mount.target}" for mount in job.mounts),
        revision=job.revision,
        proof=proof,
        tp=job.settings.get("tp") or 1,
        args=job.args,
        env={name: Value(job.env[name], ORIGIN) for name in own if name not in job.secrets},
        files=files,
    )
    write_profile(profile, path)
    return path
