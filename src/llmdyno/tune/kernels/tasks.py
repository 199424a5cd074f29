"""A hot operator's task folder, the command that checks an answer to it, and the user's generator."""

import inspect
import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from llmdyno.errors import EXIT_JOB_FAILED, EXIT_OK, InputError
from llmdyno.execute.batch import Batch
from llmdyno.files import write_atomically, write_json
from llmdyno.orchestrator.session import Conclusion, Session
from llmdyno.plan.job import Job
from llmdyno.report.console import say
from llmdyno.results.store import Run
from llmdyno.tune.bench import JobBench
from llmdyno.tune.folder import read_json
from llmdyno.tune.jobs import Manifest, side_job
from llmdyno.tune.kernels.checks import judge_check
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

To have it gated end to end, give it to `llmdyno tune` as `--kernel candidate.py`.
"""


def write_task(bench: JobBench, operator: str, cases: dict[str, Any], share: float) -> Path:
    task, job = bench.batch.folder / "kernels" / operator, bench.manifest.baseline
    if operator in operators.FUSED:
        source = inspect.getsource(getattr(operators, operator)).replace(f"def {operator}(", "def kernel(")
        imports = "from typing import Any"
    else:
        source = f"def kernel(*args, **keywords):\n    return torch.nn.functional.{operator}(*args, **keywords)\n"
        imports = "import torch"
    workspace = str(bench.session.workspace.root)
    check = shlex.join(["llmdyno", "tune", "--workspace", workspace, "--check", str(task), "--kernel", "candidate.py"])
    about = {"operator": operator, "share": share, "model": job.model, "engine": job.engine, "check": check}
    write_atomically(task / "reference.py", f'{imports}\n\nOPERATOR = "{operator}"\n\n\n{source}')
    write_atomically(task / "README.md", _BRIEF.format(**about, card=job.gpu.product or job.gpu.name))
    write_json(task / TASK, about | {"batch": bench.batch.id, "calls": cases["shown"]})
    return task


def check_job(job: Job, files: list[tuple[str, Path]], cases: dict[str, Any], weigh: bool = False) -> Job:
    """`files` are each candidate's operator and path. With `weigh`, a last point times every operator."""
    points = [{"id": f"{name}-{n}", "order": {"operator": name, **cases[name]}} for n, (name, _) in enumerate(files, 1)]
    inputs = {str(point["id"]): str(path) for point, (_, path) in zip(points, files, strict=True)}
    weighing = {"id": "weights", "order": {"operators": {name: own["shown"] for name, own in cases.items()}}}
    return side_job(job, "kernel_check", [*points, *([weighing] if weigh else [])], inputs)


def report_of(run: Run) -> dict[str, Any]:
    result = run.result
    error = result.failure["evidence"] if result.failure else result.status
    return (result.unknown or {}).get("check") or {"error": error}


def open_task(logs: Path, task: Path) -> tuple[Batch, Manifest, str, dict[str, Any]]:
    """The tuning run that wrote a task, the task's operator, and every operator's cases."""
    about = read_json(task / TASK)
    if not isinstance(about, dict) or not all(isinstance(about.get(key), str) for key in ("batch", "operator")):
        raise InputError(f"--check: {task} is not a task folder.", "A tuning run leaves them in its kernels/ folder.")
    batch, operator = Batch.open(logs, about["batch"]), about["operator"]
    values = (note.get("value") for note in batch.notes)
    if not (cases := next((value for value in values if isinstance(value, dict) and operator in value), None)):
        raise InputError(f"--check: batch {batch.id} recorded no {operator}.", "Leave task.json as it was written.")
    return batch, msgspec.convert(batch.plan.state["manifest"], Manifest), operator, cases


def conclude_check(session: Session) -> Conclusion:
    names, checks = session.batch.plan.state["candidates"], []
    for name, run in zip(names, session.run(), strict=False):
        check = judge_check(report_of(run), session.batch.plan.state["threshold"])
        say(f"{name} {'passes' if check.passed else 'is rejected'}: {check.text}.")
        checks.append({"name": name, "passed": check.passed, "text": check.text})
    passed = len(checks) == len(names) and all(check["passed"] for check in checks)
    return Conclusion({"checks": checks}, exit_code=EXIT_OK if passed else EXIT_JOB_FAILED, report=False)


def generate(bench: JobBench, task: Path, attempt: int, feedback: str, seconds: float) -> Path:
    """Run the user's command on this machine, in the task's folder. Gives the file that it was to write."""
    candidate, log = task / f"attempt-{attempt}.py", task / f"attempt-{attempt}.log"
    candidate.unlink(missing_ok=True)
    write_atomically(task / "feedback.txt", feedback)
    told = {"TASK": task, "CANDIDATE": candidate, "FEEDBACK": task / "feedback.txt", "ATTEMPT": attempt}
    say(f"kernels: asking the generator for {task.name}, attempt {attempt}")
    process = subprocess.Popen(
        bench.manifest.order.kernel_command or "",
        shell=True,
        cwd=task,
        env=os.environ | {f"LLMDYNO_{name}": str(value) for name, value in told.items()},
        stdin=subprocess.DEVNULL,
        stdout=(output := log.open("wb")),
        stderr=output,
        start_new_session=True,
    )
    deadline = time.monotonic() + seconds
    try:
        while process.poll() is None:
            bench.stop_if_asked()
            if time.monotonic() > deadline:
                raise InputError("the generator ran out of time")
            time.sleep(0.05)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        output.close()
        write_atomically(log, bench.session.vault.redactor().mask(log.read_bytes()))
    if process.returncode or not candidate.exists():
        ending = f"ended with code {process.returncode}" if process.returncode else "wrote no $LLMDYNO_CANDIDATE"
        raise InputError(f"the generator {ending}; see {log}")
    return candidate
