"""Reading and changing an engine's own flags."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from llmdyno.worker.servers import ENGINES
from llmdyno.worker.servers.flags import ServerSpec, current_release, flag_name, overlay, valued


def _aliases(engine: str) -> dict[str, str]:
    return ENGINES[engine].ALIASES if engine in ENGINES else {}


def flags_of(settings: Mapping[str, Any], engine: str) -> list[str]:
    """Neutral settings in the engine's own spelling. Raises UnsupportedSetting."""
    if engine not in ENGINES:
        return valued(settings, {"dtype": "--dtype", "max_num_seqs": "--max-num-seqs"})
    always, asked = (ENGINES[engine].server_flags(ServerSpec(engine, "", s), current_release) for s in ({}, settings))
    return asked[len(always) :]


def without(args: Sequence[str], flags: Iterable[str], engine: str) -> tuple[str, ...]:
    """`args` less the flags that `flags` name, and less their values."""
    names = list(flags)
    kept = overlay(args, names, _aliases(engine))
    return tuple(kept[: len(kept) - len(names)])


def value_of(args: Sequence[str], flag: str, engine: str) -> str | None:
    """The last value that `args` give a flag: empty for a switch, and None if it is absent or negated."""
    aliases, found = _aliases(engine), None
    for word, after in zip(args, [*args[1:], "--end"], strict=False):
        if flag_name(word, aliases) == flag_name(flag, aliases):
            own = word.partition("=")[2] or ("" if flag_name(after, aliases) else after)
            found = None if word.startswith("--no-") and not flag.startswith("--no-") else own
    return found
