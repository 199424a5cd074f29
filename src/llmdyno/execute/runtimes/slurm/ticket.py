"""The folder through which the login node and a job speak. The launch's own folder is made only on the node."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from llmdyno.execute.runtimes.base import Handle, Launch
from llmdyno.files import open_untrusted, write_atomically

OUTPUT = "slurm.out"
# From the login node.
ORDER, SUBMITTED, DEFERRED, STOPPED, GAVE_UP = "order", "submitted", "deferred", "stopped", "gave-up"
# From the job.
PLACED, DONE = "placed", "done"


class Order(msgspec.Struct):
    launch: Launch
    handle: Handle
    folders: dict[str, str]
    issued_at: float | None = None  # by the login node's clock


def job_name(launch_id: str) -> str:
    return f"llmdyno-{launch_id}"


class Ticket:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)

    def issue(self, order: Order) -> None:
        self.folder.mkdir(mode=0o700, parents=True)
        write_atomically(self.folder / ORDER, msgspec.json.encode(order), 0o600)

    def pending_order(self) -> Order | None:
        """None once the job has begun."""
        file = self.folder / ORDER
        try:
            order = msgspec.json.decode(file.read_bytes(), type=Order)
            order.issued_at = order.issued_at or file.stat().st_mtime
        except (OSError, msgspec.DecodeError):
            return None
        return order

    def redeem(self) -> Order:
        """The order holds the secrets, so it is on disk only while the job is pending."""
        order = msgspec.json.decode((self.folder / ORDER).read_bytes(), type=Order)
        (self.folder / ORDER).unlink()
        return order

    def write(self, name: str, /, **fields: Any) -> None:
        write_atomically(self.folder / name, json.dumps(fields))

    def read(self, name: str) -> dict[str, Any] | None:
        with suppress(OSError, ValueError, RecursionError):
            # NFS remembers that a file was absent, until its folder is listed again.
            if name in os.listdir(self.folder):
                with open_untrusted(self.folder / name) as file:
                    found = json.loads(file.read(2**20))
                return found if isinstance(found, dict) else None
        return None

    def output(self) -> str | None:
        """The end of what the job and Slurm printed. None if the job never got as far as that."""
        with suppress(OSError), open_untrusted(self.folder / OUTPUT) as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 2**16))
            return file.read().decode(errors="replace")
        return None
