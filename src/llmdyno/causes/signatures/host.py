"""The host, or the software that is installed on it or in the image."""

from llmdyno.causes.signatures.base import Signature

_CERTIFICATE = (
    r"CERTIFICATE_VERIFY_FAILED|certificate verify failed|invalid peer certificate",
    r"x509: certificate (?:signed by unknown authority|has expired|is valid for)|SSL certificate problem: ",
)

SIGNATURES = (
    Signature(
        "no-passwd-entry",
        said=(r"getpwuid\(\): uid not found", r"No username set in the environment"),
    ),
    Signature(
        "shared-memory",
        said=(
            r"Insufficient space in /dev/shm",
            r"(?:creating|attaching to) shared memory segment",
            r"/dev/shm.{0,120}No space left|No space left.{0,60}/dev/shm",
            r"unable to (?:write to|allocate shared memory\S* for) file </torch_",
            r"insufficient shared memory \(shm\)|killed by signal: Bus error",
            r"Not enough (?:space|memory) in /dev/shm",
        ),
        native=(r"Fatal Python error: Bus error", r"(?:\S+: line \d+: +\d+ )?Bus error\b", r".{0,60}Caught signal 7 "),
        hinted=(r"NCCL WARN.{0,80}(?:/dev/shm|shared memory segment|posix_fallocate failed)",),
        explains=("unknown", "disk-full", "collective-failed"),
    ),
    Signature(
        "disk-full",
        said=(r"no space left on device", r"disk quota exceeded", r"\bENOSPC\b", r"database or disk is full"),
        native=(r"(?:LLVM ERROR|[\w/.-]+): .{0,200}No space left on device",),
        hinted=(r"Not enough free disk space to download", r"No space left on device"),
        explains=("model-not-found", "install-failed", "aiter-failed"),
    ),
    Signature(
        "port-in-use",
        said=(
            r"Address already in use|EADDRINUSE|port is already allocated",
            r"port(?:_base)? (?:at )?(?:\(?\d+\)? )?is (?:not available in|already in use)",
        ),
    ),
    Signature(
        "bad-certificate",
        said=_CERTIFICATE,
        hinted=_CERTIFICATE,
        explains=("model-not-found", "install-failed"),
    ),
    Signature(
        "install-failed",
        said=(
            r"No matching distribution found for|Could not find a version that satisfies the requirement",
            r"^Invalid requirement: |^Could not open requirements file|^Could not install packages due to",
            r"^Cannot install .{0,300}conflicting dependencies|^ResolutionImpossible",
            r"^Failed (?:building wheel for|to build installable wheels)|^Could not build wheels for",
            r"is not a supported wheel on this platform|^Package \S+ requires a different Python",
        ),
        native=(
            r"error: (?:metadata-generation-failed|externally-managed-environment|subprocess-exited-with-error)",
            r"\W{0,3}No solution found when resolving dependencies",
            r"llmdyno: error: pip could not install",
        ),
    ),
    Signature(
        "missing-library",
        native=(
            r"\S+: (?:error while loading shared libraries|symbol lookup error): ",
            r"llmdyno: error: --profile rocprof needs rocprofv3",
        ),
        final=(
            r"\.so[.\d]*: cannot open shared object file|undefined symbol: ",
            r"version `(?:GLIBC|GLIBCXX|CXXABI|hip|ROCR)_[\d.]+' not found",
            r"No module named (?!'aiter\.jit)",
            r"'_OpNamespace' '\w+' object has no attribute|operator \w+::\w+ does not exist",
            r"Failed to find C(?:\+\+)? compiler|No working C\+\+ compiler found|Could not find nvcc",
            r"No such file or directory: '(?:[^']*/)?(?:gcc|g\+\+|cc|c\+\+|clang|hipcc|nvcc|ninja|ld\.lld)'",
            r"ROCm linker \S+ not found|Ninja is required to load|(?:CUDA|ROCM)_HOME environment variable is not set",
        ),
    ),
    Signature(
        "missing-library",
        hinted=(r"Failed to import from vllm\._\w*C\w* with",),
        explains=("missing-library",),
        symptom="_OpNamespace",
    ),
    Signature(
        "missing-library",
        hinted=(r"fatal error: '?[\w/.]+\.h'?(?:: No such file| file not found)", r"\bld: cannot find -l"),
        explains=("unknown", "kernel-build-failed"),
        symptom=r"CalledProcessError|CppCompileError|Error building extension",
    ),
)
