"""Launch set-ups until the answer is clear. `compare`, `bisect` and the gate all rest on this.

A series is one set-up's launches in a batch. Nothing is remembered but the batch, so a resume asks the same
questions, finds the launches that it already has, and goes on.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from llmdyno.analysis.comparison import Criteria, Method, conclude, figures, outputs_of
from llmdyno.analysis.statistics import Comparison, interleaved
from llmdyno.analysis.workloads import work_text
from llmdyno.errors import InputError
from llmdyno.orchestrator.session import Session
from llmdyno.plan.job import Job
from llmdyno.report.console import say
from llmdyno.results.store import Run

MAX_FAILURES = 2  # a set-up that has worked is given up at its next failure after these


def in_series(job: Job, name: str, repeat: int = 1) -> Job:
    return replace(job, repeat=repeat, series=name)


@dataclass
class Contest:
    """Series `b` against series `a`, or against stored runs."""

    a: str | list[Run]
    b: str
    metric: str = ""
    comparison: Comparison | None = None
    problem: str = ""  # why there is no comparison


@dataclass
class Launcher:
    session: Session
    method: Method
    templates: dict[str, Job] = field(default_factory=dict)  # for series that have no job yet

    def jobs(self, name: str) -> list[Job]:
        return [job for job in self.session.batch.jobs if job.series == name]

    def runs(self, side: str | list[Run]) -> list[Run]:
        return self.session.batch.runs(self.jobs(side)) if isinstance(side, str) else side

    def _tally(self, name: str) -> tuple[int, int]:
        """The launches that ended well, and the jobs that did not."""
        done = [(job, set(self.session.batch.history[job.id].statuses or ()) == {"ok"}) for job in self.jobs(name)]
        return sum(job.repeat for job, ok in done if ok), sum(not ok for _, ok in done)

    def gave_up(self, name: str) -> bool:
        good, bad = self._tally(name)
        return bad > (MAX_FAILURES if good else 0)

    def _next_job(self, name: str, repeat: int) -> Job:
        earlier = self.jobs(name)
        job = in_series(earlier[-1] if earlier else self.templates[name], name, repeat)
        # After a reboot, only the jobs that were unfinished know the cards' new device nodes.
        cards = {(gpu.host, gpu.key): gpu for other in self.session.batch.jobs for gpu in other.gpus}
        gpus = tuple(cards.get((gpu.host, gpu.key), gpu) for gpu in job.gpus)
        # An engine is traced once, after its timed window. A script is profiled while it is timed, so always or never.
        return replace(
            job, gpus=gpus, profile="none" if earlier and job.workload.profiling != "during" else job.profile
        )

    def affords(self, jobs: Sequence[Job]) -> bool:
        if self.method.budget_s is None:
            return True
        batch, spent, lengths = self.session.batch, dict[str, float](), dict[str, float]()
        for job in batch.jobs:
            for record in batch.history[job.id].records:
                spent[job.gpu.folder] = spent.get(job.gpu.folder, 0) + record.seconds
                lengths[job.folder] = record.seconds
        for job in jobs:
            spent[job.gpu.folder] = spent.get(job.gpu.folder, 0) + job.repeat * lengths.get(job.folder, 0)
        return max(spent.values(), default=0) <= self.method.budget_s

    def _announce(self, jobs: Sequence[Job]) -> None:
        names = dict.fromkeys(job.side or job.image or job.model for job in jobs)
        done = self._tally(jobs[0].series or "")[0]
        numbers = f"Launch {done + 1}" if jobs[0].repeat == 1 else f"Launches {done + 1} to {done + jobs[0].repeat}"
        say(f"{numbers} of {', then '.join(names)}", style="bold")

    def top_up(self, groups: Sequence[Sequence[str]], count: int) -> None:
        """Bring each series to `count` launches. The two of a group take turns; one alone launches in one job."""
        while True:
            jobs = []
            for group in (group for group in groups if not any(map(self.gave_up, group))):
                have = [self._tally(name)[0] for name in group]
                if len(group) == 1 or max(have) >= count:
                    jobs += [self._next_job(n, count - got) for n, got in zip(group, have, strict=True) if got < count]
                else:
                    turns = interleaved(min(have), min(have) + 1)
                    jobs += [self._next_job(group[side], 1) for side in turns if have[side] == min(have)]
            if not jobs or not self.affords(jobs):
                return
            self._announce(jobs)
            self.session.run(jobs)
            if self.session.batch.unfinished():  # a card or a host was lost
                return

    def _look(self, contest: Contest, count: int, family: int) -> None:
        a, b = self.runs(contest.a), self.runs(contest.b)
        contest.comparison = None
        for side, runs in ((contest.a, a), (contest.b, b)):
            if isinstance(side, str) and (self.gave_up(side) or not runs):
                failure = next((run.raw["failure"] for run in reversed(runs) if run.raw["failure"]), None)
                why = f"failed ({failure['cause']}): {failure['evidence']}" if failure else "did not run."
                contest.problem = f"{'B' if side is contest.b else 'A'} {why}"
                return
        try:
            contest.metric, higher = self.method.criteria.metric_of(a)
            Criteria(contest.metric, self.method.criteria.better).metric_of(b)
        except InputError as error:
            contest.problem = str(error)
            return
        old, new = figures(a, contest.metric), figures(b, contest.metric)
        stored = not isinstance(contest.a, str)
        rule = self.method.rule(higher, family)
        contest.comparison = rule.decide(lambda n: (old if stored else old[: min(n, count)], new[: min(n, count)]))

    def settle(self, contests: Sequence[Contest], enough: Callable[[Comparison], bool] = lambda _: False) -> None:
        """Launch and look until each contest has a verdict, or `enough` is content with less."""
        self.session.run()
        unsettled = list(contests)
        for count in [1, *self.method.rule().looks]:  # a set-up that cannot work shows it in its first launch
            self.top_up([[side for side in (c.a, c.b) if isinstance(side, str)] for c in unsettled], count)
            for contest in unsettled:
                self._look(contest, count, len(contests))
            unsettled = [
                contest
                for contest in unsettled
                if (found := contest.comparison)
                and found.verdict == "inconclusive"
                and (count == 1 or not (enough(found) or self.writes_nonsense(contest)))
            ]

    def writes_nonsense(self, contest: Contest) -> bool:
        return outputs_of(self.runs(contest.a), self.runs(contest.b), self.method.criteria).status == "broken"

    def conclusion(
        self,
        contest: Contest,
    ) -> dict[str, Any]:
        a, b = self.runs(contest.a), self.runs(contest.b)
        if not (found := contest.comparison):
            return without_figures(self.jobs(contest.b)[0], contest.problem, "failed")
        # Traces are slow to read, and a gate has many that did not change.
        kernels = isinstance(contest.a, str) or found.differs
        return conclude(a, b, contest.metric, found, self.method.criteria, kernels)


def without_figures(job: Job, problem: str, outcome: str) -> dict[str, Any]:
    about = {"gpu": job.gpu.name, "model": job.model, "point": job.points[0].id, "work": work_text(planned(job))}
    nothing: dict[str, Any] = {
        "verdict": "inconclusive",
        "ratio": None,
        "interval": None,
        "kernels": [],
        "warnings": [],
    }
    return about | nothing | {"outcome": outcome, "message": problem}


def planned(job: Job) -> Mapping[str, Any]:
    """As much of its result as is known beforehand."""
    return {"model": job.model, "gpu": job.gpu.name, "point": job.points[0].to_json()}
