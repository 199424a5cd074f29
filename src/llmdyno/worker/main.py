"""The worker's entry:  python <launch>/in supervise | reap | work TASK | shell [COMMAND...]"""

import os
import sys
from importlib import import_module
from pathlib import Path


def main(launch: Path) -> None:
    role, *rest = sys.argv[1:]
    if role == "supervise":
        from .supervisor.launch import Supervisor

        sys.exit(Supervisor(launch).run())
    if role == "reap":
        from .supervisor.watchdog import reap

        reap()
        return
    if role == "shell":
        from .supervisor.launch import take_secrets

        command = rest or ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"]
        os.execvpe(command[0], command, {**os.environ, **take_secrets(launch)[0]})

    from .context import Context, KnownFailure

    context = Context(launch)
    try:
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
    # An engine's threads and exit handlers can hang for good. The supervisor ends whatever is left.
    context.emit("finished", code=code)
    sys.exit(code)
