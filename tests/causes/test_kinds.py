"""Hangs, crashes, roots and advice in other forms than the reports have, and the harmless lines that look like them."""
# ruff: noqa: E501  (log lines are long)

import pytest

from llmdyno.causes.diagnose import JobFacts, diagnose, is_transient
from tests.causes.frames import GENERATED, NOISE, SERVING, sglang, traceback, vllm


def info(text):
    return f"INFO 03-01 04:05:06 [a.py:1] {text}\n"


def stats(generated=0.0, running=2, cache=3.1):
    return info(
        f"Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: {generated} tokens/s, "
        f"Running: {running} reqs, Waiting: 0 reqs, GPU KV cache usage: {cache}%"
    )


def chained(root, outer):
    return (
        f"{traceback(root)}\nThe above exception was the direct cause of the following exception:\n\n{traceback(outer)}"
    )


WAIT = info(
    "No available shared memory broadcast block found in 60 seconds. This typically happens when some processes are hanging"
)
UNHEALTHY = (
    "[2026-03-01 04:05:06] Health check failed. Server couldn't get a response from detokenizer for last 20 seconds.\n"
)
POLLED = 'INFO:     127.0.0.1:5 - "GET /metrics HTTP/1.1" 200 OK\n'
LOCKED = "[aiter] waiting for baton release at /cache/aiter/build/lock_module_rmsnorm\n"
BUILDING = "[aiter] start build [module_rmsnorm] under /cache/aiter/build/module_rmsnorm\n"
LOADED = info("Model loading took 9.41 GiB")
NO_START = traceback("RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}")
NCCL = "RuntimeError: NCCL error: unhandled cuda error (run with NCCL_DEBUG=INFO for details)"
NO_TENSILE = 'rocblaslt error: Cannot read "TensileLibrary_lazy_gfx1200.dat": No such file or directory\n'
NO_OPS = "WARNING 03-01 04:05:06 [rocm.py:44] Failed to import from vllm._C with ImportError('_C.abi3.so: undefined symbol: _ZN3c10')\n"
OPTIONAL = traceback("ModuleNotFoundError: No module named 'triton_kernels'")
PICTURE = (
    "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 256.00 GiB. GPU 0 has a total capacity of 15.98 GiB"
)
HANG = "TimeoutError: RPC call to execute_model timed out."
NO_FP8 = "NotImplementedError: No FP8 MoE backend supports the deployment configuration."


def warn(text):
    return f"box:30:34 [1] /src/rccl/init.cc:239 NCCL WARN {text}\n"


IOMMU = warn('Missing "iommu=pt" from kernel command line which can lead to system instablity or hang!')


@pytest.mark.parametrize(
    ("log", "advice"),
    [
        (SERVING + (WAIT + POLLED) * 3, "py-spy"),
        (SERVING + (WAIT + POLLED * 300) * 12, "py-spy"),
        (SERVING + WAIT * 3 + traceback("KeyboardInterrupt"), "py-spy"),
        (SERVING + stats(55.5) + stats() * 4, "py-spy"),
        (SERVING + UNHEALTHY * 3, "py-spy"),
        (LOADED + WAIT * 5, "py-spy"),
        (LOADED + "Capturing CUDA graphs:   4%|\n" + WAIT * 5, "Graph capture hung"),
        (LOADED + BUILDING + WAIT * 5, "may only need more time"),
        (LOADED + LOCKED, "delete /cache/aiter/build/lock_module_rmsnorm"),
        (SERVING + info("Stopping profiler...") + WAIT * 3, "--profile none"),
        (SERVING + info("Starting profiler...") + info("Profiler stopped.") + WAIT * 3, "py-spy"),
    ],
    ids=range(11),
)
def test_a_log_that_ends_in_waits_shows_a_hang(log, advice):
    failure = diagnose(log)
    assert failure.cause == "stalled"
    assert advice in failure.advice


@pytest.mark.parametrize(
    "log",
    [
        SERVING + WAIT * 2,
        SERVING + WAIT * 9 + stats(55.5),
        SERVING + (WAIT + stats(55.5)) * 900,
        LOADED + WAIT * 4,
        LOADED + WAIT * 9 + SERVING,
        SERVING + stats(running=0) * 9,
        SERVING + "".join(stats(cache=share) for share in range(9)),
        SERVING + UNHEALTHY * 3 + "[2026-03-01 04:05:06 TP0] Prefill batch. #new-seq: 1\n",
        SERVING + info("Stopping profiler...") + WAIT * 5 + info("Profiler stopped."),
        LOADED + BUILDING + LOCKED,
        LOADED + LOCKED + info("Using the cache"),
        IOMMU + NO_TENSILE + NO_OPS + OPTIONAL + SERVING,
        LOADED + IOMMU + NO_TENSILE,
        "[aiter] Custom allreduce is disabled: [aiter] build [module_custom_all_reduce] under /b failed !!!!!!\n",
        "ERROR: pip's dependency resolver does not currently take into account all the packages\n" + SERVING,
        SERVING + "Exception in thread Thread-1 (_report_usage_worker):\n" + traceback("PermissionError: '/.config'"),
        SERVING + info("Aborted request cmpl-1.") + "Aborted request cmpl-2\n",
        GENERATED + "Generated text: it ends in\nSegmentation fault\nor exit code -11\n",
    ],
    ids=range(18),
)
def test_a_wait_that_ends_and_a_harmless_line_are_no_failure(log):
    assert diagnose(log) is None


@pytest.mark.parametrize(
    ("cause", "evidence", "log"),
    [
        ("collective-failed", "invalid device pointer", IOMMU + warn("HIP failure 'invalid device pointer'") + vllm(NCCL)),
        ("collective-failed", "NCCL error", IOMMU + vllm(NCCL)),
        ("gpu-out-of-memory", "NCCL WARN", warn("Cuda failure 'out of memory'") + vllm(NCCL)),
        ("unsupported-arch", "NCCL WARN", warn("Cuda failure 'invalid device function'") + vllm(NCCL)),
        ("shared-memory", "NCCL WARN", warn("Error: failed to extend /dev/shm/nccl-x to 9637892 bytes") + vllm(NCCL)),
        ("gpu-not-visible", "Duplicate", warn("Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000") + vllm(NCCL)),
        ("gpu-ipc-failed", "hipIpc", warn("hipIpcGetMemHandle failed : invalid argument")),
        ("no-pcie-atomics", "hostcall", ":1:rocvirtual.cpp :4208: 5 us: Pcie atomics not enabled, hostcall not supported\n" + vllm("RuntimeError: HIP error: the operation cannot be performed in the present state")),
        ("device-permission", "renderD129", "Failed to open /dev/dri/renderD129: Permission denied\nCall returned HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed"),
        ("rocm-init-failed", "Call returned", "Call returned HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed\n" + vllm("RuntimeError: No HIP GPUs are available")),
        ("missing-library", "undefined symbol", NO_OPS + vllm("AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'")),
        ("missing-library", "Python.h", "/tmp/main.c:5:10: fatal error: Python.h: No such file or directory\n" + vllm("subprocess.CalledProcessError: Command '['/usr/bin/gcc', '/tmp/main.c']' returned non-zero exit status 1.")),
        ("missing-library", "my tools", vllm("FileNotFoundError: [Errno 2] No such file or directory: '/home/my tools/bin/gcc'")),
        ("missing-library", "libnuma", "python3: error while loading shared libraries: libnuma.so.1: cannot open shared object file\n"),
        ("missing-library", "torchvision::nms", chained("RuntimeError: operator torchvision::nms does not exist", "ModuleNotFoundError: Could not import module 'ProcessorMixin'.")),
        ("aiter-failed", "odd", 'Traceback (most recent call last):\n  File "/v/aiter/fused_moe.py", line 1, in f\nRuntimeError: odd\n'),
        ("unsupported-dtype", "uint4 not supported", vllm("ValueError: Failed to find a kernel that can implement the WNA16 linear layer. Reasons: \n ConchLinearKernel cannot implement due to: uint4 not supported")),
        ("crashed", "-11", LOADED + NO_START.replace("{}", "{'EngineCore_DP0': -11}")),
        ("crashed", "-11", SERVING + "ERROR 03-01 04:05:06 [a.py:1] Worker proc VllmWorker-1 died unexpectedly (exit code: -11), shutting down executor.\n"),
        ("crashed", "-6", traceback("RuntimeError: Rank 0 scheduler died during initialization (exit code: -6). If exit code is -9 (SIGKILL), a common cause is the OS OOM killer.")),
        ("crashed", "SIGSEGV", traceback("subprocess.CalledProcessError: Command '['python3']' died with <Signals.SIGSEGV: 11>.")),
        ("crashed", "bad map", "terminate called after throwing an instance of 'std::out_of_range'\n  what():  bad map\nAborted (core dumped)\n"),
        ("crashed", "free(): invalid", "free(): invalid pointer\nFatal Python error: Aborted\n"),
        ("crashed", "Segmentation fault", "Fatal Python error: Segmentation fault\n" + vllm("RuntimeError: a peer is gone")),
        ("unknown", "odd", traceback("ValueError: odd") + "Segmentation fault (core dumped)\n"),
        ("unknown", "-9", LOADED + NO_START.replace("{}", "{'EngineCore_DP0': -9}")),
        ("unknown", "odd", NO_TENSILE + NO_OPS + IOMMU + OPTIONAL + vllm("ValueError: odd")),
        ("unknown", "triton_kernels", OPTIONAL + info("Using Triton") + NO_START),
        ("unknown", "the root", chained("ValueError: the root", "RuntimeError: something failed")),
        ("unknown", "no such layer", chained("KeyError: 'a'", "ValueError: no such layer")),
        ("unknown", "the root", vllm("ValueError: the root") + vllm("RuntimeError: Worker failed with error 'x', please check the stack trace above")),
        ("unknown", "'lone'", vllm("RuntimeError: Worker failed with error 'lone', please check the stack trace above")),
        ("unknown", "the root", traceback("ValueError: the root") + traceback("RuntimeError: HIP error: operation failed due to a previous error during capture")),
        ("bad-certificate", "x509", '500 Server Error for http+docker://localhost/images/create: ("x509: certificate signed by unknown authority")'),
    ],
    ids=lambda value: value[:24],
)  # fmt: skip
def test_the_evidence_is_the_root(cause, evidence, log):
    failure = diagnose(log)
    assert (failure.cause, evidence in failure.evidence) == (cause, True), failure


@pytest.mark.parametrize(
    ("log", "facts", "cause"),
    [
        ("step 3\n", {"exit_code": 139}, "crashed"),
        (NOISE, {"exit_code": -6}, "crashed"),
        (traceback("ValueError: odd"), {"exit_code": 139}, "unknown"),
        ("step 3\n", {"exit_code": -6, "ended": "stalled"}, "stalled"),
        (OPTIONAL, {"ended": "stalled"}, "stalled"),
        (vllm("ImportError: libcuda.so.1: cannot open shared object file"), {"arch": "gfx1100"}, "missing-library"),
        (vllm("ImportError: libcuda.so.1: cannot open shared object file"), {}, "gpu-not-visible"),
        ("/usr/bin/python3: No module named vllm\n", {"exit_code": 1}, "missing-library"),
    ],
)
def test_what_is_known_of_the_job_counts(log, facts, cause):
    assert diagnose(log, JobFacts(**facts)).cause == cause


@pytest.mark.parametrize(
    ("log", "facts", "named", "not_named"),
    [
        (HANG, {"arch": "gfx1201", "settings": {"tp": 2}}, "NCCL_PROTO=Simple", "py-spy"),
        (HANG, {"arch": "gfx1201", "settings": {"tp": 2}, "env": {"NCCL_PROTO": "Simple"}}, "NCCL_P2P", "NCCL_PROTO"),
        (HANG, {"arch": "gfx942", "args": ["-tp", "8"]}, "NCCL_P2P", "RDNA"),
        (HANG, {"arch": "gfx1201", "settings": {"eager": True}}, "--image", "--eager"),
        (NO_FP8, {"arch": "gfx1100"}, "no FP8 matrix units", "can run"),
        (NO_FP8, {"arch": "gfx1201"}, "gfx1201 can run FP8", "units"),
        (PICTURE, {"arch": "gfx1101"}, '"count": 1, "width": 1024', '{"image": 1'),
        (PICTURE, {"arch": "gfx1101"}, "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1", "max_pixels"),
        (PICTURE, {"arch": "gfx1101", "env": {"TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL": "1"}}, "TRITON_ATTN", "AOTRITON"),
        (PICTURE, {"arch": "gfx942", "args": ["--limit-mm-per-prompt", '{"image": {"width": 9}}']}, "Lower the width", "Radeon"),
        ("KeyError: 'Unknown GPU architecture: gfx1101'", {"engine": "sglang"}, "SGLANG_USE_AITER=0", "VLLM"),
        ("KeyError: 'Unknown GPU architecture: gfx1101'", {"engine": "vllm", "env": {"VLLM_ROCM_USE_AITER": "0"}}, "although it is off", "Switch"),
        ("ValueError: Selected backend AttentionBackendEnum.TRITON_ATTN is not valid for this configuration.", {"arch": "gfx1100"}, "to ROCM_ATTN", "to TRITON"),
        ("ValueError: Total number of attention heads (28) must be divisible by tensor parallel size (3).", {}, "--tp must divide the 28 attention heads: 1, 2, 4, 7.", "vLLM's"),
        ("ValueError: World size (4) is larger than the number of available GPUs (2) in this node.", {}, "Lower --tp to 2", "Docker"),
        ("ValueError: max_num_batched_tokens (8) is smaller than max_model_len (9). Please increase max_num_batched_tokens or decrease max_model_len.", {}, "See --max-num-batched-tokens and --max-model-len", "No known"),
        ("ValueError: odd. Set VLLM_LOGGING_LEVEL=DEBUG to see more.", {}, "No known cause", "DEBUG"),
        ("ValueError: No available memory for the cache blocks.", {"settings": {"max_model_len": 4096}}, "--max-model-len (now 4096)", "MAX_MODEL_LEN"),
        ("AssertionError: mla_gluon requires gfx950 (CDNA4), got gfx942", {}, "for gfx950, which the GPU (gfx942) cannot", "iGPU"),
        ("Illegal instruction (core dumped)", {}, "CPU", "--eager"),
        ("[aiter] import [module_a]\n" + info("more") * 9 + "Segmentation fault", {}, "native code", "AITER"),
    ],
    ids=range(21),
)  # fmt: skip
def test_advice_fits_the_card_and_does_not_repeat_what_is_set(log, facts, named, not_named):
    advice = diagnose(log, JobFacts(model="acme/model", **facts)).advice
    assert named in advice and not_named not in advice, advice


@pytest.mark.parametrize(
    ("before", "advice"),
    [
        ("Using the card gfx1151", "(gfx1151): it has no FP8 matrix units"),
        ("Config file not found at E=128,N=768,device_name=AMD_Radeon_AI_PRO_R9700.json", "gfx1201 can run FP8"),
        ("Device 0: AMD Radeon RX 7900 XTX", "(gfx1100): it has no FP8"),
        ("Cards: gfx1201, gfx1036", "no FP8 kernel for the GPU in"),
        ("This kernel is only for gfx942", "no FP8 kernel for the GPU in"),
    ],
)
def test_the_card_comes_from_the_log_where_that_names_just_one(before, advice):
    assert advice in diagnose(info(before) + vllm(NO_FP8)).advice


def test_advice_spells_the_flag_of_the_engine_in_the_log():
    settings = "[2026-03-01 04:05:00] server_args=ServerArgs(model_path='acme/m', mem_fraction_static=0.9)\n"
    advice = diagnose(settings + sglang("RuntimeError: Decode out of memory. Try to lower your batch size.")).advice
    assert "--max-num-seqs (SGLang's --max-running-requests)" in advice


def test_pip_is_retried_only_when_its_index_did_not_answer():
    missing = "ERROR: No matching distribution found for einops\n"
    retried = (
        "WARNING: Retrying (Retry(total=0)) after connection broken by 'NewConnectionError(refused)': /simple/einops/\n"
    )
    assert not is_transient(diagnose(missing))
    assert is_transient(diagnose(retried + missing))


def test_a_conversion_that_triton_lacks_is_the_root_of_its_failed_pass():
    lacking = "loc(\"/x/kernels.py\":5:8): error: Unsupported conversion from 'f8E4M3FN' to 'f16'\n"
    failure = diagnose(lacking + traceback("RuntimeError: PassManager::run failed"), JobFacts(arch="gfx942"))
    assert failure.cause == "unsupported-dtype" and "f8E4M3FN" in failure.evidence and "FP8" in failure.advice


def test_a_setting_that_an_unknown_error_quotes_is_named_by_its_flag():
    failure = diagnose(traceback("AssertionError: block_size (2096) must be <= max_num_batched_tokens (2048)."))
    assert failure.cause == "unknown" and "--max-num-batched-tokens, which is 2048" in failure.advice


def test_a_fallback_that_sounds_like_a_refusal_is_no_cause():
    fallback = info("Fused multi-step draft decode is not supported by attention backend(s) X; falling back")
    assert diagnose(fallback + traceback("KeyError: 'gate'")).cause == "unknown"
