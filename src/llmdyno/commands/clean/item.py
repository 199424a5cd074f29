"""Something that could be removed, and the rule that decides it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

# The order of removal: what is largest and least missed comes first, and what is slowest to get back last.
KINDS = ("traces", "runs", "compile caches", "copies", "images", "weights")
DEFAULT_KEEP = 3
DEFAULT_CACHE_AGE_S = 30 * 86400


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    size: int
    remove: Callable[[], None]
    kept: str | None = None  # why it stays


@dataclass(frozen=True)
class Rule:
    keep: int | None = None
    older_than_s: float | None = None
    traces_only: bool = False
    caches: bool = False  # whatever their age

    @property
    def whole_runs(self) -> bool:
        """Results go only when the user has said which are old."""
        return not self.traces_only and (self.keep is not None or self.older_than_s is not None)

    @property
    def newest(self) -> int:
        return self.keep if self.keep is not None else DEFAULT_KEEP if self.older_than_s is None else 0

    def old(self, when: float, default_age_s: float = 0) -> bool:
        age = default_age_s if self.older_than_s is None else self.older_than_s
        return not age or time.time() - when >= age
