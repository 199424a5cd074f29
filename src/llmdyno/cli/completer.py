"""Answers a shell's Tab from the commands' own flags. It loads one command, and asks no network or daemon."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from llmdyno.cli.main import COMMANDS, load_command
from llmdyno.errors import DynoError

FILES, FOLDERS = ":files", ":folders"
_TOP_FLAGS = {"--help": "", "--version": "", "--workspace": "", "--json": ""}
# A help text that begins by listing its choices, such as "docker (the default), local or slurm."
_CHOICES = re.compile(r"(?:\w+: )?((?:[a-z][\w-]*, )*[a-z][\w-]*,? or [a-z][\w-]*)(?:[.,;]| \[|$)")
_NAME_RUNS = ("show", "logs", "compare", "analyze")  # commands whose arguments do
Offers = dict[str, str]  # a word, and its description


def split(line: str) -> list[str]:
    """The words so far. The last is the one being typed, and may be empty or in an open quote."""
    for closing in ("", '"', "'"):
        with suppress(ValueError):
            *before, last = shlex.split(f"{line}x{closing}")
            return [*before, last[:-1]]
    return [""]


def offers(words: list[str]) -> tuple[Offers, str]:
    """What may stand for the last word, and the flag before its '=', if it has one."""
    *before, word = words
    flag, equals, _ = word.partition("=") if word.startswith("--") else ("", "", "")
    before = [part for typed in before for part in (typed.split("=", 1) if typed.startswith("--") else [typed])]
    before += [flag] if equals else []
    if "--workspace" in before[:-1]:
        os.environ["LLMDYNO_WORKSPACE"] = before[before.index("--workspace") + 1]
    while before[:1] == ["--json"] or (before[:1] == ["--workspace"] and len(before) > 1):
        before = before[1 if before[0] == "--json" else 2 :]
    if not before:
        found = _TOP_FLAGS if word.startswith("-") else COMMANDS
    elif before[0] in COMMANDS:
        found = _within(before[0], before[1:], word)
    else:
        found = {FOLDERS: ""} if before == ["--workspace"] else {}
    return found, flag + equals if equals else ""


def _within(name: str, before: list[str], word: str) -> Offers:
    command = load_command(name)
    if inner := getattr(command, "commands", None):
        if not before or before[0] not in inner:
            return {} if before else {key: own.get_short_help_str(80) for key, own in inner.items()}
        command, before = inner[before[0]], before[1:]
    options = [each for each in command.params if each.param_type_name == "option"]
    by_flag = {flag: option for option in options for flag in (*option.opts, *option.secondary_opts)}
    position, awaited = 0, None
    for typed in before:
        if typed == "--":
            return {FILES: ""}
        position += not awaited and not typed.startswith("-")
        awaited = by_flag[typed] if not awaited and typed in by_flag and not by_flag[typed].is_flag else None
    if awaited:
        return _values(name, awaited)
    if word.startswith("-"):
        shown = {flag: (option.help or "").partition(". ")[0] for flag, option in by_flag.items() if not option.hidden}
        return shown | {"--help": "Show the help"}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    argument = next((each for index, each in enumerate(arguments) if index == position or each.nargs == -1), None)
    return _values(name, argument) if argument else {}


def _values(command: str, parameter: Any) -> Offers:
    from llmdyno.commands import known_names as known

    flag, kinds = parameter.opts[0], set(re.findall(r"[A-Z]+", parameter.metavar or parameter.name.upper()))
    sources: list[Callable[[], Iterable[str]]] = []
    if listed := _CHOICES.match(re.sub(r" \(.*?\)", "", getattr(parameter, "help", None) or "")):
        sources.append(lambda: re.split(r",? or |, ", listed[1]))
    sources.append(lambda: re.findall(r"\b[a-z]+\b", parameter.metavar or ""))  # as in DIR|fetch|none
    if flag == "--gpu":
        sources.append(known.cards if command == "fit" else known.gpus)
    if flag == "--model" or "MODEL" in kinds:
        sources.append(known.models)
    if flag == "--baseline" or (command, flag) in (("baseline", "name"), ("show", "name")):
        sources.append(known.baselines)
    if flag == "--runner":
        return dict.fromkeys(_quietly(known.runners), "")
    if (command, flag) == ("sweep", "keys"):
        sources.append(known.sweeps)
    runs = bool(kinds & {"RUN", "RUNS", "LOG"}) or (command in _NAME_RUNS and flag[0] != "-")
    if runs or "BATCH" in kinds or "URL" in kinds or flag == "--tuned":
        sources.append(known.batches)
    found = {name: "" for source in sources for name in _quietly(source)}
    if runs or flag == "--tuned" or kinds & {"FILE", "PATH", "SRC"}:
        return found | {FILES: ""}
    return found | ({FOLDERS: ""} if kinds & {"DIR", "MODEL"} else {})


def _quietly(source: Callable[[], Iterable[str]]) -> list[str]:
    """A broken file is for the command itself to report."""
    with suppress(DynoError, OSError):
        return list(source())
    return []


def complete(line: str, replaced: str | None = None) -> None:
    """`replaced` is what the shell will replace: bash starts a new word after a '=' or a ':'."""
    words = split(line)
    found, flag = offers(words[1:] or [""])
    typed = words[-1].removeprefix(flag)
    kept = 0 if replaced is None or not re.search("[=:]", typed) else max(len(typed) - len(split(replaced)[-1]), 0)
    for name, description in found.items():
        if name in (FILES, FOLDERS):
            print(name)
        elif name.startswith(typed) and name.isprintable():
            print(f"{name[kept:]}\t{description.rstrip('.')}")
