"""`bisect`: the first slow or broken image in an ordered list."""

import dataclasses
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from llmdyno.analysis.bisection import Boundary, State, find_boundary
from llmdyno.analysis.comparison import Method, outputs_of
from llmdyno.analysis.statistics import Comparison
from llmdyno.config.runtimes import DEFAULT_CONTAINER, RUNTIMES
from llmdyno.errors import EXIT_JOB_FAILED, EXIT_OK, InputError
from llmdyno.execute.prepare import image_key
from llmdyno.orchestrator.facts import gather_facts
from llmdyno.orchestrator.planner import Planner
from llmdyno.orchestrator.series import Contest, Launcher, in_series
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.orchestrator.start import make_plan, start
from llmdyno.plan.job import Job, Skip
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import Setup
from llmdyno.report.comparison import print_bisection, verdict_rows
from llmdyno.report.console import say
from llmdyno.text import read_text
from llmdyno.workloads.options import WorkOptions

FINDS = ("auto", "slow", "broken")


def read_images(path: Path) -> list[str]:
    """One a line. Comments, and the marks of a YAML list, are ignored."""
    images = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if name := line.partition("#")[0].strip().removeprefix("- ").strip(" \t,\"'"):
            if not re.fullmatch(r"\w[\w./:@-]*", name, re.ASCII):
                raise InputError(f"{path}:{number}: '{name[:80]}' is not an image's name.", "Write one image a line.")
            images.append(name)
    return images


def bisect(model: str, images: list[str], options: LaunchOptions, work: WorkOptions, method: Method, find: str) -> int:
    if len(images) < 2 or len(set(images)) < len(images):
        raise InputError("bisect needs two or more different images.", "List them from the oldest to the newest.")
    if (
        options.setup.image
        or options.setup.python
        or not RUNTIMES[options.setup.runtime or DEFAULT_CONTAINER].uses_images
    ):
        raise InputError(
            "bisect runs the images that it is given.", "Leave out --docker-image, --python and --runtime."
        )
    options = options.with_setup(Setup(runtime=options.setup.runtime or DEFAULT_CONTAINER))
    facts = gather_facts([model], options)
    jobs, skipped = list[Job](), list[Skip]()
    for image in images:
        once = dataclasses.replace(options.with_setup(Setup.of("bisect", image=image)), repeat=1).with_profile("none")
        planner = Planner(facts, once)
        own, own_skips = planner.for_comparison([work]), planner.skipped
        if len(own) > 1:
            raise InputError(f"{model} would run {len(own)} times an image.", "Choose one card with --gpu.")
        jobs, skipped = jobs + own, skipped + own_skips
    plan = make_plan("bisect", facts, jobs, skipped, options, find=find, images=images)
    if len(plan.jobs) < 2:
        raise InputError("Fewer than two of the images can run this model.", plan.why_skipped())
    state = plan.state | {"method": msgspec.to_builtins(method), "templates": msgspec.to_builtins(plan.jobs)}
    ends = [in_series(plan.jobs[index], f"{index}.0") for index in (0, len(plan.jobs) - 1)]
    say(f"The two ends run first, then about {math.ceil(math.log2(len(plan.jobs) - 1))} of the images between them.")
    return start(facts, replace(plan, jobs=ends, state=state), options)


class GivenUp(Exception):
    """The search cannot go on."""


@dataclass
class Search:
    launcher: Launcher
    jobs: list[Job]
    first: int = 0
    drop: float = 1.0  # the last image's ratio to the first
    tested: dict[int, dict[str, Any]] = field(default_factory=dict)
    attempts: dict[int, int] = field(default_factory=dict)
    working: dict[int, str] = field(default_factory=dict)
    confirmation: Contest | None = None

    def series(self, index: int, fresh: bool = False) -> str:
        """A new series of an image's launches, or else the first that worked."""
        if fresh:
            self.attempts[index] = self.attempts.get(index, 0) + 1
        name = f"{index}.{self.attempts[index]}" if fresh else self.working.get(index, f"{index}.0")
        self.launcher.templates[name] = self.jobs[index]
        return name

    def _note(self, index: int, state: State, detail: str) -> State:
        self.tested[index] = {"state": state, "detail": detail}
        return state

    def _fault(self, index: int, name: str) -> str | None:
        """What is wrong with one launch."""
        self.launcher.top_up([[name]], 1)
        if not (runs := self.launcher.runs(name)):
            raise GivenUp("The budget is spent, or the card was lost.")
        if failure := runs[-1].raw["failure"]:
            return f"{failure['cause']}: {failure['evidence']}"
        self.working.setdefault(index, name)
        reference = self.launcher.runs(self.series(self.first))
        check = outputs_of(reference, runs, self.launcher.method.criteria)
        return check.message if index != self.first and check.status == "broken" else None

    def works(self, index: int, fresh: bool = True) -> State:
        """A fault counts when a second launch has one too. An image that cannot be pulled is not broken."""
        fault = self._fault(index, self.series(index, fresh))
        if fault and image_key(self.jobs[index]) not in self.launcher.session.batch.images:
            return self._note(index, "skip", fault)
        fault = fault and self._fault(index, self.series(index, fresh=True))
        return self._note(index, "bad" if fault else "good", fault or "It works.")

    def _clear_of_the_end(self, comparison: Comparison) -> bool:
        """Its interval lies on the good side of the midpoint between the two ends."""
        middle, edges = math.sqrt(self.drop), comparison.interval or ()
        return bool(edges) and self.drop != 1 and all((edge - middle) * (1 - middle) > 0 for edge in edges)

    def race(self, a: str, b: str) -> Contest:
        self.launcher.settle([contest := Contest(a, b)], self._clear_of_the_end)
        if not (self.launcher.gave_up(a) or self.launcher.gave_up(b)) and not (
            contest.comparison and contest.comparison.interval
        ):
            raise GivenUp(contest.problem or "The budget is spent.")
        return contest

    def _is_bad(self, contest: Contest) -> bool:
        slower = contest.comparison is not None and contest.comparison.verdict == "slower"
        return slower or self.launcher.writes_nonsense(contest)

    def is_slow(self, index: int) -> State:
        contest = self.race(self.series(self.first), self.series(index, fresh=True))
        if self.launcher.gave_up(self.series(self.first)):
            raise GivenUp(f"The oldest image no longer runs: {contest.problem}")
        row = self.launcher.conclusion(contest)
        if not (found := contest.comparison):
            return self._note(index, "skip", contest.problem.removeprefix("B "))
        # With no verdict it goes to the nearer end. The confirmation finds it out if that was wrong.
        leans = found.verdict == "inconclusive" and abs(math.log(found.ratio / self.drop)) < abs(math.log(found.ratio))
        return self._note(index, "bad" if self._is_bad(contest) or leans else "good", row["message"])

    def confirm_slow(self, good: int, bad: int) -> bool:
        for _ in range(2):  # both have worked before, so a failure to start is worth a second try
            self.confirmation = self.race(self.series(good, fresh=True), self.series(bad, fresh=True))
            if self.confirmation.comparison:
                return self._is_bad(self.confirmation)
        return False

    def confirm_broken(self, good: int, bad: int) -> bool:
        return self.works(good) == "good" and self.works(bad) == "bad"

    def _end(self, indexes: range, usable: tuple[State, ...]) -> int:
        for index in indexes:
            if (state := self.works(index, fresh=False)) in usable:
                return index
            self.first += indexes.step > 0
            self.tested[index]["state"] = "skip" if state == "bad" else state
        raise GivenUp("Fewer than two of the images start.")

    def run(self, find: str) -> tuple[str, Boundary | None]:
        """What was looked for, and where it begins."""
        self._end(range(len(self.jobs) - 1), ("good",))
        last = self._end(range(len(self.jobs) - 1, self.first, -1), ("good",) if find == "slow" else ("good", "bad"))
        if self.tested[last]["state"] == "bad":
            return "broken", find_boundary(self.first, last, self.works, self.confirm_broken)
        if find == "broken":
            return find, None
        self.confirmation = ends = self.race(self.series(self.first), self.series(last))
        message = self.launcher.conclusion(ends)["message"]
        if not (ends.comparison and ends.comparison.verdict != "inconclusive"):
            raise GivenUp(f"It is not clear that the last image is slower than the first. {message}")
        self.drop = ends.comparison.ratio
        if self._note(last, "bad" if self._is_bad(ends) else "good", message) == "good":
            return "slow", None
        return "slow", find_boundary(self.first, last, self.is_slow, self.confirm_slow)


def _answer(search: Search, find: str) -> dict[str, Any]:
    images = [job.image for job in search.jobs]
    answer: dict[str, Any] = {"find": find, "first_bad": None, "last_good": None, "suspects": [], "confirmed": False}
    try:
        find, boundary = search.run(find)
    except GivenUp as reason:
        return answer | {"message": str(reason)}
    if boundary is None:
        return answer | {"find": find, "confirmed": True, "message": f"The last image is not {find}."}
    good, bad = images[boundary.last_good], images[boundary.first_bad]
    listed = search.launcher.session.batch.plan.state["images"]
    suspects = listed[listed.index(good) + 1 : listed.index(bad) + 1]
    message = f"The first {find} image is {bad}. The last good one is {good}."
    if len(suspects) > 1:
        message = f"The first {find} image is one of {', '.join(suspects)}: all but the last could not be tested."
    if not boundary.confirmed:
        message = f"The change seems to lie between {good} and {bad}, but fresh launches of the two did not confirm it."
        message += " It may have come in several small steps."
    found = {"first_bad": bad, "last_good": good, "suspects": suspects, "confirmed": boundary.confirmed}
    return answer | found | {"find": find, "message": message}


def drive(session: Session) -> Conclusion:
    state = session.batch.plan.state
    jobs = msgspec.convert(state["templates"], list[Job])
    search = Search(Launcher(session, msgspec.convert(state["method"], Method)), jobs)
    session.run()
    answer = _answer(search, state["find"])
    known = {jobs[index].image: found for index, found in search.tested.items()}
    answer["images"] = [
        {"image": name, "state": None, "detail": None} | known.get(name, {}) for name in state["images"]
    ]
    pairs = [search.launcher.conclusion(search.confirmation)] if search.confirmation else []
    print_bisection(answer, pairs)
    verdicts = verdict_rows(pairs)
    answer["comparison"] = verdicts[0].to_json() if verdicts else None
    return Conclusion(answer, verdicts, EXIT_OK if answer["confirmed"] else EXIT_JOB_FAILED, stored=True)
