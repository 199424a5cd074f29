"""Environment variables in YAML files: `env:` maps, `tokens.yaml` and `env_vars.yaml`."""

import re
from pathlib import Path
from typing import NamedTuple

from llmdyno.config.kinds import SCALAR_SCHEMA, Custom, File, Key, ListOf, matching, or_empty
from llmdyno.config.yamlfile import Node
from llmdyno.errors import InputError

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")


class Value(NamedTuple):
    text: str | None  # None unsets the variable
    origin: str


Env = dict[str, Value]


def read_env(node: Node, what: str) -> Env:
    """A map, or a list of NAME=value. No message here repeats a value, since it may be a secret."""
    if isinstance(node.value, str) and not node.is_null:
        raise node.error(f"{what} must be a map.", "Write one 'NAME: value' a line, with a space after the colon.")
    env: Env = {}
    for part in node.value if isinstance(node.value, list) else [node]:
        if isinstance(part.value, str) and not part.is_null:
            name, equals, text = part.value.partition("=")
            if not equals:
                raise part.error(f"this item of {what} has no value.", "Write 'NAME: value'.")
            entries = {name: Node(text, part.source, part.line, quoted=True)}
        else:
            entries = part.mapping(what)
        for name, value in entries.items():
            if not NAME.fullmatch(name):
                raise value.key_error(f"a key of {what} is not a variable's name.", "Use letters, digits and '_'.")
            if name in env:
                raise value.key_error(f"the variable {name} is repeated.", "Keep one of the two.")
            if "\0" in (text := "" if value.is_null else value.text(name)):
                raise value.error(f"{name} holds a NUL character.", "Remove it.")
            env[name] = Value(None if value.is_null else text, f"{value.source}:{value.key_line or value.line}")
    return env


def _read_tokens(node: Node, what: str) -> Env:
    if isinstance(node.value, dict):
        for token in node.value.values():
            if token.anchored and token.is_null:
                raise token.error("a value that starts with '&' is read as an anchor.")
    return read_env(node, what)


def _read_forwarded_name(node: Node, what: str) -> str:
    if not isinstance(node.value, str) or not NAME.fullmatch(node.value.strip()):
        hint = "List names alone: their values come from the host. Set a value under a model's or a GPU's 'env'."
        raise node.error("this item of env_vars is not a variable's name.", hint)
    return node.value.strip()


NAME_SCHEMA = matching(NAME.pattern)
ENV_SCHEMA = {
    "anyOf": [
        {"type": "object", "propertyNames": NAME_SCHEMA, "additionalProperties": or_empty(SCALAR_SCHEMA)},
        {"type": "array", "items": {"type": ["string", "object"]}},
    ]
}
ENV = Key("env", Custom(read_env, ENV_SCHEMA), "Environment variables. An empty one is unset.")
TOKENS_FILE = File(
    "file",
    [Key("tokens", Custom(_read_tokens, ENV_SCHEMA), "Secrets, which reach every job as variables.")],
)
_FORWARDED_NAMES = ListOf(Custom(_read_forwarded_name, NAME_SCHEMA), single=True)
ENV_VARS_FILE = File("file", [Key("env_vars", _FORWARDED_NAMES, "Host variables that reach a job.")])


def load_tokens(path: Path | None) -> Env:
    if path is None:
        return {}
    try:
        tokens: Env = TOKENS_FILE.load(path).get("tokens", {})
    except InputError as error:
        if not (where := re.match(rf"{re.escape(str(path))}:\d+", error.message)):
            raise
        # Its own message may quote the file.
        cause = "a key is repeated" if "is repeated" in error.message else "this line cannot be read as a token"
        hint = "Write 'tokens:', and indented under it lines such as HF_TOKEN: \"hf_...\", each value in quotes."
        raise InputError(f"{where[0]}: {cause}.", hint) from None
    return {name: Value(text.strip(), origin) for name, (text, origin) in tokens.items() if text and text.strip()}


def load_forwarded_names(path: Path | None) -> list[str]:
    if path is None:
        return []
    return ENV_VARS_FILE.load(path).get("env_vars", [])
