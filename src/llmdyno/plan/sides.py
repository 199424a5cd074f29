"""Pairs the jobs of a comparison's two sides."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from llmdyno.errors import InputError
from llmdyno.plan.job import Job, Skip
from llmdyno.workloads import work_differences


@dataclass
class Pairing:
    own_models: bool  # a side names its model, so the two need not be the same
    own_gpus: bool
    skipped: list[Skip] = field(default_factory=list)

    def pair_up(self, a_jobs: Sequence[Job], b_jobs: Sequence[Job]) -> list[Job]:
        """Each job of A, followed by the job of B that does the same work with the same model, on the same card."""
        paired: list[Job] = []
        for a in a_jobs:
            if b := self._partner(a, b_jobs):
                a, b = _on_common_points(a, b)
                self._refuse_reuse(b, paired[1::2])
                number = len(paired) // 2
                paired += [_as_side(a, "A", number), _as_side(b, "B", number)]
            else:
                self.skipped.append(Skip(a.gpu.name, a.model, "only A can run it"))
        for b in b_jobs:
            if not any(_is_same_case(b, other) for other in paired[1::2]):
                self.skipped.append(Skip(b.gpu.name, b.model, "only B can run it"))
        return paired

    def _partner(self, a: Job, b_jobs: Sequence[Job]) -> Job | None:
        rivals = [b for b in b_jobs if self.own_models or b.model_folder == a.model_folder]
        if not self.own_gpus:
            rivals = [b for b in rivals if _cards(a) & _cards(b)]
        partners = [b for b in rivals if _point_ids(a) & _point_ids(b)]
        if rivals and not partners and rivals[0].workload is not a.workload:
            _refuse_unlike_work(a, rivals[0])
        models, cards = {b.model_folder for b in partners}, {b.gpu.folder for b in partners}
        if len(models) > 1 or (self.own_gpus and len(cards) > 1):
            raise _several()
        return partners[0] if partners else None

    def _refuse_reuse(self, b: Job, earlier: Sequence[Job]) -> None:
        """Where a side names its own model or card, several jobs of A would all be set against one of B."""
        if (self.own_models or self.own_gpus) and any(
            _is_same_case(b, other) and b.gpus == other.gpus for other in earlier
        ):
            raise _several()


def _several() -> InputError:
    hint = "Name one of each on both sides; two equal cards go by their index."
    return InputError("One side names a model or a GPU, and a side then has several.", hint)


def _cards(job: Job) -> set[str]:
    return {gpu.folder for gpu in job.gpus}


def _point_ids(job: Job) -> set[str]:
    return {point.id for point in job.points}


def _is_same_case(job: Job, other: Job) -> bool:
    """The same model and work, on the same kind of card."""
    same_card = (job.gpu.product or job.gpu.name) == (other.gpu.product or other.gpu.name)
    return job.model_folder == other.model_folder and same_card and bool(_point_ids(job) & _point_ids(other))


def _on_common_points(a: Job, b: Job) -> tuple[Job, Job]:
    """The planner has said why a side lacks the others."""
    common = _point_ids(a) & _point_ids(b)
    a, b = (replace(job, points=tuple(point for point in job.points if point.id in common)) for job in (a, b))
    _refuse_unlike_work(a, b)
    return a, b


def _refuse_unlike_work(a: Job, b: Job) -> None:
    for points in zip(a.points, b.points, strict=False):
        if differences := work_differences(*points):
            hint = "Speeds compare only on the same work. Give such a flag once, outside --a and --b."
            raise InputError(f"A and B would run different workloads: {'; '.join(differences)}.", hint)


def _as_side(job: Job, letter: str, number: int) -> Job:
    return replace(job, side=letter, series=f"{letter}{number}", repeat=1, notes=[f"This is {letter}.", *job.notes])
