"""What a diagnosis is given, and what it gives."""

from dataclasses import dataclass, field
from typing import Any

UNKNOWN = "unknown"
DOWNLOAD_FAILED = "A download failed."  # how the advice for one begins


@dataclass(frozen=True)
class Failure:
    cause: str
    evidence: str
    advice: str


@dataclass
class JobFacts:
    """What is known of a failed job, beside its log."""

    model: str | None = None
    gpu: str | None = None
    arch: str | None = None
    memory_bytes: int | None = None
    integrated: bool | None = None
    image: str | None = None
    runtime: str | None = None
    engine: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    gids: list[int] = field(default_factory=list)
    timeout_s: float | None = None
    stall_s: float | None = None
    exit_code: int | None = None
    # What the supervisor or the runtime saw: stalled, timeout, host-out-of-memory, disk-full, killed or lost.
    ended: str | None = None
