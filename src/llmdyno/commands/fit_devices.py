"""The devices that `--gpu` names for `fit`: this machine's own, or any known card."""

import sys
from dataclasses import replace

from llmdyno.config.models import load_models
from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError, suggest
from llmdyno.execute.sites.machines import Machines
from llmdyno.fit.devices import device_of_card
from llmdyno.fit.estimate import Device
from llmdyno.hardware.cards import all_cards, card_by_name, cards_of_family
from llmdyno.hardware.gpu import Gpu
from llmdyno.orchestrator.facts import configured_slots
from llmdyno.orchestrator.model_facts import device_at

COMMON_CARDS = ("RX 9070 XT", "RX 7900 XTX", "AI PRO R9700", "Radeon 8060S", "MI300X")


def devices_named(names: list[str], workspace: Workspace) -> list[Device]:
    machines, models = Machines(), [model.name for model in load_models(workspace.yaml_file("models"))]
    slots = configured_slots(workspace, machines, models)[0] if sys.platform == "linux" else []
    slots = [slot for slot in slots if slot.gpu.memory_bytes]

    def own(gpu: Gpu) -> Device:
        return device_at(gpu, machines[gpu.host].root, "MemAvailable")

    def named(name: str) -> Device:
        exact = [slot for slot in slots if slot.gpu.name.casefold() == name.casefold()]
        if found := exact or [slot for slot in slots if slot.matches(name)]:
            return own(found[0].gpu)
        if name.casefold() == "cpu" and machines[None].cpu.memory_bytes:
            return own(machines[None].cpu)
        return _card(name, [slot.gpu.name for slot in slots])

    if names:
        return [named(name) for name in names]
    kinds = {(slot.gpu.product, slot.gpu.memory_bytes): slot.gpu for slot in slots if not slot.entry.disabled}
    return [own(gpu) for gpu in kinds.values()] or [_card(name, []) for name in COMMON_CARDS]


def _card(name: str, own_names: list[str]) -> Device:
    if card := card_by_name(name):
        return device_of_card(card)
    if family := cards_of_family(name):
        device = device_of_card(family[0])
        note = f"'{name}' is taken as the {device.name}; it also covers {', '.join(card.name for card in family[1:])}."
        return replace(device, note=f"{note} {device.note}".strip())
    hint = suggest(name, [*own_names, *(card.name for card in all_cards())])
    raise InputError(f"No GPU or known card is named '{name}'.", f"{hint} Add your own in .config/cards.yaml.")
