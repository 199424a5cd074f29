"""`logs`."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError
from llmdyno.execute.batch import Batch, batch_ids
from llmdyno.execute.runtimes import Runtimes
from llmdyno.files import open_untrusted
from llmdyno.report.console import json_wanted, print_json, printable
from llmdyno.results.store import RESULT, find_runs
from llmdyno.worker import protocol


def _log_folders(logs: Path, name: str | None) -> tuple[list[Path], Batch | None]:
    if name and (Path(name) / protocol.LOG).exists():
        return [Path(name).resolve()], None
    try:
        batch = Batch.open(logs, name or "".join(batch_ids(logs)[-1:]))
    except InputError:
        if name is None:
            raise InputError(f"There is no batch in {logs} yet.", "Start one with 'llmdyno run'.") from None
        return list(logs.glob(f"*/*/{name}") if name.replace("-", "").isalnum() else ()) or [
            find_runs(logs, name)[-1].dir
        ], None
    return [batch.run_folder(job, job.points[0]) for job in batch.jobs], batch


def _read_log(folder: Path, batch: Batch | None, offset: int) -> bytes:
    """A launch that no orchestrator is following, such as a server, is read where it runs."""
    for job in batch.jobs if batch and not batch.running() else ():
        if batch and (launch := batch.history[job.id].open) and batch.run_folder(job, job.points[0]) == folder:
            return Runtimes(batch.plan.folders).of(job).read(launch.handle, protocol.LOG, offset)
    with suppress(OSError), open_untrusted(folder / protocol.LOG) as file:
        file.seek(offset)
        return file.read()
    return b""


def _is_over(folders: list[Path], batch: Batch | None) -> bool:
    if batch is None:
        return all((folder / RESULT).exists() for folder in folders)
    if batch.running():
        return False
    runtimes = Runtimes(batch.plan.folders)
    return all(runtimes.of(job).poll(launch.handle) for job in batch.jobs if (launch := batch.history[job.id].open))


def logs(name: str | None, follow: bool, tail: int | None) -> None:
    folders, batch = _log_folders(Workspace.find().logs, name)
    offsets, texts, last = dict.fromkeys(folders, 0), {}, None
    while True:
        over = not follow or _is_over(folders, batch)
        for folder in folders:
            first, data = not offsets[folder], b""
            while chunk := _read_log(folder, batch, offsets[folder]):
                offsets[folder], data = offsets[folder] + len(chunk), data + chunk
            text = data.decode(errors="replace")
            texts[folder] = "".join(text.splitlines(keepends=True)[-tail:]) if tail and first else text
            if text and not json_wanted():
                heading = f"==> {folder} <==\n" if len(folders) > 1 and folder != last else ""
                sys.stdout.write(printable(heading + texts[folder].replace("\r", "\n")))
                sys.stdout.flush()
                last = folder
        if json_wanted():
            return print_json({"logs": [{"dir": str(folder), "text": text} for folder, text in texts.items()]})
        if over:
            return None
        time.sleep(1)
        if batch:
            folders, batch = _log_folders(batch.logs, batch.id)
            offsets = dict.fromkeys(folders, 0) | offsets
