"""A sweep, as flags or a file of `yaml/sweeps/` describe it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmdyno.config.env import NAME
from llmdyno.config.flags import AXES, OPTIONS
from llmdyno.config.models import read_arguments
from llmdyno.config.sweep_values import Parser, from_flag
from llmdyno.config.yamlfile import Node
from llmdyno.errors import InputError, suggest

FLAGS_KEY = "sweep"  # of a sweep that flags alone describe
_SYNONYMS = {"concurrency": "conc", "models": "model", "seq_lens": "seq_len", "dp_attn": "dp_attention"}
_KEYS = [*AXES, *OPTIONS, "env", "args", "variants", "description"]


@dataclass(frozen=True)
class Sweep:
    """Every combination of the axes' values, and of the variables' values, is a point."""

    key: str
    axes: dict[str, list[Any]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    env: dict[str, list[str]] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)
    origin: dict[str, str] = field(default_factory=dict)  # an InferenceX entry's own labels
    where: str = ""

    def under(self, other: "Sweep", key: str | None = None) -> "Sweep":
        """This sweep, with all that `other` sets on top."""
        replaced = ("isl", "osl") if "seq_len" in other.axes else ()
        return Sweep(
            key=key or self.key,
            axes={name: values for name, values in self.axes.items() if name not in replaced} | other.axes,
            options=self.options | other.options,
            env=self.env | other.env,
            args=self.args + other.args,
            origin=self.origin,
            where=other.where or self.where,
        )


@dataclass
class Entry:
    """One key of a config. It has sweeps or a reason; `notes` say what of it was left out."""

    key: str
    family: str = ""  # the sweep that it is a variant of
    labels: dict[str, str] = field(default_factory=dict)
    sweeps: list[Sweep] = field(default_factory=list)
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    error: InputError | None = None  # raised only if the entry is chosen


def sweep_from_flags(flags: Mapping[str, Sequence[str] | str | None]) -> Sweep:
    """A flag that is repeated counts as a list."""
    given = {
        flag: text if isinstance(text, str) else ",".join(text) for flag, text in flags.items() if text or text == ""
    }
    axes = {flag: from_flag(flag, AXES[flag], text) for flag, text in given.items() if flag in AXES}
    options = {flag: from_flag(flag, OPTIONS[flag], text) for flag, text in given.items() if flag not in AXES}
    return Sweep(FLAGS_KEY, axes, options)


def is_sweep_file(root: Node) -> bool:
    return isinstance(root.value, dict) and ("sweeps" in root.value or "model" in root.value)


def read_sweeps(root: Node) -> list[Entry]:
    """The file's `sweeps:`. A file with the keys of a single sweep at its top is named after itself."""
    if "sweeps" not in root.mapping("the file"):
        return _read_sweep(Path(root.source).stem, root)
    entries = root.sections(["sweeps"]).get("sweeps")
    if entries is None or not entries.mapping("sweeps"):
        raise root.error("'sweeps' is empty.", "List each sweep under it, by name.")
    return [sweep for key, node in entries.mapping("sweeps").items() for sweep in _read_sweep(key, node)]


def _read_sweep(key: str, node: Node) -> list[Entry]:
    base, variants = _read_keys(key, node)
    found = []
    for label, entry in variants.mapping("variants").items() if variants else ():
        variant, nested = _read_keys(f"{key}-{label}", entry)
        if nested:
            raise nested.key_error("a variant cannot have variants.", "List them all one level up.")
        found.append(base.under(variant, variant.key))
    return [Entry(sweep.key, family=key, sweeps=[sweep]) for sweep in found or [base]]


def _read_keys(key: str, node: Node) -> tuple[Sweep, Node | None]:
    sweep = Sweep(key, where=f"{node.source}:{node.key_line or node.line}")
    entries: dict[str, Node] = {}
    for typed, entry in node.mapping(f"the sweep '{key}'").items():
        word = typed.strip().lower().replace("-", "_")
        if (word := _SYNONYMS.get(word, word)) not in _KEYS:
            hint = suggest(typed, (known.replace("_", "-") for known in (*_KEYS, *_SYNONYMS)))
            raise entry.key_error(f"unknown key '{typed}' in the sweep '{key}'.", hint)
        if word in entries:
            raise entry.key_error(f"'{typed}' is set twice (first on line {entries[word].key_line}).", "Keep one.")
        if not entry.is_null:
            entries[word] = entry
    for word, entry in entries.items():
        if word in AXES:
            items = _values(entry, word)
            sweep.axes[word] = [value for item in items for value in from_node(item, word, AXES[word])]
        elif word in OPTIONS:
            sweep.options[word] = from_node(
                _one_line(entry) if word in ("slo", "goodput") else entry, word, OPTIONS[word]
            )
    for variable, entry in entries["env"].mapping("env").items() if "env" in entries else ():
        if not NAME.fullmatch(variable):
            raise entry.key_error("a key of env is not a variable's name.", "Write one 'NAME: value' a line.")
        sweep.env[variable] = [item.text(variable) for item in _values(entry, variable)]
    sweep.args.extend(read_arguments(entries["args"]) if "args" in entries else ())
    return sweep, entries.get("variants")


def _values(node: Node, what: str) -> list[Node]:
    if not (items := node.sequence(what, single=True)):
        raise node.error(f"{what} has no value.", "Give it one, or remove it.")
    return items


def _one_line(node: Node) -> Node:
    """Limits may be a map or a list too."""
    if isinstance(node.value, str):
        return node
    items = node.value if isinstance(node.value, list) else [node]
    words = [
        " ".join(f"{k}:{v.text(k)}" for k, v in item.value.items())
        if isinstance(item.value, dict)
        else item.text("a limit")
        for item in items
    ]
    return Node(" ".join(words), node.source, node.line, quoted=True)


def from_node(node: Node, what: str, parse: Parser) -> Any:
    what = what.replace("_", "-")
    text = node.text(what).strip()
    try:
        return parse(text)
    except InputError as error:
        raise node.error(f"{what}: {error.message.removeprefix(': ')}", error.hint) from None
