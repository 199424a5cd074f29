"""What tables, reports, exports, merges and bundles make of stored runs."""

import csv
import io
import json
import os
import re
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest

import llmdyno as package
from llmdyno.execute.updates import Phase
from llmdyno.report.live import LiveView
from llmdyno.report.markup import escape
from llmdyno.report.run_table import show_runs
from llmdyno.report.serving_tables import show_sweep
from llmdyno.results.skimming import Skimmer
from llmdyno.results.store import read_run, scan_runs
from llmdyno.workloads import WORKLOADS
from llmdyno.workloads.base import Point, Workload
from tests.numbers.stored import COLD, HOT, LEFT_OUT, rewrite, write_judged, write_own, write_run
from tests.support.in_process import llmdyno, llmdyno_json
from tests.traces.builder import RECORDED

ENERGY = {"code": "energy-short-window", "message": "It was short."}


@pytest.fixture
def logs(workspace):
    return workspace / ".logs"


def printed(show, *arguments):
    with redirect_stdout(io.StringIO()) as text:
        show(*arguments)
    return text.getvalue()


def markdown(*sources):
    return llmdyno("report", *sources, "--format", "md", "-o", "-").stdout.replace("\\_", "_")


def page_data(*sources):
    page = llmdyno("report", *sources, "-o", "-").stdout
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])


def test_a_scripts_own_metrics_show_by_name_with_their_unit(logs):
    metrics = {"script_s": 9.0, "step_ms": 12.5, "accuracy": 0.91, "mean_clock_mhz": 2400}
    write_own(logs, 1, {"id": "script", "workload": "script"}, metrics, engine="script")
    table = printed(show_runs, scan_runs(logs)[0])
    assert re.search(r"step_ms +Script s +accuracy *\n.*\n.* 12\.5 ms +9\.00 +0\.910", table)
    report = markdown()
    assert "| script | step_ms 12.5 ms, accuracy 0.910 |" in report
    assert "Throughput" not in table + report and "script · script" not in report
    assert {key: page_data()["metrics"]["step_ms"][key] for key in ("title", "unit")} == {
        "title": "step_ms",
        "unit": "ms",
    }


class SortingPoint(Point, kw_only=True):
    items: int = 0


class Sorting(Workload[SortingPoint]):
    name = task = "sorting"
    point_type = SortingPoint
    headlines = columns = ("sort_ms",)

    def describe(self, point):
        return [f"{point.items} items"]


def test_a_new_workload_shows_everywhere_by_its_table_entry(logs, monkeypatch):
    monkeypatch.setitem(WORKLOADS, "sorting", Sorting())
    for serial, (items, server, time) in enumerate([(10, "tp=1", 2.0), (10, "tp=2", 1.5), (99, "tp=1", 30.0)]):
        point = {"id": f"n{items}", "workload": "sorting", "items": items, "server": server}
        write_own(logs, serial, point, {"sort_ms": time}, batch=1)
    runs = scan_runs(logs)[0]
    assert re.search(r"sort_ms *\n.*\n.*\[n10\] +ok +2\.00 ms", printed(show_runs, runs))
    assert re.search(r"tp=2 +sorting, 10 items +1\.50 ms", printed(show_sweep, [run.result for run in runs]))
    assert "| sorting, 10 items | tp=1: sort_ms 2.00 ms; tp=2: sort_ms 1.50 ms |" in markdown()
    assert [row["work"] for row in page_data()["matrix"]] == ["sorting, 10 items", "sorting, 99 items"]
    frame = package.load_runs(logs)
    assert frame[["work", "headline", "sort_ms"]].values.tolist()[2] == ["sorting, 99 items", "sort_ms", 30]


def write_bench(logs, serial, conc, speed, **setup):
    point = {"id": f"c{conc}", "workload": "serving", "isl": 64, "osl": 64, "conc": conc}
    folder = write_run(logs, serial, [speed], point=point, engine=None, setup={"url": "http://box/v1"} | setup)
    return rewrite(folder, batch=None)


def test_loads_measured_one_by_one_make_one_curve(logs):
    write_bench(logs, 0, 16, 999, versions={"vllm": "an older one"})
    for serial, (conc, speed) in enumerate([(1, 50), (2, 80), (8, 300), (4, 150), (2, 90)], 1):
        write_bench(logs, serial, conc, speed)
    data = page_data()
    [[curve]] = [sweep["curves"] for sweep in data["sweeps"]]
    assert [data["runs"][index]["figures"] for index in curve["runs"]] == [[50], [90], [150], [300]]
    assert "| serving, 64 in, 64 out | 300.0 tok/s at 8 streams |" in markdown() and "at 1 stream |" in markdown()


def test_a_warning_marks_a_run_only_where_it_doubts_a_figure_on_show(logs):
    write_run(logs, 1, model="calm", warnings=[COLD, ENERGY], metrics={"startup_s": 60})
    write_run(logs, 2, model="hot", warnings=[COLD, HOT])
    table = printed(show_runs, scan_runs(logs)[0])
    assert "note [cold-compile-cache]" in table and table.count("cold-compile-cache") == 1
    assert table.count("energy-short-window") == 2  # the table has a column of energy
    matrix = markdown().partition("## Latency")[0]
    assert "⚠ throttled |" in matrix and "cold" not in matrix and "energy" not in matrix
    rows = llmdyno_json("export")["runs"]
    assert [(row["headline_warnings"], row["notes"]) for row in rows] == [
        ("", "cold-compile-cache energy-short-window"),
        ("throttled", "cold-compile-cache"),
    ]
    assert rows[1]["warnings"] == "cold-compile-cache throttled"


def test_a_launch_that_does_not_count_is_stated_and_bars_a_good_step(logs):
    write_run(logs, 1)
    folder = write_run(logs, 2, [150, 151, 150, 149, 150])
    launches = json.loads((folder / "result.json").read_text())["launches"]
    launches[0]["metrics"]["output_throughput"] = 0
    rewrite(folder, launches=launches)
    words = "1 of 5 launches left out: output_throughput of 0"
    assert words in printed(show_runs, [read_run(folder)]) and words in markdown()
    assert [(row["launches"], row["left_out"]) for row in llmdyno_json("export")["runs"]] == [(5, None), (4, words)]
    assert [history["verdict"] for history in page_data()["histories"]] == ["inconclusive"]


def test_settings_variables_and_the_card_have_plain_columns(logs):
    setup = {"settings": {"tp": 2, "eager": True}, "env": {"X": "1"}, "args": ["--attention-backend", "TRITON_ATTN"]}
    setup["args"] += ["--max-model-len=4096"]
    hardware = {"gpus": [{"product": "Radeon", "arch": "gfx1100"}], "driver": "6.4"}
    write_run(logs, 1, setup=setup, hardware=hardware)
    write_run(logs, 2, metrics={"side": 3, "eager": 4})
    row = package.load_runs(logs).iloc[0]
    wanted = {"tp": 2, "backend": "TRITON_ATTN", "max_model_len": 4096, "setting_eager": True, "env_X": "1"}
    wanted |= {"product": "Radeon", "target": "gfx1100", "driver": "6.4"}
    assert {name: row[name] for name in wanted} == wanted
    assert json.loads(row["settings"]) == setup["settings"] and json.loads(row["env"]) == setup["env"]
    # A script's metric keeps the column that it has always had.
    second = list(csv.DictReader(io.StringIO(llmdyno("export").stdout)))[1]
    assert (second["side"], second["run_side"], second["eager"]) == ("3", "", "4")


@pytest.fixture
def judged(logs):
    return write_judged(logs)


def test_reports_and_exports_carry_verdicts_and_sides(judged, logs):
    frame = package.load_runs(logs)
    columns = ["side", "verdict", "verdict_metric", "ratio", "ratio_low", "ratio_high", "verdict_left_out"]
    assert frame[columns].values.tolist()[:3] == [
        [side, "slower", "output_throughput", 0.8, 0.7, 0.9, LEFT_OUT] for side in "ABB"
    ]
    assert frame[columns].iloc[3].isna().all()
    assert f"| slower. {LEFT_OUT} | Output | -20.0% (-30.0% to -10.0%) |" in markdown()
    assert [(verdict["verdict"], verdict["leftOut"]) for verdict in page_data()["verdicts"]] == [("slower", LEFT_OUT)]
    for command in ("export", "report"):
        assert [verdict["ratio"] for verdict in llmdyno_json(command)["verdicts"]] == [0.8]
        assert llmdyno_json(command, "--model", "other")["verdicts"] == []


def test_verdicts_follow_their_runs_through_a_merge_that_renames_the_gpu(judged, logs, tmp_path):
    into = tmp_path / "all"
    write_run(into, 50, hardware={"gpus": [{"product": "Another card"}]})
    for _ in range(2):
        llmdyno("merge", logs, "--into", into)
    shutil.rmtree(logs)
    answer = llmdyno_json("export", into)
    assert [row["verdict"] for row in answer["runs"]] == ["slower"] * 3 + [None] * 2
    assert [verdict["gpu"] for verdict in answer["verdicts"]] == ["RX 7900 XTX (RX 7900 XTX)"]
    assert LEFT_OUT in (into / "report.html").read_text()


def test_a_bundle_carries_its_runs_verdict(judged, logs, tmp_path):
    archive = llmdyno_json("bundle", judged[1], "-o", tmp_path)["path"]
    shutil.rmtree(logs)
    shutil.unpack_archive(archive, tmp_path / "colleague")
    [top] = (tmp_path / "colleague").iterdir()
    assert LEFT_OUT in (top / "README.md").read_text() and "secret-box" not in (top / "run/conclusion.json").read_text()
    llmdyno("merge", archive)
    for source in (top, logs):
        assert package.load_runs(source)[["side", "verdict"]].values.tolist() == [["B", "slower"]]


@pytest.mark.parametrize("point", [None, 3, {"workload": "serving", "conc": "many"}, {"workload": ["text"]}])
def test_a_damaged_point_warns_and_everything_goes_on(logs, point):
    whole = write_run(logs, 1, batch=1, label="night")
    rewrite(write_run(logs, 2, batch=1, label="night"), point=point)
    write_run(logs, 3, label="unrelated")
    for name in (logs / "RX_7900_XTX", "night", read_run(whole).result.batch):
        for command in ("export", "report"):
            assert [warning["code"] for warning in llmdyno_json(command, name)["warnings"]] == ["damaged-run"]
    assert llmdyno_json("export", "unrelated")["warnings"] == []
    assert "is not a result" in llmdyno("export", f"{whole.name[:-1]}2", code=2).stderr


def test_a_folder_that_may_not_be_read_is_named(logs, tmp_path, monkeypatch):
    write_run(logs, 1, label="night")
    closed = write_run(logs, 2, gpu="MI300X", label="night").parent.parent
    scandir = os.scandir

    def refusing(path):
        """Permissions alone would not stop root."""
        if not isinstance(path, int) and Path(path) == closed:
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    for command in (["export"], ["export", "night"], ["report"], ["merge", logs, "--into", tmp_path / "all"]):
        [warning] = llmdyno_json(*command)["warnings"]
        assert f"{closed}: Permission denied" in warning["message"]
    with pytest.warns(UserWarning, match="Permission denied"):
        assert len(package.load_runs(logs)) == 1


def test_analyze_takes_the_run_of_the_gpu_that_is_named(logs):
    for serial, gpu in enumerate(["RX 7900 XTX", "Left", "MI300X"]):
        folder = write_run(logs, serial, gpu=gpu, label="night")
        (folder / "traces/timed").mkdir(parents=True)
        shutil.copy(RECORDED / "h100-graph.json.gz", folder / "traces/timed/t.json.gz")
    write_run(logs, 9, gpu="AI PRO R9700", label="night")
    for name in ("night", logs):
        for gpu, folder in (("7900xtx", "RX_7900_XTX"), ("left", "Left")):
            assert f"/{folder}/" in json.dumps(llmdyno_json("analyze", name, "--gpu", gpu)["files"])
        assert "none of these runs is of 'h100'" in llmdyno("analyze", name, "--gpu", "h100", code=2).stderr
        assert "has no trace" in llmdyno("analyze", name, "--gpu", "r9700", code=2).stderr


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"later": 1, "setup": {"command": "c", "later": 2}, "warnings": [HOT | {"doubts": ["energy"]}]},
        {"model": "half \ud800", "metrics": {"a": float("nan"), "b": 10**400, "c": "text", "d": 1}},
    ],
)
def test_a_skimmed_run_is_the_whole_one_without_its_outputs(logs, changes):
    folder = rewrite(write_run(logs, 1), **changes)
    whole, skimmed = (
        run.result.to_json() | {"outputs": [], "later": 1} for run in (read_run(folder), Skimmer().read(folder))
    )
    assert skimmed == whole
    assert len(page_data()["runs"]) == len(package.load_runs(logs)) == llmdyno_json("export", "-o", logs)["count"] == 1


def test_progress_calls_a_card_what_the_table_calls_it():
    def job(name, folder):
        return SimpleNamespace(gpu=SimpleNamespace(name=name, folder=folder), title="m")

    jobs = [job("RX 7900 XTX", "RX_7900_XTX"), job("MI300X", "MI300X"), job("MI300X", "MI300X-2")]
    view = LiveView()
    with redirect_stdout(io.StringIO()) as text, view.showing(jobs):
        for each in jobs:
            view.tell(Phase(each, "starting"))
    assert re.findall(r" (.*)  m: starting", text.getvalue()) == ["RX 7900 XTX", "MI300X", "MI300X-2"]


def test_a_colon_is_escaped_only_where_it_could_begin_an_emoji():
    assert escape("Confirmed: 5% :smile: more") == "Confirmed: 5% \\:smile: more"
