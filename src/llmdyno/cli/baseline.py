from typing import TYPE_CHECKING, Annotated

import typer

from llmdyno.cli.declare import flag
from llmdyno.cli.ignored import all_ignored_but
from llmdyno.cli.launch_flags import with_launch_flags
from llmdyno.cli.options import JsonFlag, WorkspaceOption, YesFlag
from llmdyno.cli.table_flags import Typed, with_work_flags
from llmdyno.report.console import warn

if TYPE_CHECKING:
    from llmdyno.plan.options import LaunchOptions

_HELP = """Keep reference figures, which 'run --baseline NAME' is held to.

\b
Examples:
  llmdyno baseline save main
  llmdyno baseline list
  llmdyno baseline show main
  llmdyno baseline remove main
"""
app = typer.Typer(add_completion=False, no_args_is_help=True, help=_HELP)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The baseline's name.")]


@app.command()
@with_launch_flags
@with_work_flags
def save(
    *,
    name: Name,
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help="Hub ids or folders. [default: yaml/models.yaml]")
    ] = None,
    sources: Annotated[
        list[str] | None, flag("--from", "RUNS", "Take stored runs of 5 or more launches, and launch nothing.")
    ] = None,
    work: Typed,
    options: "LaunchOptions",
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Launch each model on each GPU 5 times, and keep the figures. Earlier saves stay as its history.

    \b
    Examples:
      llmdyno baseline save main --profile trace
      llmdyno baseline save serving --conc 1,32 --isl 1k --osl 256
      llmdyno baseline save main --from nightly-42
    """
    from llmdyno.commands import baseline

    names = work.take_limits(models)
    if sources:
        warn(all_ignored_but(("--from", "--gpu", "--model", "--dry-run"), "--from launches nothing"))
        names += options.models
        raise typer.Exit(baseline.adopt(name, sources, list(options.setup.gpus), names, options.dry_run))
    raise typer.Exit(baseline.measure(name, names, options, work.points()))


@app.command("list")
def list_all(as_json: JsonFlag = False, workspace: WorkspaceOption = None) -> None:
    """List the baselines."""
    from llmdyno.commands import baseline

    baseline.list_all()


@app.command()
def show(name: Name, as_json: JsonFlag = False, workspace: WorkspaceOption = None) -> None:
    """Show a baseline's figures and history."""
    from llmdyno.commands import baseline

    baseline.show(name)


@app.command()
def remove(name: Name, yes: YesFlag = False, as_json: JsonFlag = False, workspace: WorkspaceOption = None) -> None:
    """Remove a baseline and its history."""
    from llmdyno.commands import baseline

    baseline.remove(name, yes)
