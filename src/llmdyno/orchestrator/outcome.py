"""How a stored batch ended: its verdicts and its exit code. Nothing here launches or writes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmdyno.errors import EXIT_HOST_NOT_READY, EXIT_JOB_FAILED, EXIT_OK, InputError, Notice, notice
from llmdyno.execute.batch import Batch
from llmdyno.orchestrator.drivers import DRIVERS, driver_of
from llmdyno.results.verdicts import StoredConclusion, Verdict, read_conclusion

_JUDGED_AGAIN = "This batch stored no verdict. It was worked out again from its runs, by today's rules."


@dataclass
class Outcome:
    exit_code: int | None = None  # None: it has not ended, or left no sign of how
    conclusion: StoredConclusion | None = None
    warnings: list[Notice] = field(default_factory=list)

    @property
    def verdicts(self) -> list[Verdict]:
        return self.conclusion.verdicts if self.conclusion else []

    def in_words(self) -> str | None:
        """Such as 'slower', or '3 same, 1 slower'."""
        if self.conclusion and self.conclusion.answer.get("first_bad"):
            doubt = "" if self.conclusion.answer.get("confirmed") else " (not confirmed)"
            return f"first bad: {self.conclusion.answer['first_bad']}{doubt}"
        if len(self.verdicts) == 1:
            return self.verdicts[0].verdict
        counts = Counter(verdict.verdict for verdict in self.verdicts)
        return ", ".join(f"{count} {word}" for word, count in counts.items()) or None


def outcome_of(folder: Path, summary: Mapping[str, Any], batch: Batch | None = None) -> Outcome:
    """Verdicts that were not stored take a while to work out, so that is done only if `batch` is given."""
    if summary["state"] in ("running", "damaged"):
        return Outcome()
    outcome = Outcome()
    try:
        outcome.conclusion = read_conclusion(folder)
    except InputError as error:
        outcome.warnings.append(notice("damaged-conclusion", error.message))
    by_runs = exit_code_by_runs(summary["runs"], has_jobs=bool(summary["runs"]))
    driver = DRIVERS.get(summary["command"])
    if outcome.conclusion is None and driver and summary["state"] == "finished":
        if driver.judges:
            _judge_again(outcome, summary["batch"], batch)
        elif driver.exits_by_runs:
            outcome.exit_code = by_runs
        elif exit_code_of := getattr(driver_of(summary["command"]), "exit_code_of", None):
            outcome.exit_code = exit_code_of(folder)
    if outcome.conclusion:
        outcome.exit_code = outcome.conclusion.exit_code
        if outcome.exit_code is None:
            outcome.exit_code = by_runs
    return outcome


def exit_code_by_runs(statuses: Iterable[str], has_jobs: bool) -> int:
    """Of a command that has no rule of its own."""
    if not has_jobs:
        return EXIT_HOST_NOT_READY
    return EXIT_OK if set(statuses) <= {"ok"} else EXIT_JOB_FAILED


def _judge_again(outcome: Outcome, batch_id: str, batch: Batch | None) -> None:
    if batch is None:
        message = f"This batch stored no verdict. 'llmdyno show {batch_id}' works it out."
        outcome.warnings.append(notice("verdict-not-stored", message))
        return
    from llmdyno.orchestrator.replay import judge_again

    try:
        outcome.conclusion = judge_again(batch)
    except InputError as error:
        message = f"This batch stored no verdict, and it cannot be worked out again. {error.message}"
        outcome.warnings.append(notice("no-verdict", message))
        return
    outcome.warnings.append(notice("judged-again", _JUDGED_AGAIN))
