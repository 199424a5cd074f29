"""What `resume` makes of a workspace that has moved, results that are damaged, and processes that were killed."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from llmdyno.config.workspace import DEFAULTS
from llmdyno.execute.relocation import Relocation
from tests.support.batches import codes, in_background, list_models, logged, wait_for, write
from tests.support.cli import COMMAND, llmdyno, llmdyno_json

CPU = ["--gpu", "cpu"]


def killed_during_b(workspace):
    """Gives the pids of the job and of its supervisor."""
    with in_background("run", *CPU) as process:
        wait_for(lambda: logged(workspace, "planned") and logged(workspace, "began b"))
        process.kill()
    return [int(pid) for pid in (workspace / ".logs/cpu/b/cmd.log").read_text().split()[2:4]]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_workspace_that_moved_twice_resumes_in_its_new_place(workspace, gated, tmp_path):
    open_gate, starts = gated
    killed_during_b(workspace)
    first = workspace.rename(tmp_path / "first")
    with in_background("resume", env=os.environ | {"LLMDYNO_WORKSPACE": str(first)}) as process:
        assert any("unfinished" in line for line in process.stdout)
        process.kill()
    second = first.rename(tmp_path / "second place")

    with in_background("--json", "resume", env=os.environ | {"LLMDYNO_WORKSPACE": str(second)}) as process:
        assert any("b: running" in line for line in process.stderr)
        open_gate()
        runs = json.loads(process.communicate(timeout=120)[0])["runs"]

    assert [(run["status"], run["metrics"]["output_throughput"]) for run in runs] == [("ok", 5)] * 3
    assert starts() == "abbc" and runs[2]["setup"]["script"][0].startswith(str(second))
    assert not workspace.exists() and not first.exists() and list(second.glob(".cache/launches/*")) == []


def test_a_copy_resumes_with_its_own_script_and_leaves_the_original_alone(workspace, gated, tmp_path):
    open_gate, _ = gated
    _, supervisor = killed_during_b(workspace)
    open_gate()
    wait_for(lambda: is_gone(supervisor))
    copy = shutil.copytree(workspace, tmp_path / "copy", symlinks=True)
    with (copy / "scripts/container/runners/job.py").open("a") as script:
        script.write("print('the copy')\n")
    before = sorted(workspace.rglob("*"))

    answer = llmdyno_json("resume", env={"LLMDYNO_WORKSPACE": copy})

    assert [len(run["launches"]) for run in answer["runs"]] == [1, 1, 1]
    assert "the copy" in Path(answer["runs"][2]["dir"], "cmd.log").read_text()
    assert ["script-edited" in codes(part) for part in (answer, *answer["runs"])] == [True, False, False, True]
    assert sorted(workspace.rglob("*")) == before


@pytest.mark.slow
def test_a_workspace_that_moves_under_its_orchestrator_is_not_made_again(workspace, gated, tmp_path):
    open_gate, _ = gated
    with in_background("run", *CPU) as process:
        wait_for(lambda: logged(workspace, "began b"))
        moved = workspace.rename(tmp_path / "moved")
        assert "new place" in process.communicate(timeout=120)[1]
    open_gate()

    runs = llmdyno_json("resume", env={"LLMDYNO_WORKSPACE": moved})["runs"]

    assert [run["status"] for run in runs] == ["ok"] * 3 and not workspace.exists()


def test_only_the_hosts_paths_move():
    relocation = Relocation({"workspace": "/workspace"}, {"workspace": "/new"})
    job = {
        "gpus": [{}],
        "model_folder": "m",
        "inputs": {"a": "/workspace/a.py", "b": "/workspace2/b.py"},
        "weights": {"path": "/workspace/.cache/hub/m"},
        "env": {"PYTHONPATH": "/opt/workspace:/workspace/lib"},
        "mounts": [{"source": "/workspace/data", "target": "/workspace/data"}],
    }

    bare, contained = relocation.paths({"templates": [job, job | {"image": "i"}]})["templates"]

    assert bare["inputs"] == {"a": "/new/a.py", "b": "/workspace2/b.py"}
    assert bare["weights"] == {"path": "/new/.cache/hub/m"}
    assert (bare["env"], contained["env"]) == ({"PYTHONPATH": "/opt/workspace:/new/lib"}, job["env"])
    assert contained["mounts"] == [{"source": "/new/data", "target": "/workspace/data"}]


@pytest.mark.slow
def test_lost_and_damaged_results_are_rebuilt_or_run_again(workspace, gated):
    open_gate, starts = gated
    open_gate()
    a, b, c = llmdyno_json("run", *CPU)["runs"]
    Path(a["dir"], "result.json").write_text("")
    shutil.rmtree(b["dir"])
    Path(c["dir"], "result.json").write_text('{"format": 1, "metrics": nul')
    [journal] = workspace.glob(".logs/.batches/*/journal.jsonl")
    lines = journal.read_text().splitlines()
    last_record = max(number for number, line in enumerate(lines) if '"collected"' in line)
    lines[last_record] = '{"event": "collected", "job": "0003", "record": {"index": "damaged"}}'
    journal.write_text("\n".join([*lines, "[]", ""]))

    answer = llmdyno_json("resume")

    rebuilt, folderless, again = answer["runs"]
    assert rebuilt == a | {"created": rebuilt["created"]}
    assert folderless["metrics"] == b["metrics"] and "file-lost" in codes(folderless)
    assert again["metrics"]["output_throughput"] == 5 and starts() == "abcc"
    told = [warning["code"] for warning in answer["warnings"] if warning["code"].startswith("result-")]
    assert told == ["result-rebuilt", "result-rebuilt", "result-lost"]


def test_a_result_that_is_damaged_while_its_batch_runs_is_rebuilt(workspace, gated):
    open_gate, _ = gated
    with in_background("--json", "run", *CPU) as process:
        wait_for(lambda: logged(workspace, "began b"))
        (workspace / ".logs/cpu/a/latest/result.json").write_bytes(b"\0" * 100)
        open_gate()
        answer = json.loads(process.communicate(timeout=120)[0])

    assert [run["status"] for run in answer["runs"]] == ["ok"] * 3 and "result-rebuilt" in codes(answer)


def test_resume_clears_drafts_but_not_those_that_are_being_written(workspace, runner):
    answer = llmdyno_json("run", "m", "--runner", runner(""), *CPU)
    run, name = Path(answer["runs"][0]["dir"]), f".{'a' * 32}.tmp"
    for folder in (run, workspace / ".logs/.batches" / answer["batch"], workspace / ".config/batches"):
        write(folder / name, "half")
    write(workspace / ".logs/.batches" / f".99999999-{'a' * 32}.tmp/plan.json", "{}")
    (run.parent / ".latest.0a1b2c3d").symlink_to(run.name)
    kept = [write(workspace / ".config/batches" / f".{os.getpid()}-{'a' * 32}.tmp", ""), write(run / ".notes", "")]

    llmdyno("resume")

    hidden = [path for top in (".logs", ".config") for path in (workspace / top).rglob(".*")]
    assert sorted(path for path in hidden if path.name not in (".batches", ".lock")) == sorted(kept)


def test_no_process_outlives_both_the_orchestrator_and_the_supervisor(workspace, runner):
    script = runner(
        """
        import os, subprocess, time
        apart = subprocess.Popen(["sleep", "200"], start_new_session=True, env={"PATH": os.environ["PATH"]})
        print("began", os.getppid(), os.getpid(), apart.pid, "now")
        time.sleep(200)
        """
    )
    with in_background("run", "m", "--runner", script, *CPU, "--timeout", 100) as process:
        wait_for(lambda: logged(workspace, "now"))
        process.kill()
    supervisor, *job = map(int, (workspace / ".logs/cpu/m/cmd.log").read_text().split()[1:4])

    os.kill(supervisor, signal.SIGKILL)

    wait_for(lambda: all(map(is_gone, job)), 60)


@pytest.mark.parametrize("wiring", ["| true", ">&- 2>&- <&-", ">/dev/full 2>&1"])
def test_a_batch_runs_whatever_becomes_of_its_output(workspace, runner, wiring):
    list_models(workspace, {"name": "m", "script": runner("")})

    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", f'"$@" {wiring}', "-", *COMMAND, "run", *CPU], capture_output=True, text=True
    )

    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads((workspace / ".logs/cpu/m/latest/result.json").read_text())["status"] == "ok"


def test_names_that_are_not_ascii_work_in_the_c_locale(workspace, runner):
    write(workspace / ".config/gpus.yaml", "gpus: [{name: é显卡, device: cpu}]")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}

    llmdyno("run", "modèle", "--runner", runner("import os; print(os.environ['DEVICE_NAME'])"), env=ascii_only)

    assert (workspace / ".logs/é显卡/modèle/cmd.log").read_text() == "é显卡\n"


MEASURES_X = """
    import json, os
    json.dump({"output_throughput": float(os.environ["X"])}, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))
"""


@pytest.mark.slow
def test_results_that_changed_places_do_not_turn_a_verdict(runner):
    sides = ["--a", "X=10", "--b", "X=5", "--repeat", 3]
    first = llmdyno_json("compare", "m", "--runner", runner(MEASURES_X), *CPU, *sides)
    files = sorted(first["runs"], key=lambda run: run["metrics"]["output_throughput"])
    files = [Path(run["dir"], "result.json") for run in files]
    for file, text in zip(files, [file.read_text() for file in reversed(files)], strict=True):
        file.write_text(text)

    again = llmdyno_json("resume")

    assert first["verdict"] == again["verdict"] == "slower" and "result-rebuilt" in codes(again)


@pytest.mark.slow
def test_a_result_that_reads_well_but_differs_from_the_journal_is_rebuilt(workspace, runner):
    damages = [
        {"status": "failed"},
        {"launches": []},
        {"metrics": {"output_throughput": "5"}},
        {"metrics": {"output_throughput": 50, "script_s": 1}},
    ]
    first = llmdyno_json("run", *"abcde", "--runner", runner(MEASURES_X), *CPU, "--env", "X=5")
    for run, damage in zip(first["runs"], damages, strict=False):
        file = Path(run["dir"], "result.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | damage))
    write(workspace / ".logs/.batches" / first["batch"] / "owner.json", "[]")

    again = llmdyno_json("resume")

    assert [run | {"created": ""} for run in again["runs"]] == [run | {"created": ""} for run in first["runs"]]
    assert [warning["code"] for warning in again["warnings"]].count("result-rebuilt") == len(damages)


@pytest.mark.slow
def test_a_comparison_whose_journal_lost_a_round_gives_no_id_twice(workspace, runner):
    sides = ["--a", "X=10", "--b", "X=5", "--repeat", 3]
    llmdyno("compare", "m", "--runner", runner(MEASURES_X), *CPU, *sides)
    [journal] = workspace.glob(".logs/.batches/*/journal.jsonl")
    journal.write_text(journal.read_text().replace('{"event": "jobs"', "\0\0\0", 1))

    again = llmdyno_json("resume")

    assert again["verdict"] == "slower" and "result-lost" in codes(again)
    assert len({run["id"] for run in again["runs"]}) == len(again["runs"]) == 6


@pytest.mark.slow
def test_a_job_whose_result_is_lost_is_not_run_again_without_its_secret(workspace, runner):
    script = runner("import os; os.environ['A_KEY']")
    [run] = llmdyno_json("run", "m", "--runner", script, *CPU, "--env", "A_KEY=sesame-42")["runs"]
    shutil.rmtree(run["dir"])
    [journal] = workspace.glob(".logs/.batches/*/journal.jsonl")
    journal.write_text(journal.read_text().replace('{"event": "collected"', "damaged"))

    assert "Export A_KEY" in llmdyno("resume", code=2).stderr
    assert llmdyno_json("resume", env={"A_KEY": "sesame-42"})["runs"][0]["status"] == "ok"


def test_a_batch_finishes_though_the_llmdyno_that_planned_it_is_gone(workspace, runner, tmp_path):
    script = runner(f"open('{tmp_path}/mended')")
    llmdyno("run", "m", "--runner", script, *CPU, code=1)
    [plan] = workspace.glob(".logs/.batches/*/plan.json")
    assert f"{DEFAULTS}/images" in plan.read_text()
    plan.write_text(plan.read_text().replace(str(DEFAULTS), str(tmp_path / "uninstalled")))
    (tmp_path / "mended").touch()

    assert llmdyno_json("resume", "--failed")["runs"][0]["status"] == "ok"
