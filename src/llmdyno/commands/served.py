"""An endpoint that `serve` started, by its batch's label or id."""

from dataclasses import dataclass
from pathlib import Path

from llmdyno.commands.known_names import label_of
from llmdyno.errors import HostError, InputError
from llmdyno.execute.batch import Batch, batch_ids
from llmdyno.plan.job import Job
from llmdyno.results.store import LATEST

SHORTEST_PART = 6  # of an id; a shorter word is a host's name


@dataclass(frozen=True)
class Served:
    url: str
    key_file: Path
    job: Job


def find_served(logs: Path, name: str) -> Served | None:
    """None if the name is no batch's, and so may be an address. Of several, the newest that is serving."""
    named = [batch_id for batch_id in reversed(batch_ids(logs)) if _is_named(logs, batch_id, name)]
    if not named and name != LATEST:
        return None
    from llmdyno.commands.serve import status_of

    newest_serve = None
    for batch_id in named:
        batch = Batch.open(logs, batch_id)
        if batch.plan.command != "serve":
            continue
        newest_serve = newest_serve or batch
        if _is_up(batch):
            endpoint = status_of(batch)
            return Served(endpoint["url"], Path(endpoint["key_file"]), batch.jobs[0])
    if newest_serve is None:
        raise InputError(f"'{name}' names no batch of 'serve'.", "Give a URL, such as http://127.0.0.1:8000.")
    if newest_serve.running():
        raise HostError(f"The endpoint '{name}' is still starting.", f"'llmdyno status {newest_serve.id}' follows it.")
    hint = f"Start it again with 'llmdyno serve'. 'llmdyno logs {newest_serve.id}' may say why it ended."
    raise HostError(f"The endpoint '{name}' is no longer serving.", hint)


def _is_named(logs: Path, batch_id: str, name: str) -> bool:
    if len(name) >= SHORTEST_PART and (batch_id.startswith(name) or batch_id.endswith(name)):
        return True
    return name in (LATEST, label_of(logs / ".batches" / batch_id))


def _is_up(batch: Batch) -> bool:
    """The port of one that has died may be another program's by now, which must not be sent the key."""
    from llmdyno.execute.runtimes import Runtimes

    if batch.running():
        return False
    [job] = batch.jobs
    launch = batch.history[job.id].open
    return launch is not None and not Runtimes(batch.plan.folders).of(job).poll(launch.handle, thorough=True)
