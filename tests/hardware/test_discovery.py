import shutil
import sys
import tarfile
from types import SimpleNamespace

import pytest

from llmdyno.hardware import nvidia
from llmdyno.hardware.amd import discover_amd, gfx_target
from llmdyno.hardware.discovery import discover
from tests.support.batches import write
from tests.support.cli import shared_file
from tests.support.in_process import llmdyno, llmdyno_json
from tests.support.sysroot import add_cpus

GIB = 2**30


def test_gpus_reads_cards_from_sysfs(cards):
    cards("intel", "7900xtx@0c", "9070xt@05", "strix-halo")

    gpus = llmdyno_json("gpus")["gpus"]

    keys = ("device", "pci", "arch", "compute_units", "memory_bytes", "integrated")
    assert [tuple(gpu[key] for key in keys) for gpu in gpus] == [
        ("/dev/dri/renderD129", "0000:0c:00.0", "gfx1100", 96, 24 * GIB, False),
        ("/dev/dri/renderD130", "0000:05:00.0", "gfx1201", 64, 16 * GIB, False),
        ("/dev/dri/renderD131", "0000:06:00.0", "gfx1151", 40, 130023424000, True),
    ]
    assert [gpu["name"] for gpu in gpus[:2]] == ["RX 7900 XTX", "RX 9070 XT"]


def test_the_stepping_is_printed_in_hex():
    assert [gfx_target(version) for version in (90010, 90402, 110501)] == ["gfx90a", "gfx942", "gfx1151"]


def test_a_real_partitioned_mi300x_host(tmp_path):
    with tarfile.open(shared_file("data/kfd/mi300x-cpx-topology.tar.gz")) as archive:
        archive.extractall(tmp_path / "sys/class/kfd/kfd", filter="data")
    files = tmp_path.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
    count = sum("simd_count 152" in file.read_text() for file in files)

    gpus = discover_amd(tmp_path)

    assert len({gpu.key for gpu in gpus}) == len(gpus) == count > 60
    assert len({gpu.pci for gpu in gpus}) == 8
    assert [(gpu.pci, gpu.partition) for gpu in gpus[:8]] == [("0000:05:00.0", number) for number in range(8)]
    assert {(gpu.arch, gpu.compute_units, gpu.memory_bytes) for gpu in gpus} == {("gfx942", 38, None)}


def test_an_nvidia_card_that_is_lost_hides_no_other(monkeypatch):
    class Lost(Exception):
        pass

    def handle(index):
        if index == 0:
            raise Lost
        return index

    library = SimpleNamespace(
        NVMLError=Lost,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=handle,
        nvmlDeviceGetPciInfo=lambda _: SimpleNamespace(busId="00000000:4B:00.0"),
        nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(total=80 * GIB),
        nvmlDeviceGetCudaComputeCapability=lambda _: (9, 0),
        nvmlDeviceGetName=lambda _: "NVIDIA H100 80GB HBM3",
        nvmlDeviceGetUUID=lambda _: "GPU-12ab",
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
    monkeypatch.setattr(nvidia, "_has_library", lambda: True)
    monkeypatch.setattr(nvidia, "_nvml", nvidia._nvml.__wrapped__)

    [gpu] = nvidia.discover_nvidia()

    assert (gpu.nodes, gpu.pci, gpu.arch) == (["GPU-12ab"], "0000:4b:00.0", "sm_90")


@pytest.mark.parametrize(
    ("cores", "shares"), [(8, [(0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15), ()]), (6, [()] * 3)]
)
def test_cards_get_whole_cores_where_those_are_plenty(cards, cores, shares):
    add_cpus(cards("7900xtx", "9070xt", "igpu"), cores)

    assert [gpu.cores for gpu in discover().gpus if gpu.vendor == "amd"] == shares


def test_cores_are_near_their_card(cards):
    add_cpus(root := cards("7900xtx", "9070xt"), 8)
    write(root / "sys/bus/pci/devices/0000:03:00.0/local_cpulist", "4-7,12-15")
    write(root / "sys/bus/pci/devices/0000:04:00.0/local_cpulist", "0-3,8-11")

    assert [gpu.cores[0] for gpu in discover().gpus] == [4, 0]


def planned(*flags):
    return {job["gpu"]: job["devices"] for job in llmdyno_json("run", "m", "--dry-run", *flags)["jobs"]}


def test_init_disables_a_small_igpu_and_never_a_strix_halo(cards):
    cards("igpu", "strix-halo", "7900xtx")
    without_a_file = planned()

    llmdyno("init")

    assert planned() == without_a_file
    assert [devices[1] for devices in without_a_file.values()] == ["/dev/dri/renderD129", "/dev/dri/renderD130"]


@pytest.mark.parametrize(
    "text",
    [
        "# mine\r\ngpus:\r\n- name: Big  # good\r\n  device: renderD128\r\n  env: {A: 010}\r\n\r\nx-later: 1\r\n",
        "gpus:\n    -   name: Big\n        pci: 0000:03:00.0",
    ],
)
def test_init_adds_a_new_card_and_keeps_every_edit(cards, workspace, text):
    cards("7900xtx", "9070xt")
    (file := write(workspace / ".config/gpus.yml", "")).write_bytes(text.encode())

    llmdyno("init")
    once = file.read_bytes()
    llmdyno("init")

    assert list(planned()) == ["Big", "RX 9070 XT"] and file.read_bytes() == once
    kept = iter(once.decode().splitlines())
    assert all(line in kept for line in text.splitlines())


def test_a_card_is_found_again_by_its_address_and_never_mistaken_for_another(cards):
    root = cards("7900xtx@03", "9070xt@04", "6700xt@05")
    llmdyno("init")
    shutil.rmtree(root)
    cards("9070xt@04", "7900xtx@03", "r9700@09")

    assert planned() == {
        "RX 7900 XTX": ["/dev/kfd", "/dev/dri/renderD129"],
        "RX 9070 XT": ["/dev/kfd", "/dev/dri/renderD128"],
        "RX 6700 XT": [],
    }


def test_an_entry_with_no_address_whose_node_became_another_cards_is_flagged(cards, workspace):
    cards("9070xt", "7900xtx")
    write(workspace / ".config/gpus.yaml", "gpus: [{name: Radeon RX 7900 XTX, device: /dev/dri/renderD128}]")

    [job] = llmdyno_json("run", "m", "--dry-run")["jobs"]

    assert "is now a RX 9070 XT" in next(w["message"] for w in job["warnings"] if w["code"] == "wrong-gpu")
