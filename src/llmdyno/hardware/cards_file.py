"""The definition of a file of cards and targets: the two in `data/`, and a user's `.config/cards.yaml`."""

import re

from llmdyno.config.kinds import (
    SCALAR_SCHEMA,
    Custom,
    File,
    Key,
    ListOf,
    MapOf,
    Matching,
    OneOf,
    Record,
    Text,
    Whole,
    is_not,
)
from llmdyno.config.yamlfile import Node

UNSUPPORTED = "unsupported"
_DATA_TYPES = ("fp32", "bf16", "fp16", "fp8", "int8", "fp4")
_PCI = re.compile(r"(?:0x)?([0-9a-f]{4}):(?:0x)?([0-9a-f]{4})(?:/(?:0x)?([0-9a-f]{2}))?")


def _amount(unit: str) -> Custom:
    """A number, which may have its unit after it. GB counts as GiB."""
    pattern = rf"\s*(\d{{1,5}}(?:\.\d+)?)\s*(?:{unit.replace('i', 'i?')})?\s*"

    def read(node: Node, what: str) -> float:
        typed = re.fullmatch(pattern, node.text(what), re.IGNORECASE)
        if not typed or not float(typed[1]):
            raise node.error(f"{what} must be a number of {unit}, above 0 and under 100000.", f"It is '{node.value}'.")
        return float(typed[1])

    return Custom(read)


def _read_pci_id(node: Node, what: str) -> tuple[int, int, int | None]:
    found = _PCI.fullmatch(node.text("a PCI id").strip().lower())
    if not found:
        raise is_not(node, "a PCI id", "Write vendor:device or vendor:device/revision, in hex.")
    return int(found[1], 16), int(found[2], 16), int(found[3], 16) if found[3] else None


_TEXT = Text(strip=False)
_TEXTS = ListOf(_TEXT, single=True)
_SOURCE = Key("source", _TEXT, "Where this comes from: a key of `sources`, or text.")
_CARD_NEEDS = "A card needs a name, an arch and its memory."
_ARCH = Matching(r"gfx[0-9a-f]{3,4}|sm_\d{2,3}", "a GPU target", "Write a form such as gfx1100 or sm_90.", str.lower)
_TFLOPS = Record("card's tflops", [Key(dtype, _amount("TFLOPS"), f"In {dtype}.") for dtype in _DATA_TYPES])
_CARD = Record(
    "card",
    [
        Key("name", Text(), "The product's name.", required=_CARD_NEEDS),
        Key("arch", _ARCH, "Its target, such as gfx1100 or sm_90.", required=_CARD_NEEDS),
        Key("code_name", _TEXT, "Such as Navi 31."),
        Key("aliases", _TEXTS, "Its other names."),
        Key("pci", ListOf(Custom(_read_pci_id), single=True), "vendor:device or vendor:device/revision, in hex."),
        Key("compute_units", Whole(1), "Or streaming multiprocessors."),
        Key("memory", _amount("GiB"), "In GiB.", required="Give it in GiB, or for an APU, 'shared_memory'."),
        Key("shared_memory", _amount("GiB"), "For an APU, in place of memory: a typical machine's RAM, in GiB."),
        Key("bandwidth", _amount("GB/s"), "Of its memory, in GB/s."),
        Key("tflops", _TFLOPS, "Dense, by data type."),
        _SOURCE,
    ],
    any_of=("memory", "shared_memory"),
)


def _facts(needed: str) -> MapOf:
    """By name. Plain text stands for the one key that such a fact must have."""
    keys = [
        Key("level", OneOf(("native", "emulated", UNSUPPORTED), "a level of support"), "How well it runs."),
        Key("value", Text(strip=False, schema=SCALAR_SCHEMA), "The variable's."),
        Key("why", _TEXT, "The reason."),
        _SOURCE,
    ]
    keys = [key._replace(required="Add it.") if key.name == needed else key for key in keys]
    return MapOf(Record("fact", keys, shorthand=needed))


_ATTENTION = Record(
    "target's attention",
    [Key("backends", _TEXTS, "The preferred one first."), Key("latent", _TEXTS, "For MLA."), _SOURCE],
)
_TARGET = Record(
    "target",
    [
        Key("like", _TEXT, "An earlier target, whose facts it takes first."),
        Key("name", _TEXT, "For people."),
        Key("recipe_hardware", _TEXT, "Its key under a recipe's hardware_overrides."),
        Key("formats", _facts("level"), "Data types and quantisation formats."),
        Key("attention", _ATTENTION, "vLLM's attention backends that run here."),
        Key("set", _facts("value"), "Variables that `serve` sets unless the user does."),
        Key("avoid", _facts("why"), "Variables and flags that are dropped from a recipe."),
    ],
    named=True,
)
CARDS_FILE = File(
    "file",
    [
        Key("cards", ListOf(_CARD), "Cards to add or replace."),
        Key("targets", MapOf(_TARGET), "What each target can run."),
        Key("sources", MapOf(_TEXT), "Where facts come from."),
    ],
)
