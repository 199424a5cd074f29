"""A sweep's points as jobs: points that share a server share its launch, and equal cards split the work."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import msgspec

from llmdyno.config.env import Value
from llmdyno.config.inferencex import CONTEXT_MARGIN, NO_DRAFT
from llmdyno.config.models import ModelEntry
from llmdyno.errors import notice
from llmdyno.hardware.inventory import Slot
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job, Skip
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import make_job, place
from llmdyno.plan.sweep import ServerChoice, Skipped, SweepPoint, gpus_needed, impossible, shortened
from llmdyno.plan.sweep_time import ModelSize, Pace
from llmdyno.worker.engines.flags import DRAFT_MODEL

TIME_LIMIT_FACTOR = 10  # over the estimate, which is rough. A hang is caught by its silence, long before.
POOL_TEAMS = 4
_SMOKE = notice("smoke", "A smoke run is short and cold: it shows that the server works, not its speed.")


@dataclass(frozen=True)
class PromptFile:
    path: str
    pictures: int = 0  # the most in one prompt


@dataclass
class _Work:
    points: Sequence[SweepPoint]
    teams: list[list[Slot]]  # the groups of cards that could run it
    pace: Pace

    @cached_property
    def seconds(self) -> float:
        return sum(self.pace.seconds(point.load) for point in self.points)


@dataclass
class Planner:
    facts: Facts
    options: LaunchOptions
    sizes: Mapping[str, ModelSize] = field(default_factory=dict)  # by model
    scales: Mapping[tuple[str, str], float] = field(default_factory=dict)  # by model and the GPU's folder
    datasets: Mapping[str, PromptFile] = field(default_factory=dict)
    smoke: bool = False
    obstacle: Callable[[Job], str | None] = lambda job: None  # why a job surely cannot run
    skipped: list[Skipped] = field(default_factory=list)

    def plan(self, groups: Sequence[Sequence[SweepPoint]]) -> list[Job]:
        """Each group's points share a server. Every kind of card runs every group."""
        jobs: list[Job] = []
        for slots in _kinds(self.facts.slots):
            jobs += self._plan_kind([group for group in groups if self._is_for(group[0], slots[0])], slots)
        return jobs

    def _is_for(self, point: SweepPoint, slot: Slot) -> bool:
        """An InferenceX entry keeps to its own kind of card, where the machine has that kind."""
        runner = point.runner
        return not runner or slot.matches(runner) or not any(other.matches(runner) for other in self.facts.slots)

    def model(self, server: ServerChoice) -> ModelEntry:
        found = [model for model in self.facts.models if model.name.casefold() == server.model.casefold()]
        return next((model for model in found if model.name == server.model), found[0])

    def _plan_kind(self, groups: Iterable[Sequence[SweepPoint]], slots: list[Slot]) -> Iterator[Job]:
        if slots[0].gpu.pool:  # any of a cluster's cards, so there are as many teams as jobs may run at once
            slots = [replace(slots[0], index=index) for index in range(self.options.limits.max_jobs or POOL_TEAMS)]
        work: list[_Work] = []
        for group in groups:
            model = self.model(group[0].server)
            found = list(place(model, slots, gpus_needed({"tp": model.tp} | group[0].server.settings)))
            if teams := [team for team in found if not isinstance(team, Skip)]:
                work += [_Work(part, teams, self._pace(model, teams[0])) for part in self._runnable(group, teams[0])]
            else:
                self._skip(group, slots[0], next(skip.reason for skip in found if isinstance(skip, Skip)))
        busy: dict[int, float] = defaultdict(float)
        for own in sorted(work, key=lambda own: -own.pace.gpus):
            # A server is started on further cards only as far as that evens out the night.
            even = sum(other.seconds for other in work if other.pace.gpus == own.pace.gpus) / len(own.teams)
            for share in _shares(own.points, own.pace, max(math.ceil(own.seconds / even - 0.25), 1)):
                team = min(own.teams, key=lambda team: max(busy[slot.index] for slot in team))
                if isinstance(job := self._job(own.points, team), Job):
                    job = self._with_points(job, share, own.pace)
                    ends = max(busy[slot.index] for slot in team) + (job.estimated_s or 0)
                    busy |= {slot.index: ends for slot in team}
                    yield job

    def _runnable(self, group: Sequence[SweepPoint], team: list[Slot]) -> Iterator[Sequence[SweepPoint]]:
        """The group, less the lengths for which the context or the memory is too small."""
        job = self._job(group, team)
        reason = job if isinstance(job, str) else self.obstacle(job)
        longest = max(_tokens(point.load) for point in group)
        if reason is None:
            yield group
        elif shorter := [point for point in group if _tokens(point.load) < longest]:
            for part in self._runnable(shorter, team):  # with none, their reason holds for the longest too
                self._skip(group, team[0], f"at {longest:,} tokens, {reason}")
                yield part
        else:
            self._skip(group, team[0], reason)

    def _pace(self, model: ModelEntry, team: list[Slot]) -> Pace:
        scale = next(filter(None, (self.scales.get((model.name, slot.gpu.folder)) for slot in team)), 1.0)
        return Pace(self.sizes.get(model.name, ModelSize()), card_of(team[0]), len(team), scale)

    def _skip(self, points: Sequence[SweepPoint], slot: Slot, reason: str) -> None:
        self.skipped.append(Skipped(points[0].key, reason, slot.gpu.name, points[0].server.model))

    def _job(self, group: Sequence[SweepPoint], team: list[Slot]) -> Job | str:
        """The whole group's job, so that every card's share runs on an equal server; or why there is none."""
        first, server = group[0], group[0].server
        own_env = {name: Value(text, first.where or "the sweep") for name, text in server.env.items()}
        options = replace(self.options, env=own_env | self.options.env, args=(*server.args, *self.options.args))
        options = replace(options, engine=server.engine or options.engine, image=server.image or options.image)
        model = self.model(server)
        job = make_job(self.facts, model, team, options, "serving", self._settings(group))
        if isinstance(job, Skip):
            return job.reason
        limit = self.sizes.get(model.name, ModelSize()).context_limit
        fixed = "max_model_len" in server.settings or "MAX_MODEL_LEN" in options.env
        context = job.settings.get("max_model_len") if fixed else _context(group, job, limit)
        if max(_tokens(point.load) for point in group) > (context or limit or math.inf):
            return f"the points are longer than the context of {context or limit:,}"
        warnings = [*job.warnings, *([_SMOKE] if self.smoke else [])]
        if first.runner and not team[0].matches(first.runner):
            message = f"{first.key} was written for {first.runner}: its image may lack code for {team[0].gpu.name}."
            warnings.append(notice("other-card", message))
        settings = job.settings | ({"max_model_len": context} if context else {})
        reason = impossible(job.engine, settings, job.args) or _draftless(job)
        return reason or msgspec.structs.replace(job, settings=settings, warnings=tuple(warnings), points=(first.load,))

    def _with_points(self, job: Job, share: Sequence[SweepPoint], pace: Pace) -> Job:
        points = [shortened(point.load) if self.smoke else point.load for point in share]
        seconds = sum(map(pace.seconds, points))
        return msgspec.structs.replace(
            job,
            points=tuple(points),
            inputs={point["dataset"]: self.datasets[point["dataset"]].path for point in points if "dataset" in point},
            launch_timeout_s=(job.launch_timeout_s or 0) + TIME_LIMIT_FACTOR * seconds,
            estimated_s=round(job.repeat * (pace.start_seconds + seconds)),
        )

    def _settings(self, group: Sequence[SweepPoint]) -> dict[str, Any]:
        loads = [point.load for point in group]
        settings = {
            "embedding": loads[0]["endpoint"] == "embeddings",
            "prefix_caching": any(load.get("prefix_len") for load in loads),
        }
        counts = (
            self.datasets[load["dataset"]].pictures if "dataset" in load else load.get("pictures", 0) for load in loads
        )
        return settings | ({"pictures": most} if (most := max(counts)) else {}) | group[0].server.settings


def card_of(slot: Slot) -> str:
    return "cpu" if slot.gpu.vendor == "cpu" else slot.gpu.product or slot.gpu.name


def _draftless(job: Job) -> str | None:
    named = any(word.startswith(("--spec", "-sc", "--draft")) for word in job.args)
    return NO_DRAFT if job.settings.get("speculation") == DRAFT_MODEL and not named else None


def _kinds(slots: Sequence[Slot]) -> list[list[Slot]]:
    """Cards are equal only if gpus.yaml sets them up alike too. A missing one gets no share of the others' work."""
    kinds: dict[str, list[Slot]] = defaultdict(list)
    for slot in slots:
        gpu, entry = slot.gpu, slot.entry
        envs = {"": entry.env, **entry.model_env}
        env = sorted((model, name, str(value.text)) for model, own in envs.items() for name, value in own.items())
        card = gpu.host, gpu.vendor, gpu.product, gpu.arch, gpu.compute_units, round((gpu.memory_bytes or 0) / 2**30)
        kinds[repr((card, len(gpu.cores), entry.image, env, bool(slot.missing), entry.disabled))].append(slot)
    return list(kinds.values())


def _shares(points: Sequence[SweepPoint], pace: Pace, count: int) -> list[list[SweepPoint]]:
    """The longest point goes to the shortest share. Within a share, the points keep their order."""
    seconds = [pace.seconds(point.load) for point in points]
    shares: list[list[int]] = [[] for _ in range(count)]
    for index in sorted(range(len(points)), key=lambda index: -seconds[index]):
        min(shares, key=lambda share: sum(seconds[index] for index in share)).append(index)
    return [[points[index] for index in sorted(share)] for share in shares if share]


def _tokens(load: Mapping[str, Any]) -> int:
    return (load["isl"] or 0) + (load["osl"] or 0)


def _context(group: Sequence[SweepPoint], job: Job, limit: int | None) -> int | None:
    """What the longest point needs. A workspace's MAX_MODEL_LEN stands unless it is too short for that."""
    configured = job.settings.get("max_model_len")
    if any("dataset" in point.load or point.load.get("pictures") for point in group):
        return configured  # the lengths are not known before the server has counted them
    context = max(max(_tokens(point.load) for point in group) + CONTEXT_MARGIN, configured or 0)
    return min(context, limit or context)


def finishing_time(jobs: Iterable[Job], one_at_a_time: bool = False) -> float:
    """When the last card is done, with each running its jobs in order."""
    busy: dict[Any, float] = defaultdict(float)
    for job in jobs:
        own: list[Any] = [id(job)] if job.gpu.pool else [(gpu.host, gpu.key) for gpu in job.gpus]
        cards = [None] if one_at_a_time else own
        busy |= dict.fromkeys(cards, max(busy[card] for card in cards) + (job.estimated_s or 0))
    return max(busy.values(), default=0)
