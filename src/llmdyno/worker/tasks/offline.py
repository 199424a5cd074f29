"""The offline workloads: warm up, run the prompts as one batch again and again, then trace one more."""

import json
import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from .. import rocprof
from ..capture.offline import trace_iteration
from ..context import Context
from ..gpu_check import checking_gpus
from ..head_start import wait_for_turn
from ..offline import driver_of
from ..offline.base import OfflineDriver, Point, Reply, text_of
from ..offline.metrics import Iteration, summarize
from ..offline.transcripts import reading_errors
from ..protocol import OTHER, QUALITY, TRACING, WARM_UP
from ..quality.launch import check, check_embeddings
from ..steady import SHORT_WINDOW, SteadyWatch

TRACE_TOKENS = {"eager": 4, "rocprof": 16}
UNTIMED_WARM_UP_TOKENS = 4
BRIEF_WARM_UP_TOKENS = 32
WARM_WITHIN = 0.01  # how near the first iteration's speed must be to the second's
KEPT_OUTPUTS = 16
KEPT_CHARACTERS = 2000
KEPT_DIMENSIONS = 32


def run(
    context: Context,
    worth_timing: Callable[[OfflineDriver, Point], bool] = lambda *_: True,
    after: Callable[[OfflineDriver], None] = lambda *_: None,
) -> None:
    """The two hooks get the running engine, for tasks that build on this one."""
    spec = context.spec
    driver_class = driver_of(spec["engine"])
    opens_pictures = not getattr(driver_class, "reads_picture_files", False)
    point = Point.of(spec["points"][0], spec["inputs"], opens_pictures)
    context.record_versions()
    with checking_gpus(context):
        if hasattr(driver_class, "import_engine"):
            driver_class.import_engine(context)
    if spec.get("follows"):
        wait_for_turn(context.launch)
    driver: OfflineDriver = driver_class(context, point)
    context.begin(point.planned)
    counter = _StepCounter(context, driver)
    with context.stage(WARM_UP), counter.counting():
        driver.run(_warm_up_tokens(context, point))
    if spec["kind"] == "timed":
        if not worth_timing(driver, point):
            return
        _measure(context, driver, point, counter)
    if spec["trace"]:
        context.spend_on(TRACING)
        _trace(context, driver, point, spec["trace"], counter.steps)
    context.spend_on(QUALITY if spec.get("quality") else OTHER)
    if spec.get("quality") and point.is_embedding:
        vectors = (reply.embedding for reply in driver.run(point.max_tokens))
        check_embeddings(context, [text_of(prompt) for prompt in point.prompts], vectors)
    elif spec.get("quality"):
        check(context, driver.scorer())
    context.spend_on(OTHER)
    after(driver)


class _StepCounter:
    """Counts the engine's steps in an iteration, where the timed trace needs them."""

    def __init__(self, context: Context, driver: OfflineDriver) -> None:
        self.driver = driver
        self.is_needed = context.spec["trace"] == "timed"
        self.steps = 0

    def counting(self) -> AbstractContextManager[None]:
        self.steps = 0
        return self.driver.watch_steps(self._step_ended) if self.is_needed else nullcontext()

    def _step_ended(self) -> None:
        self.steps += 1


def _warms_up_briefly(point: Point) -> bool:
    """Where a whole iteration is long, and the window is free to take one more should the first be unlike the rest."""
    return not (point.iterations or point.is_embedding) and point.max_tokens >= 4 * BRIEF_WARM_UP_TOKENS


def _warm_up_tokens(context: Context, point: Point) -> int:
    if context.spec["kind"] != "timed":
        return min(point.max_tokens, UNTIMED_WARM_UP_TOKENS)
    return BRIEF_WARM_UP_TOKENS if _warms_up_briefly(point) else point.max_tokens


def run_once(driver: OfflineDriver, point: Point) -> Iteration:
    start = time.monotonic()
    replies = driver.run(point.max_tokens)
    return Iteration(start, time.monotonic(), replies)


def _iterations(
    context: Context, driver: OfflineDriver, point: Point, window: dict[str, float], counter: _StepCounter
) -> Iterator[Iteration]:
    """Those that count, without end. After a brief warm-up, the first must prove that it was not one more.

    Some libraries plan anew for each length: after a warm-up of half the tokens, an H100 read 14% low.
    """
    if _warms_up_briefly(point):
        with counter.counting():
            first = run_once(driver, point)
        context.progress("timing: iteration 2")
        second = run_once(driver, point)
        fills_the_window = point.is_finished(1, first.end - window["start"])  # which would then end before the second
        if math.isclose(_speed(first), _speed(second), rel_tol=WARM_WITHIN) and not fills_the_window:
            yield first
        else:
            context.start_window_at(window, second.start)
        yield second
    while True:
        yield run_once(driver, point)


def _measure(context: Context, driver: OfflineDriver, point: Point, counter: _StepCounter) -> None:
    iterations: list[Iteration] = []
    outputs: list[dict[str, Any]] = []
    texts: list[str | None] = []
    watch = SteadyWatch(point.steady) if point.steady and not point.iterations else None
    with context.window(point.planned) as window:
        for iteration in _iterations(context, driver, point, window, counter):
            if not iterations:
                outputs = _sample_outputs(point, iteration.replies)
                texts = [reply.text for reply in iteration.replies]
            for reply in iteration.replies:
                reply.text = reply.embedding = None  # hours of them would fill the memory
            iterations.append(iteration)
            elapsed = iteration.end - window["start"]
            if watch:
                watch.add(_tokens(iteration), iteration.end - iteration.start)
            if point.is_finished(len(iterations), elapsed) or (watch and watch.may_end(elapsed, point.duration_s)):
                break
            context.progress(f"timing: iteration {len(iterations) + 1}, {elapsed:.0f} s")
    metrics, unmeasured, warnings = summarize(iterations, window["seconds"], point.workload)
    if watch:
        warnings += watch.notes(SHORT_WINDOW, f"{window['seconds']:.0f} of {point.duration_s:g} s")
    if point.workload == "image-to-text":
        errors, why_not = reading_errors(point, texts)
        metrics, unmeasured = metrics | errors, unmeasured | why_not
    context.report(point.planned, metrics | driver.memory(), unmeasured, warnings, outputs=outputs)
    _write_samples(context.point_folder(point.planned) / "samples.jsonl", iterations)


def _tokens(iteration: Iteration) -> int:
    """Those that the headline counts: written, or else read."""
    written = sum(reply.output_tokens or 0 for reply in iteration.replies)
    return written or sum(reply.input_tokens for reply in iteration.replies)


def _speed(iteration: Iteration) -> float:
    return _tokens(iteration) / (iteration.end - iteration.start)


def _sample_outputs(point: Point, replies: list[Reply]) -> list[dict[str, Any]]:
    """For the check that a model still writes sense, of which replies to random tokens say nothing."""
    if point.is_random:
        return []
    outputs = []
    for prompt, reply in zip(point.prompts[:KEPT_OUTPUTS], replies, strict=False):
        output: dict[str, Any] = {"prompt": text_of(prompt)[:KEPT_CHARACTERS]}
        if reply.embedding is None:
            output["text"] = (reply.text or "")[:KEPT_CHARACTERS]
            output["output_tokens"] = reply.output_tokens
        else:
            output["dimensions"] = len(reply.embedding)
            output["embedding"] = list(reply.embedding[:KEPT_DIMENSIONS])
        outputs.append(output)
    return outputs


def _write_samples(path: Path, iterations: list[Iteration]) -> None:
    with path.open("w") as file:
        for number, iteration in enumerate(iterations):
            for index, reply in enumerate(iteration.replies):
                sample = {
                    "iteration": number,
                    "prompt": index,
                    "input_tokens": reply.input_tokens,
                    "output_tokens": reply.output_tokens,
                    "start": iteration.start,
                    "end": iteration.end,
                    "ttft_s": reply.ttft_s,
                    "decode_s": reply.decode_s,
                }
                file.write(json.dumps(sample) + "\n")


def _trace(context: Context, driver: OfflineDriver, point: Point, kind: str, steps: int) -> None:
    tokens = min(point.max_tokens, TRACE_TOKENS.get(kind, point.max_tokens))
    if kind == "rocprof":  # which watches this whole process from outside
        with rocprof.window(context.out, point.planned):
            driver.run(tokens)
        return
    folder = context.point_folder(point.planned) / "traces" / kind
    folder.mkdir(parents=True, exist_ok=True)
    context.emit("progress", text="tracing")
    try:
        if kind == "timed":
            trace_iteration(driver, tokens, steps, folder)
        else:
            with driver.trace(folder):
                driver.run(tokens)
    except Exception as error:  # the timed figures are already safe, whatever the profiler does
        traceback.print_exc()
        context.warn("profile-failed", f"The {kind} trace failed: {type(error).__name__}: {str(error)[:300]}")
