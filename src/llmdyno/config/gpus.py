"""`.config/gpus.yaml`."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from llmdyno.config.env import Env, read_env
from llmdyno.config.yamlfile import Node, load_yaml
from llmdyno.errors import Notice, nearest, notice, suggest

KEYS = ("name", "device", "env", "disabled", "pci", "partition", "image", "host")
DEVICE = re.compile(r"cpu|/dev/\S.*|(GPU|MIG)-[0-9a-fA-F-]+|(nvidia|cuda):\d+")
_PCI = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")


@dataclass(frozen=True)
class GpuEntry:
    name: str
    device: str | None = None
    pci: str | None = None
    partition: int | None = None
    image: str | None = None
    host: str | None = None
    disabled: bool = False
    env: Env = field(default_factory=dict)
    model_env: dict[str, Env] = field(default_factory=dict)  # by the model's name in lower case
    where: str = ""


def normal_pci(text: str) -> str | None:
    found = _PCI.fullmatch(text.strip().lower())
    return f"{int(found[1] or '0', 16):04x}:{found[2]}" if found else None


def normal_device(text: str) -> str | None:
    device = text.strip()
    if device.lower() == "cpu":
        return "cpu"
    device = f"/dev/dri/{device}" if re.fullmatch(r"renderD\d+", device) else device
    return device if DEVICE.fullmatch(device) else None


def load_gpus(path: Path, models: Collection[str] = ()) -> tuple[list[GpuEntry], list[Notice]]:
    """The entries, and warnings. `models` are the names that may stand as keys."""
    section = load_yaml(path).sections(("gpus",)).get("gpus")
    warnings: list[Notice] = []
    items = section.sequence("gpus") if section else []
    return [_entry(item, models, warnings) for item in items if not item.is_null], warnings


def _entry(item: Node, models: Collection[str], warnings: list[Notice]) -> GpuEntry:
    entries = item.mapping("a GPU")
    model_env = {
        key.casefold(): _model_env(key, node, models, warnings) for key, node in entries.items() if key not in KEYS
    }
    own = {key: node for key, node in entries.items() if key in KEYS and not node.is_null}
    if "name" not in own or not own["name"].text("name").strip():
        raise item.error("this GPU has no 'name'.", "Give it one, or write the file with 'llmdyno init'.")
    if "device" not in own and "pci" not in own:
        raise item.error("this GPU has no 'device'.", "'llmdyno gpus' lists the devices.")
    device = pci = None
    if "device" in own and not (device := normal_device(own["device"].text("device"))):
        hint = "Write a render node such as /dev/dri/renderD128, an NVIDIA UUID, or cpu."
        raise own["device"].error(f"'{own['device'].value}' is not a device.", hint)
    if "pci" in own and not (pci := normal_pci(own["pci"].text("pci"))):
        raise own["pci"].error(f"'{own['pci'].value}' is not a PCI address.", "Write a form such as 0000:03:00.0.")
    host = own["host"].text("host").strip() if "host" in own else None
    if host and not re.fullmatch(r"ssh://(\w[\w.-]*@)?(\w[\w.-]*|\[[0-9a-f:]+\])(:\d+)?/?", host):
        raise own["host"].error("this host is not an SSH address.", "Write ssh://[user@]name[:port], with no password.")
    return GpuEntry(
        name=own["name"].text("name").replace("\xa0", " ").strip(),
        device=device,
        pci=pci,
        partition=own["partition"].integer("partition") if "partition" in own else None,
        image=own["image"].text("image").strip() if "image" in own else None,
        host=host and host.rstrip("/"),
        disabled="disabled" in own and own["disabled"].boolean("disabled"),
        env=read_env(own["env"], "env") if "env" in own else {},
        model_env=model_env,
        where=item.where,
    )


def _model_env(key: str, node: Node, models: Collection[str], warnings: list[Notice]) -> Env:
    if key.casefold() not in {name.casefold() for name in models}:
        if "/" not in key and (not isinstance(node.value, dict) or nearest(key, KEYS) or nearest(key, models, 0.8)):
            raise node.key_error(f"unknown key '{key}' in a GPU.", suggest(key, [*KEYS, *models]))
        # It may be a model that is only ever named on the command line.
        message = f"{node.source}:{node.key_line}: '{key}' is not in the model list, so its env is unused."
        warnings.append(notice("unknown-model", f"{message} {suggest(key, models)}".strip()))
    if isinstance(node.value, dict) and list(node.value) == ["env"]:
        node = node.value["env"]
    return read_env(node, f"the env for {key}")
