"""What a user asks of a tuning run."""

import ast
from pathlib import Path

import msgspec

from llmdyno.errors import InputError, suggest
from llmdyno.text import read_text
from llmdyno.worker.kernels.operators import FUNCTIONAL, FUSED

# A goal's metric, and whether more of it is better.
GOALS = {
    "throughput": ("output_throughput", True),
    "tpot": ("median_tpot_ms", False),
    "ttft": ("median_ttft_ms", False),
    "e2el": ("median_e2el_ms", False),
    "energy": ("joules_per_output_token", False),
}
PHASES = ("settings", "gemms", "kernels")
PRESETS = {"settings": (3 * 3600.0, PHASES[:1]), "everything": (12 * 3600.0, PHASES)}
MAX_KERNEL_BYTES = 2**20


class Candidate(msgspec.Struct, frozen=True):
    """A kernel's source is stored, so that a later edit cannot change what was checked."""

    name: str
    operator: str
    source: str


class Order(msgspec.Struct, frozen=True, kw_only=True):
    goal: str = "throughput"
    conc: int = 8
    isl: int = 1024
    osl: int = 256
    requests_per_stream: int = 4
    prompts: str | None = None
    limits: dict[str, float] = {}
    limits_share: float = 0.9
    tp: int | None = None
    ep: int | None = None
    precision: str | None = None
    budget_s: float = PRESETS["settings"][0]
    target: float | None = None
    threshold: float = 0.03
    tolerance: float | None = None
    eval_command: str | None = None
    phases: tuple[str, ...] = PHASES[:1]
    space: str | None = None
    candidates: tuple[Candidate, ...] = ()
    kernel_command: str | None = None
    kernel_attempts: int = 4

    @property
    def metric(self) -> str:
        return GOALS[self.goal][0]

    @property
    def higher_is_better(self) -> bool:
        return GOALS[self.goal][1]

    def score(self, figure: float) -> float:
        """Higher is better. It is its own inverse."""
        return figure if self.higher_is_better else 1 / figure


def read_candidate(path: Path) -> Candidate:
    """The host only parses it. It runs in a job alone."""
    source = read_text(path, MAX_KERNEL_BYTES)
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        where = f"{path}:{getattr(error, 'lineno', None) or 1}"
        raise InputError(f"{where}: not valid Python: {getattr(error, 'msg', error)}.", "Correct it.") from None
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name) and target.id == "OPERATOR":
                if (operator := str(node.value.value)) not in (known := (*FUSED, *FUNCTIONAL)):
                    raise InputError(
                        f"{path}:{node.lineno}: '{operator}' is not an operator.", suggest(operator, known)
                    )
                return Candidate(path.name, operator, source)
    raise InputError(f"{path} does not say what it replaces.", 'Give it a line such as OPERATOR = "rms_norm".')
