"""The architecture page's recipes are true: its examples, and one table entry each, add an engine and a workload."""

import json
import re
import shutil
from pathlib import Path

import pytest

import llmdyno as package
from tests.engines.test_transformers import TINY
from tests.support.batches import write
from tests.support.cli import REPOSITORY, llmdyno, llmdyno_json

# What the toy engine starts. Its health check takes $DELAY seconds, which is how a test plants a slowdown.
TOY_SERVER = """
    import http.server, json, os, sys, time

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(float(os.environ.get("DELAY", 0.02)))
            self.answer(json.dumps({"data": [{"id": "toy"}]}))

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            usage = {"prompt_tokens": len(asked["prompt"]), "completion_tokens": asked.get("max_tokens", 1)}
            self.answer("")
            for event in [{"choices": [{"index": 0, "text": "a"}]}] * usage["completion_tokens"] + [{"usage": usage}]:
                time.sleep(0.005)
                self.wfile.write(f"data: {json.dumps(event)}\\n\\n".encode())
            self.wfile.write(b"data: [DONE]\\n\\n")

        def answer(self, text):
            self.send_response(200)
            self.send_header("Content-Type", "application/json" if text else "text/event-stream")
            self.end_headers()
            self.wfile.write(text.encode())

    print("started with", *sys.argv[2:], flush=True)
    port = int(sys.argv[sys.argv.index("--port") + 1])
    http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""


def add_entry(table, import_line, before, entry):
    text = table.read_text()
    assert before in text
    table.write_text(f"{import_line}\n{text.replace(before, entry + before, 1)}")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Runs a copy of the package with the examples in it. Gives the model, and the flags that choose the engine."""
    copy = shutil.copytree(Path(package.__file__).parent, tmp_path / "checkout/src/llmdyno")
    shutil.copytree(REPOSITORY / "yaml", tmp_path / "checkout/yaml")
    page = (REPOSITORY / "docs/architecture.md").read_text()
    examples = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL))
    assert list(examples) == ["worker/engines/toy.py", "workloads/wakeup.py", "worker/tasks/wakeup.py"]
    for path, source in examples.items():
        (copy / path).write_text(source)
    add_entry(copy / "worker/engines/__init__.py", "from .toy import Toy", '    "vllm":', '    "toy": Toy(),\n')
    add_entry(copy / "workloads/__init__.py", "from .wakeup import Wakeup", "    Text(),", "    Wakeup(),\n")

    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    monkeypatch.setenv("LLMDYNO_BASELINE_DIR", str(tmp_path / "baselines"))
    server = write(tmp_path / "server/toy_server.py", TOY_SERVER)
    model = write(tmp_path / "tiny/config.json", json.dumps(TINY)).parent
    where = ["--runtime", "local", "--gpu", "cpu", "--random-weights", f"--env=PYTHONPATH={server.parent}"]
    return [model, "--engine", "toy", *where]


@pytest.mark.slow
def test_run_sweep_and_report(toy, workspace):
    table = llmdyno("run", *toy, "--type", "wakeup", "--batch-size", 3, "--max-num-seqs", 7, "--label", "one").stdout
    assert re.search(r"checks_per_s.*\n.*\n.* ok +\d", table)
    [log] = workspace.glob(".logs/cpu/*/latest/cmd.log")
    assert "--slots 7" in log.read_text()

    swept = llmdyno_json("sweep", *toy, "--type", "wakeup", "--batch-size", "2,4", "--max-num-seqs", "1,2")["runs"]
    assert [(run["point"]["server"], run["point"]["batch_size"]) for run in swept] == [
        (f"max_num_seqs={slots}", size) for slots in (1, 2) for size in (2, 4)
    ]
    assert len({run["job"] for run in swept}) == 2
    assert all(0 < run["metrics"]["checks_per_s"] < 1 / 0.02 for run in swept)

    report = llmdyno("report", "--format", "markdown", "--output", "-").stdout
    assert "wakeup, 3 checks" in report and "checks_per_s" in report.replace("\\", "")
    assert {row["headline"] for row in llmdyno_json("export")["runs"]} == {"checks_per_s"}


def test_the_engine_takes_the_serving_load(toy):
    [run] = llmdyno_json("run", *toy, "--conc", 2, "--isl", 8, "--osl", 4, "--requests", 4, "--profile", "none")["runs"]

    assert (run["engine"], run["metrics"]["completed"], run["metrics"]["total_output_tokens"]) == ("toy", 4, 16)


@pytest.mark.slow
def test_compare(toy):
    answer = llmdyno_json("compare", *toy, "--type", "wakeup", "--batch-size", 2, "--b", "DELAY=0.4")

    assert (answer["metric"], answer["verdict"]) == ("checks_per_s", "slower")


@pytest.mark.slow
def test_the_gate(toy, workspace):
    write(workspace / "yaml/models.yaml", f"models: [{{name: '{toy[0]}', type: wakeup}}]")
    llmdyno("baseline", "save", "main", *toy[1:], "--batch-size", 2)

    gated = llmdyno_json("run", *toy[1:], "--batch-size", 2, "--env", "DELAY=0.4", "--baseline", "main", code=4)

    assert [(row["work"], row["verdict"]) for row in gated["verdicts"]] == [("wakeup, 2 checks", "slower")]
