from typing import TYPE_CHECKING, Annotated

import typer

from llmdyno.cli.launch_flags import with_launch_flags
from llmdyno.cli.options import JsonFlag, WorkspaceOption
from llmdyno.cli.table_flags import Typed, with_work_flags
from llmdyno.cli.verdict_flags import BaselineOption, StrictFlag, refuse_verdict_flags, with_verdict_flags

if TYPE_CHECKING:
    from llmdyno.analysis.comparison import Method
    from llmdyno.plan.options import LaunchOptions


@with_launch_flags
@with_work_flags
@with_verdict_flags
def command(
    *,
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help="Hub ids or folders. [default: yaml/models.yaml]")
    ] = None,
    work: Typed,
    options: "LaunchOptions",
    baseline: BaselineOption = None,
    strict: StrictFlag = False,
    method: "Method",
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Run each model on each GPU, and leave logs, metrics and traces in .logs/GPU/MODEL.

    \b
    llmdyno run --dry-run
    llmdyno run Qwen/Qwen3-4B --gpu "7900 XTX" --smoke
    llmdyno run --duration 60 --repeat 3 --detach
    llmdyno run Qwen/Qwen3-4B --isl 2k --osl 256 --batch-size 16 --tp 2
    llmdyno run --conc 32 --baseline main --junit junit.xml
    """
    names = work.take_limits(models)
    if baseline is not None:
        from llmdyno.commands.gate import run_gated

        raise typer.Exit(run_gated(baseline, names, options, work.points(), method, strict))
    refuse_verdict_flags(method, strict)
    from llmdyno.commands.run import run

    raise typer.Exit(run(names, options, work.points()))
