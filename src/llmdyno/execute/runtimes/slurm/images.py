"""One build of an image for all nodes.

Apptainer's and Enroot's images are files, made once on the login node, which has the network. Docker's are each node's.
"""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from llmdyno.errors import DynoError, InputError
from llmdyno.execute.runtimes.base import Image, Launch, Runtime
from llmdyno.files import safe_name, short_hash, write_atomically
from llmdyno.worker.context import KnownFailure

ENDINGS = {"apptainer": ".sif", "enroot": ".sqsh"}
_SCHEME = re.compile(r"[a-z-]+://|(docker|oci)-(daemon|archive):")


def program(container: str) -> str | None:
    names = ("apptainer", "singularity") if container == "apptainer" else (container,)
    return next(filter(None, map(shutil.which, names)), None)


def named_file(name: str, workspace: Path) -> Path | None:
    """The user's own image, if `name` is a path and not a registry's name."""
    if _SCHEME.match(name) or not (name.startswith(("/", ".", "~")) or name.endswith((*ENDINGS.values(), ".simg"))):
        return None
    places = (Path(os.path.expanduser(name)), workspace / name)
    if found := next((place for place in places if place.exists()), None):
        return found.resolve()
    raise InputError(f"The image {name} does not exist.", "Name an image file, or an image of a registry.")


def source_uri(container: str, name: str) -> str:
    if _SCHEME.match(name):
        return name
    first, slash, rest = name.partition("/")
    registry = slash and ("." in first or ":" in first or first == "localhost")
    if container == "enroot" and registry:
        return f"docker://{rest}" if first == "docker.io" else f"docker://{first}#{rest}"
    return f"docker://{name}"


def image_file(
    container: str, name: str, folders: dict[str, Path], progress: Callable[[str], None] | None
) -> Image | None:
    """With no `progress`, None if it would take long."""
    store = folders["cache"] / "images"
    file = named_file(name, folders["workspace"]) or store / safe_name(name, f"-{short_hash(name)}{ENDINGS[container]}")
    if file.is_dir():
        return {"id": f"sandbox-{short_hash(str(file))}", "digest": None, "file": str(file)}
    if not file.exists() and progress:
        progress(f"converting {name} for {container}")
        _convert(container, name, file)
    if not file.exists():
        return None
    found = file.stat()
    known = store / f".{short_hash(f'{file} {found.st_size} {found.st_mtime_ns}', 16)}.sha256"
    if not known.exists():
        if not progress:
            return None
        progress(f"hashing {file.name}")
        write_atomically(known, _digest(file))
    return {"id": known.read_text(), "digest": known.read_text(), "file": str(file)}


def batch_build(docker: Runtime, launch: Launch) -> Image:
    """On a node. Nodes pull a tag at different times, so the batch's first job decides which build it means."""
    name = launch.job.image
    pin = docker.folders["cache"] / "images" / f".{launch.batch}-{short_hash(name or '')}.pin"
    if not pin.is_symlink():
        own = docker.prepare(launch.job, lambda _: None)
        assert own is not None  # it pulls what is absent
        pin.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            pin.symlink_to(f"{own['id']} {own['digest']}")  # whole or not at all, on NFS too
    image_id, digest = os.readlink(pin).split()
    image = docker.prepare(replace(launch.job, image=image_id), None)
    if image is None and "@" in digest:
        image = docker.prepare(replace(launch.job, image=digest), lambda _: None)
    if image is None:
        evidence = f"This node lacks the build of {name} that the batch began with ({digest})."
        raise KnownFailure("other-image", evidence, "Load that build on every node, or push it to a registry.")
    return image


def _convert(container: str, name: str, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
        draft = os.path.join(folder, file.name)
        # Apptainer's cache of layers would fill a home folder's quota.
        verb = ["build", "--disable-cache"] if container == "apptainer" else ["import", "--output"]
        command = [program(container) or container, *verb, draft, source_uri(container, name)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode or not os.path.exists(draft):
            raise DynoError(f"Error: {container} cannot pull {name}: {' '.join(done.stderr.splitlines()[-2:])}")
        os.replace(draft, file)


def _digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as opened:
        while chunk := opened.read(2**22):
            digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"
