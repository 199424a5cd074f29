"""A hot operator's task folder, and the user's generator, which answers it."""

import inspect
import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from llmdyno.errors import InputError
from llmdyno.files import write_atomically, write_json
from llmdyno.report.console import say
from llmdyno.tune.kernels.checks import Cases
from llmdyno.tune.launcher import BatchLauncher
from llmdyno.worker.kernels import operators

TASK = "task.json"
_BRIEF = """# Make `{operator}` faster

It takes about {share:.0%} of the recorded operators' time, in {model} under {engine} on {card}.

- `reference.py` defines it. Copy that file to `candidate.py`, and rewrite `kernel`, in Triton or otherwise.
- `task.json` has its commonest calls: shapes, strides, types and counts.
- Check an answer in the job's own image and on its card. The exit code is 0 if it is right and faster alone.

      {check}

It is also tried on shapes that are not listed, so handle any, or fall back on the reference. Leave the inputs
unchanged. Do not wait for the GPU: an engine captures the call in a graph.

To have it tried end to end, give it to `llmdyno tune` as `--kernel candidate.py`.
"""


def write_task(launcher: BatchLauncher, operator: str, cases: Cases, share: float) -> Path:
    task, job = launcher.batch.folder / "kernels" / operator, launcher.manifest.baseline
    if operator in operators.FUSED:
        source = inspect.getsource(getattr(operators, operator)).replace(f"def {operator}(", "def kernel(")
        imports = "from typing import Any"
    else:
        source = f"def kernel(*args, **keywords):\n    return torch.nn.functional.{operator}(*args, **keywords)\n"
        imports = "import torch"
    workspace = str(launcher.session.workspace.root)
    check = shlex.join(["llmdyno", "tune", "--workspace", workspace, "--check", str(task), "--kernel", "candidate.py"])
    about = {"operator": operator, "share": share, "model": job.model, "engine": job.engine, "check": check}
    write_atomically(task / "reference.py", f'{imports}\n\nOPERATOR = "{operator}"\n\n\n{source}')
    write_atomically(task / "README.md", _BRIEF.format(**about, card=job.gpu.product or job.gpu.name))
    write_json(task / TASK, about | {"batch": launcher.batch.id, "calls": cases["shown"]})
    return task


def generate(launcher: BatchLauncher, task: Path, attempt: int, feedback: str, seconds: float) -> Path:
    """Run the user's command on this machine, in the task's folder. Gives the file that it was to write."""
    candidate, log = task / f"attempt-{attempt}.py", task / f"attempt-{attempt}.log"
    candidate.unlink(missing_ok=True)
    write_atomically(task / "feedback.txt", feedback)
    told = {"TASK": task, "CANDIDATE": candidate, "FEEDBACK": task / "feedback.txt", "ATTEMPT": attempt}
    say(f"kernels: asking the generator for {task.name}, attempt {attempt}")
    output = log.open("wb")
    process = subprocess.Popen(
        launcher.manifest.options.kernel_command or "",
        shell=True,
        cwd=task,
        env=os.environ | {f"LLMDYNO_{name}": str(value) for name, value in told.items()},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    deadline = time.monotonic() + seconds
    try:
        while process.poll() is None:
            launcher.stop_if_asked()
            if time.monotonic() > deadline:
                raise InputError("the generator ran out of time")
            time.sleep(0.05)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        output.close()
        write_atomically(log, launcher.session.vault.redactor().mask(log.read_bytes()))
    if process.returncode or not candidate.exists():
        ending = f"ended with code {process.returncode}" if process.returncode else "wrote no $LLMDYNO_CANDIDATE"
        raise InputError(f"the generator {ending}; see {log}")
    return candidate
