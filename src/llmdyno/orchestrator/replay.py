"""Drive a stored batch again with no launch, to learn what its command made of it."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout

from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError
from llmdyno.execute.batch import Batch
from llmdyno.orchestrator.drivers import driver_of
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.plan.env import Vault
from llmdyno.plan.job import Job
from llmdyno.results.store import RESULT, Run
from llmdyno.results.verdicts import StoredConclusion
from llmdyno.traces.stored import without_keeping


class ReadOnlySession(Session):
    """It answers with the runs that there are."""

    def __init__(self, batch: Batch, runs: list[Run], with_kernels: bool) -> None:
        super().__init__(Workspace.find(), batch, Vault(), hub_token=None)
        batch.restore_result = None  # which would write
        self.runs = runs
        self.names_kernels = with_kernels

    def run(self, more: Sequence[Job] = ()) -> list[Run]:
        if more:
            hint = f"'llmdyno resume {self.batch.id}' makes them."
            raise InputError("A verdict needs more launches than the batch holds.", hint)
        return self.runs


def replay(batch: Batch, runs: list[Run], with_kernels: bool = True) -> Conclusion:
    """Print the batch's ending again. Only for a command whose `drive` writes nothing by itself."""
    with without_keeping():
        return driver_of(batch.plan.command).drive(ReadOnlySession(batch, runs, with_kernels))


def judge_again(batch: Batch, with_kernels: bool = True) -> StoredConclusion:
    """The verdicts of a finished batch that stored none. Raises InputError, with the reason, if they cannot be had."""
    for job in batch.jobs:
        for point in job.points:
            folder = batch.run_folder(job, point)
            if not (folder / RESULT).exists():  # the others alone might give another verdict
                raise InputError(f"One of its runs is gone: {folder}.", "Put it back, or measure again.")
    unseen = io.StringIO()
    with redirect_stdout(unseen), redirect_stderr(unseen):
        conclusion = replay(batch, batch.runs(), with_kernels)
    for verdict in conclusion.verdicts:
        verdict.batch = batch.id
    return StoredConclusion(
        batch=batch.id,
        exit_code=conclusion.exit_code,
        verdicts=conclusion.verdicts,
        answer=conclusion.json,
    )
