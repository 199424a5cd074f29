import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.serving.test_sweep import Bench
from tests.support.cli import llmdyno, llmdyno_json

SECRET, LATER = "first-secret-value", "only-later-a-secret"
LOCAL = ["--gpu", "cpu", "--runtime", "local"]
SCRIPT = f"""
    import json, os, sys
    from helper import figure
    print(dict(os.environ), "{LATER}")
    metrics = {{"output_throughput": figure(os.environ["SCALE"], sys.argv)}}
    json.dump(metrics, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))
"""


def unpack(archive, folder):
    shutil.unpack_archive(archive, folder)
    [top] = folder.iterdir()
    return top, {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()}


def rerun(folder, *flags):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", folder / "rerun.sh", "--json", *flags], env=env, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def run(workspace, runner):
    (workspace / ".config").mkdir()
    (workspace / ".config/tokens.yaml").write_text(f"tokens:\n  HUB: {SECRET}\n")
    runner("def figure(scale, words): return len(scale) * int(words[words.index('--iterations') + 1])", "helper.py")
    runner("print('private')", "unrelated.py")
    flags = ["--runner", runner(SCRIPT), "--iterations", 7, "--env", "SCALE=010", "--label", "it's $(mine)"]
    return llmdyno_json("run", "any", *LOCAL, *flags)["runs"][0]


@pytest.mark.parametrize("name", ["run.tar.gz", "run.zip"])
@pytest.mark.slow
def test_a_colleague_gets_the_same_job_and_no_secret(run, workspace, tmp_path, name):
    (workspace / ".config/tokens.yaml").write_text(f"tokens:\n  HUB: {SECRET}\n  NEW: {LATER}\n")
    answer = llmdyno_json("bundle", "it's $(mine)", "-o", tmp_path / name, env={"HOME": tmp_path})
    folder, files = unpack(tmp_path / name, tmp_path / "colleague")
    assert sorted(files) == sorted(answer["files"])
    assert not [path for path in files if "unrelated" in path or ".config" in path]
    for hidden in (SECRET, LATER, str(tmp_path)):
        assert not [path for path, content in files.items() if hidden.encode() in content], hidden
    assert json.loads(files["run/result.json"])["hardware"]["host"] == "[redacted]"
    assert b"tokens.yaml" in files["README.md"] and b"HUB" in files["README.md"]

    [again] = rerun(folder)["runs"]
    assert again["metrics"]["output_throughput"] == run["metrics"]["output_throughput"] == 21
    assert Path(again["dir"]).is_relative_to(folder)


def test_it_stays_small_follows_no_link_and_replaces_nothing(run, workspace, tmp_path):
    folder = Path(run["dir"])
    (folder / "cmd.log").write_text("first\n" + "".join(f"{os.urandom(32).hex()}\n" for _ in range(200_000)) + "last\n")
    (folder / "link.txt").symlink_to(workspace / ".config/tokens.yaml")
    (folder / "traces").mkdir()
    (folder / "traces/trace.json.gz").write_bytes(gzip.compress(f'["{SECRET}"]'.encode()))
    answer = llmdyno_json("bundle", folder.parent, cwd=tmp_path)
    _, files = unpack(answer["path"], tmp_path / "small")
    assert answer["bytes"] < 2 << 20
    assert files["run/cmd.log"].startswith(b"first\n") and files["run/cmd.log"].endswith(b"last\n")
    assert "run/link.txt" not in files and "run/traces/trace.json.gz" not in files

    assert "--force" in llmdyno("bundle", run["id"], cwd=tmp_path, code=2).stderr
    llmdyno("bundle", run["id"], "--traces", "--force", cwd=tmp_path)
    _, files = unpack(answer["path"], tmp_path / "whole")
    assert json.loads(gzip.decompress(files["run/traces/trace.json.gz"])) == ["*" * len(SECRET)]


@pytest.mark.docker
@pytest.mark.parametrize("kind", ["text", "image-to-text"])
def test_a_failed_built_in_run_is_planned_again_with_the_same_prompts(workspace, tmp_path, python_image, kind):
    flags = ["--type", kind, "--gpu", "cpu", "--docker-image", python_image, "--duration", 12, "--seed", 5]
    flags += ["--env", "SP_TEMPERATURE=0.10", """--arg=--limit-mm-per-prompt '{"image": 1}'"""]
    [run] = llmdyno_json("run", "acme/absent", *flags, code=1)["runs"]
    assert llmdyno_json("explain", run["id"]) == run["failure"]
    folder, files = unpack(llmdyno_json("bundle", run["id"], "-o", tmp_path)["path"], tmp_path / "colleague")
    assert b"model-not-found" in files["README.md"] and f"yaml/prompts/{kind}.yaml" in files
    [again] = rerun(folder)["runs"]
    assert again["point"] == run["point"]
    for key in ("env", "args", "settings", "image", "profile"):
        assert again["setup"][key] == run["setup"][key]


@pytest.mark.docker
def test_a_sweep_travels_with_its_config_and_without_this_machines_flags(workspace, tmp_path, python_image):
    (workspace / "mine.yaml").write_text("sweeps:\n  small:\n    model: acme/absent\n    conc: [3]\n")
    flags = ["--config", "mine.yaml", "--gpu", "cpu", "--docker-image", python_image, "--junit", tmp_path / "own.xml"]
    [run] = llmdyno_json("sweep", *flags, "--env", f"MY_KEY={SECRET}", cwd=workspace, code=1)["runs"]
    folder, files = unpack(llmdyno_json("bundle", run["id"], "-o", tmp_path)["path"], tmp_path / "colleague")
    assert not [word for word in (b"own.xml", b"MY_KEY") if word in files["rerun.sh"]]
    assert [again["point"] for again in rerun(folder)["runs"]] == [run["point"]]


@pytest.mark.parametrize(
    "work",
    [
        ["--seq-len", "32/8,16/8", "--conc", "1,2", "--requests", 3, "--goodput", "ttft:500", "--length-ratio", 0.5],
        ["--prompts", "mine.jsonl", "--osl", 4, "--rate", "50,99", "--requests", 2, "--extra-body", '{"top_k": 3}'],
        ["--seq-len", "16/2,32/2", "--slo", "ttft:60000", "--conc", "1..2", "--requests-per-stream", 1],
    ],
    ids=["streams", "own prompts", "search"],
)
def test_a_bundle_of_one_sweep_point_repeats_that_point_alone(workspace, tmp_path, work):
    bench = Bench(tmp_path)
    (workspace / "mine.jsonl").write_text('{"prompt": "One"}\n{"prompt": "Two", "output_tokens": 3}\n')
    run = bench.sweep(*work, "--max-num-seqs", 7, paced="tpot=0.001 ttft=0.001", cwd=workspace)["runs"][-1]
    folder, _ = unpack(llmdyno_json("bundle", run["id"], "-o", tmp_path)["path"], tmp_path / "colleague")
    [again] = rerun(folder, "--python", tmp_path / "python")["runs"]
    assert (again["status"], again["point"]) == ("ok", run["point"])
    assert [again["setup"][key] for key in ("settings", "env")] == [run["setup"][key] for key in ("settings", "env")]
