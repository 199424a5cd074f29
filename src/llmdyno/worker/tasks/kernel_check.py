"""Checks candidate kernels, each in a process of its own. A point holds one request to `kernels.check`."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

from ..context import Context

CHECK_SECONDS = 300


def run(context: Context) -> None:
    context.record_versions()
    for point in context.spec["points"]:
        context.begin(point)
        context.emit("progress", text=f"checking {point['id']}")
        context.report(point, {}, check=_check(context, point))


def _check(context: Context, point: dict[str, Any]) -> dict[str, Any]:
    spec, own = context.spec, context.launch / "in"
    request = point["order"] | {"device": "cpu" if spec["gpus"][0]["vendor"] == "cpu" else "cuda"}
    if point["id"] in spec["inputs"]:
        request["file"] = spec["inputs"][point["id"]]
    request_file = own / f"{point['id']}-request.json"
    report_file = own / f"{point['id']}-report.json"
    request_file.write_text(json.dumps(request))
    command = [sys.executable, "-m", f"{__name__.partition('.')[0]}.kernels.check", str(request_file), str(report_file)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(own)]))}
    try:
        code = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, timeout=CHECK_SECONDS).returncode
        trouble = f"its process ended with code {code}"
    except subprocess.TimeoutExpired:
        trouble = f"it did not finish in {CHECK_SECONDS} s"
    with suppress(OSError, ValueError):
        return json.loads(report_file.read_text())
    return {"error": trouble}
