"""vLLM's offline API, from 0.11 on. Features are probed for, since releases differ."""

import dataclasses
import gc
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ..context import Context
from ..engines.vllm import Vllm, backend_variable
from ..garbage import no_collections
from ..pictures import picture_size_setting
from ..protocol import Spec
from ..quality.scorer import Scorer
from . import vllm_ocr
from .base import Point, Prompt, Reply, pictures_of, random_token_ids, read_model_json, text_of, without_placeholder
from .vllm_batch import can_pause, one_batch, schedules_in_this_process
from .vllm_scorer import OfflineVllmScorer

# Where releases keep the flags of the server's front end, newest first.
_SERVER_FLAG_MODULES = [f"vllm.entrypoints.{folder}.cli_args" for folder in ("common", "launchers", "openai")]
_SPLIT_BATCH = (
    "This release of vLLM cannot hold its scheduler, so it starts on the first prompt while the others are prepared, "
    "and an iteration is not one batch. Use a newer release, or --env VLLM_ENABLE_V1_MULTIPROCESSING=0."
)


class Driver:
    @staticmethod
    def import_engine(context: Context) -> None:
        """Modules are never garbage. Left in the collector's care, vLLM searches them at each step of its start."""
        with context.stage("import"), no_collections():
            import_module("vllm.engine.arg_utils")
            _ = import_module("vllm").LLM  # which it imports only when asked for
            gc.freeze()

    def __init__(self, context: Context, point: Point) -> None:
        self.point = point
        spec = context.spec
        architectures = read_model_json(spec["model_path"], "config.json").get("architectures") or []
        self.is_ocr = vllm_ocr.ARCHITECTURE in architectures
        reads_pictures = self.is_ocr and any(map(pictures_of, point.prompts))
        self.guards_repeats = reads_pictures and vllm_ocr.use_repeat_guard(context)
        self.import_engine(context)
        import vllm
        from vllm.engine.arg_utils import EngineArgs

        fields = {field.name for field in dataclasses.fields(EngineArgs)}
        flags = self._flags(spec, fields)
        if spec["trace"] in ("timed", "eager"):
            folder = context.point_folder(point.planned) / "traces" / spec["trace"]
            flags += _profiler_flags(fields, folder, shapes=spec["trace"] == "eager")
        if spec["trace"] == "eager" and len(spec["gpus"]) == 1:
            # Nothing is timed, so the engine is spared the start and the end of a process of its own.
            for name, value in Vllm.one_process_variables.items():
                os.environ.setdefault(name, value)
        context.facts(engine_flags=flags)
        with context.stage("engine"):
            self.llm = vllm.LLM(**_keywords(EngineArgs, ["--model", spec["model_path"] or spec["model"], *flags]))
        self.chat = point.chat_template and not (point.is_embedding or point.is_random) and self._has_chat_template()
        self.requests = self._plain_requests()
        context.facts(dtype=str(self.llm.llm_engine.model_config.dtype).removeprefix("torch."), chat_template=self.chat)
        if len(point.prompts) > 1 and not (can_pause(self.llm) or schedules_in_this_process(self.llm)):
            context.warn("split-batch", _SPLIT_BATCH)

    def _flags(self, spec: Spec, fields: set[str]) -> list[str]:
        settings = dict(spec["settings"])
        pictures = [pictures_of(prompt) for prompt in self.point.prompts]
        if any(pictures):
            sizes = [picture.size for of_prompt in pictures for picture in of_prompt]
            settings["pictures"] = max(map(len, pictures))
            settings.update(picture_size_setting(sizes, spec["model_path"]))

        def knows(flag: str) -> bool:
            return flag.removeprefix("--").replace("-", "_") in fields

        engine = Vllm()
        flags = engine.flags_for(settings, knows)
        os.environ.update(backend_variable(settings, knows))
        if self.guards_repeats:
            flags += vllm_ocr.GUARD_FLAGS
        return engine.overlay(flags, spec["args"])

    def _has_chat_template(self) -> bool:
        return bool(getattr(self.llm.get_tokenizer(), "chat_template", None))

    def _plain_requests(self) -> list[Any]:
        """The prompts as `generate` and `embed` take them, with no template."""
        if not self.point.is_random:
            return [text_of(prompt) for prompt in self.point.prompts]
        config = self.llm.llm_engine.model_config
        tokenizer = None if config.skip_tokenizer_init else self.llm.get_tokenizer()
        rows = random_token_ids(self.point.prompts, config.get_vocab_size(), tokenizer)
        return [{"prompt_token_ids": row} for row in rows]

    def run(self, max_tokens: int) -> list[Reply]:
        with one_batch(self.llm):
            return self._run(max_tokens)

    def _run(self, max_tokens: int) -> list[Reply]:
        prompts = self.point.prompts
        if self.point.is_embedding:
            outputs = self.llm.embed(self.requests, use_tqdm=False)
            return [Reply(len(output.prompt_token_ids), embedding=output.outputs.embedding) for output in outputs]

        from vllm import SamplingParams

        extra: dict[str, Any] = {"skip_special_tokens": False} if self.is_ocr else {}
        if self.guards_repeats:
            extra["extra_args"] = vllm_ocr.GUARD_ARGUMENTS
        sampling = SamplingParams(**{**self.point.sampling, "max_tokens": max_tokens, **extra})
        if self.is_ocr and not self.point.is_random:
            outputs = self.llm.generate([vllm_ocr.request(prompt) for prompt in prompts], sampling, use_tqdm=False)
        elif self.chat or any(map(pictures_of, prompts)):
            outputs = self.llm.chat([_conversation(prompt) for prompt in prompts], sampling, use_tqdm=False)
        else:
            outputs = self.llm.generate(self.requests, sampling, use_tqdm=False)
        return [_reply(output) for output in outputs]

    @contextmanager
    def trace(self, folder: Path) -> Iterator[None]:
        self.llm.start_profile()  # the folder was fixed at start-up
        try:
            yield
        finally:
            self.llm.stop_profile()

    @contextmanager
    def watch_steps(self, step_ended: Callable[[], object]) -> Iterator[None]:
        engine_class = type(self.llm.llm_engine)  # `one_batch` replaces the step of the engine itself
        step = engine_class.step

        def watched_step(engine: Any) -> Any:
            outputs = step(engine)
            step_ended()
            return outputs

        engine_class.step = watched_step
        try:
            yield
        finally:
            engine_class.step = step

    def scorer(self) -> Scorer:
        return OfflineVllmScorer(self.llm, self.point.is_embedding)

    def memory(self) -> dict[str, int]:
        """The engine runs in another process, so the host reads the rest from its log."""
        size = getattr(self.llm.llm_engine.vllm_config.cache_config, "kv_cache_memory_bytes", None)
        return {"kv_cache_bytes": size} if size and not self.point.is_embedding else {}


def _keywords(engine_args: Any, flags: list[str]) -> dict[str, Any]:
    """Flags through vLLM's own parser, so that they mean offline what they mean to `vllm serve`."""
    try:
        from vllm.utils.argparse_utils import FlexibleArgumentParser
    except ImportError:
        from vllm.utils import FlexibleArgumentParser

    parser = engine_args.add_cli_args(FlexibleArgumentParser(prog="vllm"))
    if {re.split("[=.]", word)[0].replace("_", "-") for word in flags if word.startswith("--")} - set(
        parser._option_string_actions
    ):
        _accept_server_flags(parser)
    parser.usage = "see 'vllm serve --help=all'"
    parsed = engine_args.from_cli_args(parser.parse_args(flags))
    keywords = {field.name: getattr(parsed, field.name) for field in dataclasses.fields(parsed)}
    return keywords | {"disable_log_stats": False}  # or requests carry no times


def _accept_server_flags(parser: Any) -> None:
    """A model's arguments serve `vllm serve` too, so those of its front end are accepted, and have no effect."""
    for module in _SERVER_FLAG_MODULES:
        with suppress(ImportError, AttributeError):
            import_module(module).FrontendArgs.add_cli_args(parser)
            return


def _profiler_flags(fields: set[str], folder: Path, shapes: bool) -> list[str]:
    """Stacks and the summary table are on by default. They make traces huge and slow to write, so they go."""
    if "profiler_config" not in fields:
        os.environ["VLLM_TORCH_PROFILER_DIR"] = str(folder)
        os.environ["VLLM_TORCH_PROFILER_RECORD_SHAPES"] = str(int(shapes))
        os.environ.setdefault("VLLM_TORCH_PROFILER_WITH_STACK", "0")
        os.environ.setdefault("VLLM_TORCH_PROFILER_DUMP_CUDA_TIME_TOTAL", "0")
        return []
    os.environ.pop("VLLM_TORCH_PROFILER_DIR", None)  # up to 0.15 it would override the flag
    config = {
        "profiler": "torch",
        "torch_profiler_dir": str(folder),
        "torch_profiler_record_shapes": shapes,
        "torch_profiler_with_stack": os.environ.get("VLLM_TORCH_PROFILER_WITH_STACK") == "1",
        "torch_profiler_dump_cuda_time_total": False,
    }
    from vllm.config.profiler import ProfilerConfig

    if "detailed_trace_annotation" in {field.name for field in dataclasses.fields(ProfilerConfig)}:
        config["detailed_trace_annotation"] = True  # attention's lengths, for the roofline
    return ["--profiler-config", json.dumps(config)]


def _conversation(prompt: Prompt) -> list[dict[str, Any]]:
    if not pictures_of(prompt):
        return [{"role": "user", "content": text_of(prompt)}]
    content = [
        {"type": "image_pil", "image_pil": part["image"]}
        if "image" in part
        else {"type": "text", "text": without_placeholder(part["text"])}
        for part in prompt
    ]
    return [{"role": "user", "content": content}]


def _reply(output: Any) -> Reply:
    completion, times = output.outputs[0], output.metrics
    first, last = getattr(times, "first_token_ts", None), getattr(times, "last_token_ts", None)
    return Reply(
        input_tokens=len(output.prompt_token_ids),
        output_tokens=len(completion.token_ids),
        text=completion.text,
        ttft_s=getattr(times, "first_token_latency", None) or None,
        decode_s=last - first if first and last else None,
        cached_tokens=getattr(output, "num_cached_tokens", 0) or 0,
    )
