"""Which module drives a stored plan. A plan names its command, so files can move and old batches still resume."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from llmdyno.errors import InputError


@dataclass(frozen=True)
class Driver:
    """Its module has `drive(session)`, and may have `status_of(batch)` and `after_stop(workspace, batch)`."""

    module: str
    title: str  # the command as users type it


DRIVERS = {
    "run": Driver("llmdyno.commands.run", "run"),
    "sweep": Driver("llmdyno.commands.sweep", "sweep"),
    "compare_setups": Driver("llmdyno.commands.compare_setups", "compare"),
    "gate": Driver("llmdyno.commands.gate", "gate"),
    "baseline": Driver("llmdyno.commands.baseline", "baseline"),
    "bisect": Driver("llmdyno.commands.bisect", "bisect"),
    "probe": Driver("llmdyno.commands.probe", "probe"),
    "serve": Driver("llmdyno.commands.serve", "serve"),
    "tune": Driver("llmdyno.tune.driver", "tune"),
}


def driver_of(command: str) -> ModuleType:
    if command not in DRIVERS:
        raise InputError(f"This batch was planned by '{command}', which this llmdyno lacks.", "Upgrade llmdyno.")
    return import_module(DRIVERS[command].module)
