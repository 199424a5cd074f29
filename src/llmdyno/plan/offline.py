"""The jobs of `run`: each model's workload or script, on each GPU."""

from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from llmdyno.config.env import Env
from llmdyno.config.models import ModelEntry
from llmdyno.errors import Failure, notice
from llmdyno.plan import env as variables
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Skip
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import layered_env, make_job, place
from llmdyno.worker.engines import engine_named

DEFAULT_DURATION_S = 30.0
SMOKE_TOKENS = 16


@dataclass(frozen=True)
class Length:
    duration_s: float | None = None
    iterations: int | None = None
    smoke: bool = False

    def filled(self) -> "Length":
        if self.duration_s or self.iterations:
            return self
        return replace(self, iterations=1) if self.smoke else replace(self, duration_s=DEFAULT_DURATION_S)


@dataclass(frozen=True)
class Workload:
    """What one model runs: prompts, or a user's script."""

    type: str
    prompts: list[list[dict[str, str]]] = field(default_factory=list)
    digest: str | None = None  # of the prompts and their pictures
    inputs: dict[str, str] = field(default_factory=dict)
    script: tuple[str, ...] = ()
    own_arguments: bool = False  # the script's arguments are whole as they stand
    failure: Failure | None = None


def offline_point(workload: Workload, env: Env, length: Length, random_weights: bool = False) -> dict[str, Any]:
    max_tokens = variables.number(env, "SP_MAX_TOKENS", 1, whole=True) or int(variables.DEFAULTS["SP_MAX_TOKENS"])
    sampling = {
        "temperature": variables.number(env, "SP_TEMPERATURE", 0, 100) or 0.0,
        "max_tokens": min(max_tokens, SMOKE_TOKENS) if length.smoke else max_tokens,
        "top_p": variables.number(env, "SP_TOP_P", 0.001, 1),
        "top_k": variables.number(env, "SP_TOP_K", 1, whole=True),
        "ignore_eos": variables.switch(env, "SP_IGNORE_EOS", default=random_weights),
    }
    return {
        "id": workload.type,
        "workload": workload.type,
        "duration_s": length.duration_s,
        "iterations": length.iterations,
        "batch_size": len(workload.prompts),
        "prompts_digest": workload.digest,
        "sampling": {name: value for name, value in sampling.items() if value is not None},
        "chat_template": variables.switch(env, "SP_CHAT_TEMPLATE", default=True),
        "prompts": workload.prompts,
    }


def plan_offline(
    facts: Facts, work: list[tuple[ModelEntry, Workload]], options: LaunchOptions, length: Length
) -> tuple[list[Job], list[Skip]]:
    asked_s, length = length.duration_s or 0, length.filled()
    planned: list[Job | Skip] = []
    for model, workload in work:
        model = replace(model, type=workload.type)
        for slots in place(model, facts.slots, model.tp):
            if isinstance(slots, Skip):
                planned.append(slots)
                continue
            eager = {"eager": True} if length.smoke else {}
            job = make_job(facts, model, slots, options, "script" if workload.script else "offline", eager)
            if isinstance(job, Job):
                job = _with_workload(job, workload, layered_env(facts, model, slots[0], options), length, options)
            if isinstance(job, Job) and job.timeout_s and asked_s * job.repeat >= job.timeout_s:
                message = f"{job.model} is to run for {asked_s * job.repeat:g} s, but times out at {job.timeout_s:g} s."
                if (warning := notice("timeout-too-short", message)) not in facts.warnings:
                    facts.warnings.append(warning)
            planned.append(job)
    return [job for job in planned if isinstance(job, Job)], [skip for skip in planned if isinstance(skip, Skip)]


def _with_workload(job: Job, workload: Workload, env: Env, length: Length, options: LaunchOptions) -> Job | Skip:
    duration = length.duration_s or 0
    changes: dict[str, Any] = {"launch_timeout_s": (job.launch_timeout_s or 0) + 2 * duration}
    if workload.script:
        span = ("--iterations", str(length.iterations)) if length.iterations else ("--duration", f"{duration:.10g}")
        changes["script"] = (*workload.script, *(() if workload.own_arguments else span), *job.args)
        point = {"id": "script", "workload": "script", "duration_s": length.duration_s, "iterations": length.iterations}
        if options.stall_s is None:
            changes["stall_s"] = (job.stall_s or 0) + duration  # a script may say nothing while it works
    elif not engine_named(job.engine).runs_offline:
        return Skip(job.gpu.name, job.model, f"{job.engine} runs as a server alone: use 'llmdyno sweep'")
    elif job.engine == "transformers" and len(job.gpus) > 1:
        return Skip(job.gpu.name, job.model, "the transformers engine runs on one GPU, so it has no tp")
    else:
        point = offline_point(workload, env, length, any(w["code"] == "random-weights" for w in job.warnings))
        if length.smoke:
            smoke = notice("smoke", "A smoke run is short and eager: it shows that the job works, not its speed.")
            changes["warnings"] = (*job.warnings, smoke)
    failure = job.failure or workload.failure
    return msgspec.structs.replace(job, points=(point,), inputs=workload.inputs, failure=failure, **changes)
