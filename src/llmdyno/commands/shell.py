"""`shell`: a job's container, with its devices, mounts and variables, and a shell in place of the job."""

import json
from contextlib import ExitStack
from dataclasses import replace

import msgspec

from llmdyno.commands.workloads import WorkChoice, builtin_workload
from llmdyno.config.gpus import GpuEntry
from llmdyno.config.models import ModelEntry
from llmdyno.config.runtimes import RUNTIMES
from llmdyno.errors import HostError, InputError
from llmdyno.execute.launch_events import describe_holder
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.runtimes.base import Launch, Runtime
from llmdyno.orchestrator.facts import gather_facts, look_up_weights
from llmdyno.orchestrator.start import make_plan, start
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Skip
from llmdyno.plan.offline import Length, offline_point
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import layered_env, make_job, place
from llmdyno.report.console import console
from llmdyno.results.store import new_batch_id
from llmdyno.worker.protocol import WORKLOADS


def _job(facts: Facts, model: ModelEntry, options: LaunchOptions) -> Job:
    groups = list(place(model, facts.slots, model.tp))
    slots = next((group for group in groups if not isinstance(group, Skip)), None)
    job = make_job(facts, model, slots, options, "offline") if slots else groups[0]
    if not isinstance(job, Job) or not slots:
        raise HostError(
            f"There is no job to open a shell for: {getattr(job, 'reason', '')}.", "Choose a GPU with --gpu."
        )
    if job.failure and job.failure["cause"] == "device-missing":
        raise HostError(job.failure["evidence"], job.failure["advice"])
    # All four workloads come along, for run_model.py to choose from.
    points = []
    inputs: dict[str, str] = {}
    for kind in WORKLOADS:
        workload = builtin_workload(facts.workspace, kind, WorkChoice(), fetch=not options.dry_run)
        inputs |= {f"{kind}/{name}": path for name, path in workload.inputs.items() if not workload.failure}
        prompts = json.loads(json.dumps(workload.prompts).replace('{"image": "', f'{{"image": "{kind}/'))
        points.append(
            offline_point(replace(workload, prompts=prompts), layered_env(facts, model, slots[0], options), Length())
        )
    usable = job.weights and not (job.weights.error or job.weights.missing)
    return msgspec.structs.replace(
        job, points=tuple(points), inputs=inputs, failure=None, weights=job.weights if usable else None
    )


def shell(name: str | None, options: LaunchOptions, command: list[str], gpus: list[GpuEntry] | None = None) -> int:
    facts = gather_facts([name or "shell"], options, gpus)
    if name:
        look_up_weights(facts, facts.models[:1], options)
    job = _job(facts, facts.models[0], options)
    plan = make_plan("shell", facts, [job], [], options)
    if options.dry_run:
        return start(facts, plan, options)
    if not RUNTIMES[job.runtime].has_shell:
        others = " or ".join(kind.name for kind in RUNTIMES.values() if kind.has_shell)
        raise InputError(f"The {job.runtime} runtime has no shell.", f"Use --runtime {others}.")
    runtime = Runtimes(plan.folders).of(job)
    runtime.check(msgspec.structs.replace(job, engine="script"))
    errors = console(stderr=True)
    with errors.status("preparing") as line:
        image = runtime.prepare(job, line.update)
    assert image is not None  # it fetches what is absent
    secrets = {name: facts.vault.values[key] for name, key in job.secrets.items()}
    batch = new_batch_id()
    launch = Launch(f"{batch}-shell", batch, job, "shell", job.points, image, secret_env=secrets)
    handle = runtime.handle(launch)
    errors.print(f"{job.gpu.name}, in {job.image or launch.image['python']}. What is written to the logs is not kept.")
    with ExitStack() as cleanup:
        _hold_cards(runtime, launch, cleanup)
        cleanup.callback(runtime.remove, handle)
        return runtime.shell(launch, handle, command)


def _hold_cards(runtime: Runtime, launch: Launch, cleanup: ExitStack) -> None:
    """Batches then wait for the shell. A card that is taken opens all the same: that is when a shell is wanted."""
    site = runtime.site
    note = {
        "launch": launch.id,
        "batch": launch.batch,
        "model": "a shell",
        "gpu": launch.job.gpu.name,
        "user": site.user.name,
    }
    if (holder := cleanup.enter_context(site.hold(launch.job.gpus, note))) is not None:
        console(stderr=True).print(
            f"{describe_holder(holder)} is running on this GPU. Work here would spoil its figures."
        )
