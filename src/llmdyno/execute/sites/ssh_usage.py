"""Who is using a host's cards and RAM, and whether a card still answers."""

import json
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmdyno.errors import DynoError, Unreachable
from llmdyno.execute.sites.here import LEASE_SUFFIX, lease_prefix
from llmdyno.execute.sites.ssh_link import Link, quoted
from llmdyno.hardware import snapshot, usage
from llmdyno.hardware.gpu import Gpu

FRESH_S = 0.5
ANSWER_S = 0.5
DRIVER_S = 30
# The rule of here.lease_folder, so that a batch which is started on the host itself takes the same leases.
LEASE_FOLDER = """
leases=/var/tmp/llmdyno-leases
case $(stat -L -c %a /run/lock 2>/dev/null) in *[2367]) leases=/run/lock/llmdyno;; esac
leases=$(realpath -m "${LLMDYNO_LEASE_DIR:-$leases}")
"""
_LOAD = f"""{LEASE_FOLDER}{snapshot.PRELUDE}
held() {{
  if command -v flock >/dev/null; then ! flock -ns 0 <"$1"; return; fi
  case $(cat /proc/locks) in *:"$(stat -c %i "$1") 0 EOF"*) true;; *) false;; esac
}}
part root; realpath -m "${{LLMDYNO_SYSROOT:-/}}"
part memory; head -n 5 proc/meminfo
for file in "$leases"/*{LEASE_SUFFIX}; do
  [ -f "$file" ] && [ ! -L "$file" ] && held "$file" || continue
  part "${{file##*/}}"; head -c 65536 "$file" | head -n 1
done
"""
_ANCESTRY = """
for pid; do
  read -r name 2>/dev/null </proc/$pid/comm || continue
  part $pid; echo "$name"
  while [ "$pid" -gt 0 ] && read -r line 2>/dev/null </proc/$pid/stat; do
    printf '%s ' $pid; set -- ${line##*) }; pid=$2
  done
done; true
"""


@dataclass(frozen=True)
class Load:
    available_ram: int | None = None
    holders: dict[str, dict[str, Any]] = field(default_factory=dict)


class LoadWatch:
    """The scheduler's one loop asks, so a thread does the asking, and a host that is slow to answer is left behind."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._load, self._read_at = Load(), -FRESH_S
        self._asking = threading.Lock()

    def latest(self) -> Load:
        if time.monotonic() - self._read_at > FRESH_S and self._asking.acquire(blocking=False):
            answers = self.link.up
            asker = threading.Thread(target=self._ask, daemon=True)
            asker.start()
            asker.join(ANSWER_S if answers else 0)
        return self._load

    def _ask(self) -> None:
        load = Load()
        try:
            with suppress(Unreachable, DynoError):
                load = read_load(self.link)
        finally:
            self._load, self._read_at = load, time.monotonic()
            self._asking.release()


def read_holder(text: str | bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(note := json.loads(text), dict):
            return note
    return {}


def read_load(link: Link) -> Load:
    parts = snapshot.split_parts(link.run(_LOAD))
    prefix, holders = lease_prefix(Path(parts.get("root", "/"))), {}
    for name in (name for name in parts if name.startswith(prefix) and name.endswith(LEASE_SUFFIX)):
        holders[name.removeprefix(prefix).removesuffix(LEASE_SUFFIX)] = read_holder(parts[name])
    available = re.search(r"MemAvailable:\s*(\d+)", parts.get("memory", ""))
    return Load(int(available[1]) * 1024 if available else None, holders)


@contextmanager
def _rebuilt(link: Link, script: str) -> Iterator[tuple[Path, dict[str, str]]]:
    parts = snapshot.split_parts(link.run(f"{script}\ntrue", DRIVER_S))
    with tempfile.TemporaryDirectory(prefix="llmdyno-snapshot-") as root:
        snapshot.rebuild(parts, Path(root))
        yield Path(root), parts


def _card_users(link: Link, root: Path, gpus: tuple[Gpu, ...], thorough: bool) -> set[int]:
    if gpus[0].vendor == "nvidia":
        script = f"{snapshot.PRELUDE}smi --query-compute-apps=gpu_uuid,pid; true"
        rows = re.findall(r"^(\S+), (\d+)$", link.run(script, DRIVER_S).decode(errors="replace"), re.MULTILINE)
        return {int(pid) for uuid, pid in rows if any(gpu.device == uuid for gpu in gpus)}
    script = f"{snapshot.PRELUDE}files ./sys/class/kfd/kfd/proc/*/vram_* ./sys/class/kfd/kfd/proc/*/queues/*/gpuid"
    for gpu in gpus if thorough else ():
        script += f"""
            for fd in $(find /proc/[0-9]*/fd -lname {quoted(root / gpu.device.lstrip("/"))} 2>/dev/null); do
              files "${{fd%/fd/*}}/fdinfo/${{fd##*/}}"
            done"""
    with _rebuilt(link, script) as (copy, parts):
        computing = {pid for gpu in gpus for pid in usage.card_users(copy, gpu)}
    opened = {
        found[1] for name in parts if (found := re.match(r"/proc/(\d+)/", name)) and usage.holds_memory(parts[name])
    }
    return computing | set(map(int, opened))


def other_processes(link: Link, root: Path, gpus: tuple[Gpu, ...], own_pid: int | None, thorough: bool) -> list[str]:
    if gpus[0].vendor == "cpu" or not (pids := sorted(_card_users(link, root, gpus, thorough))):
        return []
    known = snapshot.split_parts(link.run(f"{snapshot.PRELUDE}set -- {quoted(*pids)}{_ANCESTRY}"))
    found = []
    for pid in pids:
        name, _, ancestry = known.get(str(pid), "").rpartition("\n")
        # A process that cannot be seen, as with `hidepid`, may be our own job's.
        if (not ancestry and own_pid is None) or (ancestry and str(own_pid) not in ancestry.split()):
            found.append(f"{name or 'a process'} (pid {pid})")
    return found


def card_fault(link: Link, gpu: Gpu) -> str | None:
    if gpu.vendor == "cpu":
        return None
    if gpu.vendor == "nvidia":
        ask = f'said=$(smi --query-gpu=utilization.gpu -i {quoted(gpu.device)} 2>&1) || echo "${{said:-nothing}}"'
        said = link.run(snapshot.PRELUDE + ask, DRIVER_S).decode(errors="replace").strip()
        return f"nvidia-smi says: {said.splitlines()[0]}" if said else None
    device = f"./sys/bus/pci/devices/{gpu.pci}"
    script = f"""{snapshot.AMD_SCRIPT}
        part open; dd if={quoted("." + gpu.device)} iflag=nonblock count=0 status=none
        part busy; timeout 10 cat {quoted(f"{device}/gpu_busy_percent")} >/dev/null; [ $? != 124 ] || echo timed out
        part power; cat {quoted(f"{device}/power/runtime_status")}"""
    with _rebuilt(link, script) as (copy, parts):
        if fault := usage.card_fault(copy, gpu):
            return fault
    opening, reading = (parts.get(name, "").rpartition(": ")[2] for name in ("open", "busy"))
    if opening not in ("", "Permission denied", "Operation not permitted"):
        return f"{gpu.device} does not open ({opening})"
    quiet = reading in ("", *map(os.strerror, usage.QUIET_ERRORS)) or parts.get("power") == "suspended"
    return None if quiet else f"its driver does not answer ({reading})"
