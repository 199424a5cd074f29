"""Which card a failure happened on: the job's, or else the one that the log names."""

import re
from contextlib import suppress

from llmdyno.causes.facts import JobFacts
from llmdyno.errors import InputError
from llmdyno.hardware.cards import card_by_name

_ARCH = re.compile(r"(?<![a-z])gfx(?:9[0-9][0-9a]|1[0-9]{3})(?![0-9a-z])")
# What a library supports, or was built for, says nothing of the card.
_OTHER_CARDS = re.compile(r"(?i)(?:supported (?:architectures|on|for)|only|requires?|available|ROCM_ARCH|_ARCHS)\b.*")
# As a driver prints it, or as vLLM spells it in the name of a tuning file.
_NAME = re.compile(
    r"Radeon[ _](RX[ _]\d{4}(?:[ _](?:XTX|XT|GRE))?|AI[ _]PRO[ _]R\d{4}|(?i:PRO)[ _]W\d{4}|80\d0S|\d{3}M)"
    r"|Instinct[ _](MI\d{3}[AX]?)"
)
_AMD = re.compile(
    r"(?i:platform rocm|/opt/rocm|\+rocm\d|\brccl\b|librccl|rocblas|hipblas|\[aiter\]|/aiter/|Radeon|Instinct)"
    r"|\bHIP (?:error|out of memory|failure|GPUs)|\bhip(?:Error|Ipc)|\bHSA_STATUS|\bROCM_(?:ATTN|AITER)|AMD MI\d"
)
_NVIDIA = re.compile(r"platform cuda|NVIDIA[ _](?:GeForce|RTX|[ABHL]\d)|\bsm_\d\d|Ampere GPUs|\+cuda\d")


def arch_of(job: JobFacts, evidence: str, log: str) -> str | None:
    """None where the log names several targets: the wrong one would give the wrong advice."""
    if job.arch:
        return job.arch
    if got := re.search(r", got (gfx\w+)", evidence):
        return got[1]
    for text in (evidence, log):
        if "gfx" not in text:
            continue
        named = set(_ARCH.findall(_OTHER_CARDS.sub("", text)))
        if len(named) == 1:
            return named.pop()
        if named and text is log:
            return None
    return _arch_by_name(log)


def _arch_by_name(log: str) -> str | None:
    with suppress(InputError):  # a fault in the user's cards.yaml must not hide this failure
        cards = [card_by_name(name) for name in {radeon or instinct for radeon, instinct in _NAME.findall(log)}]
        named = {card.arch for card in cards if card}
        if len(named) == 1:
            return named.pop()
    return None


def vendor_of(job: JobFacts, evidence: str, log: str) -> str | None:
    if job.arch:
        return {"gf": "amd", "sm": "nvidia"}.get(job.arch[:2])
    if "platform cuda" in log:
        return "nvidia"
    if arch_of(job, evidence, log) or _AMD.search(log):
        return "amd"
    return "nvidia" if _NVIDIA.search(log) else None
