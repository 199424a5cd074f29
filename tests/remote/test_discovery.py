import subprocess

import pytest

from llmdyno.execute.sites.machines import Machines
from llmdyno.execute.sites.ssh import SshSite
from llmdyno.hardware import snapshot
from llmdyno.hardware.discovery import discover
from tests.support.batches import write
from tests.support.cli import llmdyno, llmdyno_json
from tests.support.sysroot import add_cpus

GPUS = """
    gpus:
      - {name: Desk, device: "/dev/dri/by-path/pci-0000:04:00.0-render", host: "ssh://a"}
      - {name: Halo, device: /dev/dri/renderD128, host: "ssh://b"}
      - {name: Gone, device: /dev/dri/renderD128, host: "ssh://dead"}
      - {name: Off, device: /dev/dri/renderD128, host: "ssh://keyless", disabled: true}
"""
UUID = "GPU-0a1b2c3d-0000-1111-2222-333344445555"
NVIDIA_SMI = f"""#!/bin/sh
case "$*" in
  *compute-apps*) echo "{UUID}, 1";;
  *utilization*) echo "Unable to determine the device handle for GPU0000:19:00.0: Unknown Error"; exit 15;;
  *) echo "{UUID}, 00000000:19:00.0, 9.0, 81559, 580.65.06, NVIDIA H100 80GB HBM3";;
esac
"""


def through_a_shell():
    output = subprocess.run(["sh"], input=snapshot.MACHINE_SCRIPT.encode(), capture_output=True, check=True).stdout
    return snapshot.read_machine(output)


def test_a_snapshot_shows_what_the_machine_itself_does(cards):
    add_cpus(cards("intel", "7900xt@0c", "strix-halo", "igpu", "r9700"), 16)

    theirs, own = through_a_shell(), discover()

    assert len(own.gpus) == 4 and own.gpus[0].cores
    assert (theirs.gpus, theirs.cpu, theirs.name, theirs.drivers) == (own.gpus, own.cpu, own.name, own.drivers)


def test_a_snapshot_cannot_write_outside_its_folder(tmp_path):
    links = f"/dev/dri/by-path/../../../../out /x/renderD1\n/dev/dri/by-path/x {tmp_path}"
    parts = {"./../out": "", "./in": "", "nodes": "/dev/../../out 660 993 render", "links": links}

    snapshot.rebuild(parts, tmp_path / "in")

    written = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if not path.is_dir()]
    assert [path for path in written if not path.startswith("sysroot/")] == ["in/in"]


@pytest.mark.cluster
def test_gpus_lists_every_hosts_cards_and_names_the_dead_one(hosts, workspace):
    write(workspace / ".config/gpus.yaml", GPUS)

    answer = llmdyno_json("gpus")

    seen = [(gpu["host"], gpu["arch"], gpu["configured_name"]) for gpu in answer["gpus"]]
    assert seen == [("ssh://a", "gfx1100", None), ("ssh://a", "gfx1201", "Desk"), ("ssh://b", "gfx1151", "Halo")]
    [warning] = answer["warnings"]
    assert "Gone: ssh://dead does not answer" in warning["message"]


@pytest.mark.cluster
def test_a_host_whose_cards_are_not_wanted_is_not_asked(hosts, workspace, runner):
    write(workspace / ".config/gpus.yaml", GPUS)
    before = hosts.logins("b")

    [job] = llmdyno_json("run", "m", "--runner", runner(""), "--gpu", "desk", "--dry-run")["jobs"]

    assert job["devices"] == ["/dev/kfd", "/dev/dri/renderD129"] and hosts.logins("b") == before


@pytest.mark.cluster
def test_nvidia_cards_are_read_from_nvidia_smi(hosts, tmp_path):
    (program := write(hosts.programs("gate") / "nvidia-smi", NVIDIA_SMI)).chmod(0o755)
    try:
        machine, site = Machines()["ssh://gate"], SshSite("ssh://gate", tmp_path)
        [gpu] = machine.gpus

        assert (gpu.device, gpu.pci, gpu.arch, gpu.memory_bytes) == (UUID, "0000:19:00.0", "sm_90", 81559 * 2**20)
        assert machine.drivers["nvidia"] == "580.65.06"
        assert site.other_processes((gpu,), None, False)[0].endswith("(pid 1)")
        assert "Unknown Error" in site.card_fault(gpu)
    finally:
        program.unlink()


@pytest.mark.cluster
@pytest.mark.docker
def test_doctor_checks_each_host(hosts, workspace, python_image, runner):
    write(workspace / ".config/gpus.yaml", GPUS)
    said = "permission denied while trying to connect to the Docker daemon socket"
    (program := write(hosts.programs("b") / "docker", f"#!/bin/sh\necho {said} >&2; exit 1")).chmod(0o755)
    try:
        checks = llmdyno_json("doctor", "--docker-image", python_image, code=3)["checks"]
        refused = llmdyno("run", "m", "--runner", runner(""), "--gpu", "Halo", code=3).stderr
    finally:
        program.unlink()

    failed = [(check["name"], check["detail"]) for check in checks if check["status"] == "fail"]
    assert [name for name, _ in failed] == ["host", "docker"]
    assert "Connection refused" in failed[0][1] and failed[1][1] == "You may not use Docker's socket on ssh://b."
    assert "usermod" in refused
    details = "\n".join(f"{check['gpu']} {check['detail']}" for check in checks)
    for text in (
        "ssh://a: Docker ",
        "with 2 AMD GPUs",
        "Desk /dev/kfd and /dev/dri/renderD129, group",
        str(hosts.cache("a")),
    ):
        assert text in details
    assert f"Desk {python_image} is here" in details
