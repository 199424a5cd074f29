"""A launch of `tune`: the ordinary timed job, which ends early if it is weak, and is then scored for quality."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..context import Context
from ..engines import engine_named
from ..kernels import cases, quality
from ..load.measure import measure
from ..load.spec import Load
from ..offline.base import OfflineDriver, Point
from ..offline.metrics import summarize
from ..quality.launch import was_recorded
from ..server import Server
from . import offline, serving

QUALITY = "quality.json"
CONFIG_TIMEOUT_S = 90
Figures = tuple[dict[str, Any], dict[str, str]]


def run(context: Context) -> None:
    if engine_named(context.spec["engine"]).serves:
        _run_server(context)
    else:
        offline.run(context, partial(_engine_is_worth_timing, context), partial(_score_engine, context))


def _run_server(context: Context) -> None:
    servers: list[Server] = []

    def after(server: Server, model: str) -> None:
        servers.append(server)
        _score_server(context, server, model)

    _fork_where_known_to_work(context)
    serving.run(context, partial(_server_is_worth_timing, context), after)
    if servers and context.spec["kind"] == "timed" and context.spec["points"][0].get("tell_config"):
        _print_config(context, servers[0])


def _fork_where_known_to_work(context: Context) -> None:
    """A trial's start-up is no figure, so its server may start in the quickest way. The job's own variables win."""
    if [gpu["vendor"] for gpu in context.spec["gpus"]] == ["nvidia"]:
        for name, value in engine_named(context.spec["engine"]).fork_variables.items():
            os.environ.setdefault(name, value)


def _print_config(context: Context, server: Server) -> None:
    """Once the server has gone: a second process on the card could upset its sizing of the KV cache."""
    command = server.engine.config_command(server.command)
    if command:
        context.spend_on("reading the settings")
        context.emit("progress", text="reading the engine's settings")
        with suppress(OSError, subprocess.TimeoutExpired):  # the log tells some of them too
            subprocess.run(command, env=server.env, stdin=subprocess.DEVNULL, timeout=CONFIG_TIMEOUT_S, check=False)


def _is_worth_timing(context: Context, time_wave: Callable[[int], Figures]) -> bool:
    """A first wave may be slow from compiling, so only two weak ones end the trial."""
    point = context.spec["points"][0]
    weak = point.get("weak")
    if not weak:
        return True
    context.begin(point)
    for number in (1, 2):
        context.emit("progress", text="a first wave")
        metrics, unmeasured = time_wave(number)
        figure = metrics.get(weak["metric"])
        if not figure or (figure >= weak["figure"]) == weak["higher_is_better"]:
            return True
    message = "This trial ended after two waves of requests, since it was far behind the best. Its figures are rough."
    context.report(point, metrics, unmeasured, [{"code": "ended-early", "message": message}])
    return False


def _server_is_worth_timing(context: Context, server: Server, model: str) -> bool:
    point, inputs = context.spec["points"][0], context.spec["inputs"]

    def time_wave(number: int) -> Figures:
        prompts = json.loads(Path(inputs[point["dataset"]]).read_bytes()) if "dataset" in point else []
        wave = replace(Load.of(point), prompts=prompts[::-1], requests=point["conc"], duration=None, warmup=0)
        outcome = measure(server.target, model, replace(wave, seed=wave.seed + number))
        point["warmup"] = 0  # this wave warmed the server up
        return outcome.metrics, outcome.unmeasured

    return _is_worth_timing(context, time_wave)


def _engine_is_worth_timing(context: Context, driver: OfflineDriver, point: Point) -> bool:
    def time_wave(_number: int) -> Figures:
        iteration = offline.run_once(driver, point)
        return summarize([iteration], iteration.end - iteration.start, point.workload)[:2]

    return _is_worth_timing(context, time_wave)


def _score_server(context: Context, server: Server, model: str) -> None:
    command = context.spec["points"][0].get("evaluation")
    if command and context.spec["kind"] == "timed":
        _keep(context, partial(quality.evaluate, command, server.target, model))
    else:
        _keep(context, partial(quality.of_server, server.target, model))


def _score_engine(context: Context, driver: OfflineDriver) -> None:
    _keep(context, partial(quality.of_engine, driver))


def _keep(context: Context, score: Callable[[], dict[str, Any]]) -> None:
    """In a survey it is run for its shapes: they differ from the workload's, and no candidate is shown them."""
    if was_recorded(context):  # the quality check has run, and says more
        return
    if context.spec["points"][0].get("unscored"):
        return
    context.emit("progress", text="scoring quality")
    scores = score()
    if context.spec["kind"] == "timed":
        (context.point_folder(context.spec["points"][0]) / QUALITY).write_text(json.dumps(scores))
    else:
        time.sleep(3 * cases.SAVE_PERIOD_S)
