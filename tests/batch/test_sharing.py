"""Leases, other users of a card, and the host's RAM."""

import json
import os
from itertools import pairwise
from pathlib import Path

import pytest

from llmdyno.orchestrator.facts import gather_facts
from llmdyno.orchestrator.planner import Planner
from llmdyno.plan.options import LaunchOptions
from llmdyno.workloads.options import WorkOptions
from tests.support.batches import codes, in_background, list_models, logged, wait_for, write
from tests.support.cli import llmdyno, llmdyno_json
from tests.support.sysroot import add_cpus, add_user

TIMED = "import time\nstart = time.monotonic()\ntime.sleep({})\nprint(start, time.monotonic())"


def spans(runs):
    return sorted(tuple(map(float, Path(run["dir"], "cmd.log").read_text().split())) for run in runs)


def overlap(runs):
    return any(earlier[1] > later[0] for earlier, later in pairwise(spans(runs)))


def test_cards_work_side_by_side_and_a_result_says_so(cards, runner, tmp_path):
    cards("7900xtx", "9070xt")
    (tmp_path / "met").mkdir()
    meet = f"""
        import os, time
        open("{tmp_path}/met/%d" % os.getpid(), "w")
        while len(os.listdir("{tmp_path}/met")) < 2: time.sleep(0.05)
    """

    first, second = llmdyno_json("run", "m", "--runner", runner(meet), "--timeout", 60)["runs"]

    assert (first["launches"][0]["beside"], second["launches"][0]["beside"]) == (
        ["m on RX 9070 XT"],
        ["m on RX 7900 XTX"],
    )


def test_num_procs_caps_the_jobs_at_once(cards, runner):
    cards("7900xtx", "9070xt")

    assert not overlap(llmdyno_json("run", "m", "--runner", runner(TIMED.format(0.5)), "--num-procs", 1)["runs"])


def test_jobs_wait_for_host_ram(cards, runner):
    write(cards("7900xtx", "9070xt") / "proc/meminfo", "MemTotal: 400000 kB\nMemAvailable: 400000 kB")

    done = llmdyno("--json", "run", "m", "--runner", runner(TIMED.format(0.5)))

    assert not overlap(json.loads(done.stdout)["runs"]) and "waiting for host RAM" in done.stderr


def test_an_engine_on_an_apu_books_its_whole_share_of_the_ram(cards, tmp_path):
    cards("strix-halo", "7900xtx")
    facts = gather_facts([str(write(tmp_path / "m/config.json", "{}").parent)], options := LaunchOptions())

    planner = Planner(facts, options)
    apu, card = planner.on_every_card(planner.requests([WorkOptions()]))

    assert apu.ram_bytes - card.ram_bytes == int(0.85 * 130023424000)


@pytest.mark.parametrize("runtime", ["local", pytest.param("docker", marks=pytest.mark.docker)])
@pytest.mark.slow
def test_two_orchestrators_in_different_workspaces_never_share_a_card(cards, tmp_path, runtime, request):
    cards("7900xtx", "7900xtx")
    image = ["--docker-image", request.getfixturevalue("python_image")] if runtime == "docker" else []
    for name, tp in (("one", 1), ("two", 2)):
        write(tmp_path / name / "scripts/container/runners/job.py", TIMED.format(0.4))
        list_models(tmp_path / name, *({"name": f"m{n}", "script": "job.py", "tp": tp} for n in range(3)))
    command = ["--json", "run", "--runtime", runtime, *image, "--workspace"]

    with in_background(*command, tmp_path / "one") as one, in_background(*command, tmp_path / "two") as two:
        runs = [run for process in (one, two) for run in json.loads(process.communicate(timeout=200)[0])["runs"]]

    for device in ("/dev/dri/renderD128", "/dev/dri/renderD129"):
        on_card = [run for run in runs if device in [gpu["device"] for gpu in run["hardware"]["gpus"]]]
        assert len(on_card) == 6 and not overlap(on_card)


@pytest.mark.slow
def test_a_waiting_job_names_the_holder_and_wait_bounds_it(workspace, runner):
    script = runner("import time\nprint('began')\ntime.sleep(300)")
    with in_background("run", "the-holder", "--runner", script, "--gpu", "cpu"):
        wait_for(lambda: logged(workspace, "began"))

        done = llmdyno("--json", "run", "m", "--runner", script, "--gpu", "cpu", "--wait", "1s", code=1)

    assert "waiting for the GPU, held by the-holder (batch 2" in done.stderr
    assert "the-holder" in json.loads(done.stdout)["runs"][0]["failure"]["evidence"]


@pytest.mark.slow
def test_another_process_on_the_card_is_a_warning_or_with_require_idle_a_refusal(cards, runner):
    add_user(cards("7900xtx", "9070xt"), 128, os.getpid())

    busy, idle = llmdyno_json("run", "m", "--runner", runner(""))["runs"]
    refused, allowed = llmdyno_json("run", "m", "--runner", "job.py", "--require-idle", code=1)["runs"]

    assert "gpu-shared" in codes(busy) and "gpu-shared" not in codes(idle)
    assert f"(pid {os.getpid()})" in refused["failure"]["evidence"] and allowed["status"] == "ok"


def test_a_job_keeps_to_its_own_cores(cards, runner):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")
    add_cpus(root := cards("7900xtx", "9070xt"), 8)
    write(root / "sys/bus/pci/devices/0000:03:00.0/local_cpulist", "1,3,5,7")
    write(root / "sys/bus/pci/devices/0000:04:00.0/local_cpulist", "0,2,4,6")

    runs = llmdyno_json("run", "m", "--runner", runner("import os\nprint({c % 2 for c in os.sched_getaffinity(0)})"))[
        "runs"
    ]

    assert [Path(run["dir"], "cmd.log").read_text() for run in runs] == ["{1}\n", "{0}\n"]
