"""What is known of one failure, and the names under which its user can change things."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from llmdyno.causes.card import arch_of, vendor_of
from llmdyno.causes.facts import JobFacts
from llmdyno.causes.lines import Line, Voice
from llmdyno.config.flags import flag_name
from llmdyno.config.runtimes import BARE_METAL
from llmdyno.errors import InputError
from llmdyno.hardware.targets import Target, target_of
from llmdyno.worker.engines import DEFAULT_ENGINE, ENGINES, Engine

NUMBER = r"(\d{1,12}(?:\.\d+)?)"
_VARIABLES = {"gpu_memory_utilization": "GPU_MEM_UTIL", "max_model_len": "MAX_MODEL_LEN"}
_AITER_SWITCHES = {"sglang": "SGLANG_USE_AITER=0", "vllm|EngineCore|Engine core": "VLLM_ROCM_USE_AITER=0"}


@dataclass
class Case:
    """A value comes from the job where there is one, and else from what the log says of itself."""

    evidence: str
    lines: list[Line]
    job: JobFacts

    @cached_property
    def log(self) -> str:
        """Without prompts and source code. SGLang's settings are quoted, as they may hold a template."""
        own = [line for line in self.lines if line.voice is not Voice.QUOTED or line.text.startswith("server_args=")]
        return "\n".join(line.text for line in own)

    @cached_property
    def errors(self) -> str:
        return "\n".join(line.text for line in self.lines if line.voice in (Voice.RAISED, Voice.CONTINUED))

    @cached_property
    def frames(self) -> str:
        return "\n".join(line.text for line in self.lines if line.text.startswith('File "'))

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
    def card_and_arch(self) -> str:
        return f"{self.card} ({self.arch})" if self.arch else self.card

    @cached_property
    def arch(self) -> str | None:
        return arch_of(self.job, self.evidence, self.log)

    @cached_property
    def vendor(self) -> str | None:
        return vendor_of(self.job, self.evidence, self.log)

    @cached_property
    def target(self) -> Target:
        with suppress(InputError):  # a fault in the user's cards.yaml must not hide this failure
            return target_of(self.arch)
        return Target(self.arch or "unknown")

    @property
    def uses_several_cards(self) -> bool:
        if any(int(self.job.settings.get(size) or 1) > 1 for size in ("tp", "pp")):
            return True
        sizes = r"(?:(?:tensor|pipeline)[_-]parallel[_-]size|\btp[_-]size|-tp)'?(?:=|: | )(?:[2-9]|1\d)"
        ranks = r"vLLM is using nccl|OpType=|world_size=(?:[2-9]|1\d)"
        return bool(re.search(f"{sizes}|{ranks}", f"{' '.join(self.job.args)}\n{self.log}"))

    @property
    def image(self) -> str:
        return self.job.image if self.job.image and self.job.runtime != BARE_METAL else "the engine's build"

    @property
    def engine(self) -> Engine:
        if self.job.engine:
            return ENGINES.get(self.job.engine, ENGINES[DEFAULT_ENGINE])
        text = f"{self.log}\n{self.frames}".replace("_", "-")
        for engine in ENGINES.values():
            if engine.log_signature and re.search(engine.log_signature, text):
                return engine
        return ENGINES[DEFAULT_ENGINE]

    def variables(self, expression: str) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.job.env.items() if re.search(expression, name))

    def has_variable(self, assignment: str) -> bool:
        name, _, value = assignment.partition("=")
        if name in self.job.env:
            return self.job.env[name] == value
        return f"{name} set by environment to {value}" in self.log

    def untried(self, *assignments: str) -> list[str]:
        """As `--env` takes them. Advice to set what is set already would cost another run."""
        return [f"--env {assignment}" for assignment in assignments if not self.has_variable(assignment)]

    def flag(self, setting: str) -> str:
        """llmdyno's flag, unless the job sets it in another way. A bare log may be of the engine alone."""
        own = flag_name(setting)
        engines = {**self.engine.size_flags, **self.engine.valued_flags}.get(setting)
        variable = _VARIABLES.get(setting)
        if engines and any(argument.replace("_", "-").startswith(engines) for argument in self.job.args):
            return engines
        if variable and variable in self.job.env and self.job.settings.get(setting) is None:
            return variable
        if not self.job.model and engines not in (None, own):
            return f"{own} ({self.engine.title}'s {engines})"
        return own

    def flag_and_value(self, setting: str) -> str:
        flag = self.flag(setting)
        value = self.job.env.get(flag) or self.job.settings.get(setting)
        return f"{flag} (now {value})" if value else flag

    @property
    def without_graphs(self) -> str | None:
        """None where they are off already."""
        engines = self.engine.switch_flags.get("eager")
        if self.job.settings.get("eager") or engines in self.job.args:
            return None
        if re.search(r"enforce_eager'?(?:=|: )True|disable_cuda_graph=True", self.log):
            return None
        return f"--eager on ({self.engine.title}'s {engines})" if engines else "--eager on"

    @property
    def without_aiter(self) -> str | None:
        """None where it is off already."""
        # A traceback may name the engine only in its frames.
        text = f"{self.job.engine or ''}\n{self.log}\n{self.frames}"
        switches = [switch for package, switch in _AITER_SWITCHES.items() if re.search(package, text)]
        return " or ".join(self.untried(*(switches[:1] or _AITER_SWITCHES.values()))) or None


def one_of(steps: list[str | None]) -> str:
    *others, last = filter(None, steps)
    return f"{', '.join(others)}, or {last}" if others else last
