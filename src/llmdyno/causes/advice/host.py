"""The host, or the software that is installed on it or in the image."""

import re

from llmdyno.causes.advice.case import Case


def no_passwd_entry(case: Case) -> str:
    uid = case.find(r"uid not found: (\d+)")
    return (
        f"{f'Uid {uid}' if uid else 'The user'} has no entry in the image's /etc/passwd. Set USER and a writable HOME "
        "(--env USER=dyno --env HOME=/tmp), or use --run-as-root."
    )


def shared_memory(case: Case) -> str:
    needed = case.find(r"\b(\d+ MiB) required")
    return (
        f"/dev/shm is {'too small: ' + needed + ' are needed' if needed else 'most likely too small'}. Docker gives "
        "64 MB unless it is told --shm-size or --ipc host; for a job, --docker-arg=--shm-size=64g gives more. On bare "
        "metal, see `df -h /dev/shm`."
    )


def disk_full(case: Case) -> str:
    place = case.find(r"(?i)(?:left on device|quota exceeded): '([^']+)'", r"(?<!\S)(/[^\s:]+): no space left")
    return (
        f"There is no room {f'for {place}' if place else 'on a disk'}. Check bytes and inodes (`df -h`, `df -i`) of "
        "the cache, the logs and Docker's data root. `llmdyno clean` shows what can go."
    )


def port_in_use(case: Case) -> str:
    port = case.find(
        r"(?i)port\w*'?(?::| at|=)? ?\(?(\d{2,5})\b", r"[\d\]]'?(?::|, )(\d{4,5})\b(?=\)|: bind| failed|')"
    )
    finder = f"`ss -ltnp 'sport = :{port}'`" if port else "`ss -ltnp`"
    return f"{f'Port {port}' if port else 'The port'} is taken; {finder} names its holder. Stop it, or pick another."


def missing_library(case: Case) -> str:
    if "named 'flashinfer" in case.evidence and case.vendor == "amd":
        return "FlashInfer is for NVIDIA cards. Remove the flag or variable that asks for it, such as a backend's name."
    if "named 'aiter'" in case.evidence and case.without_aiter:
        return f"There is no AITER in {case.image}. Switch it off with {case.without_aiter}, or use another --image."
    if module := re.search(r"No module named '?([\w.]+)", case.evidence):
        return (
            f"The engine's Python lacks the module {module[1]}. Check --image or --python. A script of your own "
            "takes further packages from scripts/container/requirements.txt."
        )
    if library := re.search(r"([\w.+-]+\.so[.\d]*): cannot open shared", case.evidence):
        return _missing_shared_object(case, library[1])
    if re.search(r"undefined symbol|' not found|_OpNamespace|does not exist|Failed to import", case.evidence):
        return (
            f"Compiled parts of {case.image} are missing, or were built against other versions of PyTorch or the "
            "system's libraries. Install the engine and PyTorch together in a new environment, or use another --image."
        )
    if "rocprofv3" in case.evidence:
        return "Install ROCm's rocprofiler-sdk where the engine runs, or use an --image that has it, or --profile full."
    if "Python.h" in case.evidence:
        return "Kernels are built at start-up, and that needs Python's headers. Install python3-dev, or use an --image."
    if re.search(r"C(?:\+\+)? compiler|'(?:[^']*/)?(?:gcc|g\+\+|cc|c\+\+)'", case.evidence):
        return (
            "Kernels are built at start-up, and that needs a compiler where the engine runs. Install gcc and g++ "
            "(build-essential), or name yours in CC and CXX."
        )
    return (
        "Kernels are built at start-up, and the tool or file that this line names is missing. Install it with the GPU "
        "toolkit's development packages, or use an --image that has them."
    )


def _missing_shared_object(case: Case, library: str) -> str:
    is_nvidias = re.match(r"lib(?:cuda|cublas|cudnn|cusparse|cupti|nvrtc|nvidia|torch_cuda|c10_cuda)", library)
    if is_nvidias and case.vendor == "amd":
        return (
            f"{library} is NVIDIA's, so code that was built for CUDA was loaded on an AMD card. The traceback names "
            "the package: remove it, or install its ROCm build. If it is the engine, use a ROCm --image."
        )
    if library.startswith("libmpi"):
        source = "Open MPI"
    elif re.match(r"lib(?:amdhip|hip|roc|rccl|hsa-|MIOpen|amd_)", library):
        source = "the ROCm release that this PyTorch was built for"
    else:
        source = "the package that has it"
    return (
        f"{library} is missing where the engine runs. Install {source}, or add its folder to LD_LIBRARY_PATH, or use "
        "an --image that has it."
    )


def engine_missing(case: Case) -> str:
    if "no Python" in case.evidence:
        return "Choose an image that has Python 3.10 or newer, or name the one that it has with --python."
    return "Give the program's whole path in --server-command, or choose an --image that has it."
