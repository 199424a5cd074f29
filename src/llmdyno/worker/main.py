"""The worker's entry:  python <launch>/in supervise | reap | work TASK | shell [COMMAND...]"""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path


def _drop_closed_folders_from_path() -> None:
    """With one there, such as an image's /root/.cargo/bin, a program that is merely absent gives PermissionError.

    PyTorch looks for nvcc even on AMD, and expects only FileNotFoundError.
    """
    kept = []
    for folder in os.get_exec_path():
        try:
            os.stat(os.path.join(folder, "."))
        except PermissionError:
            continue
        except OSError:
            pass  # the job may yet make it
        kept.append(folder)
    os.environ["PATH"] = os.pathsep.join(kept)


def main(launch: Path) -> None:
    role, *rest = sys.argv[1:]
    if role in ("supervise", "shell"):
        _drop_closed_folders_from_path()
    if role == "supervise":
        from .supervisor.launch import Supervisor

        sys.exit(Supervisor(launch).run())
    if role == "reap":
        from .supervisor.watchdog import reap

        reap()
        return
    if role == "shell":
        from .compile_cache import enter_cache
        from .protocol import read_spec
        from .supervisor.launch import take_secrets
        from .workspace_links import link_workspace

        link_workspace()
        os.set_inheritable(enter_cache(Path(read_spec(launch)["cache"])), True)
        command = rest or ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"]
        os.execvpe(command[0], command, {**os.environ, **take_secrets(launch)[0]})

    from .context import Context, KnownFailure
    from .protocol import EXITING

    context = Context(launch)
    try:
        if context.spec.get("quantised_path"):
            from .quantize.copies import use_quantised_copy

            use_quantised_copy(context)
        if not context.spec["script"]:
            from .kernels.activation import activate

            activate(context)
        import_module(f"{__package__}.tasks.{rest[0]}").run(context)
    except KnownFailure as failure:
        context.emit("failure", cause=failure.cause, evidence=failure.evidence, advice=failure.advice)
        sys.exit(f"llmdyno: {failure.evidence}")
    except Exception:
        sys.excepthook(*sys.exc_info())
        code = 1
    else:
        code = 0
    context.spend_on(EXITING)
    # An engine's threads and exit handlers can hang for good. The supervisor ends whatever is left.
    context.emit("finished", code=code)
    gc.freeze()  # or Python spends seconds on searching the engine's modules for garbage. Exit handlers still run.
    sys.exit(code)
