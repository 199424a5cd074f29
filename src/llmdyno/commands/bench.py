"""`bench`: load a server that is already running, and keep the result as a run."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from llmdyno import __version__
from llmdyno.config.workspace import Workspace
from llmdyno.errors import EXIT_INTERRUPTED, EXIT_JOB_FAILED, EXIT_OK, HostError, InputError, Notice, notice, suggest
from llmdyno.files import safe_name, write_json
from llmdyno.plan.unused import unused_work_flags
from llmdyno.report.console import json_wanted, print_json, say, warn
from llmdyno.report.serving_tables import show_load, show_trials
from llmdyno.results.doubts import with_doubts
from llmdyno.results.result import FORMAT
from llmdyno.results.store import RESULT, link_newest, new_batch_id
from llmdyno.text import read_text
from llmdyno.worker.load.driver import Hooks, Phase
from llmdyno.worker.load.measure import Outcome, measure
from llmdyno.worker.load.search import measure_point
from llmdyno.worker.load.spec import Load
from llmdyno.worker.load.target import ROUTES, Target, Unreachable, parse_url
from llmdyno.workloads.datasets import load_dataset
from llmdyno.workloads.options import WorkOptions
from llmdyno.workloads.serving import SMOKE, Serving, one_short_wave, serving_point

KEY_VARIABLE = "OPENAI_API_KEY"
_EXIT_CODES = {"ok": EXIT_OK, "failed": EXIT_JOB_FAILED, "interrupted": EXIT_INTERRUPTED}


@dataclass(frozen=True)
class Bench:
    url: str
    work: WorkOptions
    model: str | None = None
    key_file: Path | None = None
    gpu: str = "endpoint"
    gpu_count: int | None = None
    label: str | None = None
    warnings: tuple[Notice, ...] = ()  # about the flags


def bench(request: Bench) -> int:
    workspace = Workspace.find()
    target, endpoint = _target(request)
    if endpoint and request.work.endpoint not in (None, endpoint):
        raise InputError(f"The URL names the {endpoint} endpoint, and a flag another.", "End the URL at /v1.")
    warn([*request.warnings, *unused_work_flags(request.work, [Serving()])])
    work = replace(request.work, endpoint=request.work.endpoint or endpoint)
    dataset = load_dataset(workspace, work.prompts) if work.prompts else None
    if dataset:
        work = replace(work, prompts=dataset.name, endpoint=dataset.endpoint_for(work.endpoint))
    point = (one_short_wave(serving_point(work)) if work.smoke else serving_point(work)).to_json()
    load = replace(Load.of(point), prompts=dataset.prompts if dataset else [])
    try:
        model = request.model or _only_model(target)
        with _hooks() as hooks:
            outcome, trials = measure_point(point, load, lambda trial: measure(target, model, trial, hooks))
    except Unreachable as error:
        raise HostError(f"Cannot reach {target.url}: {error}.", "Is the server up, and the URL right?") from None
    result = _result(request, target, model, point, outcome)
    if request.work.smoke:
        result["warnings"].append(SMOKE)
    if trials:
        result["trials"] = trials
    folder = _keep(workspace, result, outcome)
    if json_wanted():
        print_json(result | {"dir": folder and str(folder)})
    else:
        show_trials(trials)
        show_load(result["metrics"])
    warn(result["warnings"])
    if result["failure"]:
        say(result["failure"]["advice"], "red")
    if folder:
        say(f"Run {result['id']} is in {folder}")
    return _EXIT_CODES[result["status"]]


def _target(request: Bench) -> tuple[Target, str | None]:
    key = (read_text(request.key_file) if request.key_file else os.environ.get(KEY_VARIABLE, "")).strip()
    if not (key.isascii() and key.isprintable()) or (request.key_file and not key):
        raise InputError(f"{request.key_file or KEY_VARIABLE} does not hold a key.", "A key is one line of plain text.")
    try:
        return parse_url(request.url, key)
    except ValueError as error:
        hint = f"Write it as http://127.0.0.1:8000. A key goes in {KEY_VARIABLE} or --key-file."
        raise InputError(f"The URL cannot be used: {error}.", hint) from None


def _only_model(target: Target) -> str:
    status, _ = target.call("GET", f"{target.api}/models")
    if len(models := target.models()) == 1:
        return models[0]
    if models:
        raise InputError(
            f"{target.url} serves {len(models)} models.", f"Name one with --model: {', '.join(models[:10])}."
        )
    hint = _advice(target, "", status) if status in (401, 403) else "Name the model with --model."
    raise InputError(f"{target.url}/models lists no model (HTTP {status}).", hint)


@contextmanager
def _hooks() -> Iterator[Hooks]:
    """Ctrl-C ends the load, and keeps what was measured. A second one ends the command."""
    stop, live = threading.Event(), sys.stderr.isatty()

    def interrupt(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    def progress(phase: Phase) -> None:
        if live:
            print(f"\r{phase.progress}\033[K", end="", file=sys.stderr, flush=True)

    earlier = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield Hooks(stop.is_set, progress)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if live:
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def _result(request: Bench, target: Target, model: str, point: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
    status = "interrupted" if outcome.timed.stopped else "ok" if outcome.metrics["completed"] else "failed"
    failure = None
    if status == "failed" and outcome.timed.samples:
        first = outcome.timed.samples[0]
        advice = _advice(target, model, first.status, outcome.load.endpoint)
        failure = {"cause": "unknown", "evidence": first.error, "advice": advice}
    warnings = with_doubts(notice(**warning) for warning in outcome.warnings)
    figures = {"metrics": outcome.metrics, "unmeasured": outcome.unmeasured, "warnings": warnings}
    batch = new_batch_id()
    return {
        "format": FORMAT,
        "id": batch,
        "batch": None,
        "label": request.label,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "gpu": request.gpu,
        "model": model,
        "status": status,
        "engine": None,
        "point": point,
        **figures,
        "failure": failure,
        "launches": [{"index": 1, "kind": "timed", "status": status, "dir": ".", **figures, "window": outcome.window}],
        "outputs": outcome.outputs,
        "setup": {"url": target.url, "settings": {}, "seed": outcome.load.seed, "versions": {"llmdyno": __version__}},
        "hardware": {"gpus": [{"name": request.gpu}] * (request.gpu_count or 0)},
    }


def _advice(target: Target, model: str, status: int, endpoint: str = "completions") -> str:
    if status in (401, 403):
        return f"The server wants {'another' if target.key else 'a'} key. Put it in {KEY_VARIABLE} or --key-file."
    if status in (400, 404) and (models := target.models()) and model not in models:
        return f"The server has no model '{model}'. {suggest(model, models)}"
    if status in (404, 405):
        instead = {"completions": "try --chat", "chat": "try text prompts without --chat"}.get(endpoint, "the model")
        return f"The server lacks {target.url}{ROUTES[endpoint]}. Check the URL, or {instead}."
    return "No request completed. The warning above quotes the server; its own log may say more."


def _keep(workspace: Workspace, result: dict[str, Any], outcome: Outcome) -> Path | None:
    folder = workspace.logs / safe_name(result["gpu"]) / safe_name(result["model"]) / result["id"]
    try:
        folder.mkdir(parents=True)
        with (folder / "samples.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(outcome.sample_lines())
        write_json(folder / RESULT, result)
    except OSError as error:  # the figures are still worth showing
        result["warnings"].append(notice("not-stored", f"The run could not be stored in {folder}: {error.strerror}."))
        return None
    link_newest(folder)
    return folder
