"""The host is part of the measurement: its load during the timed window, and its settings."""

import os
import shutil
import subprocess
import sys

import pytest

from llmdyno.results import host
from llmdyno.worker.host_facts import card_facts, host_facts, telling_parameters
from llmdyno.worker.host_load import COLUMNS, HostSensors, OwnTime
from llmdyno.worker.sensors import NvidiaSensors
from tests.support.cli import llmdyno_json, missing
from tests.support.sysroot import add_settings, link, write

CARD = {"vendor": "amd", "pci": "0000:03:00.0"}
BURN = "import time\nwhile time.process_time() < {}: pass"


def summary(tmp_path, beside=(), seconds=20, **rates):
    """Eight cores unless `cpu_s` says otherwise. Each total grows at its rate inside the window, and not outside."""
    rates = {"cpu_s": 8, **rates}
    rows = [",".join(COLUMNS)]
    for t in range(100, 141):
        inside = min(max(t - 110, 0), seconds)
        rows.append(",".join(map(str, [t, *(rates.get(name, 0) * inside for name in COLUMNS[1:])])))
    (tmp_path / "host.csv").write_text("\n".join(rows) + "\n")
    return host.summarize(tmp_path / "host.csv", 110, 110 + seconds, beside)


@pytest.mark.parametrize(
    ("rates", "codes"),
    [
        ({"busy_s": 8, "own_s": 7.9}, []),  # the job itself makes the load
        ({"busy_s": 2, "own_s": 1}, []),  # other work, and cores to spare
        ({"busy_s": 4, "own_s": 1}, ["host-busy"]),
        ({"busy_s": 8, "own_s": 7}, ["host-busy"]),
        ({"busy_s": 4, "own_s": 1, "beside": ["m on card"]}, ["host-shared"]),
        ({"busy_s": 1, "own_s": 1, "beside": ["m on card"]}, []),
        ({"cpu_s": 2, "busy_s": 2, "own_s": 1.85}, []),  # llmdyno and Docker, on a small machine
        ({"cpu_s": 2, "busy_s": 1, "own_s": 0.2, "seconds": 1}, []),
        ({"busy_s": 3, "own_s": 3, "steal_s": 1}, ["cpu-steal"]),
        ({"busy_s": 3, "own_s": 3, "steal_s": 0.1}, []),
        ({"busy_s": 0.02, "own_s": 0.02, "steal_s": 0.02}, []),
        ({"periods": 10, "throttled_periods": 4}, ["cpu-throttled"]),
        ({"periods": 10, "throttled_periods": 0.1}, []),
        ({"swapped_bytes": 2**24}, ["swapping"]),
        ({"swapped_bytes": 2**16}, []),
    ],
)
def test_warnings(tmp_path, rates, codes):
    assert [warning["code"] for warning in summary(tmp_path, **rates).warnings] == codes


def test_figures(tmp_path):
    load = summary(tmp_path, busy_s=3, own_s=1, steal_s=1, periods=10, throttled_periods=4, swapped_bytes=100)
    assert load.metrics == {
        "host_other_cpu_percent": 25,
        "host_steal_percent": 25,
        "host_throttled_percent": 40,
        "host_swapped_bytes": 2000,
    }


@pytest.mark.parametrize("content", ["", "nan,1,1,1,1,1,1,1\nx,,,,,,,\n", "110,0,0,0,0,0,0,0\n112,9,9,0,0,0,0,0\n"])
def test_what_the_samples_do_not_cover_is_null_with_a_reason(tmp_path, content):
    (tmp_path / "host.csv").write_text(content)
    load = host.summarize(tmp_path / "host.csv", 110, 130)
    assert set(load.metrics.values()) == {None} and load.unmeasured.keys() == load.metrics.keys()
    assert load.warnings == []


def test_own_time_is_what_the_kernel_charges_to_us_and_our_children():
    def charged():
        return sum(os.times()[:4])

    own = OwnTime()
    before, charged_before = own.seconds(), charged()
    with subprocess.Popen(
        [sys.executable, "-c", BURN.format(0.4) + "\nprint(flush=True); input()"], stdin=-1, stdout=-1
    ) as child:
        child.stdout.readline()
        assert own.seconds() - before >= 0.35  # while it lives
        child.communicate(b"\n")
    assert own.seconds() - before == pytest.approx(charged() - charged_before, abs=0.1)


@pytest.mark.parametrize(
    ("membership", "top", "quota"),
    [
        ("0::/slurm/job/step", "", {"cpu.max": "200000 100000"}),
        ("3:cpu,cpuacct:/slurm/job/step", "cpu", {"cpu.cfs_quota_us": 200000, "cpu.cfs_period_us": 100000}),
    ],
)
def test_the_kernels_counters_are_read_for_the_jobs_cores_and_its_quota(tmp_path, membership, top, quota):
    ours = min(os.sched_getaffinity(0))
    stat = f"cpu  9 9 9 9 9 9 9 9 0 0\ncpu{ours} 100 20 30 400 50 6 4 90 0 0\ncpu99999 7 7 7 7 7 7 7 7 0 0\nintr 1"
    write(tmp_path / "proc", stat=stat, vmstat={"pgpgin": 7, "pswpin": 1, "pswpout": 2})
    write(tmp_path / "proc/self", cgroup=membership)
    job = tmp_path / "sys/fs/cgroup" / top / "slurm/job"
    write(job, **quota, **{"cpu.stat": {"nr_periods": 50, "nr_throttled": 5}})
    write(job / "step", **{"cpu.max": "max 100000", "cpu.stat": {"nr_periods": 0, "nr_throttled": 0}})
    reading = HostSensors(tmp_path).read()
    assert [reading[name] for name in ("cpu_s", "busy_s", "steal_s")] == [7, 1.5, 0.9]
    assert (reading["periods"], reading["throttled_periods"]) == (50, 5)
    assert reading["swapped_bytes"] == 3 * os.sysconf("SC_PAGE_SIZE")


def test_a_run_beside_busy_processes_says_so(tmp_path, runner):
    (tmp_path / "sysroot/proc/stat").unlink()
    script, core = runner("import time; time.sleep(4)"), min(os.sched_getaffinity(0))
    on_one_core = ["taskset", "-c", str(core), sys.executable]
    with subprocess.Popen([*on_one_core, "-c", BURN.format(120)]) as busy:
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {core})
        try:
            [run] = llmdyno_json("run", "m", "--runner", script, "--gpu", "cpu", "--runtime", "local")["runs"]
        finally:
            os.sched_setaffinity(0, before)
            busy.kill()
    assert run["metrics"]["host_other_cpu_percent"] > 25
    [warning] = [warning for warning in run["warnings"] if warning["code"] == "host-busy"]
    assert "throughput" in warning["doubts"]


SETTINGS = {
    "cpu_model": "AMD Ryzen 9 7950X 16-Core Processor",
    "cpu_governor": "powersave (performance)",
    "platform_profile": "balanced",
    "kernel_command_line": "ro ttm.pages_limit=27648000",
    "iommu": "translated, lazy",
    "bios": "3.10",
    "mesa": "25.0.7",
}
CARD_SETTINGS = {
    "performance_level": "auto",
    "power_cap_w": 300,
    "pcie_link": "PCIe 4.0 x16",
    "vbios": "113-MADE-UP-100",
    "firmware": "mec 0xa5a, smc 0x4e7f00",
}


@pytest.mark.parametrize("runtime", ["local", pytest.param("docker", marks=pytest.mark.docker)])
def test_a_result_holds_the_machines_settings(request, cards, runner, runtime):
    add_settings(cards("7900xtx"))
    image = ["--docker-image", request.getfixturevalue("python_image")] if runtime == "docker" else []
    [run] = llmdyno_json("run", "m", "--runner", runner("pass"), "--runtime", runtime, *image)["runs"]
    assert run["hardware"].items() >= SETTINGS.items()
    assert run["hardware"]["gpus"][0].items() >= CARD_SETTINGS.items()


def test_compare_lists_the_settings_that_differ_and_not_an_idle_link(cards, runner):
    root = cards("7900xtx")
    card = root / "sys/bus/pci/devices" / CARD["pci"]
    script = runner("import os; open(os.environ['LLMDYNO_METRICS_FILE'], 'w').write('{\"output_throughput\": 9}')")
    add_settings(root)
    llmdyno_json("run", "m", "--runner", script, "--runtime", "local", "--label", "before")
    add_settings(root, governor="performance", iommu="identity")
    write(card, current_link_speed="16.0 GT/s PCIe", current_link_width=16)
    write(card / "hwmon/hwmon2", power1_cap=250_000_000)
    llmdyno_json("run", "m", "--runner", script, "--runtime", "local", "--label", "after")

    differences = llmdyno_json("compare", "before", "after")["differences"]

    assert sorted(each["what"].split(".")[-1] for each in differences) == ["cpu_governor", "iommu", "power_cap_w"]


def test_what_is_not_known_is_null_with_a_reason(cards, runner):
    cards("strix-halo")
    [run] = llmdyno_json("run", "m", "--runner", runner("pass"), "--runtime", "local")["runs"]
    hardware, [card] = run["hardware"], run["hardware"]["gpus"]
    assert hardware["cpu_governor"] is None and "does not scale" in hardware["unknown_facts"]["cpu_governor"]
    assert card["power_cap_w"] is None and "power1_cap" in card["unknown_facts"]["power_cap_w"]


def test_the_link_is_that_of_the_narrowest_hop_whatever_it_idles_at(tmp_path):
    slot = tmp_path / "sys/devices/pci0000:00/0000:00:01.1"
    switch = slot / "0000:01:00.0"
    write(slot, max_link_speed="8.0 GT/s PCIe", max_link_width=4)
    write(switch, max_link_speed="Unknown", max_link_width=255)
    write(switch / CARD["pci"], max_link_speed="32.0 GT/s PCIe", max_link_width=16, current_link_speed="2.5 GT/s PCIe")
    link(tmp_path / "sys/bus/pci/devices" / CARD["pci"], switch / CARD["pci"])
    assert card_facts(tmp_path, CARD)["pcie_link"] == "PCIe 3.0 x4"


# The signatures are NVML's, and the answers those of a real H100. 3 is "not supported", and 6 "not found".
NVML = """
#include <stdio.h>
#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, char **card) {
    *card = strdup(uuid);
    return strcmp(uuid, "GPU-gone") ? 0 : 6;
}
int nvmlDeviceGetEnforcedPowerLimit(char *card, unsigned *milliwatts) { *milliwatts = 700000; return 0; }
int nvmlDeviceGetMaxPcieLinkGeneration(char *card, unsigned *generation) { *generation = 5; return 0; }
int nvmlDeviceGetMaxPcieLinkWidth(char *card, unsigned *lanes) { *lanes = 16; return 0; }
int nvmlDeviceGetVbiosVersion(char *card, char *text, unsigned size) {
    snprintf(text, size, "96.00.99.00.0D");
    return 0;
}
int nvmlDeviceGetGspFirmwareVersion(char *card, char *text) {
    if (!strcmp(card, "GPU-old")) return 3;
    strcpy(text, "580.178.04");
    return 0;
}
"""


def test_an_nvidia_cards_settings_come_from_nvml(tmp_path, monkeypatch):
    if not shutil.which("cc"):
        missing("a C compiler")
    library = tmp_path / "nvml.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NVML, text=True, check=True)
    monkeypatch.setattr(NvidiaSensors, "LIBRARY", str(library))

    new, old, gone = (
        card_facts(tmp_path, {"vendor": "nvidia", "uuid": f"GPU-{age}"}) for age in ("new", "old", "gone")
    )

    assert new == {
        "power_cap_w": 700,
        "pcie_link": "PCIe 5.0 x16",
        "vbios": "96.00.99.00.0D",
        "firmware": "gsp 580.178.04",
        "performance_level": None,
        "unknown_facts": {"performance_level": "NVIDIA's driver has no such setting"},
    }
    assert old["firmware"] is None and "GspFirmwareVersion" in old["unknown_facts"]["firmware"]
    assert old["power_cap_w"] == 700
    assert gone["power_cap_w"] is None and "does not know GPU-gone" in gone["unknown_facts"]["power_cap_w"]


def test_the_command_line_keeps_no_secret_and_names_no_disk():
    kept = "ro amd_iommu=off amdgpu.gttsize=126976 isolcpus=2-7,9 pci=realloc mitigations=off"
    dropped = (
        "BOOT_IMAGE=(hd0,gpt2)/vmlinuz root=ZFS=tank resume=LABEL=swap rd.luks.uuid=luks-1 cryptdevice=x:y "
        'netroot=iscsi:me:sesame@host k3s.token=sesame api_key="open sesame" ip=dhcp systemd.hostname=box '
        "url=http://host/x disk=0a1b2c3d-0000-1111-2222-333344445555"
    )
    assert telling_parameters(f"{dropped} {kept} -- for init") == kept


def test_no_iommu_group_means_off_and_mesa_is_found_in_the_package_list(tmp_path):
    (tmp_path / "sys/kernel/iommu_groups").mkdir(parents=True)
    status = "Package: a\nVersion: 1\n\nPackage: mesa-vulkan-drivers\nStatus: install ok installed\nSource: mesa\n"
    write(tmp_path / "var/lib/dpkg", status=status + "Version: 22.3.6-1+deb12u1\n")
    facts = host_facts(tmp_path)
    assert (facts["iommu"], facts["mesa"]) == ("off", "22.3.6")
