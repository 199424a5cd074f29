"""A dynamometer for LLM engines. `PUBLIC` lists all that programs may rely on."""

import sys
from importlib import import_module

from llmdyno.moved import OldPaths

__version__ = "0.1.0"

# Each name, and the module that has it. They load on first use, so the command line does not pay for pandas and SciPy.
PUBLIC = {
    "analyze": "llmdyno.traces.api",
    "Analysis": "llmdyno.traces.result",
    "compare_samples": "llmdyno.analysis.statistics",
    "Comparison": "llmdyno.analysis.statistics",
    "load_runs": "llmdyno.commands.frame",
    "DynoError": "llmdyno.errors",
    "HostError": "llmdyno.errors",
    "InputError": "llmdyno.errors",
}
__all__ = list(PUBLIC)

sys.meta_path.insert(0, OldPaths())


def __getattr__(name: str) -> object:
    if name not in PUBLIC:
        raise AttributeError(f"module 'llmdyno' has no attribute {name!r}")
    return getattr(import_module(PUBLIC[name]), name)


def __dir__() -> list[str]:
    return [*PUBLIC, "__version__"]
