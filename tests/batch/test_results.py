import gzip
import json
import os
import pty
import sys
from pathlib import Path

import pytest

from llmdyno.cli.main import main
from llmdyno.execute.journal import PointReport, Record
from llmdyno.execute.steps import next_launch, progress_of
from llmdyno.hardware.gpu import Gpu
from llmdyno.plan.job import Job
from tests.support.batches import codes, files_holding, in_background, list_models, write
from tests.support.cli import llmdyno, llmdyno_json

CPU = ["--gpu", "cpu"]


@pytest.mark.slow
def test_the_files_of_a_run_and_the_links_to_the_newest(cards, workspace, runner):
    cards("7900xtx")
    script = runner(
        """
        import os, sys
        print("MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 1", file=sys.stderr)
        for pid, text in (("1", "rare\\noften\\n"), ("2", "often\\noften\\n")):
            open(os.environ["HIPBLASLT_LOG_FILE"].replace("%i", pid), "w").write(text)
        """
    )
    folder = workspace / ".logs/RX_7900_XTX/m"
    write(folder / "cmd.log", "from before runs had folders")

    [first] = llmdyno_json("run", "m", "--runner", script)["runs"]
    assert (folder / "sorted_hipblaslt.log").read_text() == "3 often\n1 rare\n"
    assert first["library_logs"]["miopen"]["lines"] == 1
    assert json.loads((folder / "latest/result.json").read_text()) | {"dir": first["dir"]} == first
    assert first["metrics"]["output_throughput"] is None and first["unmeasured"]["output_throughput"]

    [second] = llmdyno_json("run", "m", "--runner", runner(""), "--label", "empty")["runs"]
    assert os.readlink(folder / "hipblaslt.log") == f"{second['id']}/hipblaslt.log" and first["id"] < second["id"]
    assert "empty-hipblaslt-log" in codes(second) and "bypass" in second["library_logs"]["hipblaslt"]["note"]
    assert "MIOpenDriver" in llmdyno("logs", first["id"]).stdout
    assert [path.read_text() for path in folder.glob("cmd.log.*")] == ["from before runs had folders"]


def test_repeats_are_fresh_launches_and_the_metric_is_their_median(runner, tmp_path):
    script = runner(
        f"""
        import json, os
        count = open("{tmp_path}/count", "a").tell()
        open("{tmp_path}/count", "a").write("x")
        metrics = {{"output_throughput": [10, 40, 11][count], "bad": float("nan")}}
        json.dump(metrics, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))
        """
    )

    done = llmdyno("--json", "run", "m", "--runner", script, *CPU, "--repeat", 3)

    [run] = json.loads(done.stdout)["runs"]
    assert [launch["metrics"]["output_throughput"] for launch in run["launches"]] == [10, 40, 11]
    assert (run["metrics"]["output_throughput"], run["metrics"]["bad"]) == (11, None)
    assert sorted(os.listdir(Path(run["dir"], "launches"))) == ["0", "1", "2"]
    assert "11.0 ±" in done.stderr


def test_a_secret_reaches_no_file_even_in_two_chunks_or_in_a_gzip(workspace, runner):
    script = runner(
        """
        import gzip, os, time
        secret = os.environ["MY_PASSWORD"]
        print("<" + secret[:5], end="", flush=True); time.sleep(0.3); print(secret[5:] + ">")
        os.mkdir("traces")
        gzip.open("traces/t.json.gz", "wt").write('{"env": "%s"}' % secret)
        open(secret, "w").close()
        raise RuntimeError(secret)
        """
    )

    done = llmdyno("run", "m", "--runner", script, *CPU, "--env", "MY_PASSWORD=correct-horse", code=1)

    run = workspace / ".logs/cpu/m/latest"
    assert (run / "cmd.log").read_text().startswith("<[redacted]>\n")
    assert json.loads(gzip.decompress((run / "traces/t.json.gz").read_bytes())) == {"env": "*" * 13}
    assert files_holding(workspace, "correct-horse") == list(workspace.rglob("correct-horse")) == []
    assert "correct-horse" not in done.stdout + done.stderr


def test_secrets_known_by_their_shape_reach_no_file(workspace, runner):
    given = ["INDEX=https://sesame-1@127.0.0.1/", "X_PWD=sesame-2", "NOTE=hf_" + "sesame3" * 5, "SORT_KEY=status"]
    given.append('CONFIG={"auth": {"token": "sesame-4"}}')
    script = runner("import os; print(dict(os.environ))")

    [run] = llmdyno_json("run", "m", "--runner", script, *CPU, *(f"--env={text}" for text in given))["runs"]

    assert files_holding(workspace, "sesame") == []
    assert run["setup"]["env"]["SORT_KEY"] == "status" and "X_PWD=[redacted]" in run["setup"]["command"]


def test_a_file_that_cannot_be_masked_is_named_and_is_not_handed_on(workspace, runner, tmp_path):
    script = runner(
        """
        import gzip, os, zipfile
        os.mkdir("traces")
        with zipfile.ZipFile("traces/deep.zip", "w") as archive:
            archive.writestr("env.gz", gzip.compress(os.environ["X_PASS"].encode() * 9))
        """
    )
    flags = ["--env", "X_PASS=correct-horse", "--artifacts", tmp_path / "artifacts"]

    [run] = llmdyno_json("run", "m", "--runner", script, *CPU, *flags)["runs"]

    [warning] = [warning for warning in run["warnings"] if warning["code"] == "secret-in-file"]
    assert "deep.zip" in warning["message"]
    assert list(tmp_path.glob("artifacts/**/cmd.log")) and not list(tmp_path.glob("artifacts/**/deep*"))
    packed = llmdyno_json("bundle", run["id"], "--traces", "-o", tmp_path / "bundle.zip")
    assert not [name for name in packed["files"] if "deep" in name]
    assert "deep.zip" in packed["warnings"][0]["message"]


def test_a_terminal_gets_a_live_line_for_each_gpu(cards, workspace, runner):
    cards("7900xtx", "9070xt")
    list_models(workspace, {"name": "[red]m", "script": runner("import time; time.sleep(2)")})
    ours, theirs = pty.openpty()
    shown = b""
    with in_background("run", stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}):
        os.close(theirs)
        while b"Report:" not in shown:
            shown += os.read(ours, 65536)
    os.close(ours)

    assert b"RX 7900 XTX  [red]m: running (" in shown and b"\r\nRX 9070 XT   [red]m: running (" in shown


def test_off_linux_run_says_why_it_cannot(monkeypatch, capsys):
    pytest.importorskip("psutil")  # first, since it chooses its parts by the platform
    monkeypatch.setattr(sys, "platform", "darwin")

    with pytest.raises(SystemExit) as caught:
        main(["run", "m", *CPU])

    assert caught.value.code == 3 and "need Linux" in capsys.readouterr().err


def job_with(*points, **fields):
    common = {"model": "m", "model_folder": "m", "task": "offline", "engine": "vllm", "runtime": "local"}
    return Job(
        gpus=(Gpu(name="g", vendor="cpu", device="cpu"),),
        points=tuple({"id": p, "workload": "text"} for p in points),
        **common,
        **fields,
    )


def ended(launch, status, began=None, measured=()):
    failure = {"cause": "gpu-fault"} if status == "failed" else None
    points = {name: PointReport() for name in measured}
    return Record(**launch.step_fields(), status=status, failure=failure, began=began, points=points)


def test_a_crash_fails_its_own_point_and_the_rest_get_a_new_launch():
    job = job_with("a", "b", "c")
    records = [ended(next_launch(job, []), "failed", began="b", measured="a")]

    assert next_launch(job, records).asked == ["c"]
    assert [progress.status for progress in progress_of(job, records).values()] == ["ok", "failed", "ok"]


def test_the_profile_launch_comes_last_and_its_failure_spoils_nothing():
    job, records, launches = job_with("a", repeat=2, profile="full"), [], []
    while launch := next_launch(job, records):
        launches.append((launch.kind, launch.trace, launch.library_logs))
        records.append(ended(launch, "failed", "a", "a" * (launch.kind == "timed")))

    assert launches == [("timed", "timed", False), ("timed", None, False), ("profile", "eager", True)]
    assert progress_of(job, records)["a"].status == "ok"


@pytest.mark.parametrize("word", ["output", "status", "files", "metrics"])
def test_a_secret_that_is_one_of_our_words_is_masked_in_free_text_alone(runner, word):
    script = runner(
        """
        import json, os
        print("sorted by", os.environ["SOME_KEY"])
        open("kept.txt", "w").write(os.environ["SOME_KEY"])
        metrics = {"output_throughput": 7, "status_code": 3}
        json.dump({"metrics": metrics}, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))
        """
    )

    [run] = llmdyno_json("run", "m", "--runner", script, *CPU, "--env", f"SOME_KEY={word}")["runs"]

    assert (run["status"], run["metrics"]["output_throughput"], run["metrics"]["status_code"]) == ("ok", 7, 3)
    assert Path(run["dir"], "cmd.log").read_text() == "sorted by [redacted]\n"
    assert Path(run["dir"], "kept.txt").read_text() == "*" * len(word)
