from typing import Annotated

import typer

from llmdyno.cli.declare import flag, with_flags
from llmdyno.cli.launch_flags import ci_files
from llmdyno.cli.options import JsonFlag, WorkspaceOption


@with_flags("files", ci_files)
def command(
    *,
    batch: Annotated[str | None, typer.Argument(help="Its id or label. [default: the latest interrupted one]")] = None,
    failed: Annotated[bool, flag("--failed", None, "Run the jobs that failed again too.")] = False,
    detach: Annotated[bool, flag("--detach", None, "Run in the background.")] = False,
    files: dict[str, str | None],
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Collect what a batch left running, and run what is unfinished, as first planned.

    \b
    llmdyno resume
    llmdyno resume nightly --detach
    llmdyno resume --failed
    """
    from llmdyno.commands.resume import resume

    raise typer.Exit(resume(batch, detach, files, failed))
