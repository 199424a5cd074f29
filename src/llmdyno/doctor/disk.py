"""Room, inodes and permission in the folders that a batch writes."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from llmdyno.doctor.check import FAIL, OK, WARN, Check
from llmdyno.units import format_bytes

DOCKER_ROOT = "Docker's data"
# What one more image, one more model and one night's traces take.
COMFORTABLE = {DOCKER_ROOT: 40e9, "the cache": 20e9, "the weights": 20e9, "the logs": 5e9}
MIN_BYTES, MIN_INODES = 100e6, 1000
_MOVE = {
    DOCKER_ROOT: "move `data-root` in /etc/docker/daemon.json",
    "the logs": "set `log_dir` in .config/settings.yaml",
}


def check_disks(folders: Mapping[str, Path]) -> Iterator[Check]:
    for what, folder in folders.items():
        existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        disk = os.statvfs(existing)
        free = disk.f_bavail * disk.f_frsize
        move = _MOVE.get(what, "set `cache_dir` in .config/settings.yaml")
        room, fix = f"{format_bytes(free)} free for {what}, in {folder}", f"Run `llmdyno clean`, or {move}."
        if what != DOCKER_ROOT and not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            fix = (
                f"Run `sudo chown -R $USER {existing}`, or {move}." if existing == folder else f"Create it, or {move}."
            )
            yield Check("disk", FAIL, f"You cannot write {what} to {folder}.", fix)
        elif disk.f_files and disk.f_favail < MIN_INODES:  # btrfs counts none
            yield Check("disk", FAIL, f"Only {disk.f_favail} inodes are free for {what}, in {folder}.", fix)
        elif free < COMFORTABLE[what]:
            yield Check("disk", FAIL if free < MIN_BYTES else WARN, f"Only {room}.", fix)
        else:
            yield Check("disk", OK, room)
