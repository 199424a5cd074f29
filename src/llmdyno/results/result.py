"""A run's result, as `result.json` holds it. It alone says which of its launches count."""

import re
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict

import msgspec

from llmdyno.errors import Failure, Notice
from llmdyno.metrics import direction, number
from llmdyno.results.quality import Quality
from llmdyno.stored import Json, Stored
from llmdyno.worker.engines import ENGINES
from llmdyno.workloads import point_from_json, workload_of
from llmdyno.workloads.base import Point, Workload, is_measured

FORMAT = 1
Metrics = dict[str, int | float | None]  # what was not measured is None, and `unmeasured` says why

# A launch that ends for one of these reasons says nothing about its set-up.
_HOST_CAUSES = ("disk-full", "gpu-memory-in-use", "port-in-use")
_MAY_BE_ZERO = re.compile(
    r"std_.*|.*_share|.*(cache_hit|cache_lost|goodput|wait|queue|throttl|idle|warmup|lag|stall).*"
)

if TYPE_CHECKING:
    AnyPoint = Point
else:
    AnyPoint = Any  # a point's type depends on its workload, so msgspec cannot decode it by itself


@lru_cache(maxsize=4096)
def is_speed(metric: str) -> bool:
    """A rate or a time, of which 0 means that nothing was measured. A count or a score may well be 0."""
    return direction(metric) is not None and not _MAY_BE_ZERO.fullmatch(metric)


class TuneStep(TypedDict):
    step: int
    role: str
    setup: str


class EngineRelease(Stored, kw_only=True):
    """The engine's version, as it was known before the job began."""

    ALWAYS_WRITTEN: ClassVar = ("version", "source")

    version: str | None = None
    source: str = ""  # where it was read, or why it is not known
    is_guess: bool = False


class Annotations(Stored, kw_only=True):
    """What planning found out about a job. Its results carry it on."""

    side: str | None = None  # A or B, in a comparison
    series: str | None = None  # runs of one batch and series are launches of one set-up
    notes: list[str] = []
    settings_origin: dict[str, str] = {}  # of the settings that the user did not give
    estimate: Json | None = None  # what `fit` expected
    model_shape: Json | None = None  # a ModelShape
    estimated_s: float | None = None
    recipe: Json | None = None
    choice: Json | None = None  # what `serve` chose, and why
    roofs: Json | None = None  # the card's limits
    tune: TuneStep | None = None
    engine_release: EngineRelease | None = None


class Launch(Stored, kw_only=True):
    """One fresh engine process, as one point saw it."""

    ALWAYS_WRITTEN: ClassVar = (
        *("index", "kind", "dir", "startup", "beside", "seconds", "waited_s", "status", "exit_code", "failure"),
        *("metrics", "unmeasured", "warnings", "window", "cache_files", "placement"),
    )

    index: int | None = None
    kind: str = "timed"  # or profile, or serve
    dir: str | None = None  # below the run's folder
    startup: dict[str, float | None] | None = None  # seconds, by stage
    beside: list[str] | None = None  # what ran on the machine's other cards meanwhile
    seconds: float | None = None
    account: dict[str, float | None] | None = None  # seconds, by part
    wall_s: float | None = None  # from its staging until it was collected: the sum of its account
    waited_s: float | None = None
    status: str = "ok"  # or failed, timeout, interrupted or void
    exit_code: int | None = None
    failure: Failure | None = None
    metrics: Metrics = {}
    unmeasured: dict[str, str] = {}
    warnings: list[Notice] = []
    window: dict[str, float | None] | None = None  # start, end and seconds, on a monotonic clock
    cache_files: dict[str, int] | None = None  # in the compile cache: at the launch, and at the window's ends
    placement: Json | None = None  # where a scheduler put it
    excused: bool = False  # it failed before it reached this point, or for a passing reason, and was made again

    @property
    def is_timed(self) -> bool:
        return self.kind == "timed"

    @property
    def is_excused(self) -> bool:
        """If it gave no figure, the set-up is not to blame."""
        if self.excused or self.status in ("interrupted", "void"):
            return True
        return self.failure is not None and self.failure["cause"] in _HOST_CAUSES

    def why_left_out(self, metric: str) -> str | None:
        """Why this timed launch gives no figure for the metric. None if it gives one."""
        if self.status != "ok":
            return f"{self.status} ({self.failure['cause']})" if self.failure else self.status
        figure = number(self.metrics.get(metric))
        if figure is None:
            return f"no {metric}"
        if figure <= 0 and is_speed(metric):
            return f"{metric} of {figure:g}"
        return None


class Provenance(Stored, kw_only=True):
    """How a run was made, so that it can be repeated. In JSON it is `setup`."""

    ALWAYS_WRITTEN: ClassVar = (
        *("runtime", "image", "image_digest", "image_id", "python", "revision", "random_weights", "env", "args"),
        *("settings", "seed", "script", "mounts", "profile", "versions", "command"),
    )

    versions: dict[str, str | None] = {}
    engine_flags: list[str] | None = None
    backend: str | None = None
    dtype: str | None = None
    chat_template: bool | None = None
    runtime: str | None = None
    image: str | None = None
    image_digest: str | None = None
    image_id: str | None = None
    python: str | None = None
    url: str | None = None  # of a server that was already running
    revision: str | None = None
    random_weights: bool | None = None
    env: dict[str, str] = {}
    inherited_env: dict[str, str] | None = None  # the engine's own variables that came from its image or container
    args: list[str] = []
    settings: Json = {}
    seed: int | None = None
    script: list[str] = []
    mounts: list[str] = []
    docker_args: list[str] = []
    profile: str | None = None
    command: str | None = None
    launch_script: Json | None = None  # its digest, and the variables that it set

    @property
    def is_scripted(self) -> bool:
        """An InferenceX launch script started the server, so the settings here are not all that it had."""
        return "launch_script" in self.settings


class CardFacts(Stored, kw_only=True):
    ALWAYS_WRITTEN: ClassVar = (
        *("name", "vendor", "device", "product", "code_name", "pci", "partition", "arch", "compute_units"),
        *("memory_bytes", "integrated", "host", "cores", "folder", "uuid"),
    )

    name: str | None = None
    vendor: str | None = None
    device: str | None = None
    product: str | None = None
    code_name: str | None = None
    pci: str | None = None
    partition: int | None = None
    arch: str | None = None
    compute_units: int | None = None
    memory_bytes: int | None = None
    integrated: bool | None = None
    host: str | None = None
    cores: tuple[int, ...] = ()
    folder: str | None = None
    uuid: str | None = None
    performance_level: str | None = None
    power_cap_w: float | None = None
    pcie_link: str | None = None  # the most that its slot allows
    vbios: str | None = None
    firmware: str | None = None
    unknown_facts: dict[str, str] = {}  # why each of the five above that is null is not known

    def to_json(self) -> Json:
        return _with_unknown_facts(super().to_json(), self.unknown_facts)


class Hardware(Stored, kw_only=True):
    ALWAYS_WRITTEN: ClassVar = ("gpus", "host", "kernel", "driver")

    gpus: list[CardFacts] = []
    host: str | None = None
    kernel: str | None = None
    driver: str | None = None
    cpu_model: str | None = None
    cpu_governor: str | None = None
    platform_profile: str | None = None
    kernel_command_line: str | None = None
    iommu: str | None = None
    bios: str | None = None
    mesa: str | None = None
    unknown_facts: dict[str, str] = {}

    def to_json(self) -> Json:
        return _with_unknown_facts(super().to_json(), self.unknown_facts)


def _with_unknown_facts(data: Json, reasons: dict[str, str]) -> Json:
    """A fact that was looked for is written as null. A result from before it was looked for stays as it is."""
    return data | {name: None for name in reasons if name not in data}


class TraceFile(TypedDict):
    path: str  # below the run's folder
    kind: str  # timed, eager, rocprof or script


class LibraryLog(TypedDict):
    path: str
    lines: int
    note: str | None  # why it is empty


@dataclass(frozen=True)
class Tally:
    """Timed launches, for one metric: the figures of those that count, and why each of the others does not."""

    figures: list[float] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # those of `left_out` that are held against the set-up


class Result(Annotations, kw_only=True):
    ALWAYS_WRITTEN: ClassVar = (
        *("format", "id", "batch", "job", "label", "created", "gpu", "model", "engine", "status", "failure", "point"),
        *("metrics", "unmeasured", "warnings", "launches", "outputs", "traces", "library_logs", "setup", "hardware"),
    )

    format: int = FORMAT
    id: str | None = None
    batch: str | None = None
    job: str | None = None
    label: str | None = None
    created: str | None = None
    gpu: str = ""
    model: str = ""
    engine: str | None = None
    status: str = "ok"  # or failed, timeout or interrupted
    failure: Failure | None = None
    point: AnyPoint = msgspec.field(default_factory=Point)
    metrics: Metrics = {}  # medians over the launches that count
    unmeasured: dict[str, str] = {}
    warnings: list[Notice] = []
    launches: list[Launch] = []
    outputs: list[Json] = []
    traces: list[TraceFile] = []
    library_logs: dict[str, LibraryLog] = {}
    setup: Provenance = msgspec.field(default_factory=Provenance)
    hardware: Hardware = msgspec.field(default_factory=Hardware)
    quality: Quality | None = None  # None unless it was asked for
    trials: list[Json] = []  # of a search for the highest load within limits
    cache: Json | None = None  # of conversations: hits by context length, and the turns that lost the cache
    imported: str | None = None  # another tool's file, from which it was read
    from_card: bool = False  # that file holds a result card
    merged_from: dict[str, str | None] | None = None  # the id or the GPU's name that it had, where a merge changed one

    def keep_unknown_keys(self, data: Mapping[str, Any]) -> None:
        super().keep_unknown_keys(data)
        if not isinstance(self.point, Point):
            self.point = point_from_json(msgspec.convert(self.point, Json))
        self.setup.keep_unknown_keys(data.get("setup", {}))
        if self.quality:
            self.quality.keep_unknown_keys(data["quality"])
        hardware = data.get("hardware", {})
        self.hardware.keep_unknown_keys(hardware)
        for card, stored in zip(self.hardware.gpus, hardware.get("gpus", ()), strict=True):
            card.keep_unknown_keys(stored)
        for launch, stored in zip(self.launches, data.get("launches", ()), strict=True):
            launch.keep_unknown_keys(stored)
            launch.warnings, launch.failure = stored.get("warnings", []), stored.get("failure")
        # These are dicts, which msgspec has checked but copied with their declared keys alone.
        self.warnings, self.failure = data.get("warnings", []), data.get("failure")
        self.traces, self.library_logs = data.get("traces", []), data.get("library_logs", {})

    @property
    def workload(self) -> Workload[Any]:
        return workload_of(self.point)

    @property
    def can_be_traced(self) -> bool:
        """Whether --profile trace would give a trace of such a run."""
        if self.workload.profiling == "after":
            engine = ENGINES.get(self.engine or "")
            return engine is not None and not self.setup.url and engine.can_profile(self.setup.settings)
        return self.workload.profiling == "during"

    @property
    def is_ok(self) -> bool:
        return self.status == "ok"

    @property
    def is_foreign(self) -> bool:
        """Another tool measured it, and recorded less of its work than llmdyno does."""
        return bool(self.imported) and not self.from_card

    @property
    def gpu_count(self) -> int:
        """An endpoint's GPUs are not known unless the user says, and then count as one."""
        return len(self.hardware.gpus) or 1

    @property
    def card(self) -> CardFacts:
        return self.hardware.gpus[0] if self.hardware.gpus else CardFacts()

    def figure(self, metric: str) -> float | None:
        return number(self.metrics.get(metric))

    def headline(self) -> str | None:
        """The metric by which it is judged, unless the user names another."""
        return self.workload.headline(self.metrics)

    def has_warning(self, code: str) -> bool:
        return any(warning["code"] == code for warning in self.warnings)

    def timed_launches(self) -> list[Launch]:
        """A result that lists none stands for one launch."""
        timed = [launch for launch in self.launches if launch.is_timed]
        if timed:
            return timed
        return [Launch(status=self.status, failure=self.failure, metrics=self.metrics, unmeasured=self.unmeasured)]

    def tally(self, metric: str, headline: str | None = None) -> Tally:
        """A launch that lacks the headline did not do its work, so none of its other figures counts either.

        `headline` is for a caller that knows it from other runs.
        """
        launches = self.timed_launches()
        if headline is None and len(launches) > 1:
            headline = self.headline_among(launches)
        return _tally(launches, metric, headline)

    def headline_among(self, launches: list[Launch]) -> str | None:
        """The headline that any of the launches has."""
        workload = self.workload
        working = [launch for launch in launches if launch.status == "ok"]
        for name in workload.headlines:
            if any(is_measured(launch.metrics.get(name)) for launch in working):
                return name
        measured = {name: value for launch in working for name, value in launch.metrics.items() if is_measured(value)}
        return workload.headline(measured)

    def take_medians(self) -> None:
        """Set `metrics` and `unmeasured` from the launches that count.

        Where none counts, they show what the launches reported all the same, such as the requests that failed.
        """
        launches = [launch for launch in self.launches if launch.kind != "profile"]
        headline = self.headline_among(launches)
        reporting = [launch for launch in launches if launch.status == "ok"] or launches
        counting = [launch for launch in launches if launch.is_timed]
        if headline:  # once here, and not again for each metric
            counting = [launch for launch in counting if launch.why_left_out(headline) is None]
        self.metrics, self.unmeasured = {}, {}
        for name in dict.fromkeys(name for launch in reporting for name in launch.metrics):
            figures = _tally(counting, name).figures or _reported(reporting, name)
            if figures:
                self.metrics[name] = _median(figures)
                continue
            reasons = (launch.unmeasured.get(name) for launch in reporting)
            self.metrics[name] = None
            self.unmeasured[name] = next(filter(None, reasons), "it was not a finite number")

    def figures(self, metric: str) -> list[float]:
        """One for each launch that counts."""
        return self.tally(metric).figures


def _tally(launches: list[Launch], metric: str, headline: str | None = None) -> Tally:
    tally = Tally()
    for launch in launches:
        reason = launch.why_left_out(metric)
        if headline and headline != metric:
            reason = launch.why_left_out(headline) or reason
        if reason is None:
            tally.figures.append(launch.metrics[metric] or 0)
            continue
        tally.left_out.append(reason)
        if not launch.is_excused:
            tally.faults.append(reason)
    return tally


def _reported(launches: list[Launch], metric: str) -> list[float]:
    figures = (number(launch.metrics.get(metric)) for launch in launches)
    return [figure for figure in figures if figure is not None]


def _median(figures: list[float]) -> float:
    """A count stays a whole number where it can."""
    if statistics.median_low(figures) == statistics.median_high(figures):
        return statistics.median_low(figures)
    return statistics.median(figures)
