"""Run the real command line in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
SHARED = REPOSITORY.parent / "shared"
COMMAND = [sys.executable, "-m", "llmdyno"]


def llmdyno(*arguments, code=0, env=None, cwd=None, timeout=500, **options):
    """Run a command, and check its exit code (None accepts any) and that it shows no traceback of its own."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        **({"stdin": subprocess.DEVNULL} if "input" not in options else {}),
        **options,
    )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def llmdyno_json(command, *arguments, **options):
    return json.loads(llmdyno("--json", command, *arguments, **options).stdout)


def shared_file(relative):
    """A file of the data that lies beside the checkout."""
    if not (path := SHARED / relative).exists():
        missing(f"../shared/{relative}")
    return path


def missing(what):
    """Skip a test that needs something which this machine lacks. CI must have it."""
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")
