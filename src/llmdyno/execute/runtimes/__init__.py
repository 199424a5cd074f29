"""Runtimes start launches and know where their files are. `base.Runtime` is their contract."""

import threading
from importlib import import_module
from pathlib import Path

from llmdyno.config.runtimes import RUNTIMES
from llmdyno.execute.runtimes.base import Runtime
from llmdyno.execute.sites.base import Site
from llmdyno.execute.sites.here import Here
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job


def runtime_class(name: str) -> type[Runtime]:
    module, _, class_name = RUNTIMES[name].class_path.partition(":")
    return getattr(import_module(module), class_name)


def plan_folders(facts: Facts) -> dict[str, str]:
    """The folders that runtimes work in, as a plan stores them."""
    workspace = facts.workspace
    folders = {"workspace": workspace.root, "config": workspace.config, "cache": workspace.cache, "hub": facts.hub_dir}
    return {name: str(path) for name, path in folders.items()}


class Runtimes:
    """One runtime for each kind and host, made when first needed."""

    def __init__(self, folders: dict[str, str]) -> None:
        self.folders = {name: Path(path) for name, path in folders.items()}
        self._sites: dict[str | None, Site] = {}
        self._made: dict[tuple[str, str | None], Runtime] = {}
        self._lock = threading.RLock()

    def site(self, host: str | None) -> Site:
        with self._lock:
            if host not in self._sites:
                self._sites[host] = self._remote(host) if host else Here(self.folders["cache"])
            return self._sites[host]

    def _remote(self, host: str) -> Site:
        from llmdyno.execute.runtimes.container_view import refuse_private
        from llmdyno.execute.sites.ssh import SshSite

        return SshSite(host, self.folders["cache"], vet=lambda path: refuse_private(path, self.folders))

    def of(self, job: Job) -> Runtime:
        return self.on(job.runtime, job.gpu.host)

    def on(self, name: str, host: str | None) -> Runtime:
        with self._lock:
            key = name, host
            if key not in self._made:
                self._made[key] = runtime_class(name)(self.site(host), self.folders)
            return self._made[key]
