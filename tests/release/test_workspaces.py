"""What the release stored opens whole, gives the release's figures, stays as it is, and can be resumed."""

import json
import tarfile

import pytest

from tests.release import stand_ins, workspaces
from tests.release.matching import assert_contained, shape_differences
from tests.release.sandbox import frozen_file
from tests.release.workspaces import SCRIPT, STORIES

CUT = [name for name, story in STORIES.items() if story.cut_at]


@pytest.fixture
def unpack(tmp_path):
    return lambda name: workspaces.unpack(name, tmp_path / "machine")


def contents(sandbox, *patterns):
    paths = [path for pattern in patterns for path in sandbox.workspace.glob(pattern)]
    # A run's analysis is a cache, which is made again when its trace has a new time.
    return {path: path.read_bytes() for path in paths if path.is_file() and path.name != "analysis.json"}


def changed(before):
    return [str(path) for path, data in before.items() if not path.exists() or path.read_bytes() != data]


@pytest.mark.parametrize("name", STORIES)
def test_it_gives_the_releases_answers_and_is_not_rewritten(name, unpack):
    sandbox = unpack(name)
    stored = contents(sandbox, ".logs/**/*", "baselines/**/*")
    frozen = frozen_file(f"{name}.json.xz")
    frozen.pop("resume", None)
    assert_contained(frozen, workspaces.read(name, sandbox))
    assert changed(stored) == []


@pytest.mark.parametrize(("name", "run"), [("finished", "traced"), ("finished", "benched"), ("real", "text")])
def test_a_bundle_holds_the_stored_figures(name, run, unpack):
    sandbox = unpack(name)
    assert sandbox.ask(f"--json bundle {run} -o <ROOT>/bundle.tar.gz").exit_code == 0
    with tarfile.open(sandbox.root / "bundle.tar.gz") as bundle:
        [packed] = [json.load(bundle.extractfile(entry)) for entry in bundle if entry.name.endswith("result.json")]
    [file] = sandbox.workspace.glob(f".logs/*/*/{packed['id']}/result.json")
    stored = json.loads(file.read_text())
    assert_contained({key: stored[key] for key in ("metrics", "point", "status", "warnings")}, packed)


@pytest.mark.parametrize(("speed", "verdict", "exit_code"), [(100, "same", 0), (80, "slower", 4)])
def test_the_gate_judges_against_a_frozen_baseline(unpack, speed, verdict, exit_code):
    sandbox = unpack("finished")
    stored = contents(sandbox, "baselines/**/*")
    answer = sandbox.run(f"--json run {SCRIPT} --baseline main --env SPEED={speed}")
    [judged] = answer.json["verdicts"]
    assert (answer.exit_code, judged["verdict"]) == (exit_code, verdict)
    assert judged["ratio"] == pytest.approx(speed / 100, abs=0.005)
    assert changed(stored) == []


def test_a_real_engines_baseline_still_counts_as_the_same_work(unpack):
    sandbox = unpack("real")
    line = f"--json run {workspaces.TRANSFORMERS} --baseline main --dry-run"
    answer = sandbox.run(line)
    assert answer.exit_code == 0, answer.stderr
    assert "missing-baseline" not in [warning["code"] for warning in answer.json["warnings"]]
    assert sandbox.run(f"{line} --env SP_MAX_TOKENS=9").exit_code == 2


def test_a_finished_tuning_run_is_told_again_with_no_launch(unpack):
    sandbox = unpack("tuned")
    [state] = sandbox.workspace.glob(".logs/.batches/*/state.json")
    figures = ("stop_reason", "baseline", "best", "ratio", "interval", "best_settings", "confirmed")
    stored = {key: json.loads(state.read_text())[key] for key in figures}
    results = contents(sandbox, ".logs/*/*/2*/*", ".logs/.batches/*/profile.yaml")
    assert_contained(stored, sandbox.run("--json resume").json)
    assert stand_ins.launches(sandbox) == []
    assert changed(results) == []


@pytest.mark.parametrize("name", CUT)
@pytest.mark.slow
def test_a_cut_batch_resumes_to_its_end_and_repeats_no_launch(name, unpack):
    sandbox = unpack(name)
    results = contents(sandbox, ".logs/*/*/2*/result.json", ".logs/.batches/*/plan.json", "baselines/**/*")
    journals = contents(sandbox, ".logs/.batches/*/journal.jsonl")
    frozen = frozen_file(f"{name}.json.xz")["resume"]

    today = workspaces.resume(sandbox)

    assert today["outcome"]["state"] == "finished"
    assert list(shape_differences(frozen.pop("shape"), today["shape"])) == []
    assert_contained(frozen, today)
    assert changed(results) == []
    assert all(path.read_bytes().startswith(data) for path, data in journals.items())


def test_a_frozen_comparison_is_judged_again_on_another_metric(unpack):
    sandbox = unpack("finished")
    speed, latency = sandbox.ask("--json compare script-ab --metric throughput,ttft").json["pairs"]
    assert (speed["verdict"], speed["ratio"]) == ("faster", pytest.approx(1.1, abs=0.005))
    assert (latency["verdict"], latency["ratio"]) == ("faster", pytest.approx(1 / 1.1, abs=0.005))
    assert sandbox.ask("--json compare gated --metric accuracy:higher").json["verdict"] == "same"
    assert sandbox.ask("--json compare main tuesday").json["verdict"] == "slower"


@pytest.mark.parametrize("name", CUT)
@pytest.mark.slow
def test_a_cut_batch_resumes_after_its_workspace_has_moved(name, unpack):
    sandbox = unpack(name)
    old_place = sandbox.workspace
    sandbox.workspace = old_place.rename(old_place.with_name("moved"))
    sandbox.env["LLMDYNO_WORKSPACE"] = str(sandbox.workspace)
    frozen = frozen_file(f"{name}.json.xz")["resume"]

    answer = sandbox.run("--json resume")

    assert (answer.exit_code, answer.json["unfinished"]) == (frozen["exit_code"], [])
    if "runs" in frozen["outcome"]:
        assert [run["status"] for run in answer.json["runs"]] == [run["status"] for run in frozen["outcome"]["runs"]]
    assert not old_place.exists()
