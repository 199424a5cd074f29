"""Where the modules of earlier releases are now. Their old import paths keep working through this table."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# From the old path to the new, both below `llmdyno`. A package's entry covers its modules too.
MOVED = {
    "analysis.api": "traces.api",
    "analysis.library_logs": "traces.library_logs",
    "analysis.metrics": "metrics",
    "analysis.traces": "traces",
    "analysis.tune": "tune",
    "analysis.tune.effects": "tune.search.effects",
    "analysis.tune.gemms": "tune.gemms.ranking",
    "analysis.tune.kernels": "tune.kernels.checks",
    "analysis.tune.measurements": "tune.measurements",
    "analysis.tune.quality": "tune.quality",
    "analysis.tune.search": "tune.search.proposals",
    "analysis.tune.settings": "tune.search.loop",
    "analysis.tune.summary": "tune.summary",
    "analysis.tune.tuner": "tune.tuner",
    "cli.slurm_flags": "cli.runtime_flags",
    "commands.card_limits": "orchestrator.card_limits",
    "commands.doctor": "doctor",
    "commands.doctor.examine": "commands.examine",
    "commands.doctor.hosts": "execute.runtimes.docker_hosts",
    "commands.doctor.preflight": "execute.preflight",
    "commands.facts": "orchestrator.facts",
    "commands.fit_jobs": "orchestrator.fitter",
    "commands.kept_secrets": "orchestrator.kept_secrets",
    "commands.machines": "execute.sites.machines",
    "commands.model_facts": "orchestrator.model_facts",
    "commands.series": "orchestrator.series",
    "commands.session": "orchestrator.session",
    "commands.slurm": "execute.runtimes.slurm.slots",
    "commands.start": "orchestrator.start",
    "commands.sweep_prompts": "workloads.datasets",
    "commands.terminal": "orchestrator.terminal",
    "commands.tune": "tune.driver",
    "commands.tune.bench": "tune.launcher",
    "commands.tune.earlier": "tune.search.earlier",
    "commands.tune.folder": "tune.folder",
    "commands.tune.gemms": "tune.gemms.phase",
    "commands.tune.kernel_tasks": "tune.kernels.tasks",
    "commands.tune.kernels": "tune.kernels.phase",
    "commands.tune.planning": "tune.planning",
    "commands.tune.progress": "tune.progress",
    "commands.tune.settings": "tune.search.phase",
    "config.tune_order": "tune.options",
    "config.tune_space": "tune.space_file",
    "execute.chores": "execute.background",
    "plan.advice": "fit.advice",
    "plan.fit": "fit",
    "plan.sweep": "plan.sweeps.expansion",
    "plan.sweep_selection": "plan.sweeps.selection",
    "plan.sweep_time": "plan.pace",
    "plan.tune": "tune",
    "plan.tune.jobs": "tune.jobs",
    "plan.tune.profiles": "plan.tuned",
    "plan.tune.space": "tune.space",
    "report.frame": "commands.frame",
    "report.tune_report": "tune.report",
    "worker.engines.transformers_decode": "worker.offline.transformers_decode",
    "worker.engines.transformers_engine": "worker.offline.transformers",
    "worker.engines.transformers_model": "worker.offline.transformers_model",
    "worker.engines.vllm_engine": "worker.offline.vllm",
    "worker.gate": "worker.proxy",
    "worker.offline_metrics": "worker.offline.metrics",
    "worker.servers": "worker.engines",
    "worker.servers.process": "worker.server",
}

# Inner modules that were replaced rather than moved, and what does their job.
RETIRED: dict[str, str] = {
    "llmdyno.analysis.workloads": "llmdyno.workloads",
    "llmdyno.cli.load_options": "llmdyno.config.flags",
    "llmdyno.cli.work_flags": "llmdyno.config.flags",
    "llmdyno.commands.sweep_points": "llmdyno.plan.sweeps",
    "llmdyno.commands.setups": "llmdyno.plan.setup",
    "llmdyno.commands.workloads": "llmdyno.workloads",
    "llmdyno.plan.offline": "llmdyno.workloads.offline",
    "llmdyno.plan.sweep_jobs": "llmdyno.orchestrator.planner",
    "llmdyno.plan.sweep_loads": "llmdyno.workloads.serving",
    "llmdyno.plan.arguments": "the methods of llmdyno.worker.engines.Engine",
    "llmdyno.plan.images": "llmdyno.worker.engines.Engine.default_image",
    "llmdyno.plan.releases": "llmdyno.worker.engines.Engine.cannot_load",
    "llmdyno.plan.tune.arguments": "the methods of llmdyno.worker.engines.Engine",
    "llmdyno.worker.endpoint": "llmdyno.worker.engines.Engine.behind_proxy",
}

_ROOT = "llmdyno."


def new_path(old: str) -> str | None:
    """The most specific entry decides."""
    package, inner = old.removeprefix(_ROOT), ""
    while package:
        if package in MOVED:
            return _ROOT + MOVED[package] + inner
        package, dot, last = package.rpartition(".")
        inner = dot + last + inner
    return None


def _name_successor(old: str, name: str) -> object:
    raise AttributeError(f"{old}.{name} was replaced: see {RETIRED[old]}")


class OldPaths:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(_ROOT) or (name not in RETIRED and new_path(name) is None):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        old = stand_in.__name__
        if old in RETIRED:
            vars(stand_in)["__getattr__"] = partial(_name_successor, old)
            return
        module = import_module(new_path(old) or old)
        holds_moved_modules = any(f"{_ROOT}{name}".startswith(f"{old}.") for name in MOVED)
        if hasattr(module, "__path__") or holds_moved_modules:
            # Python binds a package's modules to it by name, and old names must not be bound to the new package.
            vars(stand_in)["__getattr__"] = lambda name: getattr(module, name)
        else:
            sys.modules[old] = module  # the very same module, so that patching one patches the other
