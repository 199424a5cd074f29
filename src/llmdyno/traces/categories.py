"""A kernel's category, by the rules in `data/categories.yaml`."""

import re
from functools import cache, lru_cache
from pathlib import Path

import yaml

from llmdyno.traces.columns import KERNEL
from llmdyno.traces.names import MAX_NAME, bare_name

OTHER = "other"


@cache
def _rules() -> list[tuple[str, "re.Pattern[str]"]]:
    text = (Path(__file__).with_name("data") / "categories.yaml").read_text(encoding="utf-8")
    rules = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return [(category, re.compile("|".join(patterns))) for rule in rules for category, patterns in rule.items()]


@lru_cache(maxsize=2**14)
def categorise(kind: str, name: str, operator: str = "") -> str:
    if kind != KERNEL:
        return "copy"
    for text in (bare_name(name).lower(), name[:MAX_NAME].lower(), operator[:MAX_NAME].lower()):
        for category, pattern in _rules():
            if pattern.search(text):
                return category
    return OTHER
