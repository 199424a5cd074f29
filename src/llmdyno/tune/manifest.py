"""A tuning run's stored plan."""

from pathlib import Path

import msgspec

from llmdyno.analysis.two_speeds import USUAL_GAP
from llmdyno.execute.batch import Batch
from llmdyno.plan.job import Job
from llmdyno.stored import UNKNOWN_KEYS, Json
from llmdyno.tune.options import TuneOptions
from llmdyno.tune.space import Knob, Variant, apply
from llmdyno.tune.work import USUAL_ISL, Sizes, sizes_of

PLAN_KEY = "manifest"  # in the plan's state. A check of kernels has none.
# Raised when the same measurements would lead to other launches. An older journal is then taken over, not replayed.
COURSE = 3


class AsTyped(msgspec.Struct, frozen=True):
    """Flags that the jobs hold only in another form. They are shown, and decide nothing."""

    prompts: str | None = None
    tp: int | None = None
    ep: int | None = None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    options: TuneOptions
    card_groups: list[Job]  # the baseline, on each card or group of cards
    as_typed: AsTyped = AsTyped()
    knobs: list[Knob] = []
    left_out: dict[str, str] = {}  # knobs and phases, with the reason
    findings: list[str] = []  # what `fit` says is short
    known: list[Variant] = []  # from earlier results
    variables: list[str] = []  # of the baseline, that its profile must hold
    seed: int = 0
    two_speeds: float = USUAL_GAP  # the factor by which one set-up's launches may differ on this card
    launch_s: float | None = None  # by earlier runs of this model on this card
    course: int = 1  # the COURSE of the release that began it

    @classmethod
    def of(cls, batch: Batch) -> "Manifest":
        return msgspec.convert(batch.plan.state[PLAN_KEY], cls)

    @property
    def baseline(self) -> Job:
        return self.card_groups[0]

    @property
    def sizes(self) -> Sizes:
        return sizes_of(self.baseline.points[0])

    def job(self, variant: Variant, card_group: int, folder: Path) -> Job:
        return apply(self.card_groups[card_group], self.knobs, variant, folder)

    def to_json(self) -> Json:
        """For other programs. They know the options and the load as `order`, and the card groups as `lanes`."""
        sizes = self.sizes
        load = {"conc": sizes.conc, "isl": sizes.isl or USUAL_ISL, "osl": sizes.osl, "requests_per_stream": sizes.waves}
        return {
            "order": msgspec.to_builtins(self.options) | load | msgspec.to_builtins(self.as_typed),
            "lanes": [_whole_job(job) for job in self.card_groups],
            "knobs": msgspec.to_builtins(self.knobs),
            "left_out": self.left_out,
            "findings": self.findings,
            "known": msgspec.to_builtins(self.known),
            "variables": self.variables,
            "seed": self.seed,
            "launch_s": self.launch_s,
        }


def _whole_job(job: Job) -> Json:
    """With every key, where a plan leaves out those that have their default."""
    fields = zip(job.__struct_encode_fields__, msgspec.structs.astuple(job), strict=True)
    whole = {name: msgspec.to_builtins(value) for name, value in fields if name != UNKNOWN_KEYS}
    return whole | {"points": [point.to_json() for point in job.points], "extra": job.annotations()}
