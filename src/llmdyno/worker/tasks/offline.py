"""The offline workloads: warm up, run the prompts as one batch again and again, then take a short trace."""

import json
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..context import Context
from ..gpu_check import check_gpus
from ..offline.base import OfflineDriver, Prompt, Reply, text_of
from ..offline.metrics import Iteration, summarize

TRACE_TOKENS = {"timed": 16, "eager": 4, "rocprof": 16}
OUTPUT_CHARACTERS = 2000
OUTPUTS = 16


def run(
    context: Context,
    worth_timing: Callable[[OfflineDriver, dict[str, Any]], bool] = lambda *_: True,
    after: Callable[[OfflineDriver, dict[str, Any]], None] = lambda *_: None,
) -> None:
    spec = context.spec
    point: dict[str, Any] = spec["points"][0] | {
        "prompts": _open_pictures(spec["points"][0]["prompts"], spec["inputs"])
    }
    prompts, max_tokens = point["prompts"], point["sampling"]["max_tokens"]
    context.record_versions()
    check_gpus(context)
    engine = import_module(f"..offline.{spec['engine']}", __package__).Driver(context, point)
    context.begin(point)
    with context.stage("warm-up"):
        # A whole iteration, since libraries plan anew for each length: after half of one, an H100 read 14% low.
        engine.run(prompts, max_tokens if spec["kind"] == "timed" else min(max_tokens, TRACE_TOKENS["eager"]))
    if spec["kind"] == "timed":
        if not worth_timing(engine, point):
            return
        _measure(context, engine, point)
    if spec["trace"] == "rocprof":
        engine.run(prompts, min(max_tokens, TRACE_TOKENS["rocprof"]))
    elif spec["trace"]:
        _trace(context, engine, point, spec["trace"])
    after(engine, point)


def _open_pictures(prompts: list[Prompt], inputs: dict[str, str]) -> list[Prompt]:
    def picture(name: str) -> Any:
        from PIL import Image, ImageOps

        return ImageOps.exif_transpose(Image.open(inputs[name])).convert("RGB")

    return [[{"image": picture(part["image"])} if "image" in part else part for part in prompt] for prompt in prompts]


def _measure(context: Context, engine: OfflineDriver, point: dict[str, Any]) -> None:
    iterations: list[Iteration] = []
    outputs: list[dict[str, Any]] = []
    with context.window(point) as window:
        while True:
            start = time.monotonic()
            replies = engine.run(point["prompts"], point["sampling"]["max_tokens"])
            end = time.monotonic()
            outputs = outputs or list(map(_output, point["prompts"][:OUTPUTS], replies))
            for reply in replies:
                reply.text = reply.embedding = None  # hours of them would fill the memory
            iterations.append(Iteration(start, end, replies))
            elapsed = end - window["start"]
            if len(iterations) >= point["iterations"] if point["iterations"] else elapsed >= point["duration_s"]:
                break
            context.progress(f"timing: iteration {len(iterations) + 1}, {elapsed:.0f} s")
    metrics, unmeasured, warnings = summarize(iterations, window["seconds"], point["workload"])
    context.report(point, metrics | engine.memory(), unmeasured, warnings, outputs=outputs)
    with (context.point_folder(point) / "samples.jsonl").open("w") as file:
        for number, iteration in enumerate(iterations):
            for index, reply in enumerate(iteration.replies):
                times = {"start": iteration.start, "end": iteration.end, "ttft_s": reply.ttft_s}
                counts = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
                row = {"iteration": number, "prompt": index, **counts, **times, "decode_s": reply.decode_s}
                file.write(json.dumps(row) + "\n")


def _output(prompt: Prompt, reply: Reply) -> dict[str, Any]:
    asked = {"prompt": text_of(prompt)[:OUTPUT_CHARACTERS]}
    if reply.embedding is not None:
        return asked | {"dimensions": len(reply.embedding), "embedding": list(reply.embedding[:32])}
    return asked | {"text": (reply.text or "")[:OUTPUT_CHARACTERS], "output_tokens": reply.output_tokens}


def _trace(context: Context, engine: OfflineDriver, point: dict[str, Any], kind: str) -> None:
    folder = context.point_folder(point) / "traces" / kind
    folder.mkdir(parents=True, exist_ok=True)
    context.emit("progress", text="tracing")
    try:
        with engine.trace(folder):
            engine.run(point["prompts"], min(point["sampling"]["max_tokens"], TRACE_TOKENS[kind]))
    except Exception as error:  # the timed figures are already safe, whatever the profiler does
        traceback.print_exc()
        context.warn("profile-failed", f"The {kind} trace failed: {type(error).__name__}: {str(error)[:300]}")
