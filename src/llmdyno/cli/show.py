from typing import Annotated

import typer

from llmdyno.cli.options import JsonFlag, WorkspaceOption


def command(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="A run, a batch, a label, a baseline or a folder [default: latest]."),
    ] = None,
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Print a stored run, batch or label as it ended, with its verdicts.

    It launches nothing and writes nothing. It exits with 0 whatever the verdict; --json has the batch's exit code.

    \b
    Examples:
      llmdyno show                  the latest batch
      llmdyno show nightly --json   each batch with this label
      llmdyno show ~/from-ci        a folder from another machine
    """
    from llmdyno.commands.show import show

    show(name)
