"""All that planning needs to know, gathered beforehand so that planning itself touches nothing."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from llmdyno.config.env import Env
from llmdyno.config.models import ModelEntry
from llmdyno.config.workspace import Workspace
from llmdyno.errors import Notice
from llmdyno.hardware.discovery import Machine
from llmdyno.hardware.inventory import Slot
from llmdyno.hub.weights import Weights
from llmdyno.plan.env import Vault


class WeightsKey(NamedTuple):
    name: str
    revision: str | None
    random: bool  # so that the model's config is enough


@dataclass
class Facts:
    workspace: Workspace
    machines: dict[str | None, Machine]  # by host; None is this one
    slots: list[Slot]  # the GPUs that --gpu selects, disabled ones too
    models: list[ModelEntry]  # those asked for
    model_folders: dict[tuple[str, int], str]  # by name and ordinal
    forwarded: Env
    tokens: Env
    hub_dir: Path
    hub_token: str | None
    vault: Vault
    in_engine_container: bool
    weights: dict[WeightsKey, Weights] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
