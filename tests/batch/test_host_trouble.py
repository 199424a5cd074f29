"""A job that the host's state stopped waits for `resume`, and a moment's trouble is waited out."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.batches import codes, in_background, list_models, logged, wait_for, write
from tests.support.cli import llmdyno, llmdyno_json, missing

CPU = ["--gpu", "cpu"]
IMPATIENT = {"LLMDYNO_PATIENCE": 0.3}


class Disk:
    """A small file system, and the ways in which one stops taking writes."""

    def __init__(self, folder):
        self.folder = folder
        self.is_covered = False

    def bytes(self):
        with pytest.raises(OSError, match="No space"):
            (self.folder / "filler").write_bytes(bytes(13 << 20))

    def inodes(self):
        with pytest.raises(OSError, match="No space"):
            for number in range(1000):
                (self.folder / f"filler{number}").touch()

    def read_only(self):
        """By a mount on top, since one with an open file cannot be remounted."""
        subprocess.run(["mount", "--bind", "-o", "ro", self.folder, self.folder], check=True)
        self.is_covered = True

    def mend(self):
        if self.is_covered:
            subprocess.run(["umount", "-l", self.folder], check=True)
            self.is_covered = False
        for filler in self.folder.glob("filler*"):
            filler.unlink()


@pytest.fixture
def disk_at(workspace):
    mounted = []

    def mount(name):
        (folder := workspace / name).mkdir()
        command = ["mount", "-t", "tmpfs", "-o", "size=12m,nr_inodes=900", "tmpfs", folder]
        if subprocess.run(command, capture_output=True).returncode:
            missing("root, to mount a small tmpfs")
        mounted.append(Disk(folder))
        return mounted[-1]

    yield mount
    for disk in mounted:
        disk.mend()
        subprocess.run(["umount", "-l", disk.folder], check=True)


def statuses(answer):
    return [(run["model"], run["status"], run["metrics"].get("output_throughput")) for run in answer["runs"]]


ALL_WELL = [("a", "ok", 5), ("b", "ok", 5), ("c", "ok", 5)]


@pytest.mark.parametrize(
    ("place", "trouble"), [(".logs", "bytes"), (".logs", "read_only"), (".cache", "bytes"), (".cache", "inodes")]
)
@pytest.mark.slow
def test_jobs_that_a_disk_stopped_are_run_by_resume(workspace, gated, disk_at, monkeypatch, place, trouble):
    open_gate, starts = gated
    disk = disk_at(place)
    monkeypatch.setenv("LLMDYNO_PATIENCE", "0.5")
    with in_background("run", *CPU) as process:
        wait_for(lambda: logged(workspace, "began b"))
        getattr(disk, trouble)()
        open_gate()
        said = "".join(process.communicate(timeout=120))
    assert process.returncode == 1 and "llmdyno resume" in said

    disk.mend()
    answer = llmdyno_json("resume")

    assert statuses(answer) == ALL_WELL and answer["unfinished"] == []
    assert starts().count("a") == 1


@pytest.mark.parametrize(("place", "trouble"), [(".logs", "read_only"), (".cache", "bytes")])
def test_a_moments_trouble_is_waited_out(workspace, gated, disk_at, monkeypatch, place, trouble):
    open_gate, _ = gated
    disk = disk_at(place)
    monkeypatch.setenv("LLMDYNO_PATIENCE", "100")
    with in_background("--json", "run", *CPU) as process:
        wait_for(lambda: logged(workspace, "began b"))
        getattr(disk, trouble)()
        open_gate()
        assert any("b: waiting: No" in line for line in process.stderr)
        disk.mend()
        answer = json.loads(process.communicate(timeout=120)[0])

    assert process.returncode == 0 and statuses(answer) == ALL_WELL
    assert "began b" in Path(answer["runs"][1]["dir"], "cmd.log").read_text()


@pytest.mark.slow
def test_a_comparison_concludes_nothing_from_a_full_disk(workspace, runner, disk_at, tmp_path):
    disk = disk_at(".cache")
    script = runner(
        f"""
        import json, os
        if os.environ["X"] == "2" and not os.path.exists("{tmp_path}/filled"):
            open("{tmp_path}/filled", "w")
            open("{disk.folder}/filler", "wb").write(bytes(13 << 20))
        json.dump({{"output_throughput": 5}}, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))
        """
    )
    sides = ["--a", "X=1", "--b", "X=2", "--repeat", 3]

    stopped = llmdyno_json("compare", "m", "--runner", script, *CPU, *sides, env=IMPATIENT, code=3)
    assert not stopped.get("verdict") and stopped["unfinished"]

    disk.mend()
    assert llmdyno_json("resume")["verdict"] == "same"


def test_a_job_that_always_fills_the_disk_fails_for_good_at_its_second_try(runner, disk_at):
    disk_at(".cache")
    fill = runner("file = open('big', 'wb', 0)\nwhile True: file.write(b'x' * 4096)")

    assert llmdyno_json("run", "m", "--runner", fill, *CPU, code=1)["unfinished"]
    again = llmdyno_json("resume", code=1)

    assert again["unfinished"] == [] and again["runs"][0]["failure"]["cause"] == "disk-full"


def test_a_script_whose_download_broke_waits_for_resume(runner, tmp_path):
    script = runner(
        f"""
        import os
        if not os.path.exists("{tmp_path}/network"):
            raise OSError("We couldn't connect to 'https://huggingface.co' to load this file")
        """
    )

    stopped = llmdyno_json("run", "m", "--runner", script, *CPU, env=IMPATIENT, code=1)
    assert len(stopped["runs"][0]["launches"]) == 3 and "left-for-resume" in codes(stopped)

    (tmp_path / "network").touch()
    assert llmdyno_json("resume")["runs"][0]["status"] == "ok"


def test_a_script_on_a_disk_that_is_away_waits_for_resume(workspace, gated):
    open_gate, starts = gated
    with in_background("--json", "run", *CPU) as process:
        wait_for(lambda: logged(workspace, "began b"))
        (workspace / "scripts").rename(workspace / "away")
        open_gate()
        answer = json.loads(process.communicate(timeout=120)[0])
    assert answer["runs"][2]["failure"]["cause"] == "input-missing"

    (workspace / "away").rename(workspace / "scripts")
    assert statuses(llmdyno_json("resume")) == ALL_WELL and starts() == "abc"


@pytest.mark.slow
def test_failed_jobs_are_run_again_on_request_and_their_failures_stay_on_record(workspace, runner, tmp_path):
    script = runner(
        f"""
        import os, sys
        open("{tmp_path}/starts", "a").write(sys.argv[2])
        assert sys.argv[2] == "a" or os.path.exists("{tmp_path}/mended") and os.environ["A_KEY"] == "sesame-42"
        """
    )
    list_models(workspace, {"name": "a", "script": script}, {"name": "b", "script": script})
    llmdyno("run", *CPU, "--env", "A_KEY=sesame-42", code=1)
    write(tmp_path / "mended", "")
    llmdyno("resume", code=1)
    assert "Export A_KEY" in llmdyno("resume", "--failed", code=2).stderr

    _, again = llmdyno_json("resume", "--failed", env={"A_KEY": "sesame-42"})["runs"]

    assert (again["status"], again["failure"], (tmp_path / "starts").read_text()) == ("ok", None, "abb")
    assert [launch["status"] for launch in again["launches"]] == ["failed", "ok"]
    assert llmdyno_json("status")["batches"][0]["runs"] == {"ok": 2}


def test_a_script_that_ends_well_though_the_disk_took_its_figures_waits_for_resume(runner, disk_at, tmp_path):
    disk = disk_at(".cache")
    script = runner(
        f"""
        import json, os, subprocess
        if not os.path.exists("{tmp_path}/filled"):
            open("{tmp_path}/filled", "w")
            subprocess.run("head -c 13M /dev/zero > {disk.folder}/filler 2> /dev/null", shell=True)
        json.dump({{"output_throughput": 5}}, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))
        """
    )

    assert llmdyno_json("run", "m", "--runner", script, *CPU, env=IMPATIENT, code=1)["unfinished"]

    disk.mend()
    assert statuses(llmdyno_json("resume")) == [("m", "ok", 5)]
