"""The summary is read by a Markdown parser, and the JUnit file by an XML parser."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from llmdyno.report.ci_files import write_ci_files
from llmdyno.report.ci_junit import render_junit
from llmdyno.report.ci_summary import MAX_BYTES, render_summary
from llmdyno.results.result import Result
from llmdyno.results.store import Run
from llmdyno.results.verdicts import Verdict

NASTY = "a|b <img src=x> **c** `d` [e](f) @g :smile: \\ &amp; ]]> ~~h~~"
OK = {
    "id": "run-1",
    "gpu": "Left",
    "model": "acme/fast",
    "label": "Nightly",
    "status": "ok",
    "point": {"id": "text", "workload": "text"},
    "metrics": {"output_throughput": 1234.4, "median_ttft_ms": 21.5, "median_tpot_ms": None},
    "warnings": [{"code": "throttled", "message": "It was hot."}],
    "launches": [{"window": {"seconds": 30.0}, "metrics": {"output_throughput": 1234.4}}],
}
FAILED = {
    "gpu": "Right",
    "model": NASTY,
    "status": "failed",
    "failure": {"cause": "gpu-fault", "evidence": "two\nlines \x1b[31m\x00\ud800", "advice": "Reset it."},
}
RESULTS = list(map(Result.from_json, [OK, FAILED, {"gpu": "Right", "model": "acme/late", "status": "interrupted"}]))
SKIPPED = [{"gpu": "Left", "model": "acme/gated", "reason": "no token"}]
VERDICTS = [
    Verdict(gpu="Left", model=word, verdict=word, message="why")
    for word in ("faster", "same", "inconclusive", "slower", "broken", "missing")
]


def tables(markdown):
    """Each table's rows as plain text, by its heading. Any markup inside a cell fails."""
    found, tokens = {}, MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    for before, token in pairwise(tokens):
        text = "".join(child.content for child in token.children or [])
        if before.type == "heading_open":
            rows = found[text] = []
        elif token.type == "tr_open":
            rows.append([])
        elif before.type in ("td_open", "th_open"):
            assert {child.type for child in token.children} <= {"text"}
            rows[-1].append(text)
    return {title: rows[1:] for title, rows in found.items()}


def test_the_summary_gives_failures_figures_warnings_and_skips():
    shown = tables(render_summary("b1", RESULTS, SKIPPED, VERDICTS, MAX_BYTES))
    assert list(shown) == ["Nightly", "Failures", "Regression gate", "Results", "Warnings", "Skipped"]
    assert shown["Failures"] == [["Right", NASTY, "gpu-fault", "two lines [31m ?", "Reset it."]]
    assert shown["Results"][0] == ["Left", "acme/fast", "✅ ok", "1,234 tok/s", "21.5 ms", "throttled"]
    assert [row[1] for row in shown["Regression gate"] if "✅" in row[2]] == ["faster", "same"]
    assert shown["Skipped"] == [["Left", "acme/gated", "no token"]]


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1))
def test_any_name_stays_text(name):
    results = [Result.from_json(OK | {"model": name})]
    assert tables(render_summary("b1", results, [], [], MAX_BYTES))["Results"][0][1] == " ".join(name.split())
    assert ElementTree.fromstring(render_junit("b1", results, [], [])).find(".//testcase").get("name") == name


def test_junit_counts_every_outcome():
    root = ElementTree.fromstring(render_junit("b1", RESULTS, SKIPPED, VERDICTS).encode())
    outcomes = {case.get("name"): case[0].tag for case in root.iter("testcase")}
    assert outcomes == {
        "acme/fast": "system-out",
        "acme/gated": "skipped",
        NASTY: "failure",
        "acme/late": "error",
        "Left: faster": "system-out",
        "Left: same": "system-out",
        "Left: inconclusive": "skipped",
        "Left: slower": "failure",
        "Left: broken": "failure",
        "Left: missing": "error",
    }
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["10", "3", "2", "2"]
    assert root.find(".//failure").get("type") == "gpu-fault"


def run_in(logs, name, result):
    folder = logs / "GPU" / "MODEL" / name
    (folder / "traces").mkdir(parents=True)
    (folder / "result.json").write_text("{}")
    return Run(folder, Result.from_json(result))


def test_a_huge_summary_is_cut_to_what_the_step_has_left(tmp_path):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier\n" * 1000)
    runs = [Run(Path(), Result.from_json(OK | {"model": "é" * 200}))] * 4000 + [Run(Path(), RESULTS[1])]
    write_ci_files("b1", runs, [], [], summary, None, None)
    text = summary.read_text()
    assert MAX_BYTES - 1000 < summary.stat().st_size <= MAX_BYTES
    assert text.startswith("earlier\n") and "gpu-fault" in text and "cut short" in text


def test_artifacts_hold_this_batch_alone_under_names_that_upload(tmp_path):
    logs, target = tmp_path / ".logs", tmp_path / "artifacts"
    run, _ = run_in(logs, "mine", OK), run_in(logs, "older", OK)
    for name in ("gfx942:sramecc+.json", "gfx942?sramecc+.json"):
        (run.dir / "traces" / name).write_text(name)
    (tmp_path / "private").write_text("private")
    (run.dir / "link").symlink_to(tmp_path / "private")
    os.mkfifo(run.dir / "pipe")
    (logs / ".batches/b1").mkdir(parents=True)
    (logs / ".batches/b1/report.html").write_text("report")

    write_ci_files("b1", [run], [], [], None, None, target)
    copies = {str(path.relative_to(target)): path.read_text() for path in target.rglob("*") if not path.is_dir()}
    assert sorted(copies.values()) == ["gfx942:sramecc+.json", "gfx942?sramecc+.json", "report", "{}"]
    assert "GPU/MODEL/mine/result.json" in copies
    assert not re.search(r'[":<>|*?]', "".join(copies))

    write_ci_files("b1", [run], [], [], None, None, logs)
    assert (run.dir / "result.json").read_text() == "{}"


def test_one_file_that_cannot_be_written_does_not_cost_the_others(tmp_path, capsys):
    write_ci_files("b1", [Run(Path(), RESULTS[0])], [], [], tmp_path, tmp_path / "junit.xml", None)
    assert "ci-file-not-written" in capsys.readouterr().err
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("tests") == "1"


def test_a_run_with_a_trace_says_where_its_time_went(tmp_path):
    run = run_in(tmp_path, "traced", OK | {"traces": [{"path": "traces/t.json", "kind": "timed"}], "format": 1})
    (run.dir / "result.json").write_text(json.dumps(run.result.to_json()))
    kernel = {"ph": "X", "cat": "kernel", "name": "Cijk_Alik_Bljk", "pid": 0, "tid": 1, "ts": 0, "dur": 900}
    (run.dir / "traces/t.json").write_text(json.dumps({"traceEvents": [kernel | {"args": {"device": 0, "stream": 1}}]}))
    write_ci_files("b1", [run], [], [], tmp_path / "summary.md", None, None)
    section = (tmp_path / "summary.md").read_text().partition("where the time went")[2]
    assert "GPU time" in section and "100%" in section
