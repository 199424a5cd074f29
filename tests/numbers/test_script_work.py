"""A script is compared only on the same work, and is judged on that work."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from llmdyno.config.workspace import Workspace
from llmdyno.results.baselines import Baselines, save
from llmdyno.results.store import read_run
from llmdyno.workloads.script import SCRIPT, ScriptPoint, edited_files, figures_in_log
from llmdyno.workloads.script_files import data_digests, source_digests
from tests.numbers.launched import local  # noqa: F401
from tests.numbers.stored import write_run
from tests.support import cli
from tests.support.in_process import llmdyno, llmdyno_json

NO_SPEEDS = dict.fromkeys(("output_throughput", "total_token_throughput", "median_ttft_ms", "median_tpot_ms"))
SCATTERED = """
    import os
    with open(os.environ["COUNTER"], "a") as counter:
        print(f"Total runtime: {1 + counter.tell() % 5}s for 14 iterations.")
        counter.write(".")
"""


@pytest.fixture
def flags(local):  # noqa: F811
    return local


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_digests_cover_what_a_script_imports_and_nothing_else(tmp_path):
    script = (
        "import os, a\nfrom pkg import b\nimport shared\ndef f():\n  importlib.import_module('late')\n  run('tool.sh')"
    )
    used = {
        "job.py": script,
        "a.py": "import job",
        "pkg/__init__.py": "",
        "pkg/b.py": "from . import c\nfrom .d import x",
    }
    used |= {
        "pkg/c.py": "",
        "pkg/d.py": "",
        "late.py": "def (:\nimport newer",
        "newer.py": "",
        "tool.sh": "python e.py",
        "e.py": "",
    }
    write(tmp_path / "runners", used | {"unused.py": "", "pkg/unused.py": ""})
    write(tmp_path, {"shared.py": "x = 1\n"})
    digests = source_digests([tmp_path / "runners/job.py"], tmp_path)
    assert set(digests) == {*used, "shared.py"}
    (tmp_path / "shared.py").write_bytes(b"x = 1\r\n")
    assert source_digests([tmp_path / "runners/job.py"], tmp_path) == digests


def test_edited_files_are_named(workspace):
    folder = workspace / "scripts/container/runners"
    write(folder, {"job.py": "import a, b", "a.py": "", "b.py": ""})
    point = ScriptPoint(sources=source_digests([folder / "job.py"], folder.parent))
    inputs = {SCRIPT: str(folder / "job.py")}
    assert edited_files(point, inputs, Workspace.find()) == []
    (folder / "a.py").write_text("x = 1")
    (folder / "b.py").unlink()
    assert edited_files(point, inputs, Workspace.find()) == ["a.py"]


def test_changed_work_is_refused_by_compare_and_by_the_gate(flags, workspace):
    folder, prompts = workspace / "scripts/container/runners", workspace / "p.yaml"
    write(folder, {"helper.py": "", "job.py": "import helper\n" + (folder / "job.py").read_text()})
    prompts.write_text("prompts: [one]")
    flags = ["m", *flags, "--prompts", prompts]
    [run] = cli.llmdyno_json("run", *flags, "--profile=none", "--label=old")["runs"]
    baseline = Baselines(Workspace.find()).folder("main")

    # The first release stored no digests.
    undigested = read_run(workspace / run["dir"])
    undigested.result.point = ScriptPoint(id="script", workload="script", iterations=1)
    save(baseline, [undigested])
    plan = llmdyno_json("run", *flags, "--baseline=main", "--dry-run")
    assert "no-digest" in [warning["code"] for warning in plan["warnings"]]
    assert (
        "SP_MAX_TOKENS is 1024 against 8"
        in llmdyno("run", *flags, "--baseline=main", "--env=SP_MAX_TOKENS=8", code=2).stderr
    )

    save(baseline, [read_run(workspace / run["dir"])])
    plan = llmdyno_json("run", *flags, "--baseline=main", "--env=SP_TEMPERATURE=0.50", "--dry-run")
    assert "no-digest" not in [warning["code"] for warning in plan["warnings"]]
    (folder / "helper.py").write_text("x = 1")
    prompts.write_text("prompts: [one, two]")
    refusal = " ".join(llmdyno("run", *flags, "--baseline=main", code=2).stderr.split())
    assert "the prompts differ; helper.py was edited" in refusal and "llmdyno baseline save main" in refusal
    cli.llmdyno("run", *flags, "--profile=none", "--label=new")
    assert "the prompts differ; helper.py was edited" in llmdyno("compare", "old", "new", code=2).stderr


def test_an_edit_in_the_middle_of_a_batch_voids_its_verdict(runner, workspace):
    script = runner(
        """
        import os, pathlib, helper
        print(f"Total runtime: {helper.SECONDS}s for 14 iterations.")
        if "EDIT" in os.environ:
            pathlib.Path(helper.__file__).write_text("SECONDS = 0.5  # half of the work")
        """
    )
    write(workspace / "scripts/container/runners", {"helper.py": "SECONDS = 1"})
    answer = cli.llmdyno_json("compare", "m", "--gpu=cpu", "--runtime=local", "--runner", script, "--b=EDIT=1", code=1)
    assert (answer["verdict"], answer["outcome"]) == ("inconclusive", "failed")
    assert answer["message"].startswith("helper.py was edited after the batch was planned")
    assert len(answer["runs"]) == 2, "more launches cannot mend it"


def test_the_files_that_a_script_names_are_found_in_its_folders_alone(tmp_path):
    script = "import helper\nopen(HERE / 'rows.json'); open(f'{HERE}/data/more.csv'); open('../../outside.txt')"
    named = {"rows.json": "[]", "data/more.csv": "", "sizes.txt": ""}
    others = {"job.py": script, "helper.py": "'sizes.txt'", "unnamed.json": "", "../../outside.txt": ""}
    write(tmp_path / "container/runners", named | others)
    assert set(data_digests([tmp_path / "container/runners/job.py"], tmp_path / "container")) == set(named)


def test_a_changed_data_file_is_named_beside_the_verdict(runner, workspace):
    script = runner(
        """
        import pathlib
        rows = pathlib.Path(__file__).with_name("rows.txt").read_text().split()
        print(f"Total runtime: {len(rows)}s for 14 iterations.")
        """
    )
    for label, rows in (("old", "a b"), ("new", "a")):
        write(workspace / "scripts/container/runners", {"rows.txt": rows})
        cli.llmdyno("run", "m", "--gpu=cpu", "--runtime=local", "--runner", script, "--profile=none", "--label", label)
    answer = llmdyno_json("compare", "old", "new")
    assert "The script names rows.txt, which changed" in answer["message"]
    assert "rows.txt" in [difference["what"] for difference in answer["differences"]]
    assert "data-changed" in [warning["code"] for warning in answer["warnings"]]


def test_a_comparison_is_not_judged_again_without_its_failed_runs(flags, workspace):
    sides = ["--a", "MARK=a", "--b", "SPEED=150 CRASH_AT=2", "--repeat=3"]
    answer = cli.llmdyno_json("compare", "m", *flags, *sides, code=1)
    assert llmdyno_json("compare", answer["batch"], code=1)["outcome"] == "failed"
    [crashed] = [run for run in answer["runs"] if run["status"] == "failed"]
    shutil.rmtree(workspace / crashed["dir"])
    assert crashed["id"] in llmdyno("compare", answer["batch"], code=2).stderr


def test_a_strict_gate_that_proves_nothing_is_red_in_every_file(runner, tmp_path, monkeypatch):
    monkeypatch.setenv("LLMDYNO_BASELINE_DIR", str(tmp_path / "baselines"))
    flags = ["m", "--gpu=cpu", "--runtime=local", "--runner", runner(SCATTERED), "--iterations=1"]
    flags += ["--env", f"COUNTER={tmp_path / 'counter'}"]
    cli.llmdyno("baseline", "save", "main", *flags)
    files = ["--junit", tmp_path / "junit.xml", "--summary", tmp_path / "summary.md"]
    cli.llmdyno("run", *flags, "--baseline=main", "--strict", "--max-launches=5", *files, code=1)
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "1"
    assert "exit code 1. A verdict is inconclusive." in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize(
    ("log", "rate"),
    [
        ("Total runtime: 10.09s for 14 iterations.", 14 / 10.09),
        ("Total runtime: 1s for 1 iteration.\n[rank0] Total runtime: 2.00s for 8 iterations.\r\nbye", 4),
        ("Total runtime: 0.00s for 3 iterations.", None),
        ("Total runtime: 5 minutes", None),
    ],
)
def test_the_runners_last_line_gives_the_loops_pace(log, rate):
    assert figures_in_log(log).get("iterations_per_s") == pytest.approx(rate)


def test_a_script_is_judged_by_its_loop_and_not_by_its_life(runner):
    script = runner("import os; print(f'Total runtime: {os.environ[\"LOOP\"]}s for 14 iterations.')")
    sides = ["--a", "LOOP=1.00", "--b", "LOOP=1.15", "--repeat=3"]
    answer = cli.llmdyno_json("compare", "m", "--gpu=cpu", "--runtime=local", "--runner", script, *sides)
    assert (answer["metric"], answer["verdict"], answer["ratio"]) == (
        "iterations_per_s",
        "slower",
        pytest.approx(1 / 1.15),
    )


def test_wall_time_alone_is_never_the_same(workspace):
    point, logs = {"workload": "script", "iterations": 1}, workspace / ".logs"
    a, b = (write_run(logs, n, point=point, metrics=NO_SPEEDS | {"script_s": s}) for n, s in enumerate((10, 10.15)))
    answer = llmdyno_json("compare", a, b)
    assert answer["verdict"] == "inconclusive" and "start-up" in answer["message"]
    assert "wall-time-only" in [warning["code"] for warning in answer["warnings"]]


def test_repeat_1_launches_once(flags, tmp_path):
    answer = cli.llmdyno_json("compare", "m", *flags, "--a", "MARK=a", "--b", "MARK=b", "--repeat=1")
    assert (answer["verdict"], (tmp_path / "counter").read_text()) == ("inconclusive", "ab")


def test_real_launches_that_report_zero_fail_the_gate_and_the_verdict_is_stored(flags, workspace):
    cli.llmdyno("baseline", "save", "main", "m", *flags)
    answer = cli.llmdyno_json("run", "m", *flags, "--baseline=main", "--env=ZERO_AT=6 8", code=1)
    [verdict] = answer["verdicts"]
    assert (verdict["verdict"], verdict["b"]["left_out"]) == ("failed", ["output_throughput of 0"] * 2)
    kept = json.loads((workspace / ".logs/.batches" / answer["batch"] / "conclusion.json").read_text())
    assert (kept["exit_code"], kept["verdicts"]) == (1, [verdict])
    assert llmdyno_json("compare", answer["batch"], "--metric=ttft", code=1)["outcome"] == "failed"
