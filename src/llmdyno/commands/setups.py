"""Set-ups that differ in some flags and do the same work, as `compare` and `bisect` plan them."""

from dataclasses import dataclass, field, replace

from llmdyno.commands.run import plan_jobs
from llmdyno.commands.workloads import WorkChoice
from llmdyno.config.env import Env
from llmdyno.errors import InputError
from llmdyno.orchestrator.facts import look_up_weights
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Mount, Skip
from llmdyno.plan.offline import Length
from llmdyno.plan.options import LaunchOptions


@dataclass(frozen=True)
class Work:
    length: Length
    choice: WorkChoice
    load: dict[str, str] = field(default_factory=dict)  # a sweep's flags for one point; none means offline work


@dataclass(frozen=True)
class Side:
    """What one set-up changes in the flags that both share."""

    model: str | None = None
    gpu: str | None = None
    image: str | None = None
    engine: str | None = None
    python: str | None = None
    revision: str | None = None
    env: Env = field(default_factory=dict)
    args: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()

    def applied(self, options: LaunchOptions) -> LaunchOptions:
        targets = {mount.target for mount in self.mounts}
        return replace(
            options,
            gpus=(self.gpu,) if self.gpu else options.gpus,
            image=self.image or options.image,
            engine=self.engine or options.engine,
            python=self.python or options.python,
            revision=self.revision or options.revision,
            env=options.env | self.env,
            args=(*options.args, *self.args),
            mounts=(*(mount for mount in options.mounts if mount.target not in targets), *self.mounts),
        )


def _serving_jobs(facts: Facts, options: LaunchOptions, work: Work) -> tuple[list[Job], list[Skip]]:
    from llmdyno.commands.sweep_points import SweepRequest, gather_points
    from llmdyno.config.sweep_file import sweep_from_flags
    from llmdyno.plan.sweep import by_server
    from llmdyno.plan.sweep_jobs import Planner

    if work.length != Length() or replace(work.choice, prompts=None) != WorkChoice():
        raise InputError("--conc measures a server, and the offline work's flags do not go with it.", "Use --requests.")
    flags = {"model": [model.name for model in facts.models], "engine": options.engine, "image": options.image}
    prompts = {"prompts": str(work.choice.prompts)} if work.choice.prompts else {}
    points, _, datasets = gather_points(facts.workspace, SweepRequest(sweep_from_flags(flags | work.load | prompts)))
    look_up_weights(facts, facts.models, options)
    planner = Planner(facts, options, datasets=datasets)
    jobs = planner.plan(by_server(points))
    return jobs, [Skip(skip.gpu or "any GPU", skip.title, skip.reason) for skip in planner.skipped]


def plan_setup(facts: Facts, options: LaunchOptions, work: Work) -> tuple[list[Job], list[Skip]]:
    options = replace(options, repeat=1).with_profile("none")
    return _serving_jobs(facts, options, work) if work.load else plan_jobs(facts, options, work.length, work.choice)


def reasons(skipped: list[Skip]) -> str:
    return " ".join(f"{skip.model} on {skip.gpu}: {skip.reason}." for skip in skipped[:3])
