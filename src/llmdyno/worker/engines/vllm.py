"""vLLM."""

import json
import os
import re
from collections.abc import Container, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..quantize.schemes import BY_ENGINE, BY_QUARK
from . import vllm_config, vllm_old_flags, vllm_quantisation
from .base import TORCH_INDEX, Engine, InstallWay, KernelPlugin, Knows, RunningConfig, ServerSpec, current_release
from .flags import Settings, abbreviations, expert_parallel, speculation, whole_number
from .release import Release, Releases
from .vllm_pictures import CAME_WITH_SIZES, LIMIT_FLAG, is_switched_off, merged_limits, picture_flags

if TYPE_CHECKING:
    from ..load.target import Target
    from ..quality.scorer import Scorer

VERSION = "0.32.0"  # the one that CI runs, from tests/support/build/vllm_cpu_env.sh
_STEP_LENGTHS = "--profiler-config.detailed_trace_annotation"  # a trace then has the contexts of each step
CPU_KV_BYTES = 2 * 2**30
ROCM_INDEX = "https://wheels.vllm.ai/rocm/"
CPU_WHEEL = "https://github.com/vllm-project/vllm/releases/download/v{0}/vllm-{0}+cpu-cp38-abi3-manylinux_2_34_{1}.whl"

# From vLLM's release notes. Only classes that an older release cannot run through its Transformers fallback either.
_FIRST_RELEASE = {
    "GptOssForCausalLM": "0.10.0",
    "Qwen3NextForCausalLM": "0.10.2",
    "Qwen3VLForConditionalGeneration": "0.11.0",
    "Qwen3VLMoeForConditionalGeneration": "0.11.0",
    "DeepseekOCRForCausalLM": "0.11.1",
    "Qwen3_5ForConditionalGeneration": "0.17.0",
    "Qwen3_5MoeForConditionalGeneration": "0.17.0",
    "Gemma4ForConditionalGeneration": "0.19.0",
}
BACKEND_FLAG = "--attention-backend"
_FIRST_RELEASE_OF_FLAG = {CAME_WITH_SIZES: "0.11.1", BACKEND_FLAG: "0.13.0"}
_EXIT_VARIABLE = "VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS"
_NO_FULL_GRAPHS = re.compile(r"(?i:cudagraph.mode\W+(piecewise|none))|(^| )(-O|--optimization.level)[ =]?[01]\b")
_FLAGS_THAT_CHANGE_THE_CLASS = ("--model-impl", "--hf-overrides", "--hf-config-path")
# A tag with another ending may be a preview, built to bring a model early.
_OFFICIAL_IMAGE = r"(?:docker\.io/)?vllm/vllm-openai[\w-]*:v(\d+\.\d+\.\d+)(?:-(?:cu\d+|x86_64|aarch64))*"


class Vllm(Engine):
    name = "vllm"
    title = "vLLM"

    serves = True
    has_profiler = True
    listens_on_socket = True
    runs_offline = True
    splits_over_gpus = True
    takes_recipes = True
    takes_kernels = True
    has_memory_model = True
    loads_fp8 = True
    quantisers = {"fp8": BY_ENGINE, "int8": BY_QUARK, "mxfp4": BY_QUARK}
    follows_card_table = True
    replicas_share_experts = True
    negates_switches = True
    picks_kernels_by_amdsmi = True
    kernel_plugin = KernelPlugin("vllm.general_plugins", "in_vllm:register", "VLLM_PLUGINS")
    weight_formats = ("safetensors", "pytorch")
    offload_backends = ("vllm-native", "vllm-simple")

    images = {
        "amd": f"vllm/vllm-openai-rocm:v{VERSION}",
        "nvidia": f"vllm/vllm-openai:v{VERSION}",
        "cpu": f"vllm/vllm-openai-cpu:v{VERSION}",
    }
    pinned_release = VERSION
    known_releases = Releases.parse("0.11 to 0.35")
    package = "vllm"

    size_flags = {
        "tp": "--tensor-parallel-size",
        "pp": "--pipeline-parallel-size",
        "dcp": "--decode-context-parallel-size",
        "pcp": "--prefill-context-parallel-size",
    }
    valued_flags = {
        "max_model_len": "--max-model-len",
        "gpu_memory_utilization": "--gpu-memory-utilization",
        "attention_backend": BACKEND_FLAG,
        "dtype": "--dtype",
        "kv_cache_dtype": "--kv-cache-dtype",
        "kv_cache_memory_bytes": "--kv-cache-memory-bytes",
        "max_num_seqs": "--max-num-seqs",
        "max_num_batched_tokens": "--max-num-batched-tokens",
        "seed": "--seed",
    }
    switch_flags = {
        "cache_report": "--enable-prompt-tokens-details",
        "eager": "--enforce-eager",
        "trust_remote_code": "--trust-remote-code",
    }
    other_flags = {
        "--data-parallel-size": "dp_attention",
        "--enable-expert-parallel": "ep",
        "--enable-prefix-caching": "prefix_caching",
    }
    flag_groups = {
        "kv_offload_gb": ("--kv-offloading-size",),
        "speculation": ("--speculative-config",),
        "embedding": ("--runner",),
    }
    aliases = {
        "-tp": "--tensor-parallel-size",
        "-pp": "--pipeline-parallel-size",
        "-dp": "--data-parallel-size",
        "-dpl": "--data-parallel-size-local",
        "-ep": "--enable-expert-parallel",
        "-dcp": "--decode-context-parallel-size",
        "-pcp": "--prefill-context-parallel-size",
        "-sc": "--speculative-config",
        "-cc": "--compilation-config",
        "-ac": "--attention-config",
        "-q": "--quantization",
        **abbreviations(
            *("--tensor-parallel-size", "--pipeline-parallel-size", "--max-model-len", "--gpu-memory-utilization"),
            *("--max-num-seqs", "--max-num-batched-tokens"),
        ),
    }
    programs = (
        ("vllm", "serve"),
        ("-m", "vllm.entrypoints.openai.api_server"),
        ("-m", "vllm.entrypoints.cli.main", "serve"),
    )
    config_flag = "--config"
    random_weight_flags = ("--load-format", "dummy")
    tool_call_flags = ("--enable-auto-tool-choice", "--tool-call-parser", "NAME")

    variable_prefixes = ("VLLM_",)
    # A job is on one machine, so its processes need no interface but loopback.
    fixed_variables = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    cache_variables = {"VLLM_CACHE_ROOT": "vllm"}
    one_process_variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    fork_variables = {"VLLM_WORKER_MULTIPROC_METHOD": "fork"}  # as its offline API does
    cpu_cache_variable = "VLLM_CPU_KVCACHE_SPACE"
    moe_config_variable = "VLLM_TUNED_CONFIG_FOLDER"
    key_variable = "VLLM_API_KEY"

    help_flag = "--help=all"
    flag_files = {
        "--profiler-config": "config/profiler.py",
        _STEP_LENGTHS: "config/profiler.py",
        CAME_WITH_SIZES: "config/vllm.py",
        BACKEND_FLAG: "config/attention.py",
    }
    metric_names = {
        "vllm:kv_cache_usage_perc": "kv",
        "vllm:gpu_cache_usage_perc": "kv",
        "vllm:num_requests_waiting": "waiting",
        "vllm:num_requests_running": "running",
        "vllm:num_preemptions": "preemptions",
        "vllm:prefix_cache_queries": "cache_queries",
        "vllm:prefix_cache_hits": "cache_hits",
        "vllm:spec_decode_num_drafts": "drafts",
        "vllm:spec_decode_num_draft_tokens": "draft_tokens",
        "vllm:spec_decode_num_accepted_tokens": "accepted_tokens",
    }

    stage_patterns = {
        "weights": r"Model loading took [\d.]+ Gi?B(?: memory)? and ([\d.]+) seconds",
        "weights read": r"Loading weights took ([\d.]+) seconds",
        "compile": r"torch\.compile t(?:akes|ook) ([\d.]+) s in total",
        "graph capture": r"Graph capturing finished in (\d+) secs",
        "cache and warm-up": r"init engine \(profile, create kv cache, warmup model\) took ([\d.]+) s",
    }
    memory_patterns = {
        "weight_bytes": r"Model loading took ([\d.]+) Gi?B",
        "kv_cache_bytes": r"Available KV cache memory: ([\d.]+) GiB",
        "kv_cache_tokens": r"KV cache size: ([\d,]+) tokens",
    }
    unknown_variable_pattern = r"Unknown vLLM environment variable detected: (\w+)"

    def release_of(self, image: str | None) -> Release | None:
        tag = re.fullmatch(_OFFICIAL_IMAGE, (image or "").partition("@")[0])
        if tag is None:
            return None
        return Release.parse(tag[1])

    def cannot_load(
        self, image: str | None, architectures: Sequence[str], args: Sequence[str] = (), release: Release | None = None
    ) -> str | None:
        release = release or self.release_of(image)
        if release is None or any(self.flag_name(word) in _FLAGS_THAT_CHANGE_THE_CLASS for word in args):
            return None
        needed = [_FIRST_RELEASE.get(name) for name in architectures]
        if needed and all(release.surely_before(first) for first in needed):
            return f"{architectures[0]} came with vLLM {needed[0]}, so {image or release} lacks it; {_newer_one(image)}"
        return None

    def too_old_for_recipe(
        self, image: str | None, needed_release: str | None, release: Release | None = None
    ) -> str | None:
        release = release or self.release_of(image)
        if release and release.surely_before(needed_release):
            return f"its recipe needs vLLM {needed_release}, and {image or release} is older; {_newer_one(image)}"
        return None

    def install_ways(self, vendor: str) -> list[InstallWay]:
        if vendor == "cpu":
            wheel = CPU_WHEEL.format(VERSION, os.uname().machine)
            return [InstallWay("vLLM's CPU wheel", [[wheel, "--extra-index-url", TORCH_INDEX.format("cpu")]])]
        if vendor == "amd":
            # PyPI's vllm is for CUDA, and pip would take it whenever its version is the higher.
            engine_alone = ["--no-deps", "vllm", "--index-url", ROCM_INDEX]
            its_dependencies = ["vllm", "--extra-index-url", ROCM_INDEX]
            return [InstallWay("vLLM's ROCm wheels (Python 3.12)", [engine_alone, its_dependencies])]
        return [InstallWay("PyPI's build", [[f"vllm=={VERSION}"]])]

    def variables_for(self, settings: Settings) -> dict[str, str]:
        is_simple = settings.get("kv_offload_backend") == "vllm-simple"
        return {"VLLM_USE_SIMPLE_KV_OFFLOAD": "1"} if is_simple else {}

    def flags_for(self, settings: Settings, knows: Knows = current_release) -> list[str]:
        """Those that `vllm serve` and `EngineArgs` share."""
        if backend_variable(settings, knows):
            settings = {**settings, "attention_backend": None}
        flags = super().flags_for(settings, knows)
        if settings.get("dp_attention") and "--tensor-parallel-size" in flags:
            # Each GPU is then a rank of its own for attention, and only the experts span them all.
            flags[flags.index("--tensor-parallel-size")] = "--data-parallel-size"
        if expert_parallel(settings) > 1:
            flags.append("--enable-expert-parallel")
        if settings.get("prefix_caching"):
            flags.append("--enable-prefix-caching")
        elif settings.get("prefix_caching") is not None:
            flags.append("--no-enable-prefix-caching")
        if settings.get("kv_offload_gb"):  # it takes GiB, for all of a replica's ranks
            replicas = (settings.get("tp") or 1) if settings.get("dp_attention") else 1
            flags += ["--kv-offloading-size", f"{settings['kv_offload_gb'] * 1e9 / 2**30 / replicas:.2f}"]
        if settings.get("embedding"):
            flags += ["--runner", "pooling"]
        draft = speculation(settings)
        if draft:
            config = {"method": draft.method, "num_speculative_tokens": draft.tokens}
            if draft.method == "ngram":
                config["prompt_lookup_max"] = 4
            flags += ["--speculative-config", _compact_json(config)]
        return flags + picture_flags(settings, knows)

    def overlay(self, flags: Sequence[str], args: Sequence[str]) -> list[str]:
        """A user's count of pictures keeps our size, without which start-up may run out of memory."""
        ours = self.value_of(flags, LIMIT_FLAG)
        if ours and self.value_of(args, LIMIT_FLAG) is not None:
            limits = merged_limits(ours, args)
            if limits:
                args = [*self.without(args, [LIMIT_FLAG]), LIMIT_FLAG, limits]
        return super().overlay(flags, args)

    def replicas(self, args: Sequence[str]) -> int:
        on_this_machine = whole_number(self.value_of(args, "--data-parallel-size-local"))
        return on_this_machine or whole_number(self.value_of(args, "--data-parallel-size")) or 1

    def takes_input(self, args: Sequence[str], kind: str) -> bool:
        return self.value_of(args, "--language-model-only") is None and not is_switched_off(args, kind)

    def needs_state_blocks(self, args: Sequence[str]) -> bool:
        return not _NO_FULL_GRAPHS.search(" ".join(args))

    def why_not_quantisation(self, asked: str, checkpoint: str | None, release: Release | None) -> str | None:
        return vllm_quantisation.why_not(asked, checkpoint, release)

    def why_not_flags(self, args: Sequence[str], release: Release | None) -> str | None:
        names = dict.fromkeys(map(self.flag_name, args))
        for short in ("--tp", "--pp", "--dp"):
            if short in names:
                return f"vLLM has no {short}: write {short[1:]}, with one dash"
        gone = [f"{name} ({vllm_old_flags.NEXT_STEPS[name]})" for name in names if name in vllm_old_flags.NEXT_STEPS]
        if gone and vllm_old_flags.ABSENT_IN.surely_include(release):
            return f"vLLM {release} no longer has {', '.join(gone)}"
        return None

    def cpu_arguments(self, args: Sequence[str], env: Container[str]) -> list[str]:
        """On a CPU the share is one of the machine's RAM, and 85% of that is seldom free."""
        is_sized = self.cpu_cache_variable in env or any("memory" in word for word in args)
        if is_sized:
            return []
        return ["--kv-cache-memory-bytes", str(CPU_KV_BYTES)]

    def slow_exit_variables(self, seconds: int) -> dict[str, str]:
        variables = {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}  # a forked worker skips its exit handlers
        if _EXIT_VARIABLE in installed_source("envs.py"):  # else vLLM would warn of an unknown variable
            variables[_EXIT_VARIABLE] = str(seconds)
        return variables

    def flags_known_in(self, release: Release | None) -> Knows:
        return lambda flag: not (release and release.surely_before(_FIRST_RELEASE_OF_FLAG.get(flag)))

    def program(self, python: str) -> list[str]:
        return [python, "-m", "vllm.entrypoints.cli.main", "serve"]  # `vllm serve`, by the Python that was chosen

    def server_flags(self, spec: ServerSpec, knows: Knows) -> list[str]:
        flags = [spec.model, "--host", spec.host, "--port", str(spec.port), *self.flags_for(spec.settings, knows)]
        if spec.revision:
            flags += ["--revision", spec.revision]
        if spec.settings.get("exit_grace_s") and knows("--shutdown-timeout"):
            flags += ["--shutdown-timeout", str(spec.settings["exit_grace_s"])]
        if spec.quiet:
            flags.append("--disable-uvicorn-access-log")
        if spec.trace_dir and knows("--profiler-config"):
            config = {
                "profiler": "torch",
                "torch_profiler_dir": spec.trace_dir,
                "torch_profiler_record_shapes": spec.trace_shapes,
                # Stacks and the summary table make the flush slow enough to kill the engine.
                "torch_profiler_with_stack": False,
                "torch_profiler_dump_cuda_time_total": False,
                "ignore_frontend": True,
            }
            if knows(_STEP_LENGTHS):
                config["detailed_trace_annotation"] = True
            flags += ["--profiler-config", _compact_json(config)]
        return flags

    def server_variables(self, spec: ServerSpec, knows: Knows = current_release) -> dict[str, str]:
        variables = super().server_variables(spec, knows) | backend_variable(spec.settings, knows)
        if spec.trace_dir and not knows("--profiler-config"):
            variables["VLLM_TORCH_PROFILER_DIR"] = spec.trace_dir
            variables["VLLM_TORCH_PROFILER_WITH_STACK"] = "0"
            variables["VLLM_TORCH_PROFILER_RECORD_SHAPES"] = str(int(spec.trace_shapes))
        return variables

    def config_command(self, server_command: Sequence[str]) -> list[str]:
        python, *_ = server_command
        return [python, "-c", vllm_config.PROGRAM, *server_command[len(self.program(python)) :]]

    def config_in(self, log: str) -> RunningConfig:
        return vllm_config.config_in(log)

    def scorer(self, target: "Target", model: str) -> "Scorer":
        from .vllm_scorer import VllmScorer

        return VllmScorer(target, model)

    def behind_proxy(self, args: Sequence[str], model_name: str, socket: str, media_urls: bool) -> list[str]:
        args = self.with_default(args, "--served-model-name", model_name)
        # A port would be open to every user of the machine. This comes last, so that no argument can undo it.
        args += ["--uds", socket]
        if not media_urls:
            args += ["--allowed-media-domains", "none.invalid"]
        return args


def _newer_one(image: str | None) -> str:
    return "name a newer --docker-image" if image else "install a newer one"


def backend_variable(settings: Settings, knows: Knows) -> dict[str, str]:
    """Before there was a flag, a variable chose the attention back end."""
    backend = settings.get("attention_backend")
    if backend is None or knows(BACKEND_FLAG):
        return {}
    return {"VLLM_ATTENTION_BACKEND": str(backend).upper()}


def installed_source(file: str) -> str:
    """A file of the installed release, or nothing. Importing it would be slow, and might start the GPU."""
    package = find_spec("vllm")
    if package is None or package.origin is None:
        return ""
    path = Path(package.origin).parent / file
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _compact_json(config: object) -> str:
    return json.dumps(config, separators=(",", ":"))
