"""`show` and `status` say what the command itself said."""

import json
import shutil

import pytest

from tests.numbers.launched import SCRIPT, local  # noqa: F401
from tests.numbers.test_bisect_in_docker import nightlies  # noqa: F401
from tests.support import cli
from tests.support.batches import in_background, logged, wait_for
from tests.support.in_process import llmdyno, llmdyno_json


@pytest.fixture
def flags(local):  # noqa: F811
    return ["m", *local]


@pytest.mark.slow
def test_a_gate_that_failed_is_told_again(flags, tmp_path, workspace):
    cli.llmdyno("baseline", "save", "main", *flags)
    slow = ["--env=SPEED=80", "--label", "nightly", "--artifacts", tmp_path / "artifacts"]
    gated = cli.llmdyno_json("run", *flags, "--baseline", "main", *slow, code=4)
    shutil.rmtree(tmp_path / "baselines")  # what was stored needs it no more

    for name in ((), ("nightly",), (tmp_path / "artifacts",)):
        shown = llmdyno_json("show", *name)
        assert (shown["verdicts"], shown["exit_code"], shown["batch"]) == (gated["verdicts"], 4, gated["batch"])
        assert [run["id"] for run in shown["runs"]] == [run["id"] for run in gated["runs"]]
    assert "exit code 4" in llmdyno("show").stdout

    listed, saved = llmdyno_json("status")["batches"]
    assert (listed["verdicts"], listed["exit_code"]) == (gated["verdicts"], 4)
    assert (saved["verdicts"], saved["exit_code"]) == ([], 0)
    [row] = [line.split() for line in llmdyno("status").stdout.splitlines() if "nightly" in line]
    assert (row[1], row[-3:]) == ("gate", ["slower", "4", "nightly"])


@pytest.mark.slow
def test_a_comparison_keeps_its_sides_and_its_words(flags):
    compared = cli.llmdyno("compare", *flags, "--b", "SPEED=120", "--repeat", 3)
    ending = compared.stdout[compared.stdout.index("B is faster") : compared.stdout.index("Report:")]
    assert ending in llmdyno("show").stdout
    status = llmdyno_json("status", "latest")
    assert sorted(job["side"] for job in status["jobs"]) == list("AAABBB")
    assert "Side" in llmdyno("status", "latest").stdout


@pytest.mark.docker
@pytest.mark.slow
def test_a_bisection_is_told_again_even_if_it_was_not_stored(nightlies, runner, workspace):  # noqa: F811
    images = nightlies([100, "crash"])
    found = cli.llmdyno_json("bisect", "m", *images, "--gpu", "cpu", "--runner", runner(SCRIPT), "--iterations", "1")
    assert f"first bad: {images[1]}" in llmdyno("status").stdout
    stored = llmdyno_json("show")
    (workspace / ".logs/.batches" / found["batch"] / "conclusion.json").unlink()
    for shown in (stored, llmdyno_json("show")):
        assert (shown["first_bad"], shown["images"], shown["exit_code"]) == (images[1], found["images"], 0)
    assert found["message"] in llmdyno("show").stdout


@pytest.mark.slow
def test_a_label_shows_each_of_its_batches_with_its_table_and_exit_code(flags):
    first = cli.llmdyno("run", *flags, "--label", "daily")
    cli.llmdyno("run", *flags, "--label", "daily", "--env=SPEED=crash", code=1)
    table = first.stdout[first.stdout.index("\nGPU ") : first.stdout.index("Report:")]
    assert table in llmdyno("show", "daily").stdout
    shown = llmdyno_json("show", "daily")
    assert [batch["exit_code"] for batch in shown["batches"]] == [0, 1]
    assert ([run["status"] for run in shown["runs"]], shown["exit_code"]) == (["ok", "failed"], 1)


def test_status_names_who_holds_a_card_from_another_workspace(cards, runner, workspace, tmp_path):
    cards("7900xtx")
    (tmp_path / "other").mkdir()
    script = runner("import time\nprint('began')\ntime.sleep(300)")
    with in_background("run", "the-holder", "--runner", script, "--runtime", "local"):
        wait_for(lambda: logged(workspace, "began"))
        assert "held by the-holder" in llmdyno("status", "--workspace", tmp_path / "other").stdout
        [card] = llmdyno_json("status", "--workspace", tmp_path / "other")["held_cards"]
        running = llmdyno_json("show")
    assert card["holder"]["batch"] == running["batch"]
    assert (running["state"], running["exit_code"], len(running["unfinished"])) == ("running", None, 1)


def test_an_empty_workspace_has_nothing_to_show():
    error = json.loads(llmdyno("--json", "show", code=2).stdout)["error"]
    assert "nothing to show" in error["message"]
