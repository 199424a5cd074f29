"""Small logs written after public bug reports, and logs of ROCm's own tools. The right answers are model-labelled."""

from pathlib import Path

import pytest

from llmdyno.causes.diagnose import JobFacts, diagnose, is_transient, read_log
from tests.causes.test_recorded import WRAPPERS
from tests.support.in_process import llmdyno_json

REPORTS = Path(__file__).with_name("reports")
# The cause, words of the evidence, and words of the advice.
ANSWERS = {
    "aiter-not-root": ("aiter-failed", "aiter.jit.module_moe_ck2stages", "AITER_JIT_DIR"),
    "aiter-rocminfo-gfx1201": ("unsupported-arch", "gfx1201", "VLLM_ROCM_USE_AITER=0"),
    "aiter-segfault": ("crashed", "Segfault encountered", "VLLM_ROCM_USE_AITER=0"),
    "attn-sinks": ("attention-backend", "sinks not supported", "set it to TRITON_ATTN"),
    "capture-sglang": ("graph-capture-failed", "capturing stream", "Use --eager on, or"),
    "capture-vllm": ("graph-capture-failed", "stream is capturing", "--enforce-eager"),
    "flash-attn-mi200": ("attention-backend", "MI200", "--attention-backend"),
    "fp8-gfx1200": ("unsupported-dtype", "does not support FP8", "gfx1200 can run FP8"),
    "fp8-moe-gfx1151": ("unsupported-dtype", "No FP8 MoE backend", "4-bit build of acme/moe-35b-fp8"),
    "hip-ipc-legacy": ("gpu-ipc-failed", "memory for IPC", "HSA_ENABLE_IPC_MODE_LEGACY=0"),
    "hipblaslt-missing": ("unsupported-arch", "TensileLibrary_lazy_gfx1101", "TORCH_BLAS_PREFER_HIPBLASLT=0"),
    "hipblaslt-no-arch": ("unsupported-arch", "invalid device function", "no code for gfx1031"),
    "libcuda-on-rocm": ("missing-library", "libcuda.so.1", "ROCm build"),
    "libmpi": ("missing-library", "libmpi_cxx.so.40", "Open MPI"),
    "mamba-blocks": ("kv-cache-too-small", "Mamba cache blocks", "--max-num-seqs to 161"),
    "no-cc": ("missing-library", "C compiler", "gcc"),
    "profiler-flush": ("profiler-failed", "profile method", "--profile none"),
    "profiler-hang": ("stalled", "still waiting on signal", "--profile none"),
    "rccl-ipc-handle": ("gpu-ipc-failed", "hipIpcGetMemHandle", "NCCL_P2P_DISABLE=1"),
    "rccl-pcie-atomics": ("no-pcie-atomics", "present state", "PCIe atomics"),
    "rocblas-no-arch": ("unsupported-arch", "Illegal seek", "no code for gfx1201"),
    "rocr-init-failure": ("rocm-init-failed", "HSA_STATUS_ERROR_OUT_OF_RESOURCES", "render node"),
    "sampler-oom": ("gpu-out-of-memory", "warming up sampler", "Lower --max-num-seqs"),
    "sglang-aiter-gfx1101": ("unsupported-arch", "architecture: gfx1101", "SGLANG_USE_AITER=0"),
    "tp-hang-after-startup": ("stalled", "broadcast block", "NCCL_PROTO=Simple"),
    "tp-hang-rpc": ("stalled", "sample_tokens timed out", "NCCL_PROTO=Simple"),
    "triton-arange": ("kernel-build-failed", "power of 2", "--tp"),
    "triton-lds-mi300": ("kernel-build-failed", "Required: 66560", "66560 bytes of the GPU's on-chip memory"),
    "wna16": ("unsupported-dtype", "WNA16", "group size"),
    "world-size-old": ("gpu-not-visible", "world_size (2)", "--tensor-parallel-size) to 1"),
}


def test_every_report_has_an_answer():
    assert {path.stem for path in REPORTS.glob("*.log")} == {*ANSWERS, "resource-tracker"}


@pytest.mark.parametrize("name", ANSWERS)
def test_explain_gives_the_cause_the_root_line_and_the_next_step(name):
    cause, evidence, advice = ANSWERS[name]
    answer = llmdyno_json("explain", REPORTS / f"{name}.log")
    assert answer["cause"] == cause
    assert evidence in answer["evidence"]
    assert advice in answer["advice"]


@pytest.mark.parametrize("name", ANSWERS)
def test_a_failed_job_and_a_collected_log_get_the_same_cause(name):
    log = read_log(REPORTS / f"{name}.log")
    plain = diagnose(log)
    assert not is_transient(plain)
    assert diagnose(log, JobFacts(exit_code=1)).cause == plain.cause
    for wrapper in ("github", "compose", "json-file"):
        assert diagnose("\n".join(map(WRAPPERS[wrapper], log.splitlines()))) == plain, wrapper


def test_the_resource_trackers_complaint_at_exit_is_no_failure():
    assert llmdyno_json("explain", REPORTS / "resource-tracker.log")["cause"] is None
