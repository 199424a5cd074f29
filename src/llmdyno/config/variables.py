"""The variables that every job has, and reading a number or a switch from one."""

import math

from llmdyno.config.env import Env
from llmdyno.errors import InputError

DEFAULTS = {"GPU_MEM_UTIL": "0.85", "SP_TEMPERATURE": "0.5", "SP_MAX_TOKENS": "1024"}
_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
_ADVICE = "Correct it, or remove it."


def number(env: Env, name: str, low: float, high: float = math.inf) -> float | None:
    if name not in env:
        return None
    text, origin = env[name]
    value = _parsed(text)
    if not low <= value <= high:
        raise InputError(f"{origin}: {name} must be a number from {low} to {high}, but is '{text}'.", _ADVICE)
    return value


def count(env: Env, name: str) -> int | None:
    if name not in env:
        return None
    text, origin = env[name]
    value = _parsed(text)
    if not (value >= 1 and value.is_integer()):
        raise InputError(f"{origin}: {name} must be a whole number of at least 1, but is '{text}'.", _ADVICE)
    return int(value)


def switch(env: Env, name: str, default: bool) -> bool:
    if name not in env:
        return default
    text, origin = env[name]
    word = (text or "").lower()
    if word not in (*_YES, *_NO):
        raise InputError(f"{origin}: {name} must be true or false, but is '{text}'.", _ADVICE)
    return word in _YES


def _parsed(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return math.nan
