"""Finds a model's files, in a folder, a cache or on the hub, and downloads them once."""

import json
import os
import re
import traceback
from collections.abc import Collection, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from llmdyno.errors import InputError
from llmdyno.hub import gguf_names
from llmdyno.hub.patience import Wait, patiently, sleep

HUB_TIMEOUT_S = 15
REFUSED = "Error: "  # begins an error of our own, so that it is diagnosed as a log's would be
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FORMATS = {".safetensors": "safetensors", ".bin": "pytorch", ".pt": "pytorch", ".pth": "pytorch", ".gguf": "gguf"}
_WEIGHT_ENDINGS = tuple(_FORMATS)
_NEVER = (
    *("*.onnx", "*.onnx_data", "*.h5", "*.msgpack", "*.ot", "*.tflite", "*.mlmodel", "*.ckpt", "*.pdf", "*.md"),
    *("*.png", "*.jpg", "*.jpeg", "*.gif", "*.webp", "*.mp4", "*.wav", "*.zip", ".*", "training_args.bin"),
    *("onnx/*", "openvino/*", "original/*", "metal/*", "coreml/*", "runs/*", "assets/*", "figures/*", "checkpoint-*"),
)


class Weights(msgspec.Struct, frozen=True, kw_only=True):
    """Where a model is, or will be after `download`."""

    name: str
    path: str | None = None
    hub_dir: str | None = None  # the cache that holds it; None for a folder
    borrowed: bool = False  # the cache is the user's own
    revision: str | None = None
    files: dict[str, int] = {}
    missing: tuple[str, ...] = ()
    gated: bool = False
    error: str | None = None  # why it cannot be had
    entry: str | None = None  # of `files`, the one that an engine is given in place of the folder: GGUF's first shard
    projector: str | None = None  # of `files`, GGUF's encoder of pictures or sound

    @property
    def repository(self) -> str:
        return gguf_names.split_tag(self.name)[0]

    @property
    def file(self) -> str | None:
        """What an engine is given as its model."""
        return f"{self.path}/{self.entry}" if self.entry else self.path

    @property
    def format(self) -> str | None:
        """None where no weights are among the files."""
        endings = {os.path.splitext(name)[1].lower() for name in self.files}
        return next((name for ending, name in _FORMATS.items() if ending in endings), None)

    @property
    def download_bytes(self) -> int:
        return sum(self.files[name] for name in self.missing)

    def as_on_disk(self) -> "Weights":
        """A cache may have been filled, or cleaned, since the plan was made."""
        missing = tuple(name for name in self.files if self.hub_dir and not os.path.exists(f"{self.path}/{name}"))
        return replace(self, missing=missing)

    @property
    def weight_bytes(self) -> int:
        return sum(size for name, size in self.files.items() if name.endswith(_WEIGHT_ENDINGS))


def user_hub_dir() -> Path:
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    named = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return Path(named or Path(home, "hub")).expanduser().resolve()


def users_hub_dirs() -> list[Path]:
    """llama.cpp shares the hub's cache, unless LLAMA_CACHE names another."""
    named = os.environ.get("LLAMA_CACHE")
    return [user_hub_dir(), *([Path(named).expanduser().resolve()] if named else [])]


def saved_token_files() -> list[Path]:
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    token = Path(os.environ.get("HF_TOKEN_PATH") or Path(home, "token")).expanduser()
    return [token, token.with_name("stored_tokens")]


def hub_dir_in(folder: Path) -> Path:
    """People name either HF_HOME or the hub cache inside it. Only the latter is mounted: the token lies beside it."""
    is_hub = not (folder / "hub").is_dir() and (folder.name == "hub" or any(folder.glob("models--*")))
    return folder if is_hub else folder / "hub"


def one_format(names: list[str], weights: bool = True) -> list[str]:
    """The files that an engine needs: each folder's weights in one format, and no other runtime's."""
    kept = [name for name in names if not any(fnmatch(name, pattern) for pattern in _NEVER)]
    chosen: set[str] = set()
    for folder in {os.path.dirname(name) for name in kept} if weights else ():
        own = [name for name in kept if os.path.dirname(name) == folder]
        for pattern in ("model*.safetensors", "*.safetensors", "*.bin", "*.pt", "*.pth", "*.gguf"):
            if found := [name for name in own if fnmatch(os.path.basename(name), pattern)]:
                indexed = pattern.startswith("model") and any(name.endswith("safetensors.index.json") for name in own)
                more = [name for name in own if indexed and name.endswith(".safetensors")]
                chosen.update(found, (name for name in more if "consolidated" not in name))
                break
    formats = {os.path.splitext(name)[1] for name in chosen}

    def wanted(name: str) -> bool:
        if name.endswith(".index.json"):
            return os.path.splitext(name.removesuffix(".index.json"))[1] in formats and "consolidated" not in name
        return name in chosen or not name.endswith(_WEIGHT_ENDINGS)

    return list(filter(wanted, kept))


def _repository(hub_dir: Path, name: str) -> Path:
    return hub_dir / f"models--{gguf_names.split_tag(name)[0].replace('/', '--')}"


def sizes_in(folder: Path) -> dict[str, int]:
    return {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def is_gguf(name: str, files: Collection[str]) -> bool:
    """Where a model comes in several formats, its name decides."""
    if gguf_names.split_tag(name)[1]:
        return True
    has_others = any(file.endswith(_WEIGHT_ENDINGS) and not file.endswith(".gguf") for file in one_format(list(files)))
    return bool(gguf_names.first_shards(files)) and (gguf_names.names_gguf(name) or not has_others)


def _needed(name: str, folder: Path, sizes: Mapping[str, int], weights: bool = True) -> Weights:
    """Those of a folder's files that an engine needs. Raises InputError."""
    repository, tag = gguf_names.split_tag(name)
    if is_gguf(name, sizes):
        return _gguf(name, folder, sizes, gguf_names.choose(sizes, tag, repository))
    return Weights(name=name, path=str(folder), files={file: sizes[file] for file in one_format(list(sizes), weights)})


def _gguf(name: str, folder: Path, sizes: Mapping[str, int], chosen: gguf_names.GgufFiles) -> Weights:
    files = {file: sizes[file] for file in chosen.names}
    return Weights(name=name, path=str(folder), files=files, entry=chosen.shards[0], projector=chosen.projector)


def _refused(name: str, error: InputError) -> Weights:
    return Weights(name=name, error=f"{REFUSED}{error}")


def from_folder(name: str, folder: Path) -> Weights:
    try:
        return _needed(name, folder, sizes_in(folder))
    except InputError as error:
        return _refused(name, error)


def from_file(name: str, file: Path) -> Weights:
    """A GGUF file, with its other shards and its projector. A link keeps its name, by which those are found."""
    folder = file.parent.resolve()
    try:
        if not os.path.isfile(file):
            raise InputError(f"There is no GGUF file {file}.", "Check the path, or write owner/repo:TAG for the hub.")
        neighbours = [path for path in (file, *folder.glob("*.gguf")) if os.path.isfile(path)]
        sizes = {path.name: path.stat().st_size for path in neighbours}
        return _gguf(name, folder, sizes, gguf_names.beside(file.name, sizes, str(folder)))
    except InputError as error:
        return _refused(name, error)


def from_flat_cache(name: str, wanted: Weights | None = None) -> Weights | None:
    """Older builds of llama.cpp keep their downloads in one folder, as owner_repo_file.gguf.

    `wanted` has the files that the hub lists now, whose sizes must match."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "llama.cpp")
    folder = Path(os.environ.get("LLAMA_CACHE") or usual).expanduser().resolve()
    repository, tag = gguf_names.split_tag(name)
    prefix = repository.replace("/", "_") + "_"
    with suppress(OSError, InputError):
        sizes = {path.name: path.stat().st_size for path in folder.glob(f"{prefix}*.gguf")}
        if wanted is None:
            return _gguf(name, folder, sizes, gguf_names.choose(sizes, tag, repository))
        flat = {file: prefix + file.replace("/", "_") for file in wanted.files}
        if wanted.entry and all(sizes.get(flat[file]) == size for file, size in wanted.files.items()):
            shards = gguf_names.shards_of(flat[wanted.entry])
            return _gguf(name, folder, sizes, gguf_names.GgufFiles(shards, flat.get(wanted.projector or "")))
    return None


def from_cache(name: str, revision: str | None, own: Path, weights: bool = True) -> Weights | None:
    """A whole snapshot, found with no network."""
    for hub_dir in (own, *users_hub_dirs()):
        reference = _repository(hub_dir, name) / "refs" / (revision or "main")
        try:
            commit = reference.read_text().strip() if reference.is_file() else revision
            snapshot = _repository(hub_dir, name) / "snapshots" / (commit or "none")
            found = _needed(name, snapshot, sizes_in(snapshot))
            files = found.files
            indexes = [json.loads((snapshot / file).read_text()) for file in files if file.endswith(".index.json")]
        except (OSError, ValueError, InputError):
            continue
        shards = {shard for index in indexes for shard in index.get("weight_map", {}).values()}
        if files and shards <= set(files) and (found.weight_bytes or not weights):
            return replace(found, hub_dir=str(hub_dir), borrowed=hub_dir != own, revision=commit)
    return None if revision else from_flat_cache(name)


class Listing(NamedTuple):
    """A repository at one commit."""

    commit: str
    gated: bool
    sizes: dict[str, int]
    blobs: dict[str, str]  # the name under which a cache keeps each file


def list_repository(repository: str, revision: str | None, token: str | None) -> Listing:
    from huggingface_hub import HfApi

    api = HfApi(token=token)
    info = api.model_info(repository, revision=revision, files_metadata=True, timeout=HUB_TIMEOUT_S)
    files: list[Any] = list(info.siblings or [])
    if any(file.size is None for file in files):  # some mirrors leave the sizes out
        # They may also list a branch under its name alone, and not under its commit.
        tree = api.list_repo_tree(repository, revision=revision, recursive=True)
        files = [file for file in tree if hasattr(file, "size")]
    sizes = {file.rfilename: file.size for file in files}
    blobs = {file.rfilename: str(getattr(file.lfs, "sha256", None) or file.blob_id) for file in files}
    return Listing(str(info.sha), bool(info.gated), sizes, blobs)


def resolve(
    name: str, revision: str | None, own: Path, token: str | None, weights: bool = True, wait: Wait = sleep
) -> Weights:
    """Pin a hub model's revision, and choose the cache that lacks the least of it. Offline, a cached copy serves."""
    repository, tag = gguf_names.split_tag(name)
    if gguf_names.is_gguf_file(name) and not tag:
        return from_file(name, Path(name).expanduser())
    if not _HUB_ID.fullmatch(repository):
        return Weights(name=name, error=f"OSError: '{name}' is not a local folder and is not a valid model identifier")

    def cached() -> Weights | None:
        return from_cache(name, revision, own, weights)

    try:
        listing = patiently(lambda: list_repository(repository, revision, token), wait, lambda: bool(cached()))
    except Exception as error:  # the hub's client raises its HTTP library's errors too, and has changed libraries
        text = "".join(traceback.format_exception(error))
        return cached() or Weights(name=name, error=text, gated=type(error).__name__ == "GatedRepoError")
    return in_best_cache(name, listing, own, weights)


def in_best_cache(name: str, listing: Listing, own: Path, weights: bool = True) -> Weights:

    def within(hub_dir: Path) -> tuple[int, Weights]:
        repository = _repository(hub_dir, name)
        snapshot = repository / "snapshots" / listing.commit
        found = _needed(name, snapshot, listing.sizes, weights)
        missing = tuple(file for file in found.files if not (snapshot / file).exists())
        absent = (file for file in missing if not (repository / "blobs" / listing.blobs[file]).exists())
        found = replace(found, hub_dir=str(hub_dir), borrowed=hub_dir != own, missing=missing)
        return sum(found.files[file] for file in absent), replace(found, revision=listing.commit, gated=listing.gated)

    try:
        lacking, ours = within(own)
    except InputError as error:
        return _refused(name, error)
    for hub_dir in users_hub_dirs():
        they_lack, theirs = within(hub_dir)
        usable = not theirs.missing or os.access(_repository(hub_dir, name), os.W_OK)
        # A user's cache that holds a config alone is no reason to put the weights there.
        if usable and they_lack < lacking / 2:
            return theirs
    flat = from_flat_cache(name, ours) if lacking else None
    return flat or ours


def downloaded_bytes(weights: Weights) -> int:
    """How much of the download has arrived."""
    snapshot = Path(weights.path or "")
    done = sum(weights.files[name] for name in weights.missing if (snapshot / name).exists())
    try:
        return done + sum(part.stat().st_size for part in (snapshot.parents[1] / "blobs").glob("*.incomplete"))
    except OSError:
        return done


def download(weights: Weights, asked: str | None, token: str | None) -> None:
    """The hub's client locks each file, so batches that share a cache fetch it once."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()
    for name in sorted(weights.files, key=weights.files.__getitem__):
        if not Path(weights.path or "", name).exists():
            hf_hub_download(weights.repository, name, revision=weights.revision, cache_dir=weights.hub_dir, token=token)
    # A download by commit leaves no reference, and without one the model could not be found offline.
    if (asked := asked or "main") != weights.revision and ".." not in asked:
        reference = _repository(Path(weights.hub_dir or ""), weights.name) / "refs" / asked
        reference.parent.mkdir(parents=True, exist_ok=True)
        reference.write_text(weights.revision or "")
