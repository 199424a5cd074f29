"""Reads what explains a gap between two machines with the same card. Nothing here changes with the load."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .host_load import proc_file
from .secret_shapes import holds_a_secret, is_secret_name

Facts = dict[str, Any]  # each fact or None, and under `unknown_facts` the reason for each None

# They tell one machine from another, and say nothing of its speed.
_IDENTITY = re.compile(
    r"BOOT_IMAGE|BOOTIF|initrd|root\w*|nfsroot|resume\w*|crypt\w*|luks.*|rd[._].*|ip|ds|netconsole|ostree|zfs"
    r"|.*(hostname|uuid|machine_id|serial|credential).*|vt\.handoff",
    re.IGNORECASE,
)
_NAMES_A_THING = re.compile(r"[/@]|UUID=|LABEL=|\d+\.\d+\.\d+\.\d|[\da-f]{8}-[\da-f]{4}|\b[\da-f]{24}", re.IGNORECASE)
_IOMMU_MODES = {"identity": "passthrough", "DMA": "translated, strict", "DMA-FQ": "translated, lazy"}
_PCIE_GENERATIONS = {2.5: 1, 5: 2, 8: 3, 16: 4, 32: 5, 64: 6}  # by GT/s
_FIRMWARE = ("mec", "mes", "rlc", "sdma", "smc")  # those that schedule work and set the clocks
# Each package manager's list, and where a version of Mesa stands in it.
_MESA_PACKAGES = {
    "var/lib/dpkg/status": r"Package: mesa-vulkan-drivers\nStatus: install ok.*\n(?:.+\n)*?Version: (?:\d+:)?([\d.]+)",
    "lib/apk/db/installed": r"\nP:mesa\nV:([\d.]+)",
}


class Unknown(Exception):
    """Why a fact cannot be read."""


def host_facts(root: Path) -> Facts:
    return _gather(
        cpu_model=lambda: _cpu_model(root),
        cpu_governor=lambda: _cpu_governor(root),
        platform_profile=lambda: _platform_profile(root),
        kernel_command_line=lambda: telling_parameters(_text(proc_file(root, "cmdline"))),
        iommu=lambda: _iommu(root),
        bios=lambda: _text(root / "sys/class/dmi/id/bios_version"),
        mesa=lambda: _mesa(root),
    )


def card_facts(root: Path, gpu: dict[str, Any]) -> Facts:
    if gpu["vendor"] == "nvidia":
        return _nvidia_facts(gpu)
    if gpu["vendor"] != "amd":
        return {}
    device = root / "sys/bus/pci/devices" / str(gpu["pci"])
    return _gather(
        performance_level=lambda: _text(device / "power_dpm_force_performance_level"),
        power_cap_w=lambda: _amd_power_cap(device),
        pcie_link=lambda: _pcie_link(device),
        vbios=lambda: _text(device / "vbios_version"),
        firmware=lambda: _amd_firmware(device),
    )


def _gather(**readers: Callable[[], object]) -> Facts:
    facts: Facts = {"unknown_facts": {}}
    for name, read in readers.items():
        try:
            facts[name] = read()
        except (Unknown, OSError, ValueError) as error:
            facts[name] = None
            facts["unknown_facts"][name] = str(error)
    return facts


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except FileNotFoundError:
        raise Unknown(f"the kernel shows no {path.name}") from None
    except OSError as error:
        raise Unknown(f"{path.name} cannot be read: {error.strerror}") from None


def telling_parameters(command_line: str) -> str:
    """Without those that name a disk or a host, hold a secret, or are meant for init."""
    kept = []
    for word in re.findall(r'(?:[^\s"]|"[^"]*")+', command_line):
        if word == "--":
            break
        name, _, value = word.partition("=")
        is_private = is_secret_name(name) or holds_a_secret(name, value)
        if not (is_private or _IDENTITY.fullmatch(name) or _NAMES_A_THING.search(word)):
            kept.append(word)
    return " ".join(kept)


def _cpu_model(root: Path) -> str:
    with proc_file(root, "cpuinfo").open(errors="replace") as file:
        model = re.search(r"^model name\s*: (.+)", file.read(4096), re.MULTILINE)
    if not model:
        raise Unknown("/proc/cpuinfo names no model")
    return model[1].strip()


def _cpu_governor(root: Path) -> str:
    """Under amd-pstate and intel_pstate the governor says little without its energy preference."""
    settings = set()
    for core in os.sched_getaffinity(0):
        policy = root / f"sys/devices/system/cpu/cpu{core}/cpufreq"
        with suppress(Unknown):
            setting = _text(policy / "scaling_governor")
            with suppress(Unknown):
                setting += f" ({_text(policy / 'energy_performance_preference')})"
            settings.add(setting)
    if not settings:
        raise Unknown("the kernel does not scale these CPUs, as is usual in a virtual machine")
    return ", ".join(sorted(settings))


def _platform_profile(root: Path) -> str:
    with suppress(Unknown):
        return _text(root / "sys/firmware/acpi/platform_profile")
    # Containers hide /sys/firmware. Since Linux 6.14 each driver shows the profile here too.
    profiles = {_text(path) for path in root.glob("sys/class/platform-profile/*/profile")}
    if not profiles:
        raise Unknown("the machine has none, or a container on a kernel before 6.14 hides it")
    return ", ".join(sorted(profiles))


def _iommu(root: Path) -> str:
    folder = root / "sys/kernel/iommu_groups"
    if not folder.is_dir():
        raise Unknown("the kernel shows no iommu_groups")
    modes = [_text(group / "type") for group in sorted(folder.iterdir())]
    if not modes:
        return "off"
    usual = max(sorted(set(modes)), key=modes.count)
    return _IOMMU_MODES.get(usual, usual)


def _mesa(root: Path) -> str:
    """The job's own: in a container, the image's."""
    for pattern in ("usr/lib*/libgallium-*.so", "usr/lib/*-linux-gnu/libgallium-*.so", "var/lib/pacman/local/mesa-*"):
        for path in root.glob(pattern):
            if version := re.search(r"(?:libgallium|mesa)-(?:\d+:)?(\d+(?:\.\d+)+)", path.name):
                return version[1]
    for listing, pattern in _MESA_PACKAGES.items():
        with suppress(Unknown):
            if version := re.search(pattern, _text(root / listing)):
                return version[1]
    raise Unknown("Mesa was not found where the job ran")


def _amd_power_cap(device: Path) -> float:
    hwmon = min(device.glob("hwmon/hwmon*"), default=device)
    return int(_text(hwmon / "power1_cap")) / 1e6


def _amd_firmware(device: Path) -> str:
    versions = []
    for block in _FIRMWARE:
        with suppress(Unknown):
            if version := int(_text(device / f"fw_version/{block}_fw_version"), 16):
                versions.append(f"{block} {version:#x}")
    if not versions:
        raise Unknown("the driver shows no firmware versions")
    return ", ".join(versions)


def _pcie_link(device: Path) -> str:
    """The most that every hop from the CPU allows.

    The current speed and width fall when the card idles. The card's own figures are those of a switch on its board.
    """
    speeds, widths = [], []
    real = device.resolve()
    for hop in (real, *real.parents):
        with suppress(Unknown, ValueError):  # a speed may read "Unknown"
            speed = float(_text(hop / "max_link_speed").partition(" ")[0])
            width = int(_text(hop / "max_link_width"))
            if speed in _PCIE_GENERATIONS and 0 < width <= 32:
                speeds.append(speed)
                widths.append(width)
    if not speeds:
        raise Unknown("the kernel shows no link")
    return _link_text(_PCIE_GENERATIONS[min(speeds)], min(widths))


def _link_text(generation: float, lanes: float) -> str:
    return f"PCIe {generation:g}.0 x{lanes:g}"


def _nvidia_facts(gpu: dict[str, Any]) -> Facts:
    from .sensors import NvidiaSensors

    def ask(name: str, *arguments: int, is_text: bool = False) -> Any:
        card = NvidiaSensors(gpu)
        answer = card.text(name, *arguments) if is_text else card.number(name, "I")
        if not answer:
            raise Unknown(f"NVML does not answer {name}")
        return answer

    def no_level() -> None:
        raise Unknown("NVIDIA's driver has no such setting")

    return _gather(
        performance_level=no_level,
        power_cap_w=lambda: ask("EnforcedPowerLimit") / 1000,
        pcie_link=lambda: _link_text(ask("MaxPcieLinkGeneration"), ask("MaxPcieLinkWidth")),
        vbios=lambda: ask("VbiosVersion", NvidiaSensors.TEXT_BYTES, is_text=True),
        firmware=lambda: "gsp " + ask("GspFirmwareVersion", is_text=True),
    )
