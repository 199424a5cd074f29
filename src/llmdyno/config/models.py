"""`yaml/models.yaml`."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from llmdyno.config.env import Env, read_env
from llmdyno.config.yamlfile import Node, load_yaml
from llmdyno.errors import InputError, suggest
from llmdyno.units import parse_duration
from llmdyno.worker.engines import ENGINES
from llmdyno.worker.protocol import BUILTIN_RUNNERS, WORKLOADS

KEYS = (
    *("name", "type", "script", "env", "disabled", "disabled_on", "engine"),
    *("image", "revision", "tp", "timeout", "args", "gated", "random_weights"),
)


@dataclass(frozen=True)
class ModelEntry:
    name: str
    type: str | None = None
    script: str | None = None
    env: Env = field(default_factory=dict)
    disabled: bool = False
    disabled_on: dict[str, str] = field(default_factory=dict)  # a card's name, and where it was typed
    engine: str | None = None
    image: str | None = None
    revision: str | None = None
    tp: int = 1
    timeout_s: float | None = None
    args: tuple[str, ...] = ()
    gated: bool = False
    random_weights: bool = False
    where: str = "the command line"
    ordinal: int = 0  # among entries of the same name


def split_arguments(text: str, where: str) -> list[str]:
    """Words as a shell splits them, but with bare JSON such as {"a": 1} kept whole."""
    text = text.replace("\xa0", " ")  # pasted from a web page
    pieces, depth, start, quote = [], 0, 0, ""
    for index, character in enumerate(text):
        if quote or (not depth and character in "'\""):
            quote = "" if character == quote else quote or character
        elif character in "{[":
            if not depth:
                pieces.append(text[start:index])
                start = index
            depth += 1
        elif character in "}]" and depth and not (depth := depth - 1):
            pieces.append(shlex.quote(text[start : index + 1]))
            start = index + 1
    try:
        return shlex.split("".join([*pieces, text[start:]]).replace("\\\n", " ").replace(" \\ ", " "))
    except ValueError as error:
        raise InputError(f"{where}: the arguments cannot be split: {error}.", "Close every quote.") from None


def load_models(path: Path | None) -> list[ModelEntry]:
    section = load_yaml(path).sections(("models",)).get("models") if path else None
    models: list[ModelEntry] = []
    counts: dict[str, int] = {}
    for item in section.sequence("models") if section else []:
        if not item.is_null:
            models.append(_entry(item, counts))
    return models


def _entry(item: Node, counts: dict[str, int]) -> ModelEntry:
    own = {"name": item} if isinstance(item.value, str) else item.mapping("a model", KEYS)
    keys = ("name", "type", "script", "engine", "image", "revision", "timeout")
    texts = {key: own[key].text(key).strip() for key in keys if key in own}
    if not (name := texts.get("name")) or "\0" in name:
        raise item.error("this model has no 'name'.", "Give a hub id such as Qwen/Qwen3-4B, or a folder.")
    kind, script, engine = texts.get("type"), texts.get("script"), texts.get("engine", "").lower() or None
    if kind and (usual := kind.lower().replace("_", "-")) in WORKLOADS:
        kind = usual
    elif kind and (script is None or script in BUILTIN_RUNNERS):
        raise own["type"].error(f"'{kind}' is not a type of model.", suggest(kind, WORKLOADS))
    if engine and engine not in ENGINES:
        raise own["engine"].error(f"'{engine}' is not an engine.", suggest(engine, ENGINES))
    switches = {key: own[key].boolean(key) for key in ("disabled", "gated", "random_weights") if key in own}
    cards = own["disabled_on"].sequence("disabled_on", single=True) if "disabled_on" in own else []
    counts[name] = counts.get(name, 0) + 1
    return ModelEntry(
        name=name,
        type=kind or BUILTIN_RUNNERS.get(script or ""),
        script=script,
        env=read_env(own["env"], "env") if "env" in own else {},
        disabled_on={
            part.strip(): card.where for card in cards if not card.is_null for part in card.text("a card").split(",")
        },
        engine=engine,
        image=texts.get("image"),
        revision=texts.get("revision"),
        tp=own["tp"].integer("tp", 1) if "tp" in own else 1,
        timeout_s=parse_duration(texts["timeout"], f"{own['timeout'].where}: timeout") if "timeout" in own else None,
        args=tuple(read_arguments(own["args"])) if "args" in own else (),
        where=item.where,
        ordinal=counts[name] - 1,
        **switches,
    )


def read_arguments(node: Node) -> list[str]:
    words = []
    for item in node.sequence("args", single=True):
        text = item.text("an argument")
        # In a list, '--flag value' is two words, but a value keeps its spaces.
        words += split_arguments(text, item.where) if item is node or text.startswith("-") else [text]
    return words
