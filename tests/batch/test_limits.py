import json
import subprocess
from pathlib import Path

import pytest

from llmdyno.worker.supervisor import launch
from tests.support.batches import codes, in_background, list_models, logged, wait_for, write
from tests.support.cli import llmdyno_json, missing

CPU = ["--gpu", "cpu"]


@pytest.mark.slow
def test_a_stall_saves_every_process_s_stacks_and_a_silent_compile_lives(cards, workspace, runner):
    write(workspace / ".config/gpus.yaml", "gpus: [{name: hangs, device: cpu}, {name: compiles, device: cpu}]")
    script = runner(
        """
        import os, subprocess, sys, time
        def parent_waits(): os.wait()
        def child_sleeps(): time.sleep(300)
        if os.environ["DEVICE_NAME"] == "hangs":
            parent_waits() if os.fork() else child_sleeps()
        end = time.monotonic() + 5
        while time.monotonic() < end:
            subprocess.run([sys.executable, "-c", "sum(range(10**6))"])
        """
    )

    hangs, compiles = llmdyno_json("run", "m", "--runner", script, "--stall-timeout", "2s", code=1)["runs"]

    stacks = Path(hangs["dir"], "stacks.txt").read_text()
    assert hangs["failure"]["cause"] == "stalled" and "in parent_waits" in stacks and "in child_sleeps" in stacks
    assert compiles["status"] == "ok"


def test_a_job_that_only_spins_stalls_too(runner):
    [run] = llmdyno_json("run", "m", "--runner", runner("while True: pass"), *CPU, "--stall-timeout", 0.5, code=1)[
        "runs"
    ]

    assert (run["status"], run["failure"]["cause"]) == ("failed", "stalled")


@pytest.mark.slow
def test_the_deadline_holds_with_the_orchestrator_gone(workspace, runner):
    script = runner("import time\nwhile True: print('began'); time.sleep(0.2)")
    with in_background("run", "m", "--runner", script, *CPU, "--timeout", 3) as process:
        wait_for(lambda: logged(workspace, "began"))
        process.kill()

    [record] = wait_for(lambda: list(workspace.glob(".cache/launches/*/out/exit.json")))

    assert json.loads(record.read_text())["ended"] == "timeout"
    assert llmdyno_json("resume", code=1)["runs"][0]["status"] == "timeout"


def test_a_taken_port_is_retried_and_a_crash_is_not(workspace, runner, tmp_path):
    port = f"""
        import os, socket
        if not os.path.exists("{tmp_path}/tried"):
            open("{tmp_path}/tried", "w")
            taken = socket.create_server(("127.0.0.1", 0))
            socket.create_server(taken.getsockname())
    """
    list_models(workspace, {"name": "a", "script": runner(port, "a.py")}, {"name": "b", "script": runner("1 / 0")})

    retried, crashed = llmdyno_json("run", *CPU, code=1)["runs"]

    assert (retried["status"], [launch["status"] for launch in retried["launches"]]) == ("ok", ["failed", "ok"])
    assert len(crashed["launches"]) == 1 and "ZeroDivisionError" in crashed["failure"]["evidence"]


def test_a_log_is_bounded_with_its_start_and_end_kept(runner):
    script = runner("print('the start')\nfor _ in range(100): print('x' * 2**20)\nprint('the end')")

    [run] = llmdyno_json("run", "m", "--runner", script, *CPU)["runs"]

    log = Path(run["dir"], "cmd.log").read_bytes()
    assert len(log) < 33 * 2**20 and log.startswith(b"the start") and log.endswith(b"the end\n")


@pytest.mark.slow
def test_a_library_log_is_bounded_while_the_job_runs(runner):
    script = runner(
        """
        import os, time
        log = open(os.environ["HIPBLASLT_LOG_FILE"], "wb", 0)
        for _ in range(2500): log.write(b"x" * 59_999 + b"\\n")
        while os.path.getsize(log.name) > 2**27: time.sleep(0.1)
        """
    )

    [run] = llmdyno_json("run", "m", "--runner", script, *CPU, "--timeout", 120)["runs"]

    assert Path(run["dir"], "sorted_hipblaslt.log").read_text() == f"{2**27 // 60_000} {'x' * 59_999}\n"
    assert "library-log-cut" in codes(run)


def test_a_dead_card_is_dropped_and_resumed_once_it_is_back(cards, workspace, runner, tmp_path):
    node = cards("7900xtx", "9070xt") / "sys/class/kfd/kfd/topology/nodes/1"
    fault = f"""
        import os
        print("Memory access fault by GPU node-1 (Agent handle: 0x55) on address 0x7f. Reason: Page not present")
        if os.environ["DEVICE_NAME"] == "RX 7900 XTX":
            os.rename("{node}", "{tmp_path}/away")
        os.abort()
    """
    list_models(workspace, {"name": "faults", "script": runner(fault, "a.py")}, {"name": "next", "script": runner("")})

    runs = llmdyno_json("run", code=1)["runs"]

    assert [run["failure"] and run["failure"]["cause"] for run in runs] == ["gpu-fault"] * 3 + [None]
    assert runs[2]["launches"] == [] and "dropped" in runs[2]["failure"]["evidence"]
    (tmp_path / "away").rename(node)
    assert [run["status"] for run in llmdyno_json("resume", code=1)["runs"]] == ["failed", "failed", "ok", "ok"]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk], capture_output=True).returncode:
        missing("root, to mount a small tmpfs")
    yield {"LLMDYNO_LOG_DIR": disk / "logs", "LLMDYNO_CACHE_DIR": disk / "cache"}
    subprocess.run(["umount", "-l", disk], check=True)


def test_a_job_that_fills_the_disk_fails_and_the_next_one_runs(small_disk, workspace, runner):
    fill = runner("file = open('big', 'wb', 0)\nwhile True: file.write(b'x' * 4096)", "fill.py")
    list_models(workspace, {"name": "fills", "script": fill}, {"name": "next", "script": runner("")})

    fills, after = llmdyno_json("run", *CPU, env=small_disk, code=1)["runs"]

    assert fills["failure"]["cause"] == "disk-full" and "files-dropped" in codes(fills)
    assert after["status"] == "ok"


@pytest.mark.slow
def test_a_window_in_which_the_job_stood_still_is_void_and_timed_again(runner, tmp_path):
    script = runner(
        f"""
        import json, os, signal, time
        first = not os.path.exists("{tmp_path}/tried")
        if first:
            open("{tmp_path}/tried", "w")
            os.kill(os.getppid(), signal.SIGSTOP)
            time.sleep({launch.FROZEN_S + 1})
            os.kill(os.getppid(), signal.SIGCONT)
        json.dump({{"output_throughput": 1 if first else 100}}, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))
        """
    )

    [run] = llmdyno_json("run", "m", "--runner", script, *CPU)["runs"]

    assert [(launch["status"], launch["metrics"]["output_throughput"]) for launch in run["launches"]] == [
        ("void", None),
        ("ok", 100),
    ]
    assert run["metrics"]["output_throughput"] == 100 and "suspended" in codes(run)
