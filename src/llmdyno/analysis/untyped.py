"""Of results as dicts. `Result` has both as methods."""

import re
from collections.abc import Mapping
from typing import Any

from llmdyno.metrics import direction, number

# The figure that stands for a run, by what its workload measures.
_HEADLINES = ("output_throughput", "total_token_throughput", "request_throughput", "read_bandwidth")
_NOT_A_SCRIPTS_OWN = re.compile(r"script_s|startup_s|duration|joules_.*|.*_[jw]")


def headline(result: Mapping[str, Any]) -> str | None:
    """The metric by which a run is judged, unless the user names another."""
    measured = [name for name, value in result.get("metrics", {}).items() if (number(value) or 0) > 0]
    choices = [name for name in _HEADLINES if name in measured] + [name for name in measured if direction(name)]
    if (result.get("point") or {}).get("workload") == "script":
        # A time that the script reports tells more than its whole life, most of which may be imports.
        choices += [name for name in measured if direction(name) is False and not _NOT_A_SCRIPTS_OWN.fullmatch(name)]
    return next(iter(choices), None)


def launch_figures(result: Mapping[str, Any], metric: str) -> list[float]:
    """One figure for each timed launch that ended well."""
    timed = [launch for launch in result.get("launches", []) if launch.get("kind", "timed") == "timed"]
    if not timed and result.get("status") == "ok":
        timed = [result]
    figures = (number(launch.get("metrics", {}).get(metric)) for launch in timed if launch.get("status", "ok") == "ok")
    return [figure for figure in figures if figure is not None and figure > 0]
