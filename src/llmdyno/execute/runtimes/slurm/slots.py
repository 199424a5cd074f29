"""What a batch may run on under Slurm: one slot for each kind of card in the partition."""

import math
import re
from typing import Any, NamedTuple

import msgspec

from llmdyno.config.gpus import GpuEntry, load_gpus
from llmdyno.config.models import split_arguments
from llmdyno.config.yamlfile import find_yaml
from llmdyno.errors import HostError, InputError, Notice, notice, suggest
from llmdyno.execute.runtimes.base import SlotRequest
from llmdyno.execute.runtimes.slurm import images
from llmdyno.execute.runtimes.slurm.cluster import Node, Partition, clock_minutes, find_partition
from llmdyno.execute.runtimes.slurm.request import Request, check_sbatch_args
from llmdyno.files import short_hash
from llmdyno.hardware.cards import Card, card_by_name
from llmdyno.hardware.gpu import Gpu
from llmdyno.hardware.inventory import Slot, distinct_folders
from llmdyno.units import parse_duration

CONTAINERS = ("apptainer", "enroot", "docker", "none")
_OTHER_NAMES = {"singularity": "apptainer", "bare": "none", "local": "none"}


class Kind(NamedTuple):
    type: str  # of the GRES
    feature: str | None  # of its nodes, where only that names the card

    @property
    def gres(self) -> str:
        return f"gpu:{self.type}" if self.type else "gpu"


def cluster_slots(wanted: SlotRequest) -> tuple[list[Slot], list[Notice]]:
    workspace = wanted.workspace

    def chosen(name: str) -> tuple[Any, str]:
        if name in wanted.options:
            return wanted.options[name], "--" + name.replace("_", "-")
        return workspace.settings.runtime_options.get(name), f"{name} in .config/settings.yaml"

    wanted_type, least_gpus = read_gres(*chosen("gres"))
    limit, limit_origin = chosen("time_limit")
    minutes = read_minutes(limit, limit_origin) if limit else None
    arguments = _sbatch_args(
        workspace.settings.runtime_options.get("sbatch_args"), wanted.options.get("sbatch_args", [])
    )
    container = _container(*chosen("container"), wanted)
    partition = find_partition(chosen("partition")[0])
    if minutes and partition.max_minutes and minutes > partition.max_minutes:
        hint = "Ask for less, or name another partition."
        raise InputError(f"{limit_origin}: {partition.name} allows at most {partition.max_minutes} minutes.", hint)
    request = Request(
        partition=partition.name,
        container=container,
        minutes=minutes,
        max_minutes=partition.max_minutes,
        sbatch_args=arguments,
        require_idle=wanted.require_idle,
        cpu_share=min(node.cpus for node in partition.nodes),
        memory_share_mib=min(node.memory_mib for node in partition.nodes),
    )
    file = find_yaml(workspace.config, "gpus")
    entries, warnings = load_gpus(file, wanted.models) if file else ([], [])
    names = [name.strip() for text in wanted.gpus for name in text.split(",")]
    pools = []
    if not names or any(name.casefold() != "cpu" for name in names):
        pools = _gpu_pools(
            partition, wanted_type, names, msgspec.structs.replace(request, least_gpus=least_gpus), warnings
        )
    if any(name.casefold() == "cpu" for name in names):
        pools.append((Gpu(name="cpu", vendor="cpu", device="cpu", pool=1), request))
    folders = distinct_folders([gpu.name for gpu, _ in pools], [short_hash(gpu.device, 6) for gpu, _ in pools])
    return [
        Slot(index, msgspec.structs.replace(gpu, folder=folder), _entry(gpu, entries), runtime_options=own.options())
        for index, ((gpu, own), folder) in enumerate(zip(pools, folders, strict=True))
    ], warnings


def read_gres(text: str | None, where: str) -> tuple[str | None, int]:
    """The type, and the least count."""
    parts = (text or "gpu").strip().split(":")
    parts = parts[1:] if parts[0].lower() in ("gpu", "gres/gpu") else parts
    count = int(parts.pop()) if parts and re.fullmatch(r"\d{1,2}", parts[-1]) else 1
    if len(parts) > 1 or not count or (parts and not re.fullmatch(r"[\w.+-]+", parts[0])):
        raise InputError(f"{where}: '{text}' is not a GRES of GPUs.", "Write a form such as gpu:mi300x.")
    return parts[0] if parts else None, count


def read_minutes(text: str, where: str) -> int:
    if re.fullmatch(r"[\d.]+", text.strip()):  # seconds in our other flags, and minutes to Slurm
        raise InputError(f"{where}: '{text}' needs a unit.", f"Write {text.strip()}m for minutes, or 2h, or 02:00:00.")
    if (minutes := clock_minutes(text)) is None:
        minutes = math.ceil(parse_duration(text, where) / 60)
    if not minutes:
        raise InputError(f"{where} must be longer than 0.", "Write a form such as 45m or 02:00:00.")
    return minutes


def _sbatch_args(setting: str | None, given: list[str]) -> list[str]:
    """Of two that disagree, sbatch takes the later."""
    words: list[str] = []
    for text, where in ((setting or "", "sbatch_args in .config/settings.yaml"), *((t, "--sbatch-arg") for t in given)):
        check_sbatch_args(own := split_arguments(text.replace("\xa0", " "), where), where)
        words += own
    return words


def _container(named: str | None, where: str, wanted: SlotRequest) -> str:
    settings = wanted.workspace.settings
    if named:
        if (name := _OTHER_NAMES.get(named.strip().lower(), named.strip().lower())) not in CONTAINERS:
            raise InputError(f"{where}: '{named}' is not a choice.", suggest(named, CONTAINERS))
        return name
    if wanted.python or (settings.python and not wanted.image):
        return "none"
    image = wanted.image or settings.image or ""
    by_ending = (name for name, ending in images.ENDINGS.items() if image.endswith(ending))
    # The nodes may have a Docker that the login node lacks.
    return next(by_ending, None) or next(filter(images.program, CONTAINERS[:3]), "docker" if image else "none")


def _kinds(partition: Partition, wanted_type: str | None) -> dict[Kind, list[Node]]:
    kinds: dict[Kind, list[Node]] = {}
    for node in partition.nodes:
        for name in node.gpus:
            feature = None if card_by_name(name) else next(filter(card_by_name, node.features), None)
            kinds.setdefault(Kind(name, feature), []).append(node)
    if not kinds:
        hint = "Name another with --partition ('sinfo -o \"%P %G\"' lists them), or run with --gpu cpu."
        raise HostError(f"Partition {partition.name} has no GPUs.", hint)
    wanted = {kind: nodes for kind, nodes in kinds.items() if (wanted_type or kind.type).lower() == kind.type.lower()}
    if not wanted:
        hint = suggest(f"gpu:{wanted_type}", (kind.gres for kind in kinds))
        raise InputError(f"Partition {partition.name} has no gpu:{wanted_type}.", hint)
    return wanted


def _gpu_pools(
    partition: Partition, wanted_type: str | None, names: list[str], request: Request, warnings: list[Notice]
) -> list[tuple[Gpu, Request]]:
    kinds = _kinds(partition, wanted_type)
    cards = {kind: card_by_name(kind.feature or kind.type) for kind in kinds}
    unnamed = [kind for kind, card in cards.items() if card is None]
    # Where Slurm does not say what the card is, --gpu does, and the job checks it on the node.
    declared = [card for card in map(card_by_name, names) if card and card not in cards.values()]
    if len(unnamed) == 1 and len(declared) == 1:
        cards[unnamed[0]] = declared[0]
    elif unnamed:
        problem = f"Slurm does not say which card {', '.join(kind.gres for kind in unnamed)} of {partition.name} is."
        hint = f"Name it{', one --gres at a time' * (len(unnamed) > 1)}: --gpu MI300X. .config/cards.yaml adds a card."
        if len(unnamed) == len(kinds):
            raise InputError(problem, hint)
        if not names:
            warnings.append(notice("unknown-gpu", f"{problem} It is left out. {hint}"))
    return [_pool(kind, kinds[kind], card, kind in unnamed, request) for kind, card in cards.items() if card]


def _pool(kind: Kind, nodes: list[Node], card: Card, declared: bool, request: Request) -> tuple[Gpu, Request]:
    gpu = Gpu(
        # A type that names no card may be a slice of one, whose figures must not pass for the whole card's.
        name=f"{card.name} {kind.type}" if kind.type and (declared or kind.feature) else card.name,
        product=card.name,
        code_name=card.code_name or None,
        vendor=card.vendor,
        device=kind.gres + (f"@{kind.feature}" if kind.feature else ""),
        arch=card.arch,
        compute_units=card.compute_units,
        memory_bytes=card.memory_bytes,
        integrated=card.integrated,
        pool=max(node.gpus[kind.type] for node in nodes),
    )
    return gpu, msgspec.structs.replace(
        request,
        gres=kind.gres,
        constraint=kind.feature,
        cpu_share=min(node.cpus / sum(node.gpus.values()) for node in nodes),
        memory_share_mib=min(node.memory_mib // sum(node.gpus.values()) for node in nodes),
    )


def _entry(gpu: Gpu, entries: list[GpuEntry]) -> GpuEntry:
    """An entry of gpus.yaml that bears the card's name lends its env and image."""
    card = card_by_name(gpu.product or "")
    own = (entry for entry in entries if entry.name == gpu.name or (card and card_by_name(entry.name) == card))
    return next((entry for entry in own if not entry.host), GpuEntry(gpu.name, gpu.device))
