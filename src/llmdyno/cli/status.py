from typing import Annotated

import typer

from llmdyno.cli.options import JsonFlag, WorkspaceOption


def command(
    batch: Annotated[str | None, typer.Argument(help="Show each job of this batch.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many of the latest batches to list.")] = 10,
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show what is running, and the latest batches with their verdicts and exit codes.

    \b
    llmdyno status
    llmdyno status nightly --json
    """
    from llmdyno.commands.status import status

    status(batch, limit)
