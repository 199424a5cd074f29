"""Cards and discovered GPUs, as an estimate sees them."""

from llmdyno.fit.estimate import Device
from llmdyno.hardware.cards import Card, card_by_name
from llmdyno.hardware.gpu import Gpu
from llmdyno.hardware.targets import target_of
from llmdyno.units import GIB, format_gib

_SYSTEM_BYTES = 8 * GIB  # of an APU's RAM


def device_of_gpu(gpu: Gpu, ram_bytes: int | None = None) -> Device:
    """`ram_bytes` limits an APU whose pool is the machine's RAM. A memory of 0 is one that is not known."""
    card, memory, note = card_by_name(gpu.product or gpu.name), gpu.memory_bytes or 0, ""
    if ram_bytes and ram_bytes < memory:
        note = f"{gpu.name} may map {format_gib(memory)} of RAM, but the machine has {format_gib(ram_bytes)} for it."
        memory = ram_bytes
    target = target_of("cpu" if gpu.vendor == "cpu" else gpu.arch or (card.arch if card else None))
    # A partition has only a part of its card's bandwidth.
    whole = card if card and gpu.compute_units in (None, card.compute_units) else None
    return Device(gpu.name, memory or (card and card.memory_bytes) or 0, target, whole, gpu.integrated, note)


def device_of_card(card: Card) -> Device:
    if card.memory_bytes:
        return Device(card.name, card.memory_bytes, target_of(card.arch), card)
    ram = card.typical_ram_bytes or 0
    memory = max(ram - _SYSTEM_BYTES, ram // 2)
    note = (
        f"The {card.name} shares the machine's RAM. This assumes that it may use {format_gib(memory)} of "
        f"{format_gib(ram)}; Linux allows half, until ttm.pages_limit is raised. Give your own figure with --memory."
    )
    return Device(card.name, memory, target_of(card.arch), card, shared=True, note=note)
