"""The file of a search space: the shipped one, `.config/tune.yaml`, and `--space`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from llmdyno.config.env import NAME, read_env
from llmdyno.config.models import read_arguments
from llmdyno.config.yamlfile import Node, load_yaml
from llmdyno.errors import suggest
from llmdyno.worker.engines import ENGINES
from llmdyno.worker.redaction import is_secret_name, spells_a_secret

MAX_KNOBS = 64
MAX_CHOICES = 32
NEEDS = ("moe", "several-gpus", "own-prompts", "mtp", "fp8", "more-cache", "graphs")
FINDINGS = (
    *("launch-bound", "blocking-calls", "stalls", "kernel-gaps", "exposed-communication", "exposed-copies"),
    *("unfused-kernels", "heavy-kernel", "gemm-below-limit", "attention-below-limit", "more-cache"),
)
_DEVICE = re.compile(r"amd|nvidia|cpu|(gfx|sm).*|.*[*?].*", re.IGNORECASE)
_KEYS = ("flag", "env", "values", "choices", "default", "on", "needs", "first-if", "disabled")


@dataclass(frozen=True)
class Choice:
    args: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()  # flags that it takes away
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class KnobSpec:
    name: str
    flag: str | None = None
    variable: str | None = None
    values: tuple[str, ...] = ()
    choices: dict[str, Choice] = field(default_factory=dict)
    default: str | None = None  # what the engine does unasked, which is not worth a trial
    on: tuple[str, ...] = ()  # vendors and architectures, with wildcards
    needs: tuple[str, ...] = ()
    first_if: tuple[str, ...] = ()  # the findings of a trace that make it promising


def load_space(files: Iterable[Path], engine: str) -> list[KnobSpec]:
    """A later file's knob replaces an earlier one of its name."""
    knobs: dict[str, KnobSpec | None] = {}
    for file in files:
        for name, section in load_yaml(file).sections(ENGINES).items():
            entries = section.mapping(f"the knobs of {name}")
            if len(entries) > MAX_KNOBS:
                raise section.error(f"{name} has more than the limit of {MAX_KNOBS} knobs.", "Leave some out.")
            read = {key: _knob(key, node, knobs if name == engine else None) for key, node in entries.items()}
            knobs |= read if name == engine else {}
    return [knob for knob in knobs.values() if knob]


def _knob(name: str, node: Node, earlier: dict[str, KnobSpec | None] | None) -> KnobSpec | None:
    entry = node.mapping(f"the knob {name}", _KEYS)
    if "disabled" in entry and entry["disabled"].boolean("disabled"):
        if earlier is not None and name not in earlier and len(entry) == 1:
            raise node.key_error(f"there is no knob '{name}' to disable.", suggest(name, earlier))
        return None
    if len({"flag", "env", "choices"} & set(entry)) != 1 or ("values" in entry) == ("choices" in entry):
        hint = "Give it 'flag' and 'values', or 'env' and 'values', or 'choices'."
        raise node.key_error(f"the knob {name} does not say what it sets.", hint)

    def words(key: str) -> tuple[str, ...]:
        items = entry[key].sequence(key, single=True) if key in entry else []
        if items and items[0] is entry[key] and not items[0].quoted:
            return tuple(items[0].text(key).replace(",", " ").split())
        return tuple(item.text(key).strip() for item in items)

    flag, variable = (entry[key].text(key).strip() if key in entry else None for key in ("flag", "env"))
    if flag is not None and not re.fullmatch(r"--?[A-Za-z][\w.-]*", flag):
        raise entry["flag"].error(f"'{flag}' is not one flag.", "Write a form such as --max-num-seqs.")
    if variable is not None and (not NAME.fullmatch(variable) or is_secret_name(variable)):
        raise entry["env"].error("'env' must name one variable, and no secret.", "Its values go under 'values'.")
    for key, what, known in (("needs", "need", NEEDS), ("first-if", "finding", FINDINGS)):
        if unknown := [word for word in words(key) if word not in known]:
            raise entry[key].error(f"'{unknown[0]}' is not a {what}.", suggest(unknown[0], known))
    if unknown := [word for word in words("on") if not _DEVICE.fullmatch(word)]:
        hint = "Write amd, nvidia, cpu or a form such as gfx942; 'llmdyno gpus' shows each card's."
        raise entry["on"].error(f"'{unknown[0]}' is no vendor or architecture.", hint)
    choices = entry["choices"].mapping("choices") if "choices" in entry else {}
    values = words("values")
    if any(spells_a_secret(f"{flag or ''} {value}") for value in values):
        raise entry["values"].error("a value is a secret, and a profile would hold it.", "Put it in tokens.yaml.")
    if not 0 < len(choices or values) <= MAX_CHOICES:
        raise node.key_error(f"the knob {name} must have from 1 to {MAX_CHOICES} values.", "Correct its list.")
    return KnobSpec(
        *(name, flag, variable, values, {label: _choice(label, item) for label, item in choices.items()}),
        *(next(iter(words("default")), None), words("on"), words("needs"), words("first-if")),
    )


def _choice(label: str, node: Node) -> Choice:
    entry = node.mapping(f"the choice {label}", ("args", "drop", "env"))
    env = read_env(entry["env"], "env") if "env" in entry else {}
    if secret := next(filter(is_secret_name, env), None):
        raise entry["env"].error(f"{secret} is a secret, and a profile would hold it.", "Put it in tokens.yaml.")
    args, drop = (tuple(read_arguments(entry[key])) if key in entry else () for key in ("args", "drop"))
    if drop and not drop[0].startswith("-"):
        raise entry["drop"].error(f"'{drop[0]}' is not a flag.", f"Write --{drop[0]}.")
    variables = {name: value.text or "" for name, value in env.items()}
    if spells_a_secret(" ".join([*args, *variables.values()])):
        raise node.key_error(f"the choice {label} holds a secret, and so would a profile.", "Put it in tokens.yaml.")
    return Choice(args, drop, variables)
