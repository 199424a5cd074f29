"""What is read from Slurm and asked of it, for clusters that the tests cannot start."""

import os
import shlex
import subprocess
from dataclasses import replace

import msgspec
import pytest

from llmdyno.errors import InputError
from llmdyno.execute.runtimes.base import Launch
from llmdyno.execute.runtimes.docker import DockerRuntime
from llmdyno.execute.runtimes.slurm import client, endings
from llmdyno.execute.runtimes.slurm.allocation import given_gpus
from llmdyno.execute.runtimes.slurm.containers import apptainer_arguments, enroot_config
from llmdyno.execute.runtimes.slurm.images import batch_build, source_uri
from llmdyno.execute.runtimes.slurm.request import resources
from llmdyno.execute.runtimes.slurm.slots import read_gres, read_minutes
from llmdyno.execute.sites.here import Here
from llmdyno.hardware.discovery import discover
from llmdyno.hardware.gpu import Gpu
from llmdyno.hardware.nvidia import nvidia_gpu
from llmdyno.plan.job import Job, Mount
from llmdyno.worker.context import KnownFailure
from tests.support.batches import codes, write
from tests.support.in_process import llmdyno, llmdyno_json

PARTITIONS = "PartitionName=gpu Default=YES MaxTime=1-00:00:00\nPartitionName=cpu Default=NO MaxTime=UNLIMITED"
NODES = """
NodeName=a CPUTot=192 Gres=gpu:mi300x:8(S:0,1),shard:mi300x:32 RealMemory=2000000 Partitions=gpu
NodeName=b CPUTot=64 AvailableFeatures=ib,h100 Gres=gpu:4 RealMemory=200000 Partitions=gpu Reason=Gres=gpu:0 was seen
NodeName=c CPUTot=64 AvailableFeatures=(null) Gres=gpu:1g.10gb:7 RealMemory=200000 Partitions=gpu
NodeName=d CPUTot=64 AvailableFeatures=(null) Gres=(null) RealMemory=1 Partitions=cpu
"""
H100 = [nvidia_gpu("H100", f"GPU-{index}", f"0000:0{index}:00.0", "9.0", None) for index in range(3)]


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Stand in for one of Slurm's commands."""
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    return lambda name, body: write(tmp_path / "bin" / name, f"#!/bin/sh\n{body}\n").chmod(0o755)


@pytest.fixture
def plan(program, runner):
    program("scontrol", f'case "$*" in *partition) echo "{PARTITIONS}" ;; *) echo "{NODES}" ;; esac')
    return ["run", "m", "--runner", runner("pass"), "--container", "none", "--dry-run"]


def job(*gpus, **options):
    own = {"partition": "p", "container": "none", "cpu_share": 24, "memory_share_mib": 250_000, "gres": "gpu:x"}
    about = {"model": "m", "model_folder": "m", "task": "script", "engine": "script", "runtime": "slurm"}
    return Job(**about, gpus=gpus, runtime_options=own | options)


def pool(vendor, arch):
    return Gpu(name="planned", vendor=vendor, device="gpu", arch=arch, pool=8)


def test_each_kind_of_card_is_named_by_its_gres_or_its_nodes_features(plan):
    answer = llmdyno_json(*plan)

    assert [(job["gpu"].split()[0], job["devices"]) for job in answer["jobs"]] == [
        ("MI300X", ["gpu:mi300x"]),
        ("H100", ["gpu@h100"]),
    ]
    assert "unknown-gpu" in codes(answer)


def test_a_slice_is_not_filed_as_the_whole_card(plan):
    [job] = llmdyno_json(*plan, "--gres", "gpu:1g.10gb", "--gpu", "H100")["jobs"]

    assert job["gpu"].endswith(" 1g.10gb")


def test_settings_give_the_defaults_and_gpus_yaml_a_cards_variables(plan, workspace):
    write(workspace / ".config/settings.yaml", "{runtime: slurm, partition: cpu, gres: 'gpu:MI300X'}")
    write(workspace / ".config/gpus.yaml", "gpus: [{name: Instinct MI300X, device: renderD128, env: {OWN: 1}}]")

    assert "Partition cpu has no GPUs" in llmdyno(*plan, code=3).stderr
    assert [job["gpu"] for job in llmdyno_json(*plan, "--gpu", "cpu")["jobs"]] == ["cpu"]
    assert [job["env"]["OWN"] for job in llmdyno_json(*plan, "--partition", "gpu")["jobs"]] == ["1"]


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--time-limit=30", "Write 30m for minutes"),
        ("--sbatch-arg=--qos=x -t30", "Use --time-limit."),
        ("--sbatch-arg=account=ml", "not a flag of sbatch"),
        ("--gres=gpu:a:b", "not a GRES of GPUs"),
        ("--runtime=docker", "do not go with --runtime docker"),
    ],
)
def test_bad_flags_say_what_to_write(plan, flag, said):
    assert said in llmdyno(*plan, flag, code=2).stderr


def test_a_machine_with_no_slurm_or_a_silent_one_is_not_ready(plan, program, tmp_path):
    assert "login node" in llmdyno(*plan, env={"PATH": tmp_path}, code=3).stderr
    program("scontrol", "echo 'slurm_load_partitions error: Unable to contact slurm controller' >&2; exit 1")
    assert "scontrol ping" in llmdyno(*plan, code=3).stderr


def test_times_and_gres_are_read_as_slurm_and_as_llmdyno_spell_them():
    times = {"45m": 45, "1h30m": 90, "90s": 2, "02:00:00": 120, "10:30": 11, "1-12": 2160, "2-00:30:00": 2910}
    gres = {"gpu": (None, 1), "gpu:2": (None, 2), "GPU:mi300x:8": ("mi300x", 8), "gpu:4090": ("4090", 1)}

    assert {text: read_minutes(text, "") for text in times} == times
    assert {text: read_gres(text, "") for text in gres} == gres
    with pytest.raises(InputError):
        read_minutes("00:00:00", "")


def test_a_launch_asks_for_its_share_of_a_node_unless_the_user_says_otherwise():
    def asked(*arguments, **options):
        return set(resources(job(*[pool("amd", "gfx942")] * 2, **options), *arguments))

    assert asked(1800) >= {"--gres=gpu:x:2", "--time=40", "--cpus-per-task=32", "--mem=131072M"}
    assert asked(7200, max_minutes=60, least_gpus=8, memory_limit="1g") >= {
        "--time=60",
        "--gres=gpu:x:8",
        "--mem=1024M",
    }
    own = asked(None, sbatch_args=["-c4", "--mem-per-gpu=9G"]) | asked(None, memory_share_mib=0, sbatch_args=["-c4"])
    assert not [flag for flag in own if flag.startswith(("--mem=", "--cpus-per-task", "--time"))]


def test_slurm_sees_no_secret_and_no_enclosing_allocation(program, monkeypatch):
    program("sbatch", "env")
    dropped = {"HF_TOKEN": "x", "SLURM_JOB_GPUS": "3", "ROCR_VISIBLE_DEVICES": "3", "SQUEUE_PARTITION": "x"}
    for name, value in (dropped | {"SBATCH_ACCOUNT": "ml", "SLURM_CONF": "/x"}).items():
        monkeypatch.setenv(name, value)

    names = {line.partition("=")[0] for line in client.call("sbatch").splitlines()}

    assert {"SBATCH_ACCOUNT", "SLURM_CONF"} <= names
    assert not names & set(dropped)


def test_a_job_that_the_controller_has_forgotten_is_known_from_accounting_or_its_output(program):
    program("sacct", "echo 'CANCELLED by 1000|None assigned'")
    assert client.accounted("7") == client.Entry("7", "CANCELLED")
    program("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    assert client.accounted("7") is None

    said = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00{} ***"
    reasons = {"": "cancelled", " DUE TO TIME LIMIT": "time-limit", " DUE TO PREEMPTION": "preempted"}
    reasons |= {
        " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS": "node-failed",
        " DUE to SIGNAL Terminated": "cancelled",
    }
    for words, cause in reasons.items():
        assert endings.verdict(endings.from_output(said.format(words)), ran=True)["failure"]["cause"] == cause


@pytest.mark.parametrize(
    ("shown", "variable", "devices"),
    [
        (H100, "2", ["GPU-2"]),
        (H100, "GPU-1", ["GPU-1"]),
        (H100[2:], "0", ["GPU-2"]),  # a control group hides the others, and Slurm counts from 0
        (H100, "1,2", ["GPU-1"]),  # more than it needs
        (H100, "MIG-7", ["MIG-7"]),
    ],
)
def test_the_job_takes_the_nvidia_cards_that_slurm_names(shown, variable, devices):
    given = given_gpus(
        job(pool("nvidia", "sm_90")), replace(discover(), gpus=shown), {"CUDA_VISIBLE_DEVICES": variable}
    )

    assert [gpu.device for gpu in given] == devices


def test_amd_cards_are_counted_among_those_that_can_be_opened(cards):
    (cards("7900xtx@03", "7900xtx@04", "7900xtx@05") / "dev/dri/renderD128").unlink()
    wanted = job(pool("amd", "gfx1100"))

    assert [gpu.pci for gpu in given_gpus(wanted, discover(), {"ROCR_VISIBLE_DEVICES": "1"})] == ["0000:05:00.0"]
    for env in ({}, {"ROCR_VISIBLE_DEVICES": "5"}):
        with pytest.raises(KnownFailure, match="Slurm set"):
            given_gpus(wanted, discover(), env)


@pytest.mark.docker
def test_a_batchs_jobs_use_one_build_whatever_their_nodes_tag_means(tmp_path, python_image, vllm_image):
    docker, tag = DockerRuntime(Here(tmp_path), {"cache": tmp_path}), f"llmdyno-moving:{os.urandom(4).hex()}"

    def build(batch, tagged):
        subprocess.run(["docker", "tag", tagged, tag], check=True)
        moving = msgspec.structs.replace(job(H100[0]), image=tag)
        return batch_build(docker, Launch("launch", batch, moving, "timed", (), {}))["id"]

    try:
        assert build("first", python_image) == build("first", vllm_image) != build("second", vllm_image)
        [pin] = tmp_path.glob("images/.first-*")
        pin.unlink()
        pin.symlink_to(" ".join([f"sha256:{'1' * 64}"] * 2))  # as if another node had built its own
        with pytest.raises(KnownFailure, match="lacks the build"):
            build("first", python_image)
    finally:
        subprocess.run(["docker", "rmi", tag], check=True)


def test_enroot_gets_its_mounts_as_fstab_lines_and_its_cards_by_uuid():
    config = enroot_config(job(H100[1]), [Mount("/a b/it's:$x", "/in", True)])

    lines = subprocess.check_output(["bash", "-c", f"{config}mounts; environ"], text=True).splitlines()

    assert lines[:2] == ["/a\\040b/it's:$x /in none x-create=auto,rbind,ro", "NVIDIA_VISIBLE_DEVICES=GPU-1"]
    assert source_uri("enroot", "localhost:5000/a/b:1") == "docker://localhost:5000#a/b:1"
    assert source_uri("enroot", "vllm/vllm-openai:v1") == "docker://vllm/vllm-openai:v1"


def test_apptainer_is_lent_nvidias_driver_and_never_the_nodes_rocm():
    assert "--nv image.sif" in shlex.join(apptainer_arguments(job(H100[0]), "image.sif", []))
    assert not {"--nv", "--rocm"} & set(apptainer_arguments(job(pool("amd", "gfx942")), "image.sif", []))
