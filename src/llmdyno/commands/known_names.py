"""The names that a workspace has, for shell completion. Each list is quick, and touches no other machine."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from llmdyno.config.workspace import DEFAULTS, Workspace
from llmdyno.config.yamlfile import find_yaml, load_yaml

LATEST_BATCHES = 20


def models() -> list[str]:
    from llmdyno.config.models import load_models

    return [model.name for model in load_models(Workspace.find().yaml_file("models"))]


def gpus() -> list[str]:
    from llmdyno.config.gpus import load_gpus
    from llmdyno.hardware.discovery import discover

    file = find_yaml(Workspace.find().config, "gpus")
    return [*(gpu.name for gpu in (load_gpus(file, models())[0] if file else discover().gpus)), "cpu"]


def cards() -> list[str]:
    from llmdyno.hardware.cards import all_cards

    return [card.name for card in all_cards()]


def runners() -> list[str]:
    folders = (root / "scripts/container/runners" for root in (Workspace.find().root, DEFAULTS))
    return [file.name for folder in folders for file in sorted(folder.glob("*.py"))]


def sweeps() -> Iterator[str]:
    for root in (DEFAULTS, Workspace.find().root):
        for file in sorted(root.glob("yaml/sweeps/[!.]*.y*ml")):
            top = load_yaml(file).mapping("the file")
            yield from top["sweeps"].mapping("sweeps") if "sweeps" in top else [file.stem] if "model" in top else top


def batches() -> Iterator[str]:
    """Their ids and labels."""
    for folder in sorted(Workspace.find().batches.glob("[!.]*"))[-LATEST_BATCHES:]:
        yield folder.name
        if label := label_of(folder):
            yield label


def label_of(batch_folder: Path) -> str | None:
    """A plan may be large, so it is read only while there is no summary."""
    for name in ("summary.json", "plan.json"):
        with suppress(OSError, ValueError, AttributeError):
            label = json.loads((batch_folder / name).read_bytes()).get("label")
            return str(label) if label else None
    return None


def baselines() -> list[str]:
    from llmdyno.results.baselines import Baselines

    return Baselines(Workspace.find()).names()
