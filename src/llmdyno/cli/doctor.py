from typing import Annotated

import typer

from llmdyno.cli.declare import flag
from llmdyno.cli.options import JsonFlag, WorkspaceOption
from llmdyno.cli.values import choice, python_path


def command(
    gpu: Annotated[list[str] | None, flag("--gpu", "NAME", "Check this GPU alone, or cpu. Repeatable.")] = None,
    runtime: Annotated[str | None, flag("--runtime", "NAME", "Check for this runtime.")] = None,
    python: Annotated[str | None, flag("--python", "PATH", "The engine's Python, for --runtime local.")] = None,
    engine: Annotated[str | None, flag("--engine", "NAME", "Check for this engine.")] = None,
    image: Annotated[str | None, flag("--image --docker-image", "IMAGE", "Check this image's targets.")] = None,
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Check the driver, the device nodes, Docker, the images, the disks, tokens and variables, each with its fix.

    It changes nothing, starts nothing and needs no network. It exits 3 if a check fails.

    \b
    llmdyno doctor
    llmdyno doctor --docker-image rocm/vllm:latest
    """
    from llmdyno.commands.examine import doctor
    from llmdyno.config.runtimes import RUNTIMES
    from llmdyno.plan.options import LaunchOptions
    from llmdyno.plan.setup import Setup
    from llmdyno.worker.engines import ENGINES

    setup = Setup.of(
        "the command line",
        gpus=tuple(gpu or ()),
        runtime=choice(runtime, tuple(RUNTIMES), "--runtime"),
        python=python_path(python),
        engine=choice(engine, tuple(ENGINES), "--engine"),
        image=image or None,
    )
    raise typer.Exit(doctor(LaunchOptions(setup), as_json))
