"""`resume` and `stop`: take over a batch from whatever state its last orchestrator left."""

import os
import signal
import time
from contextlib import suppress

import msgspec

from llmdyno.commands.status import open_batches
from llmdyno.config.workspace import Workspace
from llmdyno.errors import DynoError, InputError, Unreachable
from llmdyno.execute.batch import STOP, Batch, batch_ids
from llmdyno.execute.prepare import image_key
from llmdyno.execute.sites.machines import Machines
from llmdyno.hardware.gpu import Gpu
from llmdyno.orchestrator import kept_secrets
from llmdyno.orchestrator.drivers import driver_of
from llmdyno.orchestrator.facts import load_vault, require_linux
from llmdyno.orchestrator.session import Session, Stopped
from llmdyno.orchestrator.start import detach
from llmdyno.report.console import json_wanted, print_json, say

STOP_WAIT_S = 180
RECENT = 10  # an older batch is resumed only by name


def _take_over(workspace: Workspace, batch: Batch, to_run: bool) -> Session:
    vault, _, hub_token = load_vault(workspace)
    kept_secrets.restore(workspace, batch, vault, needed=to_run)
    batch.claim()
    return Session(workspace, batch, vault, vault.values.get("--env:HF_TOKEN", hub_token))


def _find_cards_again(session: Session) -> None:
    """Render minors may have moved in the reboot that interrupted the batch."""
    batch, machines = session.batch, Machines()

    def current(gpu: Gpu) -> Gpu:
        if gpu.vendor != "amd" or not gpu.pci:
            return gpu
        cards = machines[gpu.host].gpus
        if found := next((other for other in cards if other.key == gpu.key), None):
            return msgspec.structs.replace(found, name=gpu.name, folder=gpu.folder, host=gpu.host)
        # Its old node may be another card's now.
        return msgspec.structs.replace(gpu, device=f"{gpu.device}-gone") if cards else gpu

    session.locate = lambda job: msgspec.structs.replace(job, gpus=tuple(map(current, job.gpus)))
    for index, job in enumerate(batch.jobs):
        if batch.history[job.id].statuses is None:
            batch.jobs[index] = session.locate(job)


def _latest_to_resume(workspace: Workspace) -> str:
    if not (ids := batch_ids(workspace.logs)):
        raise InputError(f"There is no batch in {workspace.logs}.", "Start one with 'llmdyno run'.")
    for batch_id in reversed(ids[-RECENT:]):
        with suppress(InputError):
            if Batch.open(workspace.logs, batch_id).summary()["state"] == "interrupted":
                return batch_id
    return ids[-1]


def _restore_images(session: Session) -> None:
    """An image that the batch pinned may have been pruned since, and its tag may now be another build's."""
    batch = session.batch
    for key, job in {image_key(job): job for job in batch.unfinished()}.items():
        if key in batch.images:
            with suppress(Unreachable):
                session.runtimes.of(job).restore_image(job, batch.images[key], batch.id, say)


def resume(name: str | None, in_background: bool, ci_files: dict[str, str | None]) -> int:
    require_linux()
    workspace = Workspace.find()
    batch = Batch.open(workspace.logs, name or _latest_to_resume(workspace))
    session = _take_over(workspace, batch, to_run=True)
    if in_background:
        return detach(batch)
    batch.plan.state["ci_files"] = (batch.plan.state.get("ci_files") or {}) | {k: v for k, v in ci_files.items() if v}
    for job in {(job.runtime, job.gpu.host, job.python): job for job in batch.unfinished() if not job.failure}.values():
        session.runtimes.of(job).check(job)
    _restore_images(session)
    _find_cards_again(session)
    say(f"Batch {batch.id}: {len(batch.unfinished())} of {len(batch.jobs)} jobs are unfinished.")
    return session.conduct(resumed=True)


def stop(name: str | None) -> None:
    require_linux()
    workspace = Workspace.find()
    if name is None:
        live = [batch.id for batch in open_batches(workspace.logs)]
        if len(live) != 1:
            hint = f"Name one of: {', '.join(live)}." if live else "'llmdyno status' lists the batches."
            raise InputError("Several batches are running." if live else "No batch is running.", hint)
        name = live[0]
    batch = Batch.open(workspace.logs, name)
    if pid := batch.owner_pid():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + STOP_WAIT_S
        while batch.owner_pid() == pid:
            if time.monotonic() > deadline:
                raise DynoError(f"Process {pid} is still stopping batch {batch.id}.", "Stop it again to kill its jobs.")
            time.sleep(0.1)
        time.sleep(0.1)  # it lets go of its lock just after its name
    elif host := batch.owner_elsewhere():
        say(f"Asking {host}, which runs the batch, to stop it.")
        (batch.folder / STOP).touch()
        deadline = time.monotonic() + STOP_WAIT_S
        while batch.owner_elsewhere() and time.monotonic() < deadline:
            time.sleep(0.5)
    # Launches outlive their orchestrator, so there may be some to stop even though it is gone.
    session = _take_over(workspace, batch, to_run=False)
    session.executor.stop()
    try:
        with suppress(Stopped):
            session.run()
        session.executor.clear_leftovers()
    finally:
        session.close()
    if after_stop := getattr(driver_of(batch.plan.command), "after_stop", None):
        after_stop(workspace, batch)
    left = len(batch.unfinished())
    rest = f"runs its {left} unfinished jobs" if left else None if batch.concluded else "goes on with it"
    say(f"Batch {batch.id} is stopped." + (f" 'llmdyno resume {batch.id}' {rest}." if rest else ""))
    if json_wanted():
        print_json(batch.summary())
