import os
from typing import Annotated

import typer

from llmdyno.cli.launch_flags import choice, flag
from llmdyno.cli.options import JsonFlag, WorkspaceOption


def command(
    gpu: Annotated[list[str] | None, flag("--gpu", "NAME", "Check this GPU alone, or cpu. Repeatable.")] = None,
    runtime: Annotated[str | None, flag("--runtime", "NAME", "Check for this runtime.")] = None,
    python: Annotated[str | None, flag("--python", "PATH", "The engine's Python, for --runtime local.")] = None,
    engine: Annotated[str | None, flag("--engine", "NAME", "Check for this engine.")] = None,
    docker_image: Annotated[str | None, flag("--docker-image", "IMAGE", "Check this image's targets.")] = None,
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
    from llmdyno.worker.engines import ENGINES

    options = LaunchOptions(
        gpus=tuple(gpu or ()),
        runtime=choice(runtime, tuple(RUNTIMES), "--runtime"),
        python=os.path.abspath(os.path.expanduser(python)) if python and "/" in python else python,
        engine=choice(engine, tuple(ENGINES), "--engine"),
        image=docker_image or None,
    )
    raise typer.Exit(doctor(options, as_json))
