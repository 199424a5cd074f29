"""Who is using a card: the launch that holds its lease, from whichever workspace, and any other process."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from llmdyno.errors import DynoError, Unreachable
from llmdyno.execute.sites.base import Site
from llmdyno.hardware.gpu import Gpu


@dataclass(frozen=True)
class Holder:
    """A field is None where the lease's note lacks it."""

    model: str | None
    batch: str | None
    user: str | None
    since: str | None  # ISO 8601, in UTC

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> "Holder":
        """Any user of the machine can write a note, so nothing in it is sure to have its type."""

        def text(key: str) -> str | None:
            value = note.get(key)
            return value if isinstance(value, str) else None

        since = None
        with suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
            since = datetime.fromtimestamp(note["since"], timezone.utc).isoformat(timespec="seconds")
        return cls(text("model"), text("batch"), text("user"), since)


@dataclass(frozen=True)
class CardUse:
    holder: Holder | None = None
    other_processes: list[str] | None = None  # each as 'name (pid N)'; None if that is not known
    use_unknown: str | None = None  # why it is not


def card_uses(site: Site, gpus: Sequence[Gpu]) -> list[CardUse]:
    try:
        notes = site.holders_now()
        return [_card_use(site, gpu, notes.get(gpu.key)) for gpu in gpus]
    except (Unreachable, DynoError, OSError) as error:
        return [CardUse(use_unknown=str(error))] * len(gpus)


def _card_use(site: Site, gpu: Gpu, note: dict[str, Any] | None) -> CardUse:
    processes = site.other_processes((gpu,), None, thorough=True)
    if note is None:
        return CardUse(None, processes)
    holder = Holder.from_note(note)
    if not processes:
        return CardUse(holder, [])
    supervisor = site.lease_pid(gpu)
    if supervisor is None:
        return CardUse(holder, None, f"{', '.join(processes)} may be the holder's own")
    return CardUse(holder, site.other_processes((gpu,), supervisor, thorough=True))
