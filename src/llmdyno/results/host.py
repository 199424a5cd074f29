"""What a launch recorded of its machine: figures and warnings from host.csv, and the facts in host.json."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from llmdyno.errors import Notice, notice
from llmdyno.files import open_untrusted
from llmdyno.results.result import CardFacts, Hardware, Metrics
from llmdyno.results.telemetry import MIN_COVERAGE, Series, rows_of, value_at
from llmdyno.stored import Json
from llmdyno.units import format_bytes
from llmdyno.worker.host_load import COLUMNS

# With a quarter of the cores taken, an engine's threads share cores, caches and the boost budget with other work.
BUSY_SHARE = 0.25
# With no core idle, whatever others take is taken from the job. Verdicts look for 3%, and llmdyno itself needs 2%.
FULL_SHARE = 0.9
BUSY_SHARE_WHEN_FULL = 0.05
MIN_OTHER_CORES = 0.25  # a quiet desktop's daemons, with llmdyno and Docker, stay below this
MIN_OTHER_CPU_S = 1.0  # the start of a launch costs llmdyno and Docker a few tenths
STEAL_SHARE = 0.1  # of the time that the cores wanted to run; a healthy cloud guest loses a few percent
MIN_STOLEN_CORES = 0.05  # an idle guest loses a large share of the little that it wants
MIN_STOLEN_S = 0.2  # twenty of the kernel's ticks
THROTTLED_SHARE = 0.05  # of the quota's periods, as for a card
MIN_THROTTLED_PERIODS = 3
SWAP_BYTES_A_SECOND = 2**20  # a kernel that parks idle pages moves less
MIN_SWAPPED_BYTES = 8 * 2**20

OTHER_CPU, STEAL = "host_other_cpu_percent", "host_steal_percent"
THROTTLED, SWAPPED = "host_throttled_percent", "host_swapped_bytes"
METRICS = (OTHER_CPU, STEAL, THROTTLED, SWAPPED)

HOST_FACTS = ("cpu_model", "cpu_governor", "platform_profile", "kernel_command_line", "iommu", "bios", "mesa")
CARD_FACTS = ("performance_level", "power_cap_w", "pcie_link", "vbios", "firmware")
_MAX_FACTS_BYTES = 2**16


@dataclass
class HostLoad:
    metrics: Metrics = field(default_factory=lambda: dict.fromkeys(METRICS))
    unmeasured: dict[str, str] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)


def summarize(path: Path, start: float, end: float, our_other_work: Sequence[str] = ()) -> HostLoad:
    """`our_other_work` is what llmdyno ran meanwhile that could use the same cores."""
    load = HostLoad()
    gains = _gains(path, start, end)
    seconds = gains.get("t", 0)
    if gains.get("cpu_s") and gains.keys() >= {"busy_s", "own_s", "steal_s"}:
        _add_other_processes(load, gains, our_other_work)
        _add_steal(load, gains)
    if gains.keys() >= {"periods", "throttled_periods"}:
        _add_throttling(load, gains["throttled_periods"], gains["periods"])
    if "swapped_bytes" in gains:
        _add_swapping(load, gains["swapped_bytes"], seconds)
    for name, value in load.metrics.items():
        if value is None:
            load.unmeasured[name] = "the host's counters did not cover the timed window"
    return load


def _gains(path: Path, start: float, end: float) -> dict[str, float]:
    """How much each running total grew in the window. One that did not cover it, or ran backwards, is left out."""
    columns: dict[str, Series] = {}
    for cells in rows_of(path, len(COLUMNS)):
        with suppress(ValueError):
            for name, value in _numbers(cells):
                series = columns.setdefault(name, [])
                if not series or series[-1][0] < float(cells[0]):
                    series.append((float(cells[0]), value))
    gains = {}
    for name, series in columns.items():
        covered = min(end, series[-1][0]) - max(start, series[0][0])
        gain = value_at(series, end) - value_at(series, start)
        if covered >= MIN_COVERAGE * (end - start) > 0 and gain >= 0:
            gains[name] = gain
    return gains


def _numbers(cells: list[str]) -> Iterator[tuple[str, float]]:
    if math.isfinite(float(cells[0])):
        for name, cell in zip(COLUMNS, cells, strict=True):
            if cell and 0 <= float(cell) < 1e18:
                yield name, float(cell)


def _add_other_processes(load: HostLoad, gains: dict[str, float], our_other_work: Sequence[str]) -> None:
    others_s = max(gains["busy_s"] - gains["own_s"], 0)
    share = others_s / gains["cpu_s"]
    load.metrics[OTHER_CPU] = round(100 * share, 2)
    is_full = gains["busy_s"] + gains["steal_s"] >= FULL_SHARE * gains["cpu_s"]
    is_noticeable = others_s >= max(MIN_OTHER_CPU_S, MIN_OTHER_CORES * gains["t"])
    if not is_noticeable or share < (BUSY_SHARE_WHEN_FULL if is_full else BUSY_SHARE):
        return
    used = f"Other processes used {share:.0%} of the job's CPU cores during the timed window"
    if our_other_work:
        named = ", ".join(our_other_work[:3])
        message = f"{used}, while llmdyno also ran {named}. Use --num-procs 1 for figures of this job alone."
        load.warnings.append(notice("host-shared", message))
    else:
        load.warnings.append(notice("host-busy", f"{used}. Stop them, or measure when the machine is quiet."))


def _add_steal(load: HostLoad, gains: dict[str, float]) -> None:
    stolen_s = gains["steal_s"]
    share = stolen_s / (gains["busy_s"] + stolen_s) if stolen_s else 0
    load.metrics[STEAL] = round(100 * share, 2)
    if share >= STEAL_SHARE and stolen_s >= max(MIN_STOLEN_S, MIN_STOLEN_CORES * gains["t"]):
        message = f"The hypervisor gave {share:.0%} of the CPU time that this machine wanted to other guests."
        load.warnings.append(notice("cpu-steal", f"{message} Use a machine with dedicated cores."))


def _add_throttling(load: HostLoad, throttled: float, periods: float) -> None:
    share = throttled / periods if periods else 0
    load.metrics[THROTTLED] = round(100 * share, 2)
    if share >= THROTTLED_SHARE and throttled >= MIN_THROTTLED_PERIODS:
        message = f"The job ran out of its CPU quota in {share:.0%} of the scheduler's periods, and had to wait."
        load.warnings.append(notice("cpu-throttled", f"{message} Raise the CPU limit of its container or cgroup."))


def _add_swapping(load: HostLoad, swapped: float, seconds: float) -> None:
    load.metrics[SWAPPED] = round(swapped)
    if swapped >= max(MIN_SWAPPED_BYTES, SWAP_BYTES_A_SECOND * seconds):
        message = f"The machine swapped {format_bytes(round(swapped))} during the timed window."
        load.warnings.append(notice("swapping", f"{message} Free some memory, or run fewer jobs at once."))


def read_facts(path: Path) -> Json:
    """Empty where the file is missing, or a job has spoiled it."""
    with suppress(OSError, ValueError, RecursionError, msgspec.MsgspecError), open_untrusted(path) as file:
        facts = msgspec.json.decode(file.read(_MAX_FACTS_BYTES), type=Json)
        msgspec.convert(facts, Hardware)
        return facts
    return {}


def add_facts(hardware: Hardware, facts: Json) -> None:
    """From what `read_facts` gave."""
    found = msgspec.convert(facts, Hardware)
    _copy_facts(found, hardware, HOST_FACTS)
    for index, card in enumerate(hardware.gpus):
        if card.vendor != "cpu":
            _copy_facts(found.gpus[index] if index < len(found.gpus) else CardFacts(), card, CARD_FACTS)


def _copy_facts(source: Hardware | CardFacts, target: Hardware | CardFacts, names: Sequence[str]) -> None:
    for name in names:
        setattr(target, name, getattr(source, name))
        if getattr(source, name) is None:
            target.unknown_facts[name] = source.unknown_facts.get(name, "no launch reported it")
