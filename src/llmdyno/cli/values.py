"""Reads the values of flags that several commands share."""

import os
from typing import TYPE_CHECKING

from llmdyno.errors import InputError, notice, suggest

if TYPE_CHECKING:
    from llmdyno.config.env import Env
    from llmdyno.plan.job import Mount


def choice(value: str | None, choices: tuple[str, ...], name: str) -> str | None:
    if value is not None and value.lower() not in choices:
        raise InputError(f"{name}: '{value}' is not a choice.", suggest(value, choices))
    return value and value.lower()


def seconds(text: str | None, name: str, zero: bool = False) -> float | None:
    from llmdyno.units import parse_duration

    if text is None:
        return None
    value = parse_duration(text, name)
    if not value and not zero:
        raise InputError(f"{name} must be longer than 0.", "Write seconds, or a form such as 90s, 30m or 2h.")
    return value


def threshold(text: str, name: str = "--threshold") -> float:
    """3%, 3, 0.03 and 1.03x are the same. A bare number from 0.5 up to 1 could be either, and is refused."""
    typed = text.strip().lower()
    try:
        number = float(typed.rstrip("%x "))
    except ValueError:
        number = -1
    if typed.endswith("x"):
        share = number - 1
    elif typed.endswith("%") or number >= 1:
        share = number / 100
    else:
        share = number if number < 0.5 else -1
    if not 0 <= share < 1:
        raise InputError(f"{name}: '{text}' is not a clear share below 100%.", "Write a form such as 3%, 3 or 0.03.")
    return share


def python_path(text: str | None) -> str | None:
    """A bare name is looked up on the PATH, where the job runs."""
    if text and "/" in text:
        return os.path.abspath(os.path.expanduser(text))
    return text


def parse_env(assignments: list[str], origin: str = "--env") -> "Env":
    """A name alone takes the host's value, which keeps a secret out of this command's own arguments."""
    from llmdyno.config.env import NAME, Value

    env = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not NAME.fullmatch(name) or not (equals or name in os.environ):
            raise InputError(f"{origin} takes NAME=VALUE, or the NAME of a variable that is set.", "Check its form.")
        env[name] = Value(text if equals else os.environ[name], origin)
    return env


def parse_mount(text: str) -> "Mount":
    from llmdyno.plan.job import Mount

    bare = text.removesuffix(":ro").removesuffix(":rw")
    source, colon, target = bare.rpartition(":")
    if not (colon and source and target.startswith("/")):
        raise InputError(f"--mount: '{text}' is not SRC:DST.", "DST is an absolute path; add :ro to mount read-only.")
    return Mount(os.path.realpath(os.path.expanduser(source)), os.path.normpath(target), text.endswith(":ro"))


def context_as_vllm_reads_it(text: str | None) -> int | None:
    """For `serve` and `fit`, whose users paste it from a `vllm serve` line. There 32k is 32,000, and 32K is 32,768."""
    from llmdyno.fit.settings import parse_count
    from llmdyno.report.console import warn

    tokens = parse_count(text, "--max-model-len")
    if text and text.strip().endswith("k"):
        binary = parse_count(text.upper(), "--max-model-len")
        message = f"--max-model-len {text} is {tokens:,} here, as in vLLM, but {binary:,} in the commands that measure."
        warn([notice("decimal-k", f"{message} {text.upper()} is {binary:,} everywhere.")])
    return tokens
