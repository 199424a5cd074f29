"""What a task is handed: its launch, and the means to report to the host."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import protocol
from .compile_cache import count_compiled_files, count_files_written_since

PROGRESS_PERIOD_S = 2
LIBRARIES = ("torch", "triton", "amd-aiter", "flash-attn")  # whose versions are recorded beside the engines'
_VARIABLES_AT_START = dict(os.environ)  # a task sets more


class KnownFailure(Exception):
    """A failure whose cause the worker knows, so that the host need not read it from the log."""

    def __init__(self, cause: str, evidence: str, advice: str) -> None:
        super().__init__(evidence)
        self.cause, self.evidence, self.advice = cause, evidence, advice


class Context:
    def __init__(self, launch: Path) -> None:
        self.launch = launch
        self.spec = protocol.read_spec(launch)
        self.out = launch / "out"
        self._last_progress = 0.0
        self._cache_at_launch = self._cache_files()

    def _cache_files(self) -> int:
        return count_compiled_files(Path(self.spec["cache"]))

    def emit(self, event: str, **fields: Any) -> None:
        protocol.emit(self.out, event, **fields)

    def spend_on(self, part: str) -> None:
        """From now on, the launch's seconds go to this part of its account."""
        self.emit("part", name=part)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A part of start-up, which is shown while it lasts and recorded with its length."""
        self.emit("progress", text=name)
        self.spend_on(name)
        start = time.monotonic()
        yield
        self.emit("stage", name=name, seconds=time.monotonic() - start)
        self.spend_on(protocol.OTHER)

    def begin(self, point: dict[str, Any]) -> None:
        """From here until `report`, a crash is this point's failure alone."""
        self.emit("begin", point=point["id"])

    @contextmanager
    def window(self, point: dict[str, Any]) -> Iterator[dict[str, float]]:
        """The timed window. The dict has `start`, and afterwards `end` and `seconds`."""
        self.emit("timing", point=point["id"])
        cache_files = {"launch": self._cache_at_launch, "start": self._cache_files()}
        self.spend_on(protocol.WINDOW)
        opened = time.monotonic()
        window = {"start": opened}
        yield window
        window["end"] = time.monotonic()
        window["seconds"] = window["end"] - window["start"]
        started_at = time.time() - window["seconds"]
        self.spend_on(protocol.OTHER)
        cache_files["end"] = self._cache_files()
        if window["start"] > opened and cache_files["end"] > cache_files["start"]:
            inside = count_files_written_since(Path(self.spec["cache"]), started_at)
            cache_files["start"] = max(cache_files["start"], cache_files["end"] - inside)
        self.emit("window", point=point["id"], window=window, cache_files=cache_files)

    def start_window_at(self, window: dict[str, float], start: float) -> None:
        """For an open window, whose work until then has turned out to be warm-up."""
        self.emit("part", name=protocol.WARM_UP, t=window["start"])
        self.emit("part", name=protocol.WINDOW, t=start)
        self.emit("stage", name=protocol.WARM_UP, seconds=start - window["start"])
        window["start"] = start

    def report(
        self,
        point: dict[str, Any],
        metrics: dict[str, Any],
        unmeasured: dict[str, str] | None = None,
        warnings: Sequence[dict[str, str]] = (),
        failure: dict[str, str] | None = None,
        **extra: Any,
    ) -> None:
        """A point's figures. Each of `extra`, such as `outputs`, becomes a key of its result."""
        fields = {"metrics": metrics, "unmeasured": unmeasured or {}, "warnings": list(warnings), "failure": failure}
        self.emit("point", point=point["id"], extra=extra, **fields)

    def progress(self, text: str) -> None:
        """A sign of life, for the terminal and the stall detector."""
        if time.monotonic() - self._last_progress >= PROGRESS_PERIOD_S:
            self._last_progress = time.monotonic()
            self.emit("progress", text=text)

    def warn(self, code: str, message: str) -> None:
        self.emit("warning", code=code, message=message)

    def facts(self, **setup: Any) -> None:
        """Add to the result's `setup`."""
        self.emit("facts", setup=setup)

    def record_versions(self) -> None:
        from importlib import metadata

        from .engines import ENGINES, engine_named

        versions = {"python": sys.version.split()[0]}
        engines = [engine.package for engine in ENGINES.values() if engine.package]
        is_apart_from_python = engine_named(self.spec["engine"]).finds_own_devices
        for name in () if is_apart_from_python else (*engines, *LIBRARIES):
            try:
                versions[name] = metadata.version(name)
            except metadata.PackageNotFoundError:
                continue
        self.facts(versions=versions, inherited_env=self._inherited_variables())

    def _inherited_variables(self) -> dict[str, str]:
        """Those that the engine heeds, and that neither the job nor llmdyno set."""
        from .engines import engine_named
        from .secret_shapes import holds_a_secret, is_secret_name

        engine = engine_named(self.spec["engine"])
        known = {*self.spec.get("own_variables", ()), *engine.launch_variables("")}
        inherited = {}
        for name, value in sorted(_VARIABLES_AT_START.items()):
            is_secret = is_secret_name(name) or holds_a_secret(name, value)
            if name.startswith(engine.variable_prefixes) and name not in known and not is_secret:
                inherited[name] = value
        return inherited

    def point_folder(self, point: dict[str, Any]) -> Path:
        """Files here, such as samples.jsonl and traces/, land in this point's run alone."""
        folder = self.out / protocol.POINTS / point["id"]
        folder.mkdir(parents=True, exist_ok=True)
        return folder
