"""After a fault or a hang the driver may be resetting a card, so it gets some time before it is given up."""

import time

from llmdyno.errors import Failure, notice
from llmdyno.execute.journal import Handle, Record
from llmdyno.execute.shared import Shared
from llmdyno.execute.sites.base import Site, patience_s
from llmdyno.execute.updates import Phase, Warned
from llmdyno.hardware.gpu import Gpu
from llmdyno.plan.job import Job

_MAY_HARM_A_CARD = ("gpu-fault", "stalled", "gpu-not-visible", "crashed", "collective-failed", "unknown")


def drop_dead_cards(shared: Shared, job: Job, record: Record, handle: Handle) -> None:
    site = shared.runtimes.site(job.gpu.host)
    deadline = time.monotonic() + patience_s() / 10
    for gpu in job.gpus:
        reason = _why_unusable(site, gpu, record, handle)
        while reason and time.monotonic() < deadline and not shared.stops:
            shared.listener(Phase(job, f"checking the card: {reason}"))
            time.sleep(0.5)
            reason = _why_unusable(site, gpu, record, handle)
        if reason and not shared.stops:
            evidence = f"{gpu.name} was dropped from the batch after {job.model} ran on it: {reason}."
            advice = f"Read dmesg, and reset the card or reboot. 'llmdyno resume {shared.batch.id}' then runs its jobs."
            shared.dropped[gpu.host, gpu.key] = Failure(cause="gpu-fault", evidence=evidence, advice=advice)
            shared.listener(Warned(notice("gpu-dropped", evidence)))


def _why_unusable(site: Site, gpu: Gpu, record: Record, handle: Handle) -> str | None:
    if site.holders().get(gpu.key, {}).get("launch") == handle["id"]:
        return "a process that will not die still holds it"
    if record.cause in _MAY_HARM_A_CARD:
        return site.card_fault(gpu)
    return None
