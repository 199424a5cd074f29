import sys
from typing import TYPE_CHECKING, Annotated

import typer

from llmdyno.cli.launch_flags import with_launch_flags
from llmdyno.cli.options import JsonFlag, WorkspaceOption
from llmdyno.errors import InputError

if TYPE_CHECKING:
    from llmdyno.plan.options import LaunchOptions


@with_launch_flags
def command(
    *,
    words: Annotated[list[str] | None, typer.Argument(metavar="[MODEL] [-- COMMAND...]")] = None,
    options: "LaunchOptions",
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Open a shell in the container that a job would get, on the first GPU that --gpu selects.

    \b
    llmdyno shell --gpu "9070 XT"
    llmdyno shell Qwen/Qwen3-4B -- rocminfo
    """
    from llmdyno.commands.shell import shell

    inner = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    models = [*options.models, *(words or [])[: len(words or []) - len(inner)]]
    if len(models) > 1:
        raise InputError("A shell is for one model.", "Put '--' before a command to run in it.")
    raise typer.Exit(shell(models[0] if models else None, options, inner))
