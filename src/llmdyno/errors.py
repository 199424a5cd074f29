"""The errors that a user is meant to see, and the exit codes."""

from collections.abc import Iterable
from typing import TypedDict

EXIT_OK = 0
EXIT_JOB_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_HOST_NOT_READY = 3
EXIT_REGRESSION = 4
EXIT_INTERRUPTED = 130


class DynoError(Exception):
    """What went wrong, and in `hint` what to do next."""

    exit_code = EXIT_JOB_FAILED

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()


class InputError(DynoError):
    """A flag or a file is wrong."""

    exit_code = EXIT_BAD_INPUT


class HostError(DynoError):
    """This machine is not ready for the work."""

    exit_code = EXIT_HOST_NOT_READY


class Unreachable(Exception):
    """A machine, or its Docker, does not answer. What runs there may well be running still, so this is no failure."""


class Notice(TypedDict):
    """A warning, in the form that every JSON output has."""

    code: str
    message: str


class Failure(TypedDict):
    """Why a job or a launch failed, the line that shows it, and what to do."""

    cause: str
    evidence: str
    advice: str


def notice(code: str, message: str) -> Notice:
    return {"code": code, "message": message}


def distinct(warnings: Iterable[Notice]) -> list[Notice]:
    """Each code and message once, in the order in which they first came."""
    return list({(warning["code"], warning["message"]): warning for warning in warnings}.values())


def ignored_flag(flag: str, why: str) -> Notice:
    return notice("ignored-flag", f"{flag} is ignored: {why}.")


def nearest(text: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    spellings = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(text.casefold(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


def suggest(text: str, choices: Iterable[str]) -> str:
    """A hint for a name that is not among the choices."""
    names = list(dict.fromkeys(choices))
    if match := nearest(text, names):
        return f"Did you mean '{match}'?"
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Choose from: {shown}." if names else ""
