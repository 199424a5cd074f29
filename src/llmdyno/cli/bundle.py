from pathlib import Path
from typing import Annotated

import typer

from llmdyno.cli.declare import flag
from llmdyno.cli.options import JsonFlag, WorkspaceOption


def command(
    run: Annotated[str, typer.Argument(metavar="RUN", help="Its folder, id or label.")],
    output: Annotated[
        str | None, flag("--output -o", "FILE", "A .tar.gz or .zip file, or a folder. [default: llmdyno-ID.tar.gz]")
    ] = None,
    traces: Annotated[bool, flag("--traces", None, "Pack its traces too, which may be large.")] = False,
    force: Annotated[bool, flag("--force", None, "Replace the file if it exists.")] = False,
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Pack a run into a small redacted archive, which a colleague can rerun or a bug report can carry.

    \b
    llmdyno bundle .logs/RX_7900_XTX/Qwen_Qwen3-4B/latest
    llmdyno bundle nightly --traces -o slow.zip
    """
    from llmdyno.commands.bundle.bundle import bundle

    bundle(run, Path(output).expanduser() if output else None, traces, force)
