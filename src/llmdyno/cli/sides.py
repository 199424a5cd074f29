"""The text of `--a` and `--b`."""

import os
from collections.abc import Iterator

from llmdyno.cli.launch_flags import choice, parse_env, parse_mount
from llmdyno.commands.setups import Side
from llmdyno.config.env import NAME
from llmdyno.config.models import split_arguments
from llmdyno.errors import InputError, suggest
from llmdyno.worker.engines import ENGINES

_KEYS = ("image", "engine", "model", "gpu", "python", "revision", "env", "arg", "mount")
_OTHER_SPELLINGS = {"docker-image": "image", "args": "arg"}


def _entries(text: str, where: str) -> Iterator[tuple[str, str]]:
    if text.lstrip().startswith(("arg=-", "args=-")):  # the rest is the engine's, spaces and all
        yield "arg", text.partition("=")[2]
        return
    words = iter(split_arguments(text, where))
    for word in words:
        name, equals, value = word.partition("=")
        key = _OTHER_SPELLINGS.get(name.removeprefix("--"), name.removeprefix("--"))
        if not (equals or word.startswith("-")):
            yield "engine" if word in ENGINES else "image", word
        elif key in _KEYS:
            if not (value := value if equals else next(words, "")):
                raise InputError(f"{where}: {name} has no value.", f"Write {key}=VALUE.")
            yield key, value
        elif name.isupper() and NAME.fullmatch(name):
            yield "env", word
        else:
            hint = f"{suggest(key, _KEYS)} An engine's own flags go as {where} 'arg=--flag value'."
            raise InputError(f"{where}: '{name}' is nothing that a side can change.", hint)


def parse_side(texts: list[str], where: str) -> Side:
    """Each text holds KEY=VALUE words, VARIABLE=VALUE words, the launch flags of those names, or an image."""
    given: dict[str, list[str]] = {key: [] for key in _KEYS}
    for key, value in (entry for text in texts for entry in _entries(text, where)):
        given[key].append(value)
    single = {}
    for key in _KEYS[:6]:
        if len(given[key]) > 1:
            raise InputError(f"{where} names more than one {key}.", "Put quotes around a value that has spaces.")
        single[key] = given[key][0] if given[key] else None
    single["engine"] = choice(single["engine"], tuple(ENGINES), where)
    if (python := single["python"]) and "/" in python:
        single["python"] = os.path.abspath(os.path.expanduser(python))
    return Side(
        **single,
        env=parse_env(given["env"], where),
        args=tuple(word for text in given["arg"] for word in split_arguments(text, where)),
        mounts=tuple(map(parse_mount, given["mount"])),
    )
