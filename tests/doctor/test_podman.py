"""Podman's socket as the runtime, with real Podman."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import docker
import pytest

from tests.support.cli import llmdyno_json, missing

pytestmark = pytest.mark.docker
# Podman's default limits exceed what a sandbox may grant, and these jobs need no network.
SETTINGS = '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\nnetns = "none"\n'
SCRIPT = """
    import os, sys, time
    fault = os.environ["DEVICE_NAME"]
    print("sees", *os.listdir("/dev/dri"), os.path.exists("/dev/kfd"), 993 in os.getgroups(), os.environ["A_TOKEN"])
    print("shm", os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize >> 30)
    if fault == "RX 9070 XT":
        hoard = [b"x" * (16 << 20) for _ in range(64)]
    if fault == "RX 7900 XT":
        time.sleep(600)
"""


@pytest.fixture
def podman(python_image, monkeypatch):
    """A service with storage of its own, which holds a copy of the test image."""
    if not shutil.which("podman") or os.geteuid():
        missing("Podman, and root")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        Path(folder, "containers.conf").write_text(SETTINGS)
        env = os.environ | {"CONTAINERS_CONF": f"{folder}/containers.conf"}
        command = ["podman", *(f"--{name}={folder}/{name}" for name in ("root", "runroot", "tmpdir"))]
        with subprocess.Popen(["docker", "save", python_image], stdout=subprocess.PIPE) as saved:
            subprocess.run([*command, "load", "--quiet"], stdin=saved.stdout, env=env, check=True)
        address = f"unix://{folder}/podman.sock"
        # Its monitor marks an out-of-memory kill with a file in the current folder.
        with subprocess.Popen([*command, "system", "service", "--time=0", address], env=env, cwd=folder) as service:
            try:
                while not os.path.exists(f"{folder}/podman.sock") and service.poll() is None:
                    time.sleep(0.05)
                monkeypatch.setenv("DOCKER_HOST", address)
                with docker.APIClient(address) as api:
                    yield api
            finally:
                service.terminate()
                subprocess.run([*command, "rm", "--all", "--force", "--time=0"], env=env)
        subprocess.run(["umount", "--quiet", f"{folder}/root/overlay"])


@pytest.mark.slow
def test_jobs_run_fail_and_are_cleared_away_under_podman(podman, cards, runner, python_image):
    cards("7900xtx", "9070xt", "7900xt")
    checks = llmdyno_json("doctor", "--docker-image", python_image)["checks"]
    assert any(check["detail"].startswith("Podman ") for check in checks)

    limits = ["--memory-limit", "200m", "--stall-timeout", "15"]
    flags = ["--docker-image", python_image, "--runner", runner(SCRIPT), "--env", "A_TOKEN", *limits]
    runs = llmdyno_json("run", "any", *flags, env={"A_TOKEN": "never-shown"}, code=1)["runs"]
    assert [run["failure"] and run["failure"]["cause"] for run in runs] == [None, "host-out-of-memory", "stalled"]
    for minor, run in enumerate(runs, 128):
        assert f"sees renderD{minor} True True [redacted]\nshm 16\n" in Path(run["dir"], "cmd.log").read_text()
    assert podman.containers(all=True) == []
