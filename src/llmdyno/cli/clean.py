from typing import Annotated

import typer

from llmdyno.cli.declare import flag
from llmdyno.cli.options import JsonFlag, WorkspaceOption, YesFlag
from llmdyno.cli.values import seconds


def command(
    keep: Annotated[
        int | None, flag("--keep", "N", "Remove all but the newest N runs of each GPU, model and point.", min=0)
    ] = None,
    older_than: Annotated[
        str | None, flag("--older-than", "TIME", "Remove only what is older than this, such as 14d.")
    ] = None,
    traces_only: Annotated[bool, flag("--traces-only", None, "Remove old runs' traces, and nothing else.")] = False,
    caches: Annotated[bool, flag("--caches", None, "Remove compile caches, weights and images of any age.")] = False,
    free: Annotated[str | None, flag("--free", "SIZE", "Stop once this much is freed, such as 50g.")] = None,
    dry_run: Annotated[bool, flag("--dry-run", None, "Show, and do not ask.")] = False,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show the space that runs, caches and pulled images take, and free what is old: traces first, baselines never.

    With no flag, that is the traces of all but the newest 3 runs, and caches that have lain unused for 30 days.

    \b
    llmdyno clean
    llmdyno clean --keep 5 --older-than 14d --yes
    llmdyno clean --keep 1 --free 50g
    """
    from llmdyno.commands.clean.clean import clean
    from llmdyno.commands.clean.item import Rule
    from llmdyno.errors import InputError
    from llmdyno.units import parse_size

    if older_than and older_than.strip().replace(".", "").isdigit() and older_than.strip("0. "):
        # Elsewhere a bare number is seconds, and here it would remove everything.
        raise InputError(f"--older-than {older_than} has no unit.", f"For days, write {older_than.strip()}d.")
    if traces_only and caches:
        raise InputError("--traces-only and --caches exclude each other.", "Give one of the two.")
    rule = Rule(keep, seconds(older_than, "--older-than", zero=True), traces_only, caches)
    raise typer.Exit(clean(rule, parse_size(free, "--free") if free else None, yes, dry_run))
