"""Variables that leak into jobs, and tokens."""

import re
import stat
from collections.abc import Iterator, Mapping

from llmdyno.config.yamlfile import find_yaml
from llmdyno.doctor.check import FAIL, OK, WARN, Check
from llmdyno.doctor.targets import OVERRIDE, overridden_arch
from llmdyno.plan.env import VISIBILITY
from llmdyno.plan.facts import Facts
from llmdyno.plan.job import Job

# Left over from a debugging session, each of these slows every figure.
_SLOWING = (
    "HIP_LAUNCH_BLOCKING",
    "CUDA_LAUNCH_BLOCKING",
    "AMD_SERIALIZE_KERNEL",
    "AMD_SERIALIZE_COPY",
    "AMD_LOG_LEVEL",
)


def check_shell(host: Mapping[str, str]) -> Iterator[Check]:
    leaked = [name for name in (*VISIBILITY, OVERRIDE) if name in host]
    for name in leaked:
        detail = f"Your shell sets {name}={host[name]}, which can hide a GPU from any engine that inherits it."
        yield Check(
            "variables", WARN, detail, f"Run `unset {name}`. Choose cards with --gpu, and set a card's own `env`."
        )
    if not leaked:
        yield Check("variables", OK, "your shell hides no GPU")


def check_job_variables(job: Job, inherited: Mapping[str, str]) -> Iterator[Check]:
    env = {**inherited, **job.env}

    def origin(name: str) -> str:
        return job.env_origin.get(name, "from its container")

    if job.gpu.vendor == "amd" and OVERRIDE in env and not overridden_arch(env[OVERRIDE]):
        detail = f"{OVERRIDE} is '{env[OVERRIDE]}' ({origin(OVERRIDE)}), which hides every GPU."
        yield Check(
            "variables", FAIL, detail, "Remove it, or write major.minor.stepping, such as 11.0.0.", job.gpu.name
        )
    for name in _SLOWING:
        if env.get(name, "0") not in ("", "0"):
            yield Check("variables", WARN, f"{name} is set ({origin(name)}), and slows every figure.", "Remove it.")


def check_token_file(facts: Facts) -> Iterator[Check]:
    path = find_yaml(facts.workspace.config, "tokens")
    if path and facts.tokens and path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
        yield Check("tokens", WARN, f"Other users can read {path}.", f"Run `chmod 600 {path}`.")


def check_hub_token(facts: Facts) -> Check:
    """No message holds any part of the value."""
    if facts.hub_token and not re.fullmatch(r"(hf|api)_[\w.-]{20,}", facts.hub_token, re.ASCII):
        fix = "Copy a whole one, which starts with hf_, from https://huggingface.co/settings/tokens."
        return Check("tokens", WARN, "HF_TOKEN does not look like a Hugging Face token.", fix)
    if facts.hub_token:
        return Check("tokens", OK, "there is a Hugging Face token")
    if gated := [model.name for model in facts.models if model.gated and not model.disabled]:
        detail = f"There is no Hugging Face token, so {', '.join(gated)} cannot be downloaded."
        return Check("tokens", WARN, detail, "Accept the model's licence, and put HF_TOKEN in .config/tokens.yaml.")
    return Check("tokens", OK, "there is no Hugging Face token, and no listed model needs one")
