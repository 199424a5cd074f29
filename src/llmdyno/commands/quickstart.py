"""`quickstart`: profile a small real model by the best way that this machine offers."""

from llmdyno.commands.install import install
from llmdyno.commands.run import run
from llmdyno.config.env import Value
from llmdyno.config.runtimes import BARE_METAL, DEFAULT_CONTAINER
from llmdyno.config.workspace import Workspace
from llmdyno.errors import HostError
from llmdyno.execute.runtimes.docker_client import DockerConnection
from llmdyno.execute.sites.machines import Machines
from llmdyno.hardware.discovery import in_engine_container
from llmdyno.orchestrator.facts import configured_slots, require_linux
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import Setup
from llmdyno.report.console import say
from llmdyno.worker.engines import DEFAULT_ENGINE
from llmdyno.workloads.options import WorkOptions

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DURATION_S = 10
CPU_ENGINE = "transformers"  # it installs in a minute, anywhere


def _why_no_docker() -> str | None:
    try:
        DockerConnection().require()
    except HostError as error:
        return error.message.partition(":")[0].rstrip(".")
    return None


def quickstart(cpu: bool, yes: bool) -> int:
    require_linux()
    workspace = Workspace.find()
    slots = [s for s in configured_slots(workspace, Machines(), [])[0] if not (s.entry.disabled or s.missing)]
    gpus = [slot for slot in slots if slot.gpu.vendor != "cpu"]
    options = LaunchOptions(Setup(env={"SP_MAX_TOKENS": Value("64", "quickstart")}), yes=yes)
    inside = in_engine_container()
    why = "--cpu was given" if cpu else "no GPU was found" if not gpus else None if inside else _why_no_docker()
    if why is None:
        say(f"Profiling {MODEL} on {gpus[0].gpu.name}, with vLLM {'in this container' if inside else 'in Docker'}.")
        runtime = BARE_METAL if inside else DEFAULT_CONTAINER
        options = options.with_setup(Setup(gpus=(gpus[0].gpu.folder,), engine=DEFAULT_ENGINE, runtime=runtime))
    else:
        say(f"Profiling {MODEL} on the CPU, with transformers, because {why[0].lower()}{why[1:]}.")
        python = install(workspace, CPU_ENGINE, "cpu")
        options = options.with_setup(
            Setup.of("quickstart", gpus=("cpu",), engine=CPU_ENGINE, runtime=BARE_METAL, python=str(python))
        )
    return run([MODEL], options, [WorkOptions(duration=DURATION_S)])
