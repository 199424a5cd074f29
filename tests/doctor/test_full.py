"""`doctor --full` through the command line."""

import json
import os
import platform
import shutil
import sys
from pathlib import Path

import pytest

from tests.release.stand_ins import TINY_MODEL
from tests.support import in_process
from tests.support.batches import write
from tests.support.bundles import open_bundle
from tests.support.cli import llmdyno, llmdyno_json
from tests.support.sysroot import FIRST_UNIQUE_ID

TOKEN = "hf_" + "doctor" * 6
BROKEN_ENGINE = """
    import os, platform
    print("on", platform.node(), "as", os.environ["USER"], "with", os.environ["HF_TOKEN"], "in", __file__)
    raise RuntimeError("HIP error: invalid device function")
"""


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "tiny/config.json", json.dumps(TINY_MODEL)).parent


@pytest.fixture
def engine(tmp_path):
    """Flags for a Python whose torch works, and whose vLLM does not."""
    write(tmp_path / "engine/vllm/__init__.py", BROKEN_ENGINE)
    shutil.copy(Path(__file__).with_name("stand_in_torch.py"), tmp_path / "engine/torch.py")
    return ["--python", sys.executable, f"--env=PYTHONPATH={tmp_path / 'engine'}", "--random-weights"]


def statuses(answer, gpu):
    return {path["path"]: path["cause"] or path["status"] for path in answer["paths"] if path["gpu"] == gpu}


def planned(*flags):
    jobs = in_process.llmdyno_json("doctor", "--full", "--dry-run", *flags)["jobs"]
    return [(job["model"].rpartition("/")[2], job["gpu"], job["profile"]) for job in jobs]


def test_an_amd_card_gets_four_jobs_and_equal_cards_one_more(cards, model):
    cards("7900xtx", "9070xt", "7900xtx", "igpu")
    jobs = planned(model, "--random-weights")
    own = [(name, profile) for name, gpu, profile in jobs if gpu == "RX 9070 XT"]
    assert own == [("probe", "none"), ("library-calls", "full"), ("tiny", "full"), ("tiny", "rocprof")]
    assert len(jobs) == 13 and jobs[-1] == ("tiny", "RX 7900 XTX", "none")


def test_any_other_device_gets_two_launches(model):
    assert planned("--model", model, "--gpu", "cpu", "--random-weights") == [
        ("probe", "cpu", "none"),
        ("tiny", "cpu", "trace"),
    ]


@pytest.mark.slow
def test_a_broken_engine_stops_no_other_path_and_the_bundle_names_nobody(cards, model, engine, workspace, tmp_path):
    sysroot = cards("7900xtx", "7900xtx")
    (sysroot / "sys/bus/pci/devices/0000:03:00.0/gpu_busy_percent").write_text("97\n")
    (sysroot / "sys/bus/pci/devices/0000:03:00.0/serial_number").write_text("692251001124\n")
    (sysroot / "sys/bus/pci/devices/0000:03:00.0/gpu_metrics").write_bytes(bytes(range(120)))
    write(workspace / ".config/tokens.yaml", f"tokens:\n  HF_TOKEN: {TOKEN}\n").chmod(0o600)
    gpus = "gpus:\n- {name: first, device: /dev/dri/renderD128}\n"
    gpus += "- {name: second, device: /dev/dri/renderD129, env: {NO_HIPBLASLT: 1}}\n"
    write(workspace / ".config/gpus.yaml", gpus)
    person = {"USER": "account7", "LOGNAME": "account7", "HOME": tmp_path}

    answer = llmdyno_json("doctor", "--full", model, *engine, env=person, cwd=workspace, code=3)

    first = statuses(answer, "first")
    assert not answer["ready"] and first == {
        **dict.fromkeys(("isolation", "sensors", "probe", "hipblaslt-log", "rocblas-log", "miopen-log"), "works"),
        **dict.fromkeys(("timed-run", "two-cards"), "unsupported-arch"),
        **dict.fromkeys(("trace", "graph-kernels", "rocprofv3"), "not-tried"),
    }
    assert statuses(answer, "second") == first | {"sensors": "sensor-idle", "hipblaslt-log": "does-not-apply"}
    assert all(path["fix"] for path in answer["paths"] if path["status"] == "fails")

    bundle = open_bundle(Path(answer["bundle"]), tmp_path / "opened")
    text = bundle.text()
    assert "invalid device function" in text and "as user1 with" in text and "~/engine/vllm" in text
    card_ids = ("692251001124", str(FIRST_UNIQUE_ID + 3))
    for private in ("account7", "doctordoctor", str(tmp_path), *card_ids, f"on {platform.node()} "):
        assert private not in text
    [machine] = bundle.machines()
    assert [gpu.pci for gpu in machine.gpus] == ["0000:03:00.0", "0000:04:00.0"]
    assert (machine.root / "sys/bus/pci/devices/0000:03:00.0/gpu_metrics").read_bytes() == bytes(range(120))
    assert len(bundle.runs()) == len(answer["runs"]) == 9

    os.remove(answer["bundle"])
    shown = in_process.llmdyno_json("show")
    assert (shown["paths"], shown["exit_code"]) == (answer["paths"], 3) and not os.path.exists(answer["bundle"])


@pytest.mark.slow
def test_a_job_that_sees_a_second_card_fails_isolation(cards, model, engine, workspace):
    cards("7900xtx", "9070xt")
    flags = ["--gpu", "9070 XT", "--env=SEES=0,1", "-o", "report.zip"]
    done = llmdyno("doctor", "--full", model, *engine, *flags, cwd=workspace, code=3)
    assert "fails           isolation      [visibility-conflict]" in done.stdout and "Not ready." in done.stdout
    assert (workspace / "report.zip").exists()


def test_an_image_with_no_rocprofv3_is_told_so(runner):
    flags = ["--gpu", "cpu", "--python", sys.executable, "--profile", "rocprof", "--env=ROCM_PATH=/absent"]
    [run] = llmdyno_json("run", "m", "--runner", runner("pass"), *flags, code=1)["runs"]
    assert run["failure"]["cause"] == "missing-library" and "rocprofiler-sdk" in run["failure"]["advice"]


def test_a_machine_on_which_nothing_starts_still_gets_its_bundle(cards, model, workspace, tmp_path):
    cards("strix-halo")
    no_docker = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    flags = ["--runtime", "docker", "--random-weights"]
    answer = in_process.llmdyno_json("doctor", "--full", model, *flags, env=no_docker, cwd=workspace, code=3)
    assert {path["status"] for path in answer["paths"]} == {"not-tried", "does-not-apply"}
    index = open_bundle(Path(answer["bundle"]), tmp_path / "opened").index
    assert index["machines"][0]["cards"][0]["arch"] == "gfx1151"
    assert "docker" in [check["name"] for check in index["checks"] if check["status"] == "fail"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--full", "-o", "report.txt"], "does not name an archive"),
        (["--full", "-o", "there.zip"], "exists"),
        (["--full", "-o", "there.zip/report.zip"], "cannot be written"),
        (["--full", "a/b", "--model", "c/d"], "takes one model"),
        (["a/b"], "Add --full"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(flags, message, workspace):
    (workspace / "there.zip").touch()
    assert message in in_process.llmdyno("doctor", *flags, cwd=workspace, code=2).stderr
    assert [path.name for path in workspace.iterdir()] == ["there.zip"]


@pytest.mark.engine
def test_a_real_model_proves_the_cpu(engine_python, small_models, workspace):
    flags = ["--gpu", "cpu", "--python", engine_python, "--engine", "transformers", "--env=OMP_NUM_THREADS=1"]
    answer = llmdyno_json("doctor", "--full", *flags, cwd=workspace)
    working = {path["path"]: path["detail"] for path in answer["paths"] if path["status"] == "works"}
    assert answer["ready"] and list(working) == ["probe", "timed-run", "trace"]
    assert "4 of 4 prompts rightly" in working["timed-run"]
