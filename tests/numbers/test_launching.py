"""`compare --a --b` and the gate, with real launches of a script whose speed is known."""

import json
import shutil
import signal
import subprocess
import time
from xml.etree import ElementTree

import pytest

from tests.numbers.launched import local  # noqa: F401
from tests.support import cli
from tests.support.in_process import llmdyno, llmdyno_json


@pytest.fixture
def flags(local):  # noqa: F811
    return local


@pytest.mark.slow
def test_two_set_ups_take_turns_and_a_resume_ends_where_one_go_would(flags, tmp_path):
    counter, hold = tmp_path / "counter", tmp_path / "hold"
    hold.touch()  # so the kill always lands inside the third launch
    arguments = ["compare", "m", *flags, f"--env=HOLD_THIRD={hold}", "--a", "MARK=a", "--b", "MARK=b SPEED=90"]
    with subprocess.Popen([*cli.COMMAND, *arguments]) as process:
        while process.poll() is None and not (counter.exists() and len(counter.read_text()) >= 3):
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    hold.unlink()
    answer = cli.llmdyno_json("resume")
    assert counter.read_text() == "abbaabbaab"
    assert (answer["verdict"], answer["launches"], answer["ratio"]) == ("slower", [5, 5], pytest.approx(0.9, abs=0.005))
    assert {"what": "env.SPEED", "a": None, "b": "90"} in answer["differences"]
    assert cli.llmdyno_json("resume")["interval"] == answer["interval"] and len(counter.read_text()) == 10


def test_noise_costs_more_launches_and_a_flaky_one_is_made_up_for(flags):
    answer = cli.llmdyno_json(
        "compare", "m", *flags, "--b", "", "--env=NOISE=0.3", "--env=CRASH_AT=4", "--max-launches=6"
    )
    assert (answer["verdict"], answer["launches"], len(answer["runs"])) == ("inconclusive", [6, 6], 13)
    assert "unfinished-runs" in [warning["code"] for warning in answer["warnings"]]


def test_a_side_that_cannot_start_ends_it_at_once(flags):
    answer = cli.llmdyno_json("compare", "m", *flags, "--b", "SPEED=crash", code=1)
    assert (answer["verdict"], len(answer["runs"])) == ("inconclusive", 2)
    assert answer["message"].startswith("B failed (unsupported-arch)")


def test_a_spent_budget_gives_no_verdict(flags):
    answer = cli.llmdyno_json("compare", "m", *flags, "--b", "SPEED=50", "--budget", "0.01s")
    assert (answer["verdict"], answer["launches"], answer["interval"]) == ("inconclusive", [1, 1], None)


def test_sides_of_unlike_work_are_refused_before_any_launch(workspace):
    (workspace / "m").mkdir()
    (workspace / "m/config.json").write_text("{}")
    done = llmdyno("compare", "./m", "--gpu", "cpu", "--b", "SP_MAX_TOKENS=8", "--dry-run", code=2, cwd=workspace)
    assert "max_tokens is 1024 against 8" in done.stderr


def test_a_served_load_is_the_same_on_both_sides(workspace):
    (workspace / "m").mkdir()
    (workspace / "m/config.json").write_text("{}")
    load = ["--conc", "8", "--isl", "64", "--osl", "32", "--b", "arg=--max-num-seqs 4"]
    a, b = llmdyno_json("compare", "./m", "--gpu", "cpu", *load, "--dry-run", cwd=workspace)["jobs"]
    assert (a["side"], b["side"], b["args"][-2:]) == ("A", "B", ["--max-num-seqs", "4"])
    assert a["settings"] == b["settings"] and a["settings"]["max_model_len"] >= 96


def test_lengths_are_written_as_in_the_other_commands(workspace):
    (workspace / "m").mkdir()
    (workspace / "m/config.json").write_text("{}")
    words = ["compare", "./m", "--gpu", "cpu", "--conc", "2", "--b", "", "--dry-run"]
    short, long = (llmdyno_json(*words, "--isl", isl, cwd=workspace)["jobs"][0] for isl in ("2k", "2048"))
    assert short["settings"] == long["settings"] and short["settings"]["max_model_len"] >= 2048 + 1024
    assert "--osl: '0' is not a number of tokens" in llmdyno(*words, "--osl", "0", code=2, cwd=workspace).stderr


def test_the_gate_names_a_card_that_is_gone(flags, workspace):
    def cards(*names):
        (workspace / ".config").mkdir(exist_ok=True)
        (workspace / ".config/gpus.yaml").write_text(
            json.dumps({"gpus": [{"name": n, "device": "cpu"} for n in names]})
        )

    def unjudged(*more):
        plan = llmdyno_json("run", *more, *flags[2:], "--baseline", "main", "--dry-run")
        return [warning["message"] for warning in plan["warnings"] if warning["code"] == "unjudged-baseline"]

    cards("left", "right")
    cli.llmdyno("baseline", "save", "main", "m", *flags[2:])
    assert unjudged("m") == unjudged("m", "--gpu", "left") == []
    cards("left")
    assert unjudged("m") == ["The baseline 'main' holds m on right, which this batch does not run."]


def test_a_sides_secret_reaches_no_file(flags, workspace):
    cli.llmdyno("compare", "m", *flags, "--b", "MY_API_KEY=hunter2hunter2", "--budget", "0.01s")
    assert not [path for path in workspace.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.slow
def test_the_gate(flags, workspace, tmp_path):
    junit, summary = tmp_path / "junit.xml", tmp_path / "summary.md"

    def gate(*more, code=0):
        answer = cli.llmdyno_json("run", *flags, "--baseline", "release/1", "--junit", junit, *more, code=code)
        cases = ElementTree.parse(junit).findall("testsuite[@name='regression gate']/testcase")
        return [(v["verdict"], v["passed"], case[0].tag) for v, case in zip(answer["verdicts"], cases, strict=True)]

    assert "no baseline 'release/1'" in llmdyno("run", "m", *flags, "--baseline", "release/1", code=2).stderr
    assert not (tmp_path / "counter").exists()
    cli.llmdyno("baseline", "save", "release/1", "m", *flags)
    shutil.rmtree(workspace / ".logs")  # as a checkout would

    assert gate("m", "new", code=2) == [("same", True, "system-out"), ("missing", False, "error")]
    assert gate("m", "--env=SPEED=90", "--label=slow", "--summary", summary, code=4) == [("slower", False, "failure")]
    assert "❌ slower" in summary.read_text()
    noisy = ["m", "--env=NOISE=0.3", "--max-launches=6"]
    assert gate(*noisy, "--strict", code=1) == [("inconclusive", False, "skipped")]
    assert gate("m", "--env=SPEED=crash", code=1) == [("failed", False, "error")]
    [job] = llmdyno_json("run", "m", *flags, "--baseline", "release/1", "--dry-run")["jobs"]
    assert job["profile"] == "none"  # as the baseline's was: library logs would slow the script
    assert "--profile none" in llmdyno("run", "m", *flags, "--baseline", "release/1", "--profile=full", code=2).stderr
    other_work = llmdyno("run", "m", *flags, "--iterations=2", "--baseline", "release/1", code=2)
    assert "iterations is 1 against 2" in other_work.stderr

    llmdyno("baseline", "save", "release/1", "--from", "slow")
    history = json.loads(llmdyno("baseline", "show", "release/1", "--json").stdout)["history"]
    assert [(entry["save"], round(entry["median"]), len(entry["figures"])) for entry in history] == [
        (2, 90, 5),
        (1, 100, 5),
    ]
    assert gate("m") == [("faster", True, "system-out")]

    next((tmp_path / "baselines").rglob("result.json")).write_text("{")
    assert "damaged" in llmdyno("run", "m", *flags, "--baseline", "release/1", code=2).stderr
    llmdyno("baseline", "remove", "release/1", code=2)
    llmdyno("baseline", "remove", "release/1", "--yes")
    assert llmdyno_json("baseline", "list")["baselines"] == []


@pytest.mark.parametrize("name", ["..", "../x", "/x", "", "a b"])
def test_a_baselines_name_cannot_leave_its_folder(flags, name):
    assert "cannot name a baseline" in llmdyno("baseline", "remove", "--yes", "--", name, code=2).stderr
