"""The kind of container engine, and whether that kind can hand over each GPU."""

import os
import shutil
import stat
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llmdyno.doctor.check import FAIL, OK, WARN, Check
from llmdyno.hardware.gpu import Gpu, read_value, under

_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")


@dataclass(frozen=True)
class Daemon:
    """From the engine's answers to `info` and `version`."""

    info: Mapping[str, Any]
    version: Mapping[str, Any]

    @property
    def podman(self) -> bool:
        return any("podman" in part.get("Name", "").lower() for part in self.version.get("Components") or [])

    @property
    def rootless(self) -> bool:
        return self.has("rootless") or bool(self.info.get("Rootless"))  # Podman 4.3 has only the latter

    @property
    def desktop(self) -> bool:
        return "docker desktop" in str(self.info.get("OperatingSystem")).lower()

    def has(self, security_option: str) -> bool:
        return any(f"name={security_option}" in option for option in self.info.get("SecurityOptions") or [])

    @property
    def name(self) -> str:
        kind = "Podman" if self.podman else "Docker Desktop" if self.desktop else "Docker"
        return f"{'rootless ' * self.rootless}{kind} {self.version.get('Version')}"


def check_daemon(daemon: Daemon) -> Iterator[Check]:
    yield Check("docker", OK, daemon.name)
    if str(daemon.info.get("DockerRootDir")).startswith("/var/snap/"):
        detail = "Docker is a snap, which cannot mount /tmp or hidden folders of your home."
        yield Check("docker", WARN, detail, "Install Docker Engine from your distribution or from Docker.")
    if daemon.has("userns"):
        detail = "Docker remaps users, so a job can neither open a GPU nor write your folders."
        yield Check("docker", WARN, detail, "Remove userns-remap from /etc/docker/daemon.json, or use --runtime local.")


def check_passing(daemon: Daemon, root: Path, gpu: Gpu) -> Iterator[Check]:
    problem = {"amd": _amd_problem, "nvidia": _nvidia_problem}.get(gpu.vendor)
    if problem and (found := problem(daemon, root, gpu)):
        yield Check("docker", *found, gpu=gpu.name)


def _amd_problem(daemon: Daemon, root: Path, gpu: Gpu) -> tuple[str, str, str] | None:
    if daemon.desktop:
        fix = "Install Docker Engine and run `docker context use default`, or use --runtime local."
        return FAIL, f"Docker Desktop's virtual machine has no /dev/kfd, so it cannot reach {gpu.name}.", fix
    closed = [node for node in gpu.nodes if _needs_group(under(root, node))]
    if daemon.rootless and closed:
        nodes, acl = " or ".join(closed), f"`sudo setfacl -m u:$USER:rw {' '.join(closed)}` after each boot"
        if daemon.podman and "crun" in str(daemon.info.get("DefaultRuntime")):
            detail = f"A rootless container opens {nodes} only if Podman's service has their group, and crun keeps it."
            return WARN, detail, f"If a job may not, run {acl}."
        detail = f"A rootless container loses your groups, so it may not open {nodes}."
        return FAIL, detail, f"Run {acl}, or use the system's Docker."
    selinux = read_value(under(root, "/sys/fs/selinux/booleans/container_use_devices")) or ""
    if daemon.has("selinux") and selinux.startswith("0") and read_value(under(root, "/sys/fs/selinux/enforce")) == "1":
        return WARN, "SELinux keeps containers from devices.", "Run `sudo setsebool -P container_use_devices on`."
    return None


def _needs_group(node: Path) -> bool:
    """Whether nothing but membership of its group opens a node to this user."""
    try:
        facts = node.stat()
        if facts.st_mode & stat.S_IROTH and facts.st_mode & stat.S_IWOTH:
            return False
        acl = os.getxattr(node, "system.posix_acl_access") if "system.posix_acl_access" in os.listxattr(node) else b""
    except OSError:
        return False
    # After a version word come entries of tag, permissions and id. Tag 2 is a named user, and 6 is read and write.
    mine = any(
        tag == 2 and rights & 6 == 6 and uid == os.getuid() for tag, rights, uid in struct.iter_unpack("<HHI", acl[4:])
    )
    return not mine and facts.st_uid != os.getuid()


def _nvidia_problem(daemon: Daemon, root: Path, gpu: Gpu) -> tuple[str, str, str] | None:
    cdi = any(any(under(root, folder).glob("*nvidia*")) for folder in _CDI_FOLDERS)
    if daemon.podman and not cdi:
        fix = "Run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, with Podman 5.4 or newer."
        return FAIL, "Podman passes NVIDIA GPUs through CDI alone, and there is no CDI file.", fix
    hook = shutil.which("nvidia-container-runtime-hook") or "nvidia" in (daemon.info.get("Runtimes") or {})
    if not (daemon.podman or daemon.desktop or cdi or hook):
        fix = "Install nvidia-container-toolkit, run `sudo nvidia-ctk runtime configure`, and restart Docker."
        return WARN, "The NVIDIA Container Toolkit was not found, and Docker needs it to pass a GPU.", fix
    return None
