from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from llmdyno.cli.declare import flag
from llmdyno.cli.launch_flags import with_launch_flags
from llmdyno.cli.options import JsonFlag, WorkspaceOption
from llmdyno.cli.table_flags import Typed, with_work_flags
from llmdyno.cli.values import choice
from llmdyno.cli.verdict_flags import with_verdict_flags
from llmdyno.errors import InputError

if TYPE_CHECKING:
    from llmdyno.analysis.comparison import Method
    from llmdyno.plan.options import LaunchOptions


@with_launch_flags
@with_work_flags
@with_verdict_flags
def command(
    *,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="MODEL [IMAGE]...", help="A hub id or a folder; images, oldest first.")
    ] = None,
    listed: Annotated[str | None, flag("--images", "FILE", "A file with one image a line.")] = None,
    find: Annotated[
        str, flag("--find", "WHAT", "slow or broken. [default: broken if the last image fails, else slow]")
    ] = "auto",
    method: "Method",
    work: Typed,
    options: "LaunchOptions",
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Find the first slow or broken image in an ordered list.

    Images that do not start are stepped around, and fresh launches confirm the answer.

    \b
    Examples:
      llmdyno bisect Qwen/Qwen3-4B vllm:day-{01..16} --gpu 0
      llmdyno bisect Qwen/Qwen3-4B --images nightlies.txt --metric ttft --budget 6h
    """
    from llmdyno.commands.bisect import FINDS, bisect, read_images

    model, *images = [*options.models, *work.take_limits(words)] or [""]
    if not model or len(options.models) > 1:
        raise InputError("bisect takes one model.", "Name it first, and then the images.")
    if listed:
        images += read_images(Path(listed).expanduser())
    wanted = choice(find, FINDS, "--find") or "auto"
    if options.repeat > 1:  # one launch a side could tell no image from another
        method = method.fixed_at(options.repeat)
    raise typer.Exit(bisect(model, images, options, work.one_point("bisect"), method, wanted))
