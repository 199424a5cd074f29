"""Where a tuning run stands, as state.json holds it and `tune --json` prints it. A ratio above 1 is always a gain.

What the code calls a variant is a `setup` here.
"""

import msgspec

from llmdyno.analysis.statistics import Comparison, Interval
from llmdyno.errors import Notice
from llmdyno.stored import Json

FORMAT = 1
INTERRUPTED = "interrupted"  # the one reason to stop after which a run goes on


class Unconfirmed(msgspec.Struct, kw_only=True):
    """A set-up that looked faster than the one handed over."""

    setup: str
    reason: str | None
    profile: str | None = None
    settings: dict[str, str] = {}
    ratio: float | None = None  # over the set-up that is handed over. None where it was never timed.
    launches: int = 0  # behind that ratio
    command: str | None = None  # that would confirm it

    @property
    def is_refuted(self) -> bool:
        """It was kept, and later launches showed it no faster."""
        return self.ratio is not None and self.ratio <= 1


class QualityStandard(msgspec.Struct, kw_only=True):
    noise: float | None
    tolerance: float | None
    least_score: float | None
    by_exit_code_alone: bool
    measure: str | None = None  # of `noise` and `tolerance`: kl, shift or score
    verdict: str | None = None  # `unmeasured` where no change could be checked
    unmeasured: str | None = None  # why


class Figures(msgspec.Struct, kw_only=True):
    baseline: dict[str, float]
    best: dict[str, float]


class ChangeRow(msgspec.Struct, kw_only=True):
    phase: str
    name: str
    kept: bool
    reason: str
    ratio: float | None = None
    interval: Interval | None = None
    share: float | None = None  # of the whole gain
    parts: dict[str, float] = {}  # each setting's estimated share


class TrialRow(msgspec.Struct, kw_only=True):
    role: str
    setup: str
    figure: float | None
    seconds: float
    cause: str | None
    remark: str | None
    run: str | None


class TuneState(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    batch: str = ""
    model: str = ""
    engine: str = ""
    card: str | None = None
    dropped_cards: dict[str, str | None] = {}  # with the cause of the baseline's failure

    metric: str
    baseline: float | None
    best: float | None
    ratio: float | None
    interval: Interval | None
    cumulative_gain: float | None
    confirmed: bool
    unconfirmed: Unconfirmed | None
    crashes: list[str]
    limits_met: bool | None
    within_limits: str | None  # the fastest trial that met the limits, if the winner does not
    stop_reason: str | None
    problem: str | None
    phase: str
    spent_s: float
    budget_s: float
    best_setup: str
    best_settings: dict[str, str]
    final: Comparison | None
    first_launches_counted: int = 0  # the baseline's in `final` that date from the run's start
    figures: Figures
    quality: QualityStandard
    changes: list[ChangeRow]
    trials: list[TrialRow]

    launches_left_out: list[str] = []  # a sentence for each side
    warnings: list[Notice] = []  # of the launches behind the outcome, that doubt its metric
    other_warnings: list[Notice] = []  # of those launches, that do not
    notes: list[tuple[str, str]] = []  # a phase, and its remark
    profile: str | None = None
    tuning_report: str | None = None  # None until the run has ended

    @property
    def warning_codes(self) -> list[str]:
        return list(dict.fromkeys(warning["code"] for warning in self.warnings))

    def to_json(self) -> Json:
        return msgspec.json.decode(msgspec.json.encode(self))
