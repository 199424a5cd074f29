"""`init --install`: an environment with an engine in it, for the local runtime."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from llmdyno.config.workspace import Workspace
from llmdyno.errors import HostError, InputError, suggest
from llmdyno.execute.sites.machines import Machines
from llmdyno.orchestrator.facts import configured_slots, select_slots
from llmdyno.plan.images import VLLM_VERSION
from llmdyno.report.console import say

TORCH_INDEX = "https://download.pytorch.org/whl/{}"
TORCH_BUILDS = {"cpu": "cpu", "amd": "rocm7.2"}
VLLM_ROCM_INDEX = "https://wheels.vllm.ai/rocm/"
VLLM_CPU_WHEEL = (
    "https://github.com/vllm-project/vllm/releases/download/v{0}/vllm-{0}+cpu-cp38-abi3-manylinux_2_34_{1}.whl"
)
INSTALLABLE = ("transformers", "vllm", "sglang")
Commands = list[list[str]]


def ways(engine: str, vendor: str, env: Path) -> Iterator[tuple[str, Commands]]:
    """Ways to build the environment, best first, each with the commands that it takes."""
    python = str(env / "bin" / "python")
    create, pip = [sys.executable, "-m", "venv", str(env)], [python, "-m", "pip"]
    install = ["install", "--disable-pip-version-check", "--quiet"]
    own_pip = [*pip, *install]
    if not find_spec("ensurepip"):  # Debian and Ubuntu leave it out, so our own pip fills the environment
        create, pip = [*create, "--without-pip"], [sys.executable, "-m", "pip", "--python", python]
    pip += install
    if engine == "transformers":
        rest = [*pip, "transformers", "pillow"]
        if build := TORCH_BUILDS.get(vendor):
            index = ["--index-url", TORCH_INDEX.format(build), "--retries", "1"]
            yield f"PyTorch's {build} build", [create, [*pip, "torch", "torchvision", *index], rest]
        if vendor == "cpu" and (conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)):
            packages = ["python=3.12", "pip", "pytorch-cpu", "torchvision=*=cpu*"]
            channel = ["--override-channels", "-c", "conda-forge"]
            yield (
                "conda-forge's CPU build",
                [[conda, "create", "-q", "-y", "-p", str(env), *channel, *packages], [*own_pip, *rest[-2:]]],
            )
        if vendor != "amd":
            yield "PyPI's build, with CUDA's libraries", [create, [*rest, "torch", "torchvision"]]
    elif engine == "vllm" and vendor == "cpu":
        wheel = VLLM_CPU_WHEEL.format(VLLM_VERSION, platform.machine())
        yield "vLLM's CPU wheel", [create, [*pip, wheel, "--extra-index-url", TORCH_INDEX.format("cpu")]]
    elif engine == "vllm" and vendor == "amd":
        # PyPI's vllm is for CUDA, and pip would take it whenever its version is the higher.
        choose = [*pip, "--no-deps", "vllm", "--index-url", VLLM_ROCM_INDEX]
        yield "vLLM's ROCm wheels (Python 3.12)", [create, choose, [*pip, "vllm", "--extra-index-url", VLLM_ROCM_INDEX]]
    elif vendor == "nvidia":
        yield "PyPI's build", [create, [*pip, f"vllm=={VLLM_VERSION}" if engine == "vllm" else engine]]


def install(workspace: Workspace, engine: str, vendor: str) -> Path:
    """Gives the environment's Python. One that is whole already is left as it is."""
    if engine not in INSTALLABLE:
        raise InputError(f"--install: '{engine}' cannot be installed.", suggest(engine, INSTALLABLE))
    env = workspace.cache / "envs" / engine
    python, marker = env / "bin" / "python", env / "installed"
    if marker.exists() and marker.read_text() == vendor and python.exists():
        say(f"{engine} is already installed in {env}")
        return python
    errors = "Its makers publish no wheel for this hardware."
    for name, commands in ways(engine, vendor, env):
        say(f"Installing {engine} into {env}, from {name} ...")
        shutil.rmtree(env, ignore_errors=True)
        env.parent.mkdir(parents=True, exist_ok=True)
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        for command in [*commands, [str(python), "-c", f"import torch, {engine}"]]:
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=clean)
            if done.returncode:
                errors = "\n".join(done.stdout.strip().splitlines()[-5:])
                say(f"That did not work: {errors.splitlines()[-1] if errors else done.returncode}")
                break
        else:
            marker.write_text(vendor)
            say(f"Installed. Use it with: llmdyno run --runtime local --engine {engine}")
            return python
    shutil.rmtree(env, ignore_errors=True)
    raise HostError(
        f"{engine} could not be installed for {vendor}:\n{errors}", "Use Docker, or name your own with --python."
    )


def vendor_to_install_for(workspace: Workspace, name: str | None) -> str:
    machines = Machines()
    slots = select_slots(configured_slots(workspace, machines, [])[0], (name,) if name else (), machines)
    return next((slot.gpu.vendor for slot in slots if not (slot.entry.disabled or slot.gpu.host)), "cpu")
