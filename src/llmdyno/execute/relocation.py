"""Reads a batch whose workspace was moved or copied as if it had been planned in the new place.

Its plan and its journal are never rewritten. Their paths are changed as they are read.
"""

import os
import re
from pathlib import Path
from typing import Any

from llmdyno.config.workspace import DEFAULTS, Workspace
from llmdyno.stored import Json

Folders = dict[str, str]  # workspace, config, cache, hub, logs and defaults, as a plan holds them

_HOST_PATHS = ("inputs", "tuned_files", "weights", "runtime_options", "image")  # fields of a job
_JOBS_OWN_PATHS = ("python", "env", "args", "script", "settings")  # in a container, these are the container's


def current_folders(stored: Folders, logs: Path) -> Folders:
    """Where a batch's folders are now, given that it was found in `logs`."""
    if "workspace" not in stored:
        return stored
    workspace = Workspace.find()
    old = {"workspace": stored["workspace"]}
    new = {"workspace": str(workspace.root) if _has_moved(stored, workspace, logs) else stored["workspace"]}
    if new["workspace"] == str(workspace.root) and not os.path.exists(stored["cache"]) and workspace.cache.exists():
        old["cache"], new["cache"] = stored["cache"], str(workspace.cache)
    # Jobs read the prompts and pictures that come with llmdyno, which may have been installed anew.
    shipped = stored.get("defaults", stored["workspace"])
    if shipped != stored["workspace"] and not os.path.exists(shipped):
        old["defaults"], new["defaults"] = shipped, str(DEFAULTS)
    if "logs" in stored:
        old["logs"], new["logs"] = stored["logs"], str(logs)
    return Relocation(old, new).paths(stored)


def _has_moved(stored: Folders, workspace: Workspace, logs: Path) -> bool:
    """A batch may also be looked at from outside its workspace, through a folder of logs that is shared."""
    if stored["workspace"] == str(workspace.root):
        return False
    if not os.path.exists(stored["workspace"]):
        return True
    if not logs.is_relative_to(workspace.root):
        return False
    if "logs" in stored:
        return stored["logs"] != str(logs)
    return logs == workspace.resolve(workspace.settings.log_dir or ".logs")


class Relocation:
    def __init__(self, old: Folders, new: Folders) -> None:
        self._moves = {old[name]: new[name] for name in old if name in new}
        longest_first = sorted(self._moves, key=len, reverse=True)
        folder = "|".join(map(re.escape, longest_first))
        self._at_start = re.compile(rf"^(?:{folder})(?=/|$)")
        self._anywhere = re.compile(rf"(?<![\w./-])(?:{folder})(?=[/:,;\"'\s]|$)")

    def __bool__(self) -> bool:
        return any(old != new for old, new in self._moves.items())

    def paths(self, value: Any) -> Any:
        """A copy of JSON data, with its paths and its jobs moved."""
        return self._moved(value, self._at_start) if self else value

    def text(self, value: Any) -> Any:
        """The same for paths within text, such as a PYTHONPATH."""
        return self._moved(value, self._anywhere) if self else value

    def _moved(self, value: Any, pattern: re.Pattern[str]) -> Any:
        if isinstance(value, str):
            return pattern.sub(lambda found: self._moves[found[0]], value)
        if isinstance(value, list):
            return [self._moved(item, pattern) for item in value]
        if not isinstance(value, dict):
            return value
        if "gpus" in value and "model_folder" in value:
            return self._job(value)
        return {key: self._moved(item, pattern) for key, item in value.items()}

    def _job(self, job: Json) -> Json:
        moved = dict(job)
        for name in job.keys() & _HOST_PATHS:
            moved[name] = self.paths(job[name])
        if not job.get("image"):
            for name in job.keys() & _JOBS_OWN_PATHS:
                moved[name] = self.text(job[name])
        if not job["gpus"][0].get("host"):  # another machine's mounts are its own
            moved["mounts"] = [mount | {"source": self.paths(mount["source"])} for mount in job.get("mounts", ())]
        return moved
