"""Looks again for the cards that were away when a job was planned: their host was down, or they were not found."""

from functools import cached_property

from msgspec.structs import replace

from llmdyno.causes.diagnose import JobFacts, diagnose
from llmdyno.config.gpus import GpuEntry
from llmdyno.config.models import load_models
from llmdyno.config.workspace import Workspace
from llmdyno.errors import Failure, notice
from llmdyno.execute.host_trouble import DEVICE_MISSING, HOST_UNREACHABLE, lacks_its_cards
from llmdyno.execute.sites.machines import Machines
from llmdyno.hardware.gpu import Gpu
from llmdyno.hardware.inventory import Slot, take_inventory
from llmdyno.orchestrator.facts import configured_slots
from llmdyno.plan.env import Vault
from llmdyno.plan.job import Job
from llmdyno.workloads import TYPES

_NOT_FITTED = "Its card was away when this job was planned, so its settings were not fitted to the card."
_PLAN_ANEW = "Start this job anew, so that it is planned for the cards that are there."


class CardFinder:
    def __init__(self, workspace: Workspace, machines: Machines, jobs: list[Job], vault: Vault) -> None:
        self.vault = vault
        self.workspace = workspace
        self.machines = machines
        self.jobs = jobs

    def with_cards(self, job: Job) -> Job:
        """The job on its cards as they are now, or with today's reason why it cannot run."""
        if not lacks_its_cards(job):
            return job
        machine = self.machines[job.gpu.host]
        if machine.unreachable:
            advice = "'llmdyno doctor' checks the connection."
            return replace(job, failure=Failure(cause=HOST_UNREACHABLE, evidence=machine.unreachable, advice=advice))
        slots = [self._slot_of(gpu) for gpu in job.gpus]
        if obstacle := self._obstacle(job, slots):
            return replace(job, failure=obstacle)
        return replace(
            job,
            gpus=tuple(replace(slot.gpu, folder=gpu.folder) for slot, gpu in zip(slots, job.gpus, strict=True)),
            hardware={"host": machine.name, "kernel": machine.kernel, "driver": machine.drivers[job.gpu.vendor]},
            warnings=(*job.warnings, notice("not-fitted", _NOT_FITTED)),
            failure=_failure_of_weights(job, self.vault),
        )

    @cached_property
    def _slots(self) -> list[Slot]:
        names = tuple(gpu.name for job in self.jobs if lacks_its_cards(job) for gpu in job.gpus)
        return configured_slots(self.workspace, self.machines, [job.model for job in self.jobs], names)[0]

    def _slot_of(self, gpu: Gpu) -> Slot:
        """By gpus.yaml, which may have been corrected since, or else as the plan describes it."""
        named = [slot for slot in self._slots if (slot.gpu.name, slot.gpu.host) == (gpu.name, gpu.host)]
        if len(named) > 1:
            named = [slot for slot in named if slot.gpu.folder == gpu.folder]
        if named:
            return named[0]
        entry = GpuEntry(gpu.name, gpu.device, gpu.pci, gpu.partition, host=gpu.host)
        return take_inventory([entry], self.machines.__getitem__)[0]

    def _obstacle(self, job: Job, slots: list[Slot]) -> Failure | None:
        """What planning would have refused, had it seen the cards."""
        for slot in slots:
            if slot.missing:
                advice = "See what 'llmdyno gpus' lists, correct .config/gpus.yaml, and use 'llmdyno resume --failed'."
                return Failure(cause=DEVICE_MISSING, evidence=slot.missing, advice=advice)
            if reason := self._why_barred(job, slot):
                return Failure(cause=DEVICE_MISSING, evidence=reason, advice=_PLAN_ANEW)
        if len({(slot.gpu.product, slot.gpu.arch) for slot in slots}) > 1:
            evidence = f"{' and '.join(slot.gpu.name for slot in slots)} are not equal cards."
            return Failure(cause=DEVICE_MISSING, evidence=evidence, advice=_PLAN_ANEW)
        return None

    def _why_barred(self, job: Job, slot: Slot) -> str | None:
        if slot.entry.disabled:
            return f"{slot.gpu.name} is disabled now."
        if slot.gpu.vendor != job.gpu.vendor:
            return f"{slot.gpu.name} is another kind of device than it was planned as."
        for model in load_models(self.workspace.yaml_file("models"), TYPES):
            for name, where in model.disabled_on.items():
                if model.name == job.model and slot.matches(name):
                    return f"{job.model} is disabled_on {name} ({where}), and {slot.gpu.name} is such a card."
        return None


def _failure_of_weights(job: Job, vault: Vault) -> Failure | None:
    """The absent card was named in its place."""
    if not (job.weights and job.weights.error):
        return None
    found = diagnose(vault.redactor().text(job.weights.error), JobFacts(model=job.weights.name))
    assert found is not None
    return Failure(cause=found.cause, evidence=found.evidence, advice=found.advice)
