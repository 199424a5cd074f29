"""What to do about each cause, in this job's own values."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from llmdyno.causes import signatures as words
from llmdyno.causes.facts import UNKNOWN, JobFacts
from llmdyno.causes.lines import Line, Voice
from llmdyno.causes.signatures import pattern
from llmdyno.config.runtimes import BARE_METAL
from llmdyno.units import format_duration, format_gib
from llmdyno.worker.engines import DEFAULT_ENGINE, ENGINES, Engine

DOWNLOAD_FAILED = "A download failed."
_NUMBER = r"(\d{1,12}(?:\.\d+)?)"
_SETTINGS = {"GPU_MEM_UTIL": "gpu_memory_utilization", "MAX_MODEL_LEN": "max_model_len"}


@dataclass
class _Case:
    """A value comes from the job where there is one, and else from what the log says of itself."""

    evidence: str
    lines: list[Line]
    job: JobFacts

    @cached_property
    def log(self) -> str:
        return "\n".join(line.text for line in self.lines if line.voice is not Voice.QUOTED)

    @cached_property
    def errors(self) -> str:
        return "\n".join(line.text for line in self.lines if line.voice in (Voice.RAISED, Voice.CONTINUED))

    def find(self, *expressions: str) -> str | None:
        matches = (re.search(each, text) for text in (self.evidence, self.log) for each in expressions)
        return next((match[1] for match in matches if match), None)

    @property
    def model(self) -> str:
        found = self.job.model or self.find(
            r"Access to model (\S+) is",
            r"directory specified: '([^']+)'",
            r"(?<!\S)(\S+) is not a local folder",
            r"https?://[^/\s]+/(?:api/models/)?([\w.-]+/[\w.-]+)/(?:resolve|tree|revision)/",
            r"\bmodel(?:_path)?'?(?:=|: )'([^']+)'",
        )
        return found or "the model"

    @property
    def card(self) -> str:
        return self.job.gpu or "the GPU"

    @property
    def image(self) -> str:
        return self.job.image if self.job.image and self.job.runtime != BARE_METAL else "the engine's build"

    @property
    def engine(self) -> Engine:
        if self.job.engine:
            return ENGINES.get(self.job.engine, ENGINES[DEFAULT_ENGINE])
        for engine in ENGINES.values():
            if engine.log_signature and re.search(engine.log_signature, self.log):
                return engine
        return ENGINES[DEFAULT_ENGINE]

    def knob(self, variable: str) -> str:
        """The name under which the user sets it: the engine's flag, unless this job goes by the variable."""
        flag = self.engine.valued_flags.get(_SETTINGS[variable])
        if flag is None:
            return variable
        typed = any(argument.replace("_", "-").startswith(flag) for argument in self.job.args)
        if typed:
            return flag
        return variable if self.job.model else f"{variable} ({flag})"

    def now(self, variable: str) -> str:
        value = self.job.env.get(variable) if self.knob(variable) == variable else None
        return f" (now {value})" if value else ""


def advise(cause: str, evidence: str, lines: list[Line], job: JobFacts) -> str:
    return _ADVICE[cause](_Case(evidence, lines, job))


def _device_permission(case: _Case) -> str:
    nodes = " ".join(case.job.devices) or case.find(r"(/dev/(?:kfd|dri/\w+|nvidia\w+))") or "/dev/kfd"
    given = f" The job had the groups {', '.join(map(str, case.job.gids))}." if case.job.gids else ""
    return (
        f"The job's user may not open {nodes}.{given} Join the group that `stat -c %g {nodes}` prints, and log in "
        "again. A container needs that number, not the name `render`. Rootless Docker drops it: see `llmdyno doctor`."
    )


def _device_missing(case: _Case) -> str:
    node = case.find(r"(/dev/(?:kfd|dri/[\w/:.-]*\w|nvidia\w+))") or ", ".join(case.job.devices) or "The device"
    if node == "/dev/kfd":
        return "/dev/kfd is absent. Load the amdgpu driver, and pass the node in; Docker Desktop's VM has none."
    return (
        f"{node} is absent: render nodes are renumbered across reboots. `llmdyno gpus` lists today's, and "
        f"`llmdyno init` records the `pci` address by which {case.card} is found again."
    )


def _gpu_not_visible(case: _Case) -> str:
    if re.search("select device driver|CDI", case.evidence):
        return "Docker cannot pass NVIDIA GPUs. Install the NVIDIA Container Toolkit, and restart the daemon."
    masks = _variables(case, "_VISIBLE_DEVICES|HSA_OVERRIDE_GFX_VERSION")
    return (
        f"The engine does not see {case.card}. "
        + (f"Remove {masks}, which can hide it. " if masks else "")
        + f"Check that {case.image} is for this vendor, that the job has the device nodes and their groups, and that "
        "Docker is not Docker Desktop. `llmdyno doctor` checks these."
    )


def _variables(case: _Case, expression: str) -> str:
    return ", ".join(f"{name}={value}" for name, value in case.job.env.items() if re.search(expression, name))


def _unsupported_arch(case: _Case) -> str:
    arch = case.job.arch or case.find(r"GPU arch ?: (gfx\w+)", r"target: '(gfx\w+)") or "this GPU's architecture"
    override = _variables(case, "HSA_OVERRIDE_GFX_VERSION")
    return (
        f"There is no code for {arch} in {case.image}. Choose an image built for it (--docker-image); `llmdyno doctor` "
        "lists an image's targets. " + (f"Try without {override}." if override else "Make sure that no iGPU was taken.")
    )


def _bad_gfx_override(case: _Case) -> str:
    setting = _variables(case, "HSA_OVERRIDE_GFX_VERSION") or "HSA_OVERRIDE_GFX_VERSION"
    return (
        f"Remove {setting}: an empty or malformed value hides every GPU. A card that the image supports needs none; "
        "any other takes major.minor.stepping, such as 11.0.0."
    )


def _visibility_conflict(case: _Case) -> str:
    masks = _variables(case, "_VISIBLE_DEVICES") or "ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES"
    return f"Unset {masks}, in the shell and in the YAML files. A container that has one render node needs none."


def _no_passwd_entry(case: _Case) -> str:
    uid = case.find(r"uid not found: (\d+)")
    return (
        f"{f'Uid {uid}' if uid else 'The user'} has no entry in the image's /etc/passwd. Set USER and a writable HOME "
        "(--env USER=dyno --env HOME=/tmp), or use --run-as-root."
    )


def _gated_model(case: _Case) -> str:
    page = f"https://huggingface.co/{case.model}" if "/" in case.model else "its page on the hub"
    if "HF_TOKEN" in case.job.env or re.search("403 |authorized list|awaiting", case.errors):
        return f"The token's account may not read {case.model}. Accept the licence at {page}, and allow gated models."
    return f"Accept the licence of {case.model} at {page}, and put that account's HF_TOKEN in .config/tokens.yaml."


def _download_broke(case: _Case) -> bool:
    text = f"{case.evidence}\n{case.errors}"
    settled = pattern(words.OFFLINE).search(text) or re.search(r"(?:Repository|Revision) ?Not ?Found", text)
    return not settled and bool(pattern(words.NETWORK).search(text))


_RETRY = f"{DOWNLOAD_FAILED} Check the network, the proxy and HF_ENDPOINT, and run again: finished files are kept."


def _model_not_found(case: _Case) -> str:
    if pattern(words.OFFLINE).search(f"{case.evidence}\n{case.errors}"):
        return f"The job is offline, and the cache lacks {case.model}. Run it once without HF_HUB_OFFLINE."
    if _download_broke(case):
        return _RETRY
    if re.search(r"Revision ?Not ?Found|valid git identifier", case.errors):
        return f"The hub has no such revision of {case.model}. Correct `revision`, or remove it."
    if re.search("model weights|file named", case.evidence):
        return f"Files of {case.model} are missing. It needs config.json, and weights that the engine reads."
    return (
        f"Check the spelling of {case.model}: a hub id is owner/name, and a folder must hold config.json and be "
        "visible to the job. A private model needs HF_TOKEN."
    )


def _unsupported_model(case: _Case) -> str:
    if re.search("custom code|is a custom|execute the", case.evidence) and "not recognize" not in case.errors:
        return f"Loading {case.model} runs its own code. If you trust it, add --trust-remote-code to its `args`."
    if last := case.find(r"supported in vLLM until (v[\d.]*\d)"):
        return f"vLLM has dropped this architecture. Run {case.model} on an image of {last} or older."
    name = case.find(r"architectures? \['(\w+)", r"model type `(\w+)`", r"\b(\w+) has no \w+ implementation")
    return (
        f"{name or 'The architecture'} is unknown to {case.image}. Run {case.model} on a newer image (--docker-image), "
        "or with --engine transformers."
    )


def _unsupported_dtype(case: _Case) -> str:
    card = case.card + (f" ({case.job.arch})" if case.job.arch else "")
    if re.search("(?i)scaled_mm|fp8|float8", case.evidence):
        return (
            f"FP8 does not run on {card}; RDNA3 and older have no FP8 matrix units. Use a 16-bit or 4-bit build of "
            f"{case.model}, and no FP8 KV cache."
        )
    if "does not support float16" in case.evidence:
        return f"FP16 does not suit {case.model}. Use --dtype bfloat16, or float32 on a card without BF16."
    if re.search("(?i)bf(?:loat)?16", case.evidence):
        return f"BF16 does not run here, on {card}. Add --dtype float16 to the `args` of {case.model}."
    return f"This number format does not run on {card}. Choose another --dtype, or another build of {case.model}."


def _gpu_out_of_memory(case: _Case) -> str:
    asked = case.find(rf"Tried to allocate {_NUMBER} GiB")
    total = case.find(rf"total capaci?ty of {_NUMBER} GiB")
    if asked and total and float(asked) > float(total):
        return (
            f"One request for {asked} GiB exceeds the card's {total} GiB. In a vision model that is the start-up pass "
            'over the largest picture: add --limit-mm-per-prompt \'{"image": 1, "video": 0}\' and a lower max_pixels '
            "in --mm-processor-kwargs. Otherwise lower --max-num-batched-tokens."
        )
    size = format_gib(case.job.memory_bytes) if case.job.memory_bytes else total and f"{total} GiB"
    return (
        f"Memory ran out on {case.card}{f' ({size})' if size else ''}. `llmdyno fit` says whether the weights of "
        f"{case.model} fit; if not, use a quantized build or more cards (`tp`). If they do, leave more room: "
        f"lower {case.knob('GPU_MEM_UTIL')}{case.now('GPU_MEM_UTIL')} or {case.knob('MAX_MODEL_LEN')}"
        f"{case.now('MAX_MODEL_LEN')}."
    )


def _gpu_memory_in_use(case: _Case) -> str:
    holder = "Stop whatever else holds its memory"
    if case.job.integrated:
        holder = "An APU shares host RAM: free some, or check the memory split with `llmdyno doctor`"
    match = re.search(rf"\({_NUMBER}/{_NUMBER} GiB\)", case.evidence)
    if not match or not float(match[2]):
        return f"Another process used {case.card} during start-up. {holder}; --require-idle names it."
    fits = math.floor(float(match[1]) / float(match[2]) * 100 - 1) / 100  # a hundredth spare: free memory drifts
    lower = f", or lower {case.knob('GPU_MEM_UTIL')}{case.now('GPU_MEM_UTIL')} to {fits:.2f}" if fits >= 0.05 else ""
    return f"Only {match[1]} of {match[2]} GiB are free on {case.card}. {holder}{lower}."


def _kv_cache_too_small(case: _Case) -> str:
    length, share = case.knob("MAX_MODEL_LEN"), case.knob("GPU_MEM_UTIL") + case.now("GPU_MEM_UTIL")
    if case.job.settings.get("kv_cache_memory_bytes") or "kv_cache_memory_bytes': " in case.log:
        share = "--kv-cache-memory-bytes"
    if fits := case.find(r"estimated maximum model length is (\d+)", r"stored in KV cache \((\d+)\)"):
        return f"Set {length} to {fits} or less{case.now('MAX_MODEL_LEN')}, or raise {share}."
    return (
        f"The weights of {case.model} leave too little for the KV cache on {case.card}. Raise {share}, lower {length}"
        f"{case.now('MAX_MODEL_LEN')}, or use a quantized build; `llmdyno fit` gives the figures."
    )


def _context_too_long(case: _Case) -> str:
    length = case.knob("MAX_MODEL_LEN")
    if prompt := case.find(r"prompt \(length (\d+)\)"):
        return f"A prompt has {prompt} tokens. Raise {length}{case.now('MAX_MODEL_LEN')} above that, or shorten it."
    limit = case.find(r"derived \w+ \((?:\w+=)?(\d+)")
    asked = case.find(r"\((\d+)\) is greater than")
    change = (f" from {asked}" if asked else "") + (f" to {limit}," if limit else " to")
    return f"Lower {length}{change} the limit of {case.model}, or unset it."


def _gpu_fault(case: _Case) -> str:
    steps = ["Read `sudo dmesg`; the card may need a reset or a reboot."]
    if override := _variables(case, "HSA_OVERRIDE_GFX_VERSION"):
        steps.append(f"Try without {override}.")
    if case.job.arch == "gfx1151":
        steps.append("Strix Halo needs kernel 6.18.4 or newer, and faults with MES firmware 0x83.")
    steps.append("If it recurs, try without graphs (--enforce-eager), and another image.")
    return f"A kernel faulted on {case.card}. " + " ".join(steps)


def _shared_memory(case: _Case) -> str:
    needed = case.find(r"\b(\d+ MiB) required")
    return (
        f"/dev/shm is {'too small: ' + needed + ' are needed' if needed else 'most likely too small'}. Docker gives "
        "64 MB unless it is told --shm-size or --ipc host; on bare metal, see `df -h /dev/shm`."
    )


def _disk_full(case: _Case) -> str:
    place = case.find(r"(?i)(?:left on device|quota exceeded): '([^']+)'", r"(?<!\S)(/[^\s:]+): no space left")
    return (
        f"There is no room {f'for {place}' if place else 'on a disk'}. Check bytes and inodes (`df -h`, `df -i`) of "
        "the cache, the logs and Docker's data root. `llmdyno clean` shows what can go."
    )


def _host_out_of_memory(case: _Case) -> str:
    return (
        f"The host's RAM, not the GPU's, ran out under {case.model}. Run fewer jobs at once (--num-procs 1), and raise "
        "any memory limit (`memory_limit` in .config/settings.yaml)."
        + (f" {case.card} takes its memory from the same RAM: lower GPU_MEM_UTIL too." if case.job.integrated else "")
    )


def _port_in_use(case: _Case) -> str:
    port = case.find(
        r"(?i)port\w*'?(?::| at|=)? ?\(?(\d{2,5})\b", r"[\d\]]'?(?::|, )(\d{4,5})\b(?=\)|: bind| failed|')"
    )
    finder = f"`ss -ltnp 'sport = :{port}'`" if port else "`ss -ltnp`"
    return f"{f'Port {port}' if port else 'The port'} is taken; {finder} names its holder. Stop it, or pick another."


def _stalled(case: _Case) -> str:
    if case.job.ended == "timeout":
        limit = f" of {format_duration(case.job.timeout_s)}" if case.job.timeout_s else ""
        return f"The job passed its limit{limit}. If it was merely slow, raise --timeout; its log shows where it was."
    quiet = f" for {format_duration(case.job.stall_s)}" if case.job.stall_s else ""
    last = "\n".join(line.text for line in case.lines[-200:])
    if re.search(r"(?i)captur\w+ (?:\w+ )?graph", last) and "capturing finished" not in last:
        return f"Graph capture hung{quiet} on {case.card}, as it is known to on gfx1201. Add --enforce-eager to `args`."
    if re.search(r"(?i)start\w* (?:the )?profil|start_profile", last):
        return f"The profiler hung{quiet}. Run with --profile none."
    return (
        f"Nothing moved{quiet}. The Python stacks show where; try without graphs (--enforce-eager), or another image."
    )


# Failures with no cause of their own, for which the next step is plain all the same.
_NEXT_STEPS = {
    r"pull access denied|manifest unknown|manifest for \S+ not found|No such image": (
        "Check the image's name and tag, and `docker login` if it is private."
    ),
    r"No module named": "The engine's Python lacks this module. Check the image, or --python.",
    r"unrecognized arguments|unexpected keyword argument": "This release does not know that argument: check `args`.",
    r"^Killed|SIGKILL|killed from outside|code:? -9": (
        "Something sent SIGKILL. If nobody did, `sudo dmesg` shows whether the kernel ran out of memory."
    ),
    r"left no exit record": "The machine or Docker restarted, or the container was removed. Run the job again.",
}


def _unknown(case: _Case) -> str:
    if pattern(words.DOWNLOAD).search(case.evidence) and _download_broke(case):
        return _RETRY
    steps = (step for wording, step in _NEXT_STEPS.items() if re.search(wording, case.evidence))
    return next(steps, "No known cause fits. Read the log around this line; `llmdyno bundle` packs a run for a report.")


_ADVICE: dict[str, Callable[[_Case], str]] = {
    "device-permission": _device_permission,
    "gpu-not-visible": _gpu_not_visible,
    "device-missing": _device_missing,
    "unsupported-arch": _unsupported_arch,
    "bad-gfx-override": _bad_gfx_override,
    "visibility-conflict": _visibility_conflict,
    "no-passwd-entry": _no_passwd_entry,
    "gated-model": _gated_model,
    "model-not-found": _model_not_found,
    "unsupported-model": _unsupported_model,
    "unsupported-dtype": _unsupported_dtype,
    "gpu-out-of-memory": _gpu_out_of_memory,
    "gpu-memory-in-use": _gpu_memory_in_use,
    "kv-cache-too-small": _kv_cache_too_small,
    "context-too-long": _context_too_long,
    "gpu-fault": _gpu_fault,
    "shared-memory": _shared_memory,
    "disk-full": _disk_full,
    "host-out-of-memory": _host_out_of_memory,
    "port-in-use": _port_in_use,
    "stalled": _stalled,
    UNKNOWN: _unknown,
}
CAUSES = tuple(_ADVICE)
