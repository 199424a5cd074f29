"""No kernel runs this work on this card."""

from llmdyno.causes.signatures.base import Signature

# vLLM builds these for NVIDIA alone, so no reinstalling brings them to an AMD card.
NVIDIA_KERNEL = r"'_OpNamespace' '\w+' object has no attribute '\w*(marlin|machete|cutlass|allspark)"

SIGNATURES = (
    Signature(
        "attention-backend",
        said=(
            r"Selected backend \S+ is not valid for this configuration",
            r"No valid (?:attention|MLA prefill) backend found",
            r"(?:Invalid|Unknown|Unsupported) attention backend|Invalid value \S+ for VLLM_ATTENTION_BACKEND",
            r"is not supported for vit attention|is not supported by attention backend",
            r"FlashAttention (?:\w+ )?only supports (?:AMD|Ampere|head dimension)",
            r"Sinks are only supported in FlashAttention",
            r"Head size \d+ is not supported by",
            r"No operator found for `memory_efficient_attention",
            r"No available kernel\. Aborting execution|Accelerated SDPA only supports",
        ),
        final=(
            r"Error: (?:ROCM_\w+_ATTN|ROCM[_ ]AITER[_ ]MLA|Aiter MLA) (?:requires|does not support)",
            r"Error: Unsupported (?:block|head) size: \d",
        ),
    ),
    Signature(
        "unsupported-dtype",
        said=(
            r"torch\._scaled_mm is only supported on",
            r"Bfloat16 is only supported on GPUs",
            r"(?:quantization method \S+|Quantization scheme) is not supported for the current GPU",
            r"is not supported for quantization method",
            r"quantization is currently not supported in",
            r"type fp8\w+ not supported in this architecture|fp8\w+ data type is not supported on",
            r"not implemented for '(?:BFloat16|Half|Float8\w*)'",
            r"does(?: not|n't) support (?:b?float16|bf16|fp8)\b",
            r"(?:fp8|bf16|bfloat16|float8\w*)(?: kv[ _-]cache)? (?:is )?(?:not supported|unsupported) (?:on|for|by|in)",
            r"Unsupported (?:data type of kv cache|kv[ _]cache[ _]dtype)",
            r"SGLang only supports sm\d+ and above",
            r"Feature '\S*bf16\S*' requires \.target",
            r"Failed to find a kernel that can implement the \w+ linear layer",
            r"No (?!Unquantized)\w+ (?:\w+ )?MoE backends? (?:supports the deployment|available)",
            r"(?<!Unquantized) MoE backend \S+ does not support the deployment",
            r"No (?:compiled )?cutlass_scaled_mm for|No compressed-tensors compatible scheme was found",
            r"No \w+ dense GEMM kernel is available on this device",
            r"MXFP\d (?:MoE )?quantization (?:for MoE layers )?requires (?:SM\d|an AMD ROCm device)",
        ),
    ),
    Signature(
        "unsupported-dtype",
        hinted=(r"Unsupported conversion from 'f8\w+'",),
        explains=("kernel-build-failed", "unknown"),
        symptom=r"PassManager::run failed|Unsupported conversion",
    ),
    Signature(
        "unsupported-arch",
        said=(
            r"invalid device function|hipErrorInvalidDeviceFunction",
            r"no kernel image is available for execution",
            r"hipErrorNoBinaryForGpu|Unable to find code object for all current devices",
            r"HSA_STATUS_ERROR_INVALID_ISA|device kernel image is invalid|HIP error: invalid kernel file",
            r"unsupported target: 'gfx",
            r"Cannot read \S*TensileLibrary\S*: .{0,60}for GPU arch",
            r"Unknown GPU architecture: gfx|One of GPU archs of .{0,80} is invalid or not supported",
            r"Error: Attempting to use hipBLASLt on an? unsupported architecture",
        ),
        native=(r"rocBLAS error: Cannot read \S*TensileLibrary", r".{0,120}\"?hipErrorNoBinaryForGpu: Unable"),
        final=(r"\brequires (?:ROCm )?gfx\d+|\bis gfx\d+-only",),
        explains=("gpu-fault", "aiter-failed"),
    ),
    Signature(
        "unsupported-arch",
        hinted=(r"rocblaslt error: (?:Cannot read|Could not load) \S*TensileLibrary",),
        explains=("unknown",),
        symptom=r"BLAS_STATUS_|hipblasLt",
    ),
    Signature(
        "unsupported-arch",
        hinted=(r"NCCL WARN .{0,40}'(?:invalid device function|invalid kernel file|no kernel image)",),
        explains=("collective-failed",),
    ),
    Signature(
        "aiter-failed",
        said=(r"^(?:\w+: )?\[aiter\] build \[\w+\].{0,300} failed",),
        native=(
            r"\[aiter\] build \[\w+\].{0,300} failed",
            r":\d:.{0,200}Cannot find Symbol with name: _ZN(?:7ck_tile|5aiter)",
        ),
        may_be_outlived=True,
        final=(
            r"No module named 'aiter\.jit|/aiter/\S+\.so: ",
            r"(?:Permission denied|Read-only file system): '[^']*(?:/\.?aiter/|/\.aiter'|aiter_configs)",
            r"No such file or directory: '[^']*/aiter/ops/triton/configs/",
            r"Get GPU arch from rocminfo failed",
            r"wrong! device_gemm with the specified compilation parameters|AITER does not support activation",
        ),
    ),
    Signature(
        "kernel-build-failed",
        final=(
            r"out of resource: (?:shared memory|threads|registers|tensor memory), Required",
            r"^(?:triton\.[\w.]+\.)?CompilationError: at \d+:\d+|PassManager::run failed|^LLVM ERROR",
            r"CppCompileError|Error building extension '",
            r"CalledProcessError: Command '\['[^']*(?:cc|\+\+|clang)'",
        ),
    ),
    Signature(
        "kernel-build-failed",
        hinted=(r"MIOpen(?:\(HIP\):)? Error.{0,300}(?:HIPRTC_ERROR_COMPILATION|Code object build failed)",),
        explains=("unknown",),
        symptom=r"miopenStatus",
    ),
    Signature(
        "graph-capture-failed",
        said=(
            r"operation not permitted (?:when stream is capturing|on an event last recorded in a capturing stream)",
            r"(?:hip|cuda)Error(?:StreamCaptureUnsupported|CapturedEvent)",
            r"operation would make the legacy stream depend on a capturing",
        ),
        final=(r"operation failed due to a previous error during capture",),
    ),
)
