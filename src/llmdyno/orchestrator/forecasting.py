"""Says how long a verdict should take, and what the budget can resolve."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import msgspec
from msgspec.structs import replace

from llmdyno.analysis import earlier
from llmdyno.analysis.comparison import Criteria, Method
from llmdyno.analysis.forecast import ASSUMED_NOISE, Look, launches_within, looks_ahead, noise_of, resolvable
from llmdyno.analysis.statistics import MIN_LAUNCHES, StoppingRule
from llmdyno.analysis.two_speeds import widest_gap
from llmdyno.errors import Notice, notice
from llmdyno.plan.job import Job, Plan
from llmdyno.plan.pace import ModelSize, Pace
from llmdyno.plan.placement import finishing_time
from llmdyno.results.skimming import Skimmer
from llmdyno.results.store import Run, UnreadableRun, run_folders
from llmdyno.stored import Json
from llmdyno.units import format_duration
from llmdyno.workloads.base import Point

RUNS_READ = 100  # of a model on a card, the newest


@dataclass(frozen=True)
class LaunchCost:
    first_s: float
    later_s: float
    is_assumed: bool  # in whole or in part


@dataclass(frozen=True)
class Forecast:
    """In JSON it is `forecast`."""

    looks: list[Look]
    last: Look  # as far as the budget and the most launches reach
    budget_s: float | None
    noise: float  # how much a figure varies between launches, as a share
    noise_is_assumed: bool
    times_are_assumed: bool
    early_beyond: float | None
    message: str = ""


@dataclass
class Forecaster:
    method: Method
    jobs: Sequence[Job]  # a round launches each of these once
    runs: list[Run] = field(default_factory=list)  # earlier ones of their models and cards
    family: int = 1
    stored: int | None = None  # the launches of a baseline
    one_at_a_time: bool = False

    def forecast(self, done: int = 0, spent_s: float = 0.0) -> Forecast:
        """Of what is left after `done` rounds, which took `spent_s`."""
        rule = dataclasses.replace(self.method.rule(family=self.family), threshold=self.method.criteria.least_threshold)
        costs = [launch_cost(job, self.runs) for job in self.jobs]
        later_s = self._round_s(cost.later_s for cost in costs)
        first_s = spent_s - (done - 1) * later_s if done else self._round_s(cost.first_s for cost in costs)
        known_noise = self._noise()
        noise = ASSUMED_NOISE if known_noise is None else known_noise
        most = rule.max_launches
        if self.method.budget_s is not None:
            most = min(most, max(launches_within(self.method.budget_s, first_s, later_s), done, 1))
        looks = looks_ahead(rule, first_s, later_s, noise, self.stored)
        forecast = Forecast(
            looks=[look for look in looks if done < look.launches <= most],
            last=Look(most, first_s + (most - 1) * later_s, self._resolved_at_last(rule, most, noise)),
            budget_s=self.method.budget_s,
            noise=noise,
            noise_is_assumed=known_noise is None,
            times_are_assumed=any(cost.is_assumed for cost in costs),
            early_beyond=rule.early_beyond if rule.early_look else None,
        )
        return dataclasses.replace(forecast, message=_text(forecast, rule, later_s, spent_s))

    def _resolved_at_last(self, rule: StoppingRule, launches: int, noise: float) -> float | None:
        """Where the launches end, the look is an ordinary one."""
        plain = dataclasses.replace(rule, early_beyond=None)
        return resolvable(plain, launches, noise, self.stored) or resolvable(rule, launches, noise, self.stored)

    def _round_s(self, seconds: Iterable[float]) -> float:
        jobs = [replace(job, estimated_s=each) for job, each in zip(self.jobs, seconds, strict=True)]
        return finishing_time(jobs, self.one_at_a_time)

    def _noise(self) -> float | None:
        """That of the noisiest metric, since the launches go on until each has its verdict."""
        by_metric = earlier.repeats(_of_their_work(self.jobs, self.runs), self.method.criteria)
        noises = [noise for groups in by_metric.values() if (noise := noise_of(groups)) is not None]
        return max(noises, default=None)


def earlier_runs(logs: Path, jobs: Iterable[Job]) -> list[Run]:
    """The newest of these jobs' models on their cards."""
    read, runs = Skimmer().read, []
    for folder in dict.fromkeys(job.folder for job in jobs):
        for run_folder in list(run_folders(logs / folder))[-RUNS_READ:]:
            try:
                runs.append(read(run_folder))
            except UnreadableRun:  # no figure rests on it
                continue
    return runs


def launch_cost(job: Job, runs: Sequence[Run]) -> LaunchCost:
    """From the runs that are most like the job, and else from its card's nominal speed."""
    related = _of_job(job, runs)
    alike = [run for run in related if has_set_up_of(job, run)]
    untraced = [run for run in alike or related if not run.result.traces]
    outside = earlier.seconds_outside_windows(untraced or alike or related)
    card = "cpu" if job.gpu.vendor == "cpu" else job.gpu.product or job.gpu.name
    pace = Pace(ModelSize((job.estimate or {}).get("loaded_weight_bytes")), card, len(job.gpus))
    first_s = later_s = median(outside) if outside else pace.start_seconds
    is_assumed = not outside
    for point in job.points:
        windows = earlier.windows_of(point, alike) or earlier.windows_of(point, related)
        is_assumed |= windows is None and not _set_seconds(point)
        seconds = _set_seconds(point) or pace.seconds(point)
        first_s += windows.first_s if windows else seconds
        later_s += windows.later_s if windows else seconds
    return LaunchCost(first_s, later_s, is_assumed)


def with_forecast(plan: Plan, forecaster: Forecaster) -> Plan:
    """The plan with its method, whose early look now suits the cards, and with its forecast."""
    method = forecaster.method
    if method.early_beyond:
        by_metric = earlier.repeats(_of_their_work(forecaster.jobs, forecaster.runs), Criteria())
        speeds = [group for groups in by_metric.values() for group in groups]
        gap = widest_gap((gpu.arch for job in forecaster.jobs for gpu in job.gpus), speeds)
        method = dataclasses.replace(method, early_beyond=gap)
    forecast = dataclasses.replace(forecaster, method=method, one_at_a_time=plan.limits.max_jobs == 1).forecast()
    state = {"method": msgspec.to_builtins(method), "forecast": msgspec.to_builtins(forecast)}
    return replace(plan, state=plan.state | state, warnings=plan.warnings + _short_budget(forecast))


def forecast_json(plan: Plan, update: Forecast | None) -> Json:
    """For a command's answer: what was said beforehand, and the last that was said since."""
    return {"forecast": plan.state.get("forecast"), "last_forecast": msgspec.to_builtins(update)}


def _short_budget(forecast: Forecast) -> list[Notice]:
    if forecast.budget_s is None or forecast.last.launches >= MIN_LAUNCHES or forecast.times_are_assumed:
        return []
    message = f"By earlier launches, {format_duration(forecast.budget_s)} are too few for a verdict. Raise --budget."
    return [notice("budget-too-short", message)]


def _of_job(job: Job, runs: Sequence[Run]) -> list[Run]:
    own = job.gpu.name, job.model, job.engine
    return [run for run in runs if (run.result.gpu, run.result.model, run.result.engine) == own]


def _of_their_work(jobs: Sequence[Job], runs: Sequence[Run]) -> list[Run]:
    found: dict[object, Run] = {}
    for job in jobs:
        related = _of_job(job, runs)
        for point in job.points:
            found |= {run.result.id or run.dir: run for run in earlier.of_work(point, related)}
    return list(found.values())


def has_set_up_of(job: Job, run: Run) -> bool:
    setup = run.result.setup
    stored = run.result.engine, setup.image, setup.settings, tuple(setup.args), setup.env
    return stored == (job.engine, job.image, job.settings, job.args, job.env)


def _set_seconds(point: Point) -> float | None:
    return getattr(point, "duration_s", None) or getattr(point, "duration", None)


def _text(forecast: Forecast, rule: StoppingRule, round_s: float, spent_s: float) -> str:
    lines = []
    looks = forecast.looks if forecast.last in forecast.looks else [*forecast.looks, forecast.last]
    for look in {look.launches: look for look in looks if look.resolves is not None}.values():
        when = format_duration(max(look.seconds - spent_s, 0))
        lines.append(f"  {look.launches:>3} launches each, in about {when}: {_size(look.resolves or 0)} or more")
    if lines:
        lines.insert(0, "A verdict should come after these launches, for a difference of this size:")
    if forecast.budget_s is not None and forecast.last.launches < rule.max_launches:
        held = f"{forecast.last.launches} launch{'es' * (forecast.last.launches != 1)}"
        lines.append(f"The budget of {format_duration(forecast.budget_s)} holds about {held} each.")
    if forecast.last.resolves is None:
        lines.append(f"There can be no verdict from so few launches: it needs at least {MIN_LAUNCHES} a side.")
    times = "is assumed to take" if forecast.times_are_assumed else "takes, by earlier launches,"
    noise = "are assumed to vary" if forecast.noise_is_assumed else "have varied"
    lines.append(f"A round of launches {times} {format_duration(round_s)}. Figures {noise} by {forecast.noise:.1%}.")
    return "\n".join(lines)


def _size(share: float) -> str:
    if share >= 0.5:  # half the speed reads as 50% slower, and is a larger difference than 78% faster
        return f"a factor of {1 + math.ceil(share * 100) / 100:g}"
    return f"{math.ceil(share * 1000) / 10:g}%" if share < 0.1 else f"{math.ceil(share * 100)}%"
